import re
import time
from collections import Counter
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from coordinator.console import charts
from coordinator.console.pages.traffic import summary
from coordinator.routing import traffic
from coordinator.storage import schema
from kinhash.hosting import node
from kinhash_protocol import limits
from kinhash_protocol.differences import differences
from kinhash_protocol.v1.query_pb2 import KIND_COUNTS
from kinhash_server import certificates
from kinhash_server.web.pages import audit
from platform_node.network import link as node_link
from tests.coordinator.console.kit import link, study_file
from tests.kit import COLUMNS, eventually, make_people, make_study
from tests.server.web.kit import Visitor, soup, words


def test_pages_show_the_federation_and_no_patient(built):
    client = Visitor.by_link(link(built))
    pages = {path: client.get(path) for path in ("/", "/sites", "/studies/fitness", "/traffic", "/audit")}
    assert "Sites online 2 of 2 joined" in words(pages["/"])
    assert "Records indexed 300" in words(pages["/"])
    assert words(pages["/sites"], "#site-north").endswith("just now 150 Revoke")
    assert "north 3 0" in words(pages["/traffic"])
    study, build = pages["/studies/fitness"], built.hub.registry.state.serving("fitness")
    assert f"Buckets {len(build.merged.sizes):,} " in words(study)
    assert f"{build.memberships['south'].upload_bytes / 1_000:.3g} kB" in words(study, "#serving")
    assert f"1 record: {(build.merged.sizes == 1).sum():,} buckets" in words(study, "#buckets")
    assert "certificate" not in words(pages["/"])
    token = int(build.merged.largest_buckets(1, 1)["token"][0])
    unshown = ["north-0", "south-0", str(token), f"{token:x}", built.hub.settings["ca_key"].split("\n")[1]]
    assert not [text for text in unshown for page in pages.values() if text in page.text]


def test_pages_read_an_index_once_and_follow_its_refresh_and_removal(network, visitor, monkeypatch):
    network.build(make_study(["north"], hashing={"scheme": "paper"}))
    assert "Records 150" in words(visitor.get("/studies/fitness"))
    with monkeypatch.context() as patch:
        patch.setattr(network.hub.registry.state.serving("fitness").merged, "__dict__", {})
        for path in ("/", "/sites", "/studies", "/studies/fitness", "/traffic"):
            assert visitor.get(path).status_code == 200
    network.site("north").refresh(make_people("north", 160))
    eventually(lambda: "Records 160" in words(visitor.get("/studies/fitness")))
    sizes = network.hub.registry.state.serving("fitness").merged.sizes
    assert f"Buckets {len(sizes):,} " in words(visitor.get("/studies/fitness"))

    visitor.confirm("/sites/north/revoke")
    assert "Studies ready 0 of 1" in words(visitor.get("/"))
    assert "Stopped" in words(visitor.get("/studies/fitness"), "#lead")
    assert "every site left" in network.operator.call("status")["studies"][0]["state"]


def test_the_overview_warns_before_the_certificate_expires(network, visitor, monkeypatch):
    authority = certificates.new_authority()
    for days, warning in ((2.5, "expires within 3 days"), (-0.5, "has expired")):
        monkeypatch.setattr(certificates, "_SERVER_LIFE", timedelta(days=days))
        network.hub.certificate.chain, _ = certificates.new_server_certificate(*authority, "localhost")
        assert warning in words(visitor.get("/"))


def test_empty_pages_say_what_to_do(visitor):
    for path, advice in {
        "/": "Invite each hospital",
        "/sites": "Make an invite",
        "/studies": "kinhash study init",
        "/traffic": "kinhash similar",
        "/operators": "add yourself",
    }.items():
        assert advice in words(visitor.get(path))


def test_a_study_from_its_file_to_its_close(network, visitor):
    def study(selector="main"):
        return words(visitor.get("/studies/fitness"), selector)

    assert "not valid TOML" in words(visitor.submit("/studies", b"id,age\n1,2"))
    assert "names no sites" in words(visitor.submit("/studies", study_file([])))
    assert "Choose a study file" in words(visitor.submit("/studies"))
    paper = 'hashing = { scheme = "paper" }'
    assert "have joined: north" in words(
        visitor.submit("/studies", study_file(["north", "south"], extra=paper))
    )
    for site in ("north", "south"):
        invite = soup(visitor.submit("/sites", site=site, hours="24")).select_one("#secret")["value"]
        assert invite not in visitor.get("/sites").text
        node.join(network.home(site), invite, "tester")
        network.start(site)
    build = network.hub.registry.state.proposed("fitness")
    fingerprint = soup(visitor.get("/studies/fitness")).select_one(".fingerprint code").text
    network.approve("north", build.manifest.study, fingerprint)
    assert "Approved 1 of 2 sites" in study()
    assert "south Awaited" in study()
    assert "Waiting for south." in study()
    network.approve("south", build.manifest.study, fingerprint)
    eventually(lambda: "Serving: revision 1" in study())

    assert "not fitness" in words(visitor.submit("/studies/fitness/amend", study_file(["north"], "other")))
    drafts = [visitor.submit("/studies/fitness/amend", study_file(["north"], extra=paper)) for _ in range(2)]
    assert "index of south is deleted at once" in words(drafts[0])
    assert "Records 300" in study()
    assert "Amendment: revision 2" in words(visitor.press(drafts[0], "Offer"))  # from either of two tabs
    assert "reached revision 2" in words(visitor.press(drafts[1], "Offer"))
    assert "south Left" in study("#serving")

    assert "It leaves fitness" in words(visitor.get("/sites/north/revoke"))
    assert "Revoked" in words(visitor.confirm("/sites/north/revoke"), "#site-north")
    assert "revoked already" in words(visitor.submit("/sites/north/revoke"))
    assert "since north left" in study()
    assert "since north left" in words(visitor.get("/"), "#halted-fitness")
    assert "Closed" in words(visitor.confirm("/studies/fitness/close"), "#study-fitness")
    assert "is closed" in study()
    assert not network.hub.registry.state.builds


def test_the_audit_log_is_paged_and_checked(network, visitor, monkeypatch):
    def numbers(page):
        return [int(cell.text) for cell in soup(page).select("tbody th")]

    def follow(page, label):
        return visitor.get(soup(page).find("a", string=label)["href"])

    network.on_loop(network.hub.registry.apply, lambda _, change: [change.log("a", "b") for _ in range(118)])
    first = visitor.get("/audit")
    second = follow(first, "Older")
    third = follow(second, "Older")
    assert numbers(first) + numbers(second) + numbers(third) == list(range(120, 0, -1))
    assert numbers(follow(third, "Newer")) == numbers(second)
    assert "intact up to entry 120" in words(follow(second, "Newer"))

    digest = soup(first).select_one(".fingerprint code").text
    assert "holds the digest" in words(visitor.get("/audit", params={"noted": digest}))
    slipped = "10"[digest[0] == "1"] + digest[1:]
    for typed, advice in ((digest[:-1], "64 hex digits"), (slipped, "almost the digest of entry 120")):
        assert advice in words(visitor.get("/audit", params={"noted": typed}), ".banner.warn")
    with network.hub.store.change() as change:
        change.remove(schema.audit, number=120)
    assert "cut short" in words(visitor.get("/audit", params={"noted": digest}))
    with network.hub.store.change() as change:
        change.update(schema.audit, {"number": 7}, actor="someone else")
    assert "entry 7 is missing or changed" in words(visitor.get("/audit"))
    monkeypatch.setattr(audit, "CHECKED_UNASKED", 100)
    assert "has not been checked" in words(visitor.get("/audit"))
    assert "entry 7 is missing or changed" in words(visitor.get("/audit?noted="))


def test_an_amendment_shows_each_change_and_nothing_else():
    before = make_study(["north"])
    columns = {name: COLUMNS[name] for name in reversed(COLUMNS) if name != "smoker"}
    columns |= {"age": COLUMNS["age"] | {"weight": 0}}
    found = differences(before, make_study(["north"], columns=columns, privacy={"epsilon": "none"}))
    assert found[:3] == [
        ("columns.age.weight", "1", "0"),
        ("columns.smoker", '{ type = "boolean" }', ""),
        ("privacy.epsilon", "8", '"none"'),
    ]
    assert [change[0] for change in found[3:]] == ["order of columns"]
    assert differences(before, before) == []
    assert differences(make_study("abcd"), make_study("abde")) == [
        ("sites, dropped", '["c"]', ""),
        ("sites, added", "", '["e"]'),
    ]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.integers(1, 2**32 - 1), min_size=1))
def test_each_bucket_is_in_the_bar_of_its_size(sizes):
    found = charts.bucket_charts(np.array(sizes, np.uint32))
    counts = Counter(2 ** (size.bit_length() - 1) for size in sizes)
    for chart, ending in (
        (found.by_size, lambda low: f"{counts[low]:,} bucket"),
        (found.records_by_size, lambda low: f"{sum(s for s in sizes if 1 <= s / low < 2) / sum(sizes):.1%}"),
    ):
        titles = re.findall("<title>(.*?)</title>", chart.__html__())
        for low, title in zip(sorted(counts), titles, strict=True):
            assert title.startswith(f"{low:,} ") and f": {ending(low)}" in title


def test_the_last_hour_is_counted_in_full_and_older_queries_are_not(monkeypatch):
    clock = SimpleNamespace(now=time.time() - 7_200, time=lambda: clock.now)
    monkeypatch.setattr(traffic, "time", clock)
    log = traffic.Traffic()
    log.record("fitness", "north", KIND_COUNTS, 4.0, {})
    clock.now += 7_200
    assert summary(log, log.last_hour())["median"] is None
    for number in range(12_000):
        log.record(
            "fitness",
            "north",
            KIND_COUNTS,
            (1 + number % 100) / 1_000,
            {"south": "offline"} if number < 5 else {},
        )
    assert summary(log, log.last_hour()) == {
        "queries": 12_000,
        "incomplete": 5,
        "timed": 1_000,
        "median": 0.05,
        "slow": 0.095,
    }


def test_a_site_that_leaves_shows_on_every_page_until_the_study_is_amended(network, visitor):
    study = make_study(["north", "south", "west"], hashing={"scheme": "paper"})
    network.build(study)
    visitor.confirm("/sites/west/revoke")
    for path in ("/", "/studies"):
        row = words(visitor.get(path), "#study-fitness")
        assert "Missing 1 site ready without west: amend the study 2 of 3 300" in row
    for path in ("/", "/studies/fitness"):
        assert "goes on without west, which left. Amend the study" in words(visitor.get(path))
    network.offer(make_study(["north", "south"], hashing={"scheme": "paper"}), "amend_study")
    assert "Amend the study" not in words(visitor.get("/"))
    assert "ready without west; amendment waiting" in network.operator.call("status")["studies"][0]["state"]


def test_a_preview_names_each_site_that_is_not_a_member(network, visitor):
    node.join(network.home("north"), network.invite("north"), "tester")
    network.invite("east")
    visitor.submit("/studies", study_file(["north"]))
    preview = visitor.submit("/studies/fitness/amend", study_file(["nroth", "east", "lake"]))
    assert words(preview, "#absent ul") == (
        "nroth was never invited. Did you mean north? east is invited, but has not joined yet. "
        "lake was never invited."
    )
    assert "This drops north" in words(preview)


def test_a_confirmation_does_nothing_once_its_subject_has_changed(network, visitor):
    invite = network.invite("north")
    visitor.submit("/studies", study_file(["north"]))
    revoking, closing = visitor.get("/sites/north/revoke"), visitor.get("/studies/fitness/close")
    node.join(network.home("north"), invite, "tester")
    network.offer(make_study(["north"]), "amend_study")
    assert "reached revision 2" in words(visitor.press(closing, "Close"))
    again = visitor.press(revoking, "Revoke")
    assert "nothing was revoked" in words(again) and "Its node is cut off" in words(again)
    assert network.hub.registry.state.member("north") and network.hub.registry.state.proposed("fitness")
    assert "its indexes are deleted" in words(visitor.press(again, "Revoke"))


def test_a_second_invite_asks_before_it_ends_the_first(network, visitor):
    visitor.submit("/sites", site="north", hours="24")
    first = network.hub.registry.state.sites["north"]
    asked = visitor.submit("/sites", site="north", hours="24")
    assert "has an invite that still works" in words(asked)
    assert network.hub.registry.state.sites["north"] == first
    assert "earlier invite no longer works" in words(
        visitor.press(asked, "Replace", site="north", hours="24")
    )
    assert network.hub.store.audit()[-1].detail.endswith("in place of an earlier one")


def test_names_that_differ_only_in_case_are_refused_unless_stored_already(network, visitor):
    network.invite("north")
    visitor.submit("/studies", study_file(["north"]))
    for reply in (
        visitor.submit("/sites", site="North", hours="24"),
        visitor.submit("/studies", study_file(["north"], "Fitness")),
        visitor.submit("/studies", study_file(["NORTH"], "other")),
    ):
        assert "differs only in letter case" in words(reply)
    network.invite("Suoth")
    visitor.confirm("/sites/Suoth/revoke")
    assert network.invite("suoth")

    (row,) = network.hub.store.rows(schema.sites, name="north")
    network.on_loop(
        network.hub.registry.apply, lambda _, change: change.add(schema.sites, **row | {"name": "North"})
    )
    assert network.invite("North") and network.invite("north")


def test_traffic_says_why_a_site_gave_no_answer(network, visitor):
    for absent in ({"south": "offline"}, {"south": "offline"}, {"south": "too slow", "west": "too slow"}):
        network.hub.traffic.record("fitness", "north", KIND_COUNTS, 0.01, absent)
    shown = words(visitor.get("/traffic"))
    assert "Incomplete south, west: too slow" in shown
    assert "south 0 3 offline (2), too slow (1)" in shown


def test_noisy_counts_an_empty_index_and_what_an_earlier_protocol_leaves(network, visitor, monkeypatch):
    study = make_study(["north", "south"])
    network.enrol("north", "south")
    fingerprint = network.offer(study)
    for site in study.sites:
        network.approve(site, study, fingerprint, answers_queries=site == "north")
    network.wait(study, fingerprint)
    serving = words(visitor.get("/studies/fitness"), "#serving")
    assert "north Approved Online about " in serving and "south Approved Online Empty index" in serving

    network.stop("south")
    monkeypatch.setattr(node_link, "limits", SimpleNamespace(**vars(limits) | {"PROTOCOL_VERSION": 1}))
    network.start("south")
    eventually(lambda: "Needs an upgrade: south" in words(visitor.get("/")))
    assert "Sites online 1 of 2 joined" in words(visitor.get("/"))

    network.offer(make_study(["north"], name="offered"))
    monkeypatch.setattr(limits, "PROTOCOL_VERSION", limits.PROTOCOL_VERSION + 1)
    assert "Studies ready 0 of 2" in words(visitor.get("/"))
    for path in ("/", "/studies/fitness"):
        assert "since an earlier Kinhash built it. Amend the study" in words(visitor.get(path))
    assert "An earlier Kinhash offered it" in words(visitor.get("/studies/offered"))
    states = [row["state"] for row in network.operator.call("status")["studies"]]
    assert [state.endswith("amend the study") for state in states] == [True, True]
