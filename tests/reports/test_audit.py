import csv
import json
import shutil
import sqlite3
from contextlib import closing

import openpyxl
import pytest

from kinhash import KinhashError, RefusedError
from kinhash.reports import audit as logs
from kinhash_protocol.audit_chain import Entry, timestamp
from tests.reports.kit import run

FORMULA = '=HYPERLINK("x"),\n@SUM(1)'


@pytest.fixture(scope="module")
def north(served):
    """The home of a site that has asked, answered, and resolved a reference."""
    served.site("north").similar("north-0001")
    served.site("north").predict("north-0001", "age", method="model")
    served.site("south").predict("south-0001", "age", method="neighbours")
    matches = served.site("south").similar("south-0001", k=50)
    reference = matches[matches["site"] == "north"]["reference"].iloc[0]
    home = served.home("north").path
    assert run("node", "resolve", reference, "--by", FORMULA, "--home", home).startswith("north-0")
    return home


@pytest.fixture
def stopped(north, tmp_path):
    """A copy of that home, with no node running, and a way to alter its log."""
    shutil.copytree(north / "builds", tmp_path / "builds")
    with closing(sqlite3.connect(tmp_path / "node.db", isolation_level=None)) as copy:
        with closing(sqlite3.connect(north / "node.db")) as original:
            original.backup(copy)
        yield tmp_path, copy.execute


def audit(home, *arguments):
    return json.loads(run("node", "audit", "--json", "--home", home, *arguments))


def test_everything_that_the_site_did_is_there_with_who_and_when_and_no_patient(served, north):
    entries = audit(north)
    done = {(entry["action"], entry["actor"]) for entry in entries}
    assert {("approve", "A. Steward"), ("sum", "node"), ("upload", "node"), ("answer", "south")} <= done
    assert ("resolve", FORMULA) in done and {"ask", "predict"} <= dict(done).keys()
    sums, releases = (
        sum(float(entry["detail"].split()[-4].rstrip("%")) for entry in entries if entry["action"] == action)
        for action in ("sum", "release")
    )
    # The sums draw on what the counts and groups leave of the budget.
    assert releases > 0 and 0 < sums == pytest.approx((100 - releases) * served.spent, abs=0.5)
    times = [entry["at"] for entry in entries]
    assert times == sorted(times) and times[0] > "2025" and times[-1] <= timestamp()
    assert "north-0" not in json.dumps(entries)
    assert len(run("node", "audit", "--home", north).splitlines()) == len(entries) + 2


def test_filters_combine_and_work_across_pages(north, monkeypatch):
    entries = audit(north)
    monkeypatch.setattr(logs, "PAGE", 3)
    assert audit(north) == entries
    assert audit(north, "--last", 4) == entries[-4:]
    sums = [entry for entry in entries if entry["action"] == "sum"]
    assert audit(north, "--action", "SUM", "--study", "fitness", "--last", 2) == sums[-2:]
    assert [entry["action"] for entry in audit(north, "--actor", "a. steward")] == ["approve"]
    assert audit(north, "--since", entries[0]["at"][:10], "--until", entries[-1]["at"][:10]) == entries
    assert audit(north, "--until", "2020-01-01") == audit(north, "--since", "2999-01-01") == []
    assert "no action 'approval'. It has: agree keys, answer, approve" in run(
        "node", "audit", "--action", "approval", "--home", north
    )


def test_a_time_is_utc_unless_it_says_otherwise():
    assert logs.moment("2026-01-31", end=True) == "2026-01-31T23:59:59Z"
    assert logs.moment("2026-01-31T14:30+02:00") == logs.moment("2026-01-31 12:30") == "2026-01-31T12:30:00Z"


def test_exports_hold_every_entry_and_no_formula(north, tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "PAGE", 7)
    entries = audit(north)
    place = [entry["actor"] for entry in entries].index(FORMULA)
    for name, delimiter in (("log.csv", ","), ("log.tsv", "\t")):
        assert audit(north, "-o", tmp_path / name)["exported"] == len(entries)
        with (tmp_path / name).open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file, delimiter=delimiter))
        assert [row["digest"] for row in rows] == [entry["digest"] for entry in entries]
        assert rows[place]["actor"].startswith("'=")
    audit(north, "-o", tmp_path / "log.xlsx")
    heading, *cells = openpyxl.load_workbook(tmp_path / "log.xlsx").active.rows
    assert tuple(cell.value for cell in heading) == Entry._fields and len(cells) == len(entries)
    assert (cells[place][2].value, cells[place][2].data_type) == (FORMULA, "s")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("UPDATE audit SET actor = 'nobody' WHERE number = 2", "entry 2 is missing or changed"),
        ("UPDATE audit SET at = '2020-01-01T00:00:00Z' WHERE number = 5", "entry 5 is missing or changed"),
        ("DELETE FROM audit WHERE number = 4", "entry 4 is missing"),
        ("DELETE FROM audit WHERE number < 3", "entry 1 is missing"),
        ("DELETE FROM audit", "erased"),
    ],
)
def test_a_changed_or_deleted_entry_is_found(stopped, statement, message):
    home, execute = stopped
    execute(statement)
    with pytest.raises(RefusedError, match=message):
        audit(home, "--verify")


def test_a_log_that_was_cut_short_is_found_by_the_last_head_or_a_noted_one(stopped):
    home, execute = stopped
    whole = audit(home, "--verify")
    assert audit(home, "--noted", whole["head"].upper())["verified"]
    execute("DELETE FROM audit WHERE number = ?", [whole["entries"]])
    for _ in range(2):  # a failure must not move the remembered head
        with pytest.raises(RefusedError, match="last verified here: it was cut short"):
            audit(home, "--verify")
    (home / "node.verified").unlink()
    with pytest.raises(RefusedError, match="noted digest: it was cut short"):
        audit(home, "--noted", whole["head"])


def test_an_export_can_be_verified_away_from_the_node(north, tmp_path):
    file = tmp_path / "log.jsonl"
    head = audit(north, "--verify", "-o", file)["head"]
    lines = file.read_text().splitlines()
    assert audit(tmp_path / "no home", "--file", file, "--noted", head)["entries"] == len(lines)
    for altered in (
        lines[:-1],
        [lines[1], lines[0], *lines[2:]],
        [lines[0], lines[1].replace("A. Steward", "B. Steward"), *lines[2:]],
        [lines[0].replace("{", '{"actor": "someone else", '), *lines[1:]],
        [*lines, "[" * 100_000],
    ):
        file.write_text("\n".join(altered))
        with pytest.raises(RefusedError):
            audit(north, "--file", file, "--noted", head)


def test_the_coordinators_log_takes_the_same_command(served):
    home = ["--home", served.operator.home.path]
    approvals = json.loads(run("coordinator", "audit", "--action", "approve", "--json", *home))
    assert sorted(entry["actor"] for entry in approvals) == ["north", "south"]
    assert "The chain is whole" in run("coordinator", "audit", "--verify", *home)


def test_mistakes_are_refused_and_nothing_is_overwritten(north, served, tmp_path):
    export = served.folder / "north.csv"
    content = export.read_bytes()
    for arguments, message in [
        (["-o", export], "a file that Kinhash reads"),
        (["-o", tmp_path / "log.pdf"], r"\.jsonl"),
        (["-o", tmp_path / "nowhere" / "log.csv"], "no folder"),
        (["--since", "31/01/2026"], "Write 2026-01-31"),
        (["--verify", "--action", "sum"], "takes no filter"),
        (["--noted", "abc"], "64 hex digits"),
        (["--noted", ""], "64 hex digits"),
        (["--file", export], r"not a \.jsonl export"),
    ]:
        with pytest.raises(KinhashError, match=message):
            audit(north, *arguments)
    assert export.read_bytes() == content
