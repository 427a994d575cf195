"""The commands as users type them, with the coordinator and each node in a process of its own."""

import json
import re
import shlex
import socket
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pandas as pd
import pytest

from benchmarks import datasets
from kinhash.demo import people
from kinhash.hosting.client import Client
from tests.kit import eventually, kinhash, make_people, make_study, needs_public_data

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a command that stays up. At the end, each must stop cleanly on SIGTERM."""
    monkeypatch.chdir(tmp_path)
    processes = []
    with ExitStack() as stack:

        def run(*arguments):
            command = [sys.executable, "-m", "kinhash", *map(str, arguments)]
            processes.append(
                stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            )
            stack.callback(processes[-1].kill)
            return processes[-1]

        yield run
        for process in reversed(processes):
            process.terminate()
        assert [process.wait(60) for process in processes] == [0] * len(processes)


def test_the_tutorial_works_as_written(start):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    typed = {"localhost:7443": f"localhost:{port}"}
    printed = ""
    for line in "".join(re.findall(r"```sh\n(.*?)```", TUTORIAL.read_text(), re.DOTALL)).splitlines():
        program, *arguments = [typed.get(word, word) for word in shlex.split(line)]
        assert program == "kinhash"
        if arguments[-1] == "&":
            start(*arguments[:-1])
            side, home = arguments[0], arguments[-2]
            eventually(Path(home, f"{side}.control").exists, 90)
            continue
        printed += kinhash(*arguments).stdout
        for name, pattern in {
            "FINGERPRINT": r"(?:[0-9a-f]{5}-){7}[0-9a-f]{5}",
            "REFERENCE": r"south:\S+",
            "REFERRAL": r"north-[a-z0-9]{10}\b",
        }.items():
            typed[name] = next(iter(re.findall(pattern, printed)), name)
    assert "research@south.example" in printed
    assert re.search(r"^south-\d{4}$", printed, re.MULTILINE)
    assert pd.read_csv("filled.csv").notna().all(axis=None)
    assert "<svg" in Path("clusters.html").read_text()

    for arguments, message in [
        (["similar", "fitness"], "either a record's id"),
        (["similar", "fitness", "--set", "age=old"], "age"),
        (["fill", "fitness", "-o", "exports/north.csv"], "the study's own data"),
        (["fill", "fitness", "-o", "nowhere/filled.csv"], "nowhere"),
        (["node", "serve"], "already running"),
    ]:
        done = kinhash(*arguments, check=False, env={"KINHASH_HOME": "north"})
        assert done.returncode == 1 and message in done.stderr


def test_a_steward_can_approve_first_and_start_the_node_later_with_a_schedule(start, network, tmp_path):
    home = ["--home", network.home("north").path]
    export = tmp_path / "north.csv"
    make_people("north").to_csv(export, index=False)
    kinhash("node", "join", network.invite("north"), *home)
    fingerprint = network.offer(make_study(["north"]))
    assert "not running" in kinhash(*home, "node", "status").stdout
    kinhash(
        "node",
        "approve",
        "fitness",
        "--fingerprint",
        fingerprint,
        "--data",
        export.name,
        "--by",
        "A. Steward",
        *home,
    )
    assert "No node is running" in kinhash("similar", "fitness", "north-0001", *home, check=False).stderr

    make_people("north", 160).to_csv(export, index=False)
    node = start("node", "serve", "--refresh-every", 0.0003, *home)

    def status():
        return Client(network.home("north")).call("status")["studies"][0]

    eventually(network.home("north").control.exists, 90)
    eventually(lambda: status()["records"] == 160, 90)
    export.write_text("id,age\nnorth-0001,SECRET\n")
    eventually(lambda: "refresh failed" in status()["state"], 90)
    assert (status()["records"], status()["approved_by"]) == (160, "A. Steward")

    # The failure outlasts a restart, and the interval counts from the last try, not from the start.
    node.terminate(), node.wait(60)
    assert (
        "refresh failed"
        in json.loads(kinhash("node", "status", "--json", *home).stdout)["studies"][0]["state"]
    )
    with closing(sqlite3.connect(network.home("north").database)) as database, database:
        database.execute("UPDATE builds SET scheduled_at = scheduled_at - 25 * 3600")
    make_people("north", 170).to_csv(export, index=False)
    start("node", "serve", "--refresh-every", 24, *home)
    eventually(network.home("north").control.exists, 90)
    eventually(lambda: (status()["records"], status()["state"]) == (170, "ready"), 90)


def test_simulate_stays_up_and_prints_each_home(start, tmp_path):
    study, *exports = people.write(tmp_path / "demo")
    process = start("simulate", study, *exports)
    homes = {}
    while "Ctrl-C" not in (line := process.stdout.readline()):
        assert line
        homes |= dict(re.findall(r"^(\w+) +--home (\S+)", line))
    assert list(homes) == ["north", "south", "east", "coordinator"]
    result = json.loads(kinhash("similar", "fitness", "east-0001", "--json", "--home", homes["east"]).stdout)
    assert len(result["matches"]) == 10 and result["missing_sites"] == []


def test_the_demo_labels_its_data_and_shows_the_upload_and_each_query():
    printed = kinhash("demo").stdout
    assert "GENERATED" in printed and "(record id, index) pairs for its 1,500 records" in printed
    steps = ["Three", "What", "similar", "predict", "refer", "fill", "What"]
    assert re.findall(r"^\d\. (\w+)", printed, re.MULTILINE) == steps
    assert "decoys" in printed and int(re.search(r"led to (\d+) of these 10", printed)[1]) >= 4


def test_quick_commands_load_no_heavy_library(tmp_path):
    script = (
        "import sys, atexit, kinhash.cli; atexit.register(lambda: print(*sys.modules)); kinhash.cli.main()"
    )
    command = [sys.executable, "-c", script, "similar", "fitness", "p1", "--home", tmp_path]
    loaded = subprocess.run(command, capture_output=True, text=True).stdout.split()
    assert "kinhash.hosting.client" in loaded
    assert not {"numpy", "pandas", "grpc", "sqlalchemy", "starlette"} & set(loaded)


@needs_public_data
def test_the_four_heart_hospitals_answer_as_four_processes():
    import kinhash as api

    study, _ = datasets.heart()
    columns = study.as_mapping()["columns"] | {"num": datasets.ordinal(0, 1, 2, 3, 4)}
    files = {name: datasets.FOLDER / "heart" / f"{name}.csv" for name in datasets.HOSPITALS}
    with api.simulate(study.changed(id="patient_id", columns=columns), files, processes=True) as federation:
        asking = ["heart", "sw001", "--json", "--home", federation["switzerland"].home]
        matches = json.loads(kinhash("similar", *asking).stdout)["matches"]
        rows = json.loads(kinhash("predict", *asking, "--method", "neighbours").stdout)["predictions"]
        assert len({federation[match["site"]].resolve(match["reference"]) for match in matches}) == 10
    cholesterol = next(row for row in rows if row["column"] == "chol")  # never measured in Switzerland
    assert 180 < cholesterol["value"] < 300 and cholesterol["neighbours"] > 10
