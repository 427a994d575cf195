"""What release 0.1.0 stored opens whole. `write_homes.py` says how the files were made."""

import json
import os
import shutil
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import kinhash
from kinhash.hosting.upkeep.schedule import reread_after_upgrade
from kinhash_protocol import audit_chain
from kinhash_protocol.study import Study
from tests.kit import Network, eventually
from tests.reports.kit import run
from tests.upgrades.write_homes import SITES, STUDIES, people

AMEND = "the operator must amend the study"


def unpacked(folder):
    shutil.unpack_archive(Path(__file__).with_name("0.1.0.zip"), folder)
    return json.loads((folder / "answers.json").read_text())


def change(home, statement, *values):
    with closing(sqlite3.connect(home / "node.db")) as database, database:
        database.execute(statement, values)


def started(folder):
    for site in SITES:  # the references were given on the day that the files were written
        change(folder / site, "UPDATE answers SET at = ?", int(time.time()))
    network = Network(folder, existing=True)
    for site in SITES:
        network.start(site, address=network.address)
    return network


@pytest.fixture(scope="module", params=["homes", "backups"])
def upgraded(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upgraded")
    answers = unpacked(folder)
    for side, home in (("node", "north"), ("coordinator", "coordinator")):
        if request.param == "homes":  # a prudent steward backs up before the first start
            run(side, "backup", folder / f"{home}.again", "--home", folder / home)
        else:
            shutil.rmtree(folder / home)
            run(side, "restore", folder / f"{home}.backup", "--home", folder / home)
    with started(folder) as network:
        network.answers = answers
        yield network


def test_keys_approvals_logs_policy_and_spent_privacy_are_whole(upgraded):
    status = upgraded.stewards["north"].call("status")
    assert status["connected"] and status["total_epsilon"] == upgraded.answers["total_epsilon"] > 12
    assert {each["study"]: each["records"] for each in status["studies"]} == dict.fromkeys(STUDIES, 120) | {
        "waiting": None
    }
    assert all(AMEND in each["state"] for each in status["studies"])
    assert upgraded.stewards["north"].call("review", study="fitness")["policy"] == {"max_epsilon": 8}
    for name, client in (("north", upgraded.stewards["north"]), ("coordinator", upgraded.operator)):
        export = upgraded.folder / f"{name}.jsonl"
        assert "The chain is whole" in run("node", "audit", "--file", export, "--verify")
        head = json.loads(export.read_text().splitlines()[-1])["digest"]
        audit_chain.verify(
            [audit_chain.Entry(*entry) for entry in client.call("audit", after=0, most=1_000)], head
        )


@pytest.mark.parametrize("study", STUDIES)
def test_old_builds_still_fill_and_old_references_resolve(upgraded, study):
    north, then = upgraded.site("north", study), upgraded.answers[study]
    for reference, patient in then["references"].items():
        assert upgraded.site(reference.split(":")[0], study).resolve(reference) == patient
    filled, before = north.fill(), pd.DataFrame(**then["filled"])
    assert filled.index.tolist() == before.index.tolist() and filled.notna().all(axis=None)
    column, close = ("3", 0.3) if study == "films" else ("weight", 1)
    assert (filled[column] - before[column]).abs().mean() < close
    with pytest.raises(kinhash.UnavailableError, match=AMEND):
        north.similar("north-001")


@pytest.mark.parametrize(("study", "column"), [("fitness", "weight"), ("films", "3")])
def test_old_builds_still_cluster_and_predict_from_the_model(upgraded, study, column):
    north = upgraded.site("north", study)
    sizes = north.cluster(k=2).profiles["size"]
    assert sizes.sum() == pytest.approx(sum(upgraded.answers[study]["sizes"]), rel=0.15) and len(sizes) == 2
    predicted = north.predict("north-001", column)
    assert predicted["value"].equals(north.predict("north-001", column, method="model")["value"])
    assert predicted["value"].notna().all() and AMEND in " ".join(predicted.attrs["notes"])
    for routed in (
        north.cohort,
        lambda patient: north.refer(patient, "south", "?"),
        lambda patient: north.predict(patient, column, method="neighbours"),
    ):
        with pytest.raises(kinhash.UnavailableError, match=AMEND):
            routed("north-001")


def test_one_amendment_is_the_whole_upgrade(tmp_path):
    answers, export = unpacked(tmp_path), tmp_path / "north.csv"
    people("north", "fitness").to_csv(export, index=False)
    os.utime(export, (0, 0))
    change(tmp_path / "north", "UPDATE builds SET source = ? WHERE study = 'fitness'", str(export))
    with started(tmp_path) as network:
        north, south = network.site("north"), network.site("south")
        # That release stored a gap for a value out of range. An unchanged export gives it back.
        reread_after_upgrade(threading.Event(), network.home("north"))
        assert north.fill().loc["north-005", "weight"] == 240
        with pytest.warns(kinhash.KinhashWarning, match="Refresh the study's data"):
            south.fill()

        offer = next(
            each for each in network.stewards["north"].call("status")["studies"] if each["study"] == "waiting"
        )
        waiting = Study.from_toml((tmp_path / "waiting.toml").read_bytes(), "the file")
        with pytest.raises(kinhash.RefusedError, match="must amend the study"):
            network.approve("north", waiting, offer["fingerprint"])

        for name, told in (("fitness", "Searches become private"), ("papers", "no longer grouped")):
            study = Study.from_mapping({"name": name, "id": "id", "sites": SITES} | STUDIES[name], "the test")
            fingerprint = network.offer(study, "amend_study")
            eventually(lambda name=name: network.stewards["north"].call("review", study=name)["previous"])
            assert told in " ".join(run("node", "review", name, "--home", tmp_path / "north").split())
            for site in SITES:
                network.approve(site, study, fingerprint, people(site, name))
            network.wait(study, fingerprint)
            matches = network.site("north", name).similar("north-001", k=30)
            assert set(matches["site"]) == set(SITES) and len(set(network.resolved(matches, name))) == 30
        for reference, patient in answers["fitness"]["references"].items():
            assert network.site(reference.split(":")[0]).resolve(reference) == patient
        assert network.stewards["north"].call("status")["total_epsilon"] > answers["total_epsilon"] + 2
