"""The three promises, against the coordinator together with one member.

1. Whatever a node sends by itself is drawn once and charged, however it is asked.
2. A query names a region, never a patient.
3. One patient's data leaves only when a person sends it: see `test_referrals.py` too.

`tests/node/maths` bounds what one person can change in each release.
"""

import re
import shutil

import numpy as np
import pandas as pd
import pytest

import kinhash
from coordinator.routing.router import Router
from coordinator.storage import schema
from coordinator.storage.merged_tables import read_runs
from kinhash.hosting.backups.making import back_up
from kinhash.hosting.backups.node import restore
from kinhash_protocol.packing import COUNT, SINGLE, pack
from kinhash_protocol.signing import Purpose
from kinhash_protocol.v1 import query_pb2 as pb
from kinhash_protocol.v1.service_pb2 import Call, ConnectRequest
from platform_node.maths.accounting import cost_of
from platform_node.maths.budget import shares_of
from platform_node.studies.serving import Release
from tests.kit import COLUMNS, Network, eventually, make_people, make_study

WITH_HIV = COLUMNS | {"hiv": {"type": "boolean", "weight": 0}}
PAIR = make_study(["curious", "honest"], columns=WITH_HIV)


def with_hiv(site, count):
    return make_people(site, count, gaps=0).assign(hiv=np.random.default_rng(0).random(count) < 0.3)


def upload_of(network, site):
    return b"".join(row["content"] for row in network.hub.store.rows(schema.upload_parts, site=site))


def crafted(network, site="honest", **body):
    """The site's answer to any query that the curious member seals and the coordinator passes on."""
    build, query_id = network.build_at("curious"), np.random.default_rng().bytes(16)
    keys = build.serving.shared.keys
    sealed = keys.seal(Purpose.QUERY, site, query_id, pb.Query(**body).SerializeToString())
    question = pb.Question(fingerprint=build.fingerprint, query_id=query_id, asker="curious", sealed=sealed)
    exchange = eventually(lambda: network.hub.presence.streams.get(site)).exchange
    answer = network.on_loop(exchange.call, Call(question=question)).answer
    return answer.absence or pb.Findings.FromString(
        keys.open(Purpose.FINDINGS, site, query_id, answer.sealed)
    )


def everything_from(network, site="honest"):
    """All that the two can get from the site about its patients."""
    dimensions = network.build_at("curious").serving.index.model.dimensions
    queries = [
        {"groups": {"region": 0}},
        {"groups": {"region": 1}},
        {"exact": {"positions": pack(SINGLE, np.zeros(dimensions)), "k": 10}},
        {"sim_set": {"sums": True}},
        {"clusters": {"k": 1}},
    ]
    return [upload_of(network, site), *(crafted(network, site, **query) for query in queries)]


def test_nothing_that_is_done_or_asked_draws_a_second_release(network, monkeypatch, tmp_path):
    made, make = [], Release.make
    monkeypatch.setattr(Release, "make", lambda *given: made.append(given[1]._site) or make(*given))
    people = with_hiv("honest", 400)
    # The member fills its own site with copies of a person whom it knows.
    copies = pd.concat([people.iloc[[7]]] * 200).assign(id=range(200), hiv=None)
    fingerprint = network.build(PAIR, {"honest": people, "curious": copies})
    honest, first = network.site("honest"), everything_from(network)
    assert first[1].groups and first[2:] == [pb.ABSENCE_REFUSED] * 4
    neighbours = network.site("curious").predict(people.iloc[7].drop("id"), "hiv", method="neighbours")
    assert neighbours["neighbours"][0] == 0 or 0.02 < neighbours["neighbour_mean"][0] < 0.98

    back_up(network.home("honest"), tmp_path / "backup")
    diagnosed = people.assign(hiv=people["hiv"] ^ (people.index == 7))
    added = pd.concat([people, with_hiv("new", 1)])

    def restored():
        network.stop("honest"), shutil.rmtree(network.home("honest").path)
        restore(network.home("honest"), tmp_path / "backup", "tester"), network.start("honest")

    def forgotten_upload():
        network.stop("coordinator")
        with network.hub.store.change() as change:
            change.remove(schema.upload_parts, site="honest")
            change.update(schema.memberships, {"site": "honest"}, upload=None)
        network.start("coordinator"), eventually(lambda: upload_of(network, "honest"))

    def declined_for_a_while():
        network.approve("honest", PAIR, fingerprint, added, answers_queries=False)
        assert everything_from(network)[:2] == [b"", pb.ABSENCE_DECLINED]
        network.approve("honest", PAIR, fingerprint, diagnosed, answers_queries=True)

    for change in (
        lambda: honest.refresh(diagnosed),
        lambda: honest.refresh(added),
        lambda: honest.refresh(people.drop(7)),
        lambda: (network.stop("honest"), network.start("honest")),
        forgotten_upload,
        declined_for_a_while,
        restored,
    ):
        change()
        assert everything_from(network) == first
    assert made.count("honest") == 1 and len(network.actions("honest", "release")) == 2

    # Withdrawing ends the build. To take part again is a new approval, which is charged again.
    network.stewards["honest"].call("withdraw", study="fitness")
    with pytest.raises(kinhash.NotFoundError):
        network.approve("honest", PAIR, fingerprint, people)
    network.build(PAIR, {"honest": people.drop(7), "curious": copies}, "amend_study")
    assert everything_from(network)[:2] != first[:2]  # the control: another release would show
    assert network.stewards["honest"].call("status")["total_epsilon"] > 12
    assert len(network.build_at("honest").serving.records) == 399


def test_a_removed_patient_is_in_no_group_of_the_next_build(network):
    study = PAIR.changed(privacy={"epsilon": "none"})  # so that one person shows
    people = with_hiv("honest", 150).assign(hiv=np.arange(150) == 7)
    data, means = {"honest": people, "curious": with_hiv("curious", 150).assign(hiv=False)}, []
    for command in ("add_study", "amend_study"):
        network.build(study, data, command)
        found = network.site("curious").predict(people.iloc[7].drop("id"), "hiv", method="neighbours")
        means.append(found["neighbour_mean"][0])
        data["honest"] = people.drop(7)
    assert means[0] > 0.002 and means[1] < 1e-5


def test_a_node_that_loses_its_release_or_is_set_back_to_before_it_leaves_the_build(network, tmp_path):
    study = make_study(["north", "south", "east", "west"])
    network.enrol(*study.sites)
    fingerprint, home = network.offer(study), network.home("south").path
    network.approve("south", study, fingerprint)
    network.stop("south"), shutil.copytree(home, tmp_path / "snapshot"), network.start("south")
    for site in ("north", "east", "west"):
        network.approve(site, study, fingerprint)
    network.wait(study, fingerprint)

    network.stop("south"), shutil.rmtree(home), (tmp_path / "snapshot").rename(home), network.start("south")
    for site, lost in (("east", "counts.npy"), ("west", "groups.parts.npy")):
        row = network.build_at(site).row
        network.stop(site)
        (network.home(site).path / "builds" / row.fingerprint.hex() / row.release_name / lost).unlink()
        network.start(site)
    eventually(lambda: network.build_at("north").left == {"south", "east", "west"})
    for site in ("south", "east", "west"):
        status = network.stewards[site].call("status")
        assert not status["studies"] and status["total_epsilon"] == pytest.approx(8)
        assert network.actions(site, "lose build") and not upload_of(network, site)
    assert not network.actions("south", "sum", "release")


def test_a_site_that_declines_queries_uploads_no_index_but_has_its_release_charged(network):
    study = make_study(["curious", "honest"])
    network.enrol(*study.sites)
    fingerprint = network.offer(study)
    network.approve("honest", study, fingerprint, answers_queries=False)
    network.approve("curious", study, fingerprint), network.wait(study, fingerprint)
    assert upload_of(network, "honest") == b"" and upload_of(network, "curious")
    assert (
        crafted(network, groups={}) == pb.ABSENCE_DECLINED and len(network.actions("honest", "release")) == 2
    )
    assert network.site("curious").similar("curious-0001").attrs["missing_sites"] == ["honest"]
    with pytest.raises(kinhash.RefusedError, match="declines routed queries"):
        network.site("curious").refer("curious-0001", "honest", "Any?")
    referral = network.site("honest").refer(
        "honest-0001", "curious", "Any?"
    )  # it may still ask, and hear back
    network.site("curious").decline(referral)
    assert network.site("honest").referral(referral).state == "declined"


@pytest.fixture(scope="module")
def regions(tmp_path_factory):
    """A study with several regions, whose outcome brings every kind of release."""
    columns = COLUMNS | {"hiv": {"type": "boolean", "role": "outcome"}}
    study = make_study(["curious", "honest"], columns=columns, hashing={"candidates": 3_000})
    with Network(tmp_path_factory.mktemp("regions")) as network:
        network.people = with_hiv("honest", 7_000)
        network.build(study, {"honest": network.people, "curious": with_hiv("curious", 7_000)})
        yield network


def test_every_release_is_charged_and_the_counts_have_their_noise(regions):
    build = regions.build_at("honest")
    shares = [
        float(re.search(r"([\d.]+)% of the budget", each)[1])
        for each in regions.actions("honest", "sum", "release")
    ]
    assert len(regions.actions("honest", "release")) == 3 and 90 < sum(shares) < 100.1

    index, shared = build.serving.index, build.serving.shared
    exact = np.bincount(
        index.tree.buckets(index.model.embed(build.serving.records.cells)), minlength=index.tree.size
    )
    sent = dict(read_runs(upload_of(regions, "honest")).tolist())
    noise = np.array([sent.get(token, 0) for token in shared.tokens.tolist()]) - exact
    assert noise.std() == pytest.approx(1 / np.sqrt(shares_of(build.study).index * cost_of(8)), rel=0.25)


def asked(regions, monkeypatch, query, forge=lambda result: result):
    """All that the honest site sends for a query, with what is sealed opened by the curious member."""
    seen, route, keys = [], Router.route, regions.build_at("curious").serving.shared.keys

    async def watch(self, state, asker, ask):
        sealed = ask.sealed["curious"]
        seen.append(
            (ask.kind, ask.k, ask.tokens, sealed and keys.open(Purpose.QUERY, asker, ask.query_id, sealed))
        )
        return forge(await route(self, state, asker, ask))

    regions.nodes["honest"].desk._kept.clear()
    with monkeypatch.context() as patch:
        patch.setattr(Router, "route", watch)
        query(regions.site("honest"))
    return frozenset(seen)


@pytest.mark.parametrize("kind", ["similar", "predict", "cohort"])
def test_queries_about_patients_of_one_region_are_the_same_bytes(regions, monkeypatch, kind):
    serving = regions.build_at("honest").serving
    edges, rows = serving.shared.region_edges, np.arange(24)
    buckets = serving.index.tree.buckets(serving.index.model.embed(serving.records.cells[rows]))
    options = ["hiv"] if kind == "predict" else []
    messages = [
        asked(regions, monkeypatch, lambda site, row=row: getattr(site, kind)(f"honest-{row:04}", *options))
        for row in rows
    ]
    pairs = set(zip(edges.searchsorted(buckets, side="right"), messages, strict=True))
    assert (
        len(set(buckets)) > 15
        and 1 < len(pairs) == len(set(messages)) == len({region for region, _ in pairs}) <= 4
    )


def test_a_policy_s_floor_on_regions_holds_for_the_site_s_own_queries(regions, monkeypatch):
    def try_each(site):
        for query in (site.similar, site.cohort):
            with pytest.raises(kinhash.StudyError, match="below the policy's 16,000"):
                query("honest-0001")
        assert "model's estimate alone" in " ".join(site.predict("honest-0001", "hiv").attrs["notes"])

    policy = regions.home("honest").path / "policy.toml"
    policy.write_text("min_candidates = 16000")
    try:
        assert not asked(regions, monkeypatch, try_each)
    finally:
        policy.unlink()


def test_forged_counts_do_not_change_what_is_asked(regions, monkeypatch):
    def forge(result):
        for outcome in result.outcomes:
            outcome.counts = pack(COUNT, np.full(len(outcome.counts) // 4, 10**6))
        return result

    def twice(site):
        site.similar("honest-0001"), site.predict("honest-0001", "hiv")

    assert asked(regions, monkeypatch, twice, forge) == asked(regions, monkeypatch, twice)


@pytest.mark.parametrize("kind", ["similar", "predict"])
def test_a_batch_fetches_every_region(regions, monkeypatch, kind):
    def batch(ids):
        return asked(
            regions, monkeypatch, lambda site: getattr(site, kind)(ids, *["hiv"] * (kind == "predict"))
        )

    assert batch(["honest-0001"] * 2) == batch(regions.people["id"][:200].tolist())


def test_a_refresh_and_a_resolve_send_nothing(wire, network):
    network.build(make_study(["north", "south"]))
    north = network.site("north")
    matches = network.site("south").similar("south-0001", k=50)
    north.similar("north-0001"), north.predict("north-0001", "age")
    stored = [network.hub.store.rows(table) for table in (schema.memberships, schema.audit)]
    wire.clear()
    north.refresh(make_people("north", 170))
    network.resolved(matches), north.similar("north-0160"), north.predict("north-0160", "age")
    frames = [frame for message in list(wire) for frame in ConnectRequest.FromString(message).frames]
    assert {frame.call.WhichOneof("body") for frame in frames} <= {"sync", None}
    assert [network.hub.store.rows(table) for table in (schema.memberships, schema.audit)] == stored
