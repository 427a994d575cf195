"""When a build ends, by whatever route: what it allowed ends too, and nobody who was removed lingers."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import kinhash
from coordinator.members import studies
from platform_node.maths.hashing.own_search import OwnSearch
from tests.kit import COLUMNS, EXACT, make_people, make_study, stored

PAIR = make_study(["north", "south"])
PEOPLE = make_people("north", gaps=0)
TWIN = PEOPLE.iloc[7].drop("id")


def reference_to_the_twin(network):
    matches = network.site("south").similar(TWIN, k=20)
    return matches.loc[matches["site"] == "north", "reference"].iloc[0]


def test_a_search_that_a_withdrawal_overtakes_stores_no_patient(network, monkeypatch):
    network.build(PAIR)
    reference, nearest = reference_to_the_twin(network), OwnSearch.nearest
    held, released = threading.Event(), threading.Event()

    def hold(*given):
        held.set(), released.wait(30)
        return nearest(*given)

    monkeypatch.setattr(OwnSearch, "nearest", hold)
    with ThreadPoolExecutor() as pool:
        resolving = pool.submit(network.site("north").resolve, reference)
        assert held.wait(30)
        network.stewards["north"].call("withdraw", study="fitness")
        released.set()
        with pytest.raises(kinhash.NotFoundError, match="withdrew"):
            resolving.result()
    assert b"north-0" not in stored(network.home("north").path)


def test_a_closed_study_forgets_patients_when_it_is_built_anew_or_the_steward_withdraws(network):
    def close():
        network.operator.call("close_study", name="fitness", by="tester")
        changed, builds = network.nodes["north"].context.changed, network.nodes["north"].studies.builds
        assert network.on_loop(changed.until, lambda: not builds, 30)

    network.build(PAIR, {"north": PEOPLE})
    north, reference = network.site("north"), reference_to_the_twin(network)
    own = north.similar(TWIN, k=20).query("site == 'north'")["reference"].tolist()
    assert north.resolve(reference) == north.resolve(own[0]) == "north-0007"
    north.refer("north-0007", "south", "About north-0007"), north.refer("north-0008", "south", "Any?")
    close()
    network.build(PAIR, {"north": PEOPLE.drop(7)})
    assert b"north-0007" not in stored(network.home("north").path) and north.resolve(own[1])

    close()
    assert b"north-0008" in stored(network.home("north").path)
    network.stewards["north"].call("withdraw", study="fitness")
    assert b"north-0" not in stored(network.home("north").path)
    with pytest.raises(kinhash.NotFoundError):
        network.stewards["north"].call("withdraw", study="fitness")


def test_a_coordinator_cannot_keep_exact_search_going_once_an_amendment_serves(network, monkeypatch):
    network.build(make_study(["north", "south"], privacy=EXACT))
    monkeypatch.setattr(studies, "_end", lambda *_: None)
    network.build(PAIR, command="amend_study")
    assert not network.site("north").similar("north-0001").attrs["exact"]
    assert len(network.nodes["north"].studies.builds) == 1


def test_a_referral_outlives_its_build_with_the_same_similarities(network):
    exactly = make_study(["north", "south"], privacy={"epsilon": "none"})
    network.build(exactly)
    north = network.site("north")
    referral = network.site("south").refer(TWIN, "north", "Any?")
    before = north.referral(referral).matches
    heavier = {name: column | {"weight": 3 * column.get("weight", 1)} for name, column in COLUMNS.items()}
    network.build(exactly.changed(columns=heavier), command="amend_study")
    assert north.referral(referral).matches["similarity"].tolist() == before["similarity"].tolist()

    north.accept(referral, share=before["id"][:2])
    network.build(exactly.changed(hashing={"scheme": "paper"}), command="amend_study")
    assert north.referral(referral).matches["id"].tolist() == before["id"][:2].tolist()
