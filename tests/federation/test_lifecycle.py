"""Refreshes, restarts, quotas, the policy, and changes of membership."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import kinhash
from coordinator.routing.router import Router
from coordinator.storage import schema
from kinhash_protocol import audit_chain, limits
from platform_node.node import Node
from tests.kit import COLUMNS, EXACT, eventually, make_people, make_study

PAIR = make_study(["north", "south"])
TRIO = make_study(["north", "south", "east"])


def holds_index_of(network, site):
    return bool(network.hub.store.rows(schema.upload_parts, site=site))


def holds_records(network, site):
    # Unlike Path.rglob, os.walk survives a folder that the node deletes meanwhile.
    return any(files for _, _, files in os.walk(network.home(site).path / "builds"))


def test_a_site_that_is_down_or_late_is_named_and_the_model_needs_no_coordinator(network, monkeypatch):
    monkeypatch.setattr(limits, "QUERY_SECONDS", 1.0)
    monkeypatch.setattr(limits, "REDIAL_SECONDS", 0.2)
    serve, frozen = Node._serve, set()

    async def slow(self, call):
        await asyncio.sleep(60 if self.context.site in frozen else 0)
        return await serve(self, call)

    monkeypatch.setattr(Node, "_serve", slow)
    network.build(TRIO)
    north = network.site("north")
    network.stop("south"), frozen.add("east")
    with pytest.warns(UserWarning, match="east: it did not answer in time.*south: it is offline"):
        assert north.predict("north-0001", "age").attrs["missing_sites"] == ["east", "south"]
    matches = north.similar("north-0001", k=50)  # a private search asks no site
    assert set(matches["site"]) == set(TRIO.sites) and matches.attrs["missing_sites"] == []

    filled, expected = north.fill(), north.predict("north-0001", "age", method="model")["value"][0]
    for name in ("coordinator", "north"):
        network.stop(name)
    network.start("north")
    pd.testing.assert_frame_equal(north.fill(), filled)
    assert len(north.cluster(k=2).profiles) == 2
    predicted = north.predict("north-0001", "age")
    assert predicted["value"][0] == expected and len(predicted.attrs["missing_sites"]) == 2
    with pytest.raises(kinhash.UnavailableError, match="Cannot reach the coordinator"):
        north.similar("north-0001")

    frozen.clear(), network.start("coordinator"), network.start("south")
    eventually(lambda: len(network.hub.presence.streams) == 3)
    assert north.predict("north-0001", "age").attrs["missing_sites"] == []


def test_the_quota_is_per_asking_site_and_survives_a_restart(network):
    network.build(make_study(TRIO.sites, privacy=EXACT | {"queries_per_day": 3}))
    north = network.site("north")
    assert north.similar("north-0001").attrs["missing_sites"] == []
    assert north.similar(["north-0002", "north-0003"]).attrs["missing_sites"] == []  # each patient counts
    network.stop("south"), network.start("south")
    with pytest.warns(UserWarning, match="south: this site has used up its daily quota"):
        matches = north.similar("north-0001")
    assert matches.attrs["missing_sites"] == ["east", "south"] and len(matches) == 10
    assert network.site("east").similar("east-0001").attrs["missing_sites"] == []
    log = [audit_chain.Entry(*entry) for entry in network.audit("south")]
    audit_chain.verify(log)
    assert [(entry.actor, entry.action) for entry in log[-4:]] == [
        ("north", "answer"), ("north", "answer"), ("north", "refuse"), ("east", "answer"),
    ]  # fmt: skip
    assert north.predict("north-0001", "age").attrs["missing_sites"] == []  # frozen groups need no quota


def test_a_site_may_decline_routed_queries_and_still_ask(network):
    fingerprint = network.build(PAIR)
    network.approve("south", PAIR, fingerprint, answers_queries=False)
    with pytest.warns(UserWarning, match="south: it declines"):
        network.site("north").predict("north-0001", "age")
    assert set(network.site("south").similar("south-0001", k=50)["site"]) == {"north", "south"}


def test_a_steward_can_shut_out_one_member(network):
    network.build(make_study(TRIO.sites, privacy=EXACT))
    (network.home("south").path / "policy.toml").write_text('shut_out = ["North"]')
    for query in (lambda site: site.similar({"age": 40}), lambda site: site.predict({"age": 40})):
        assert query(network.site("north")).attrs["missing_sites"] == ["south"]
        assert query(network.site("east")).attrs["missing_sites"] == []
    assert network.site("south").similar({"age": 40}).attrs["missing_sites"] == ["north"]
    with pytest.raises(kinhash.RefusedError, match="shuts it out"):
        network.site("south").refer({"age": 40}, "north", "Hello")
    assert "south" not in {entry[2] for entry in network.audit("north")}

    # A site that forbids exact search keeps its own patients at home too.
    (network.home("south").path / "policy.toml").write_text("allow_exact_search = false")
    assert not network.site("south").similar({"age": 40}).attrs["exact"]
    assert network.site("east").similar({"age": 40}).attrs["missing_sites"] == ["south"]


def test_the_policy_sets_floors_that_no_study_can_weaken(network):
    network.build(make_study(PAIR.sites, privacy=EXACT))
    policy = network.home("south").path / "policy.toml"
    policy.write_text("max_epsilon = 8\nmax_total_epsilon = 10\nmin_group = 10\nallow_paper_scheme = false\n")
    policy.write_text(policy.read_text() + "allow_exact_search = false\nmin_candidates = 16000")
    for number, (changes, objection) in enumerate(
        [
            ({"privacy": {"epsilon": "none"}}, "epsilon is unlimited"),
            ({"privacy": {"epsilon": 7}}, r"total epsilon would be 11.\d+, above the policy's 10"),
            ({"privacy": {"epsilon": 1, "min_group": 9}}, "min_group is 9"),
            ({"hashing": {"scheme": "paper"}}, "paper scheme"),
            ({"privacy": EXACT | {"epsilon": 1}}, "exact search"),
            ({"privacy": {"epsilon": 1}, "hashing": {"candidates": 15_999}}, "candidates is 15,999"),
        ]
    ):
        study = make_study(PAIR.sites, name=f"other{number}", **changes)
        with pytest.raises(kinhash.RefusedError, match=objection):
            network.approve("south", study, network.offer(study))
    modest = make_study(PAIR.sites, name="modest", privacy={"epsilon": 2})
    network.approve("south", modest, network.offer(modest))
    assert 8 < network.stewards["south"].call("status")["total_epsilon"] < 9
    network.stewards["south"].call("withdraw", study="modest", by="tester")  # nothing was spent on it
    assert network.stewards["south"].call("status")["total_epsilon"] == pytest.approx(8)

    for text, missing in [
        ("", []),
        ("max_queries_per_day = 1", ["south"]),
        ("min_group = 20", ["south"]),
        ("?", ["south"]),
    ]:
        policy.write_text(text)
        assert network.site("north").similar("north-0001").attrs["missing_sites"] == missing


def test_the_old_build_serves_less_the_site_that_left_until_the_amendment_is_ready(network):
    network.build(TRIO)
    columns = {name: column for name, column in COLUMNS.items() if name != "smoker"}
    amended = make_study(["north", "south", "west"], columns=columns)
    network.enrol("west")
    fingerprint = network.offer(amended, "amend_study")
    assert not holds_index_of(network, "east")
    eventually(lambda: not holds_records(network, "east"))
    for site in ("north", "west"):
        network.approve(site, amended, fingerprint)
    north = network.site("north")
    assert set(north.similar("north-0001", k=50)["site"]) == {"north", "south"}
    assert "smoker" in north.fill()

    network.approve("south", amended, fingerprint)
    network.wait(amended, fingerprint)
    matches = north.similar("north-0001", k=50)
    assert set(matches["site"]) == {"north", "south", "west"} and matches.attrs["missing_sites"] == []
    assert "smoker" not in north.fill()
    status = network.stewards["north"].call("status")
    assert len(status["studies"]) == 1 and 12 < status["total_epsilon"] < 12.5


def test_a_site_that_never_approves_or_never_joins_can_be_dropped(network):
    network.enrol("north", "south")
    assert network.offer(TRIO) is None
    assert network.operator.call("status")["studies"][0]["state"] == "waiting to join: east"
    network.enrol("east")
    fingerprint = network.operator.call("status")["studies"][0]["fingerprint"]
    for site in PAIR.sites:
        network.approve(site, TRIO, fingerprint)
    network.build(PAIR, command="amend_study")
    assert network.site("north").similar("north-0001").attrs["missing_sites"] == []
    assert network.stewards["north"].call("status")["total_epsilon"] == pytest.approx(8)


def test_revoke_withdraw_and_close_delete_the_data_at_once(network):
    study = make_study([*TRIO.sites, "west"])
    fingerprint = network.build(study)
    uploads = {
        site: network.hub.store.rows(schema.upload_parts, site=site)[0]["content"] for site in study.sites
    }

    def on_disk(site):
        files = b"".join(file.read_bytes() for file in network.operator.home.path.iterdir())
        return uploads[site] in files

    assert all(map(on_disk, study.sites))
    network.operator.call("revoke", site="east", by="tester")
    assert not on_disk("east")
    assert network.stewards["south"].call("withdraw", study="fitness")["index_deleted"]
    assert not on_disk("south") and not holds_records(network, "south")
    with pytest.raises(kinhash.NotFoundError):
        network.approve("south", study, fingerprint)  # one approval, one build
    assert network.stewards["south"].call("status")["total_epsilon"] == pytest.approx(8)

    network.stop("coordinator")
    assert not network.stewards["west"].call("withdraw", study="fitness")["index_deleted"]
    network.start("coordinator")
    eventually(lambda: not holds_index_of(network, "west") and "west" in network.build_at("north").left)
    assert set(network.site("north").similar("north-0001")["site"]) == {"north"}

    network.operator.call("close_study", name="fitness", by="tester")
    assert not any(map(on_disk, study.sites))
    eventually(lambda: not holds_records(network, "north"))
    with pytest.raises(kinhash.NotFoundError):
        network.site("north").fill()


def test_a_refresh_from_another_file_keeps_the_mapping_that_lay_beside_the_first(tmp_path):
    people = make_people("north", 60, gaps=0)
    for name in ("north.csv", "march.csv"):
        people.assign(height=people["height"] - 100).to_csv(tmp_path / name, index=False)
    study = make_study(columns={"age": COLUMNS["age"], "height": {"type": "number", "range": [0, 400]}})
    (tmp_path / "north.map.toml").write_text("[columns.height]\nfactor = 2\n")
    with kinhash.simulate(study, {"north": tmp_path / "north.csv"}) as federation:
        federation["north"].refresh(tmp_path / "march.csv")
        assert federation["north"].fill()["height"].tolist() == pytest.approx(2 * (people["height"] - 100))


def test_a_query_that_an_amendment_overtakes_is_answered_from_the_new_build(network, monkeypatch):
    network.build(PAIR)
    route, held, released = Router.route, threading.Event(), threading.Event()

    async def hold(self, state, asker, ask):
        held.set()
        await asyncio.to_thread(released.wait)
        return await route(self, network.hub.registry.state, asker, ask)

    monkeypatch.setattr(Router, "route", hold)
    monkeypatch.setattr(limits, "QUERY_SECONDS", 60)
    monkeypatch.setattr(limits, "REDIAL_SECONDS", 60)
    with ThreadPoolExecutor() as pool:
        matches = pool.submit(network.site("north").similar, "north-0001", 50)
        held.wait()
        try:
            network.build(make_study(["north", "south", "east"]), command="amend_study")
        finally:
            released.set()
        assert set(matches.result()["site"]) == {"north", "south", "east"}
