"""A disk or a database that fails at any write loses nothing, and the work goes on by itself."""

import sqlite3
import subprocess
import sys
import traceback
from contextlib import contextmanager

import numpy as np
import pytest
from sqlalchemy.exc import OperationalError

import kinhash
from coordinator.network.uploads import Uploads
from coordinator.storage import store as coordinator_store
from kinhash_protocol import limits
from platform_node.storage import store
from platform_node.storage.arrays import ArrayStore
from platform_node.studies.serving import ServingBuild
from tests.kit import eventually, make_people, make_study

PAIR = make_study(["north", "south"])
FULL = OperationalError("", None, sqlite3.OperationalError("database or disk is full"))


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(limits, "RETRY_SECONDS", 0.02)


def fail_changes(monkeypatch, kind, when):
    """A transaction fails at its very end if `when(store)` says so."""
    change = kind.change

    @contextmanager
    def failing(self, **options):
        with change(self, **options) as made:
            yield made
            if when(self):
                raise FULL

    monkeypatch.setattr(kind, "change", failing)


def persist(command, *arguments):
    """Like a user, who repeats a command that says to try again."""
    for _ in range(10):
        try:
            return command(*arguments)
        except kinhash.UnavailableError as error:
            assert "disk is full" in str(error)
    raise AssertionError("it never worked")


def sets(network, site):
    return len(list(network.home(site).path.glob("builds/*/*")))


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
def test_a_disk_that_fills_in_an_arrays_last_bytes_is_noticed(tmp_path):
    script = """if True:
        import pathlib, resource, sys, numpy
        from platform_node.storage.arrays import ArrayStore
        shelf = ArrayStore(pathlib.Path(sys.argv[1]))
        shelf.make_room(b"a")
        for count in (100, 100_000):
            resource.setrlimit(resource.RLIMIT_FSIZE, (8 * count, resource.RLIM_INFINITY))
            try:
                shelf.put(b"a", {"rows": numpy.zeros(count)})
            except OSError as error:
                print(error.strerror)
    """
    done = subprocess.run(
        [sys.executable, "-Bc", script, tmp_path], capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines() == ["File too large"] * 2 and not list(tmp_path.glob("*/*"))


def test_damaged_arrays_are_named_with_the_remedy(tmp_path):
    shelf = ArrayStore(tmp_path)
    shelf.make_room(b"a")
    name = shelf.put(b"a", {"rows": np.arange(100)})
    (file,) = tmp_path.rglob("*.npy")
    for length in (500, 50, 0):
        file.write_bytes(file.read_bytes()[:length])
        with pytest.raises(kinhash.RefusedError, match="Restore the node from a backup"):
            shelf.get(b"a", name)


def test_a_build_gets_through_though_every_transaction_fails_once(network, monkeypatch):
    network.enrol("north", "south")
    tried, places = set(), set()

    def every_other(own):
        tried.symmetric_difference_update({own})
        places.update(frame.name for frame in traceback.extract_stack() if own in tried)
        return own in tried

    for kind in (store.Store, coordinator_store.Store):
        fail_changes(monkeypatch, kind, every_other)
    # Each round would be replayed from the first, so a short build keeps this quick.
    study = PAIR.changed(columns={name: PAIR.as_mapping()["columns"][name] for name in ("height", "weight")})
    fingerprint = persist(network.offer, study)
    for site in study.sites:
        persist(network.approve, site, study, fingerprint)
    builds = [network.nodes[site].studies.of("fitness")[0] for site in study.sites]
    eventually(lambda: all(each.row.standing == "serving" and each.uploaded for each in builds), 120)
    monkeypatch.undo()

    assert places >= {"approve", "agree_keys", "_contribute", "_total", "_upload", "_serve", "commit"}
    for site in study.sites:
        rounds = [detail.split(",")[0] for detail in network.actions(site, "sum")]
        assert rounds == [f"round {number + 1}" for number in range(len(rounds))] and len(rounds) > 5
        assert len(network.actions(site, "approve")) == len(network.actions(site, "upload")) == 1
        assert sets(network, site) == 4
    assert 160 < network.site("north").cluster(k=1).profiles["height"].iloc[0] < 180
    assert set(network.site("north").similar("north-0001", k=50)["site"]) == {"north", "south"}


def test_a_node_that_cannot_write_says_why_and_keeps_no_unapproved_records(network, monkeypatch):
    network.enrol("north", "south")
    fingerprint, full = network.offer(PAIR), {network.nodes["north"].context.store}
    fail_changes(monkeypatch, store.Store, lambda own: own in full)
    with pytest.raises(kinhash.UnavailableError, match="disk is full"):
        network.approve("north", PAIR, fingerprint)
    assert sets(network, "north") == 0

    full.clear(), network.approve("north", PAIR, fingerprint), full.add(network.nodes["north"].context.store)
    network.approve("south", PAIR, fingerprint)
    status = network.stewards["north"].call(
        "wait_until_built", study="fitness", fingerprint=fingerprint, seconds=60
    )
    assert status["state"].startswith("stuck") and "disk is full" in status["state"]
    with pytest.raises(kinhash.UnavailableError, match="stuck: this site's steward can see why"):
        network.site("north").fill()


def test_refreshes_that_fail_at_either_side_leave_the_old_index_serving(network, monkeypatch):
    network.build(PAIR.changed(hashing={"scheme": "paper", "tables": 64}))  # where a refresh is an upload too
    north = network.site("north")
    renamed = make_people("north").replace("north-0001", "new")

    def twin():
        best = network.site("south").similar(renamed.iloc[1, 1:].dropna().to_dict(), k=1).iloc[0]
        return north.resolve(best["reference"])

    def no_files(*_):
        raise OSError(24, "Too many open files")

    with monkeypatch.context() as patch, pytest.raises(kinhash.UnavailableError, match="open files"):
        patch.setattr(ServingBuild, "load", no_files)
        north.refresh(renamed)
    network.stop("north"), network.start("north")
    eventually(lambda: network.stewards["north"].call("status")["studies"][0]["uploaded"])
    assert twin() == "north-0001" and sets(network, "north") == 2

    failures, parts, receive = [], [], Uploads.receive
    monkeypatch.setattr(Uploads, "receive", lambda *arguments: parts.append(receive(*arguments)))
    fail_changes(monkeypatch, coordinator_store.Store, lambda _: len(failures) < 5 and not failures.append(1))
    north.refresh(renamed)
    assert twin() == "new"
    assert len(failures) == 5 and len(parts) == 1  # the index was sent once
    assert len(network.actions("north", "upload")) == 2


def test_a_change_that_was_stored_though_it_seemed_to_fail_is_not_lost(network, monkeypatch):
    network.enrol("north", "south")
    load, errors = coordinator_store.Store.load, [FULL]

    def failing(*arguments):
        if errors:
            raise errors.pop()
        return load(*arguments)

    monkeypatch.setattr(coordinator_store.Store, "load", failing)
    with pytest.raises(kinhash.UnavailableError):
        network.offer(PAIR)
    with pytest.raises(kinhash.StudyError, match="exists already"):
        network.offer(PAIR)
    assert network.stewards["north"].call("review", study="fitness")["revision"] == 1


def test_builds_stay_in_order_when_the_clock_was_set_back(network, monkeypatch):
    study = PAIR.changed(hashing={"scheme": "paper"})
    network.build(study)
    monkeypatch.setattr("platform_node.studies.approvals.timestamp", lambda: "2001-01-01T00:00:00Z")
    network.approve("north", study, network.offer(study, "amend_study"))
    network.stop("north"), network.start("north")
    assert network.stewards["north"].call("review", study="fitness")["revision"] == 2


def test_a_build_gets_through_links_too_small_for_all_its_parts_at_once(network, monkeypatch):
    monkeypatch.setattr(limits, "PART_BYTES", 2_048)
    monkeypatch.setattr(limits, "QUEUE_BYTES", 8_192)
    network.enrol("north", "south")
    streams = eventually(
        lambda: len(network.hub.presence.streams) == 2 and dict(network.hub.presence.streams)
    )
    network.build(PAIR)
    assert network.hub.presence.streams == streams  # none was cut


def test_a_referral_or_reply_whose_receipt_cannot_be_stored_is_sent_once_and_soon_settled(
    network, monkeypatch
):
    network.build(PAIR.changed(columns={"age": PAIR.as_mapping()["columns"]["age"]}))
    north, south = network.stewards["north"], network.stewards["south"]
    full = set()
    fail_changes(
        monkeypatch,
        store.Store,
        lambda own: own in full and any(frame.name == "_try" for frame in traceback.extract_stack()),
    )
    full.update(node.context.store for node in network.nodes.values())
    (sent,) = north.call("refer", study="fitness", subject={"age": 40}, to=["south"], message="Any?")
    assert sent["delay"] and south.call("decline", referral=sent["referral"])["delay"]
    full.clear()
    eventually(lambda: not south.call("referrals")[0]["delay"], 10)
    assert [each["state"] for each in north.call("referrals") + south.call("referrals")] == ["declined"] * 2
    assert (
        network.actions("south", "receive referral") and len(network.actions("north", "receive reply")) == 1
    )
