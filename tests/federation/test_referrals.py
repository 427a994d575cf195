"""Referrals: sent by a person, kept until they arrive, and answered only with what a steward chooses."""

import json
import time

import pytest

import kinhash
from coordinator.routing.router import Router
from kinhash.api.site import Site
from kinhash_protocol import limits
from kinhash_server.interface.actors import Actor, Role
from platform_node.service import Service
from platform_node.storage import referrals
from tests.kit import Network, eventually, make_people, make_study, stored
from tests.reports.kit import run

TRIO = make_study(["north", "south", "east"])
PATIENT = {"age": 41.25, "height": 161.5, "weight": 58.125, "sex": "female", "pregnant": True}
MESSAGE = "=HYPERLINK(1) <b>é</b> {{ 7 * 7 }}\n'; DROP TABLE referrals; --"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("referrals")) as network:
        network.build(TRIO)
        yield network


def sites(network):
    return [Site("fitness", network.home(name), f"Staff of {name}") for name in TRIO.sites]


def test_only_what_the_steward_chooses_goes_back_and_both_logs_say_so(built):
    north, south, east = sites(built)
    referral = north.refer(PATIENT, to=["south"], message=MESSAGE)
    assert referral not in set(east.referrals()["referral"]) and not built.actions("south", "search")
    (row,) = south.referrals().query("referral == @referral").itertuples()
    assert (row.direction, row.site, row.state, row.message) == ("received", "north", "waiting", MESSAGE)
    assert row.sent_by == "Staff of north" and north.referral(referral).matches.empty

    received, own = south.referral(referral), south.similar(PATIENT, k=50)
    assert received.patient == {name: value for name, value in PATIENT.items() if name != "pregnant"}
    assert received.matches["id"][:5].tolist() == built.resolved(own[own["site"] == "south"])[:5]
    chosen = received.matches["id"][[0, 2]].tolist()
    south.accept(referral, reply=MESSAGE, share=chosen, columns=["age"])

    answered, people = north.referral(referral), make_people("south").set_index("id")
    assert (answered.state, answered.reply) == ("accepted", MESSAGE)
    assert list(answered.matches.columns) == ["site", "reference", "similarity", "age"]
    assert answered.matches["age"].tolist() == people.loc[chosen, "age"].tolist()
    assert built.resolved(answered.matches) == chosen and b"south-0" not in stored(built.home("north").path)
    for site, expected in {
        "north": [("Staff of north", "refer"), ("south", "receive reply")],
        "south": [
            ("north", "receive referral"),
            ("Staff of south", "search"),
            ("Staff of south", "accept referral"),
        ],
    }.items():
        entries = [entry for entry in built.audit(site) if referral in entry[5]]
        assert [tuple(entry[2:4]) for entry in entries] == expected and "HYPERLINK" not in str(entries)


def test_a_declined_referral_sends_back_only_the_reply_and_its_patient_is_deleted(built):
    north, south, east = sites(built)
    referral = north.refer(PATIENT | {"weight": 77.0625}, ["south", "east"], "Any?")
    assert b"77.0625" in stored(built.home("east").path)
    east.decline(referral, reply="No")
    assert b"77.0625" not in stored(built.home("east").path) and east.referral(referral).matches.empty
    assert north.referral(referral).sites.set_index("site")["state"].to_dict() == {
        "east": "declined",
        "south": "waiting",
    }
    south.accept(referral, reply="Call us")
    answered = north.referral(referral)
    assert answered.state == "accepted" and answered.matches.empty


def test_the_coordinator_cannot_read_a_patient_or_a_decision_from_a_message_s_size(built, monkeypatch):
    sizes, route = [], Router.route

    async def watch(self, state, asker, ask):
        sizes.extend(map(len, ask.sealed.values()))
        return await route(self, state, asker, ask)

    monkeypatch.setattr(Router, "route", watch)
    north, south, _ = sites(built)
    first = north.refer(PATIENT | {"smoker": True}, "south", "Any?")
    second = north.refer(PATIENT | {"smoker": False}, "south", "Any?")
    north.refer({"age": 40}, "south", "\N{GRINNING FACE}" * limits.MESSAGE_CHARS)
    south.decline(first), south.accept(second, share=south.referral(second).matches["id"], columns=["age"])
    assert len(sizes) == 5 and len(set(sizes)) == 1


def test_a_mistake_sends_nothing(built):
    north, south, _ = sites(built)
    referral = north.refer("north-0001", "south", "Any?")
    before = len(north.referrals())
    for mistake, message in [
        (lambda: north.refer("north-0001", ["south", "west"], "?"), "'west' is not another site"),
        (lambda: north.refer("north-0001", "north", "?"), "not another site"),
        (lambda: north.refer("north-0001", [], "?"), "Name the sites"),
        (lambda: north.refer("north-0001", "south", "x" * (limits.MESSAGE_CHARS + 1)), "4,000 characters"),
        (lambda: north.refer({"pregnant": True}, "south", "?"), "no value in any column"),
        (lambda: north.accept(referral), "for south to answer"),
        (lambda: south.accept(referral, share=["nobody"]), "not among the 50 closest"),
        (lambda: south.accept(referral, columns=["age"]), "name those too"),
        (lambda: south.accept(referral, share=["south-0001"], columns=["agee"]), "Did you mean 'age'"),
        (lambda: south.decline("north-aaaaaaaaaa"), "no referral"),
    ]:
        with pytest.raises(kinhash.KinhashError, match=message):
            mistake()
    assert len(north.referrals()) == before and north.referral(referral).state == "waiting"
    south.decline(referral)
    with pytest.raises(kinhash.RefusedError, match="declined already"):
        south.accept(referral)


def test_a_clinician_follows_only_their_own_referrals(built):
    north, south = (Service(built.nodes[site]) for site in ("north", "south"))
    sender, colleague = Actor("Sender", Role.CLINICIAN), Actor("Colleague", Role.ANALYST)
    (sent,) = built.on_loop(north.refer, sender, "fitness", "north-0001", ["south"], "Any?")
    assert built.on_loop(north.referrals, sender) == [sent] and not built.on_loop(north.referrals, colleague)
    assert not built.on_loop(south.referrals, sender)  # a namesake at the other site
    assert built.on_loop(north.disclosure, sender, "fitness", "north-0001").patient
    assert list(built.audit("north")[-1][2:4]) == ["Sender", "look up"]
    for call in (north.referral, south.referral, south.accept, south.decline):
        with pytest.raises(kinhash.RefusedError, match="steward"):
            built.on_loop(call, colleague, sent.referral)


def test_the_command_line_sends_shows_and_answers(built, tmp_path):
    north, south = (["--home", built.home(site).path] for site in ("north", "south"))
    referral = run(
        "refer", "fitness", "north-0002", "--to", "south", "east", "--message", "a\n\x1b[2Jb", *north
    ).strip()
    assert referral in run("node", "referrals", *south)
    shown = run("node", "referrals", referral, *south)
    assert "  > a\n  > [2Jb" in shown and "north-0002" not in shown
    best = json.loads(run("node", "referrals", referral, "--json", *south))["matches"][0]["id"]
    assert "accepted" in run(
        "node", "accept", referral, "--reply", "Yes", "--share", best, "--column", "age", *south
    )
    shown = run("node", "referrals", referral, *north)
    assert "south: accepted" in shown and "east: waiting" in shown and best not in shown

    before = len(built.site("north").referrals())
    offer = ["similar", "fitness", "north-0002", "-k", 30, "--refer", *north]
    assert "Nothing was sent" in run(*offer, typed="n\n") and len(built.site("north").referrals()) == before
    assert "age=" in run(*offer, typed="y\nAny?\n") and len(built.site("north").referrals()) == before + 2

    make_people("new", 3).to_csv(tmp_path / "new.csv", index=False)
    (tmp_path / "ids.csv").write_text("id\nnorth-0002\nnorth-0004\n")
    for file, rows in (("new.csv", 3), ("ids.csv", 2)):
        batch = ["fitness", "--records", tmp_path / file, "-o", tmp_path / "out.csv", *north]
        assert f"{2 * rows} rows for {rows} patients" in run("similar", *batch, "-k", 2)
        assert f"{rows} rows for {rows} patients" in run("predict", *batch, "--column", "age")


def test_a_referral_and_its_reply_wait_through_restarts_an_absence_and_an_amendment(network, monkeypatch):
    monkeypatch.setattr(limits, "REDIAL_SECONDS", 0.1)
    monkeypatch.setattr(limits, "RETRY_SECONDS", 0.2)
    monkeypatch.setattr(limits, "HEARTBEAT_SECONDS", 0.2)
    study = make_study(["north", "south"], privacy={"queries_per_day": 2})
    network.build(study)
    north, south, _ = sites(network)
    network.stop("south")
    referral = north.refer(PATIENT, "south", "Any?")
    assert north.referrals()["delay"][0] == "it is offline"
    network.stop("north"), network.start("north"), network.start("south")
    eventually(lambda: len(south.referrals()))
    closest = south.referral(referral).matches["id"].tolist()

    network.build(study, command="amend_study")
    assert south.referral(referral).matches["id"].tolist() == closest
    network.stop("north")
    south.accept(referral, "Yes", share=closest[:1])
    network.stop("south"), network.start("south"), network.start("north")
    eventually(lambda: north.referral(referral).state == "accepted")
    assert network.resolved(north.referral(referral).matches) == closest[:1]
    assert (
        len(network.actions("south", "receive referral"))
        == len(network.actions("north", "receive reply"))
        == 1
    )

    # The receiving site enforces its own quota, and the sender the study's.
    (network.home("south").path / "policy.toml").write_text("max_queries_per_day = 1")
    second = north.refer(PATIENT, "south", "Any?")
    assert "quota" in north.referral(second).sites["delay"][0] and len(south.referrals()) == 1
    with pytest.raises(kinhash.RefusedError, match="2 referrals a day"):
        north.refer(PATIENT, "south", "Any?")


def test_a_referral_expires_and_is_then_deleted(built, monkeypatch):
    north, south, _ = sites(built)
    referral, now = north.refer(PATIENT | {"weight": 66.0625}, "south", "Any?"), time.time()
    monkeypatch.setattr(referrals, "time", type("Clock", (), {"time": lambda: now + days * 86_400}))
    days = 29
    assert south.referral(referral).state == "waiting"
    days = 31
    assert north.referral(referral).state == south.referral(referral).state == "expired"
    assert b"66.0625" not in stored(built.home("south").path) + stored(built.home("north").path)
    with pytest.raises(kinhash.RefusedError, match="expired already"):
        south.accept(referral)
    days = 62
    assert south.referrals().empty
