"""A site's data over time: refreshes, changed exports, and removed patients."""

import asyncio
import os
import sqlite3
import threading
from contextlib import closing

import pandas as pd
import pytest

import kinhash
from kinhash.hosting.backups.making import back_up
from platform_node.studies.sum_session import SumSession
from tests.kit import EXACT, eventually, make_people, make_study, stored

PAIR = make_study(["north", "south"], privacy=EXACT)


def state(network, site="north"):
    return network.stewards[site].call("status")["studies"][0]["state"]


def test_a_refresh_swaps_the_records_and_a_broken_export_leaves_them(network, tmp_path):
    people, export = make_people("north", gaps=0), tmp_path / "north.csv"
    people.to_csv(export, index=False)
    os.utime(export, (1.7e9, 1.7e9))
    network.build(PAIR, {"north": export})
    north, south, leaver = network.site("north"), network.site("south"), people.iloc[7].drop("id")
    before = south.similar(leaver, k=1)
    assert (
        network.resolved(before) == ["north-0007"] and north.fill().attrs["data_as_of"][:10] == "2023-11-14"
    )
    assert before.attrs["site_data_as_of"]["north"] == before.attrs["built_at"][:10]

    pd.concat([people.drop(7), people.loc[[7]].assign(id="a-newcomer")]).to_csv(export, index=False)
    north.refresh()
    assert network.resolved(south.similar(leaver, k=1)) == ["a-newcomer"]
    for gone in (lambda: north.similar("north-0007"), lambda: network.resolved(before)):
        with pytest.raises(kinhash.NotFoundError):
            gone()
    assert north.fill().attrs["data_as_of"] > "2024"

    pounds = people.assign(weight=(people["weight"] * 2.2046).clip(upper=200))
    for broken, error in [
        (people.head(60), "60 records, down from 150.*--allow-shorter"),
        (people.assign(weight=None), "0 values of weight"),
        (people.assign(age="old"), "age"),
        (pounds, "weight.*--allow-changed"),
    ]:
        broken.to_csv(export, index=False)
        with pytest.raises(kinhash.KinhashError, match=error):
            north.refresh()
    export.unlink()
    network.stop("north"), network.start("north")
    assert north.fill()["weight"].sum() == pytest.approx(people["weight"].sum()) and state(network) == "ready"

    with pytest.warns(kinhash.KinhashWarning, match="weight"):
        north.refresh(pounds, allow_changed=True)
    assert "outgrown the build (the typical weight has changed)" in state(network)
    north.refresh(make_people("north", 300, gaps=0), allow_changed=True)
    with pytest.warns(kinhash.KinhashWarning, match="150 records at the build and has 300 now"):
        north.predict({"age": 40})
    north.refresh(people, allow_shorter=True, allow_changed=True)
    assert state(network) == "ready"


def test_a_patient_removed_while_an_amendment_is_being_built_is_gone_for_good(network, monkeypatch, tmp_path):
    people = make_people("north", gaps=0)
    people.loc[7, ["id", "height"]] = ["MRN-LEAVER", 187.654321]
    network.build(PAIR, {"north": people})
    north, south, leaver = network.site("north"), network.site("south"), people.iloc[7].drop("id")
    reference = south.similar(leaver, k=1)["reference"][0]
    north.accept(
        south.refer(people.iloc[7][["age", "sex", "weight"]], "north", "?"),
        share=["MRN-LEAVER"],
        columns=["height"],
    )
    (network.home("south").path / "policy.toml").write_text('shut_out = ["north"]')
    undelivered = north.refer("MRN-LEAVER", "south", "About MRN-LEAVER")

    total, released = SumSession._total, threading.Event()

    async def held(self, part, number, *rest):
        while number == 3 and not released.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return await total(self, part, number, *rest)

    monkeypatch.setattr(SumSession, "_total", held)
    fingerprint = network.offer(PAIR, "amend_study")
    network.approve("north", PAIR, fingerprint, people), network.approve("south", PAIR, fingerprint)
    eventually(lambda: network.nodes["north"].studies.of("fitness")[1].stage == "private sum 3")
    needles = [b"MRN-LEAVER", b"187.654321", people["height"].to_numpy()[7].tobytes()]
    assert all(needle in stored(network.home("north").path) for needle in needles)
    north.refresh(people.drop(7))
    back_up(network.home("north"), tmp_path / "backup")
    for content in (stored(network.home("north").path), (tmp_path / "backup").read_bytes()):
        assert not any(needle in content for needle in needles)

    released.set(), network.wait(PAIR, fingerprint)
    assert "MRN-LEAVER" not in north.fill().index and north.referral(undelivered).state == "expired"
    assert not any(needle in stored(network.home("north").path) for needle in needles)
    with pytest.raises(kinhash.NotFoundError):
        north.resolve(reference)


def test_a_reader_of_the_database_delays_a_removed_patients_erasure_but_not_the_node(network):
    people = make_people("north", gaps=0).replace("north-0007", "MRN-LEAVER")
    network.build(make_study(["north"]), {"north": people})
    north, home = network.site("north"), network.home("north")
    assert network.resolved(north.similar(people.iloc[7], k=1)) == ["MRN-LEAVER"]
    with closing(sqlite3.connect(home.database)) as backup:
        backup.execute("BEGIN"), backup.execute("SELECT * FROM answers").fetchall()
        north.refresh(people.drop(7))
        assert network.nodes["north"].context.store.history_left
    eventually(lambda: b"MRN-LEAVER" not in stored(home.path))


def test_after_the_coordinator_forgets_a_build_the_remedy_is_named_and_the_model_answers(network):
    network.build(PAIR)
    database = network.operator.home.database
    network.stop("coordinator")
    before = database.read_bytes()
    network.start("coordinator"), network.build(PAIR, command="amend_study")
    network.stop("coordinator"), database.write_bytes(before), network.start("coordinator")

    north, remedy = network.site("north"), "the operator must amend the study"
    eventually(lambda: remedy in state(network) and remedy in state(network, "south"))
    assert remedy in network.stewards["north"].call("problems")[0]
    with pytest.raises(kinhash.UnavailableError, match=remedy):
        north.similar("north-0001")
    predicted = north.predict("north-0001", "age")
    assert predicted["value"].notna().all() and remedy in " ".join(predicted.attrs["notes"])

    fingerprint = network.offer(PAIR, "amend_study")
    network.approve("north", PAIR, fingerprint), network.approve("south", PAIR, fingerprint)
    network.wait(PAIR, fingerprint)
    assert (
        north.similar("north-0001").attrs["missing_sites"] == [] == network.stewards["north"].call("problems")
    )
