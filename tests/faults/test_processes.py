"""A few of the benchmark's seeded faults, against real processes, and proof that its checks can fail.

How soon service is back is for `python -m benchmarks.faults` to measure.
"""

import sys
from itertools import count

import pytest

if sys.platform != "linux":
    pytest.skip("The faults need Linux.", allow_module_level=True)

from benchmarks import load
from benchmarks.faults import releases, steps
from benchmarks.faults.checks import Checks
from benchmarks.faults.party import FAKETIME
from benchmarks.faults.rig import twin_id
from benchmarks.faults.trial import KINDS, Fault, draw, federation, strike
from kinhash_protocol.errors import RefusedError

FAULTS = [
    Fault("full disk", "refreshing", "storing records", "north", at_coordinator=False),
    Fault("cut", "referring", "delivered", "north", at_coordinator=False),
    Fault("kill", "uploading", "pairs sent", "east", at_coordinator=False),  # its build has exact search
    Fault("kill", "replying", "accepted", "north", at_coordinator=True),
    Fault("cut", "querying", "answering", "south", at_coordinator=False),
    Fault("clock", "querying", "answering", "east", at_coordinator=True, amount=-3_600),
]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with federation(tmp_path_factory.mktemp("faults"), own_disks=False) as both:
        yield both


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: f"{fault.kind} while {fault.step}")
def test_nothing_is_lost_or_wrong_and_service_comes_back(running, fault):
    if fault.kind == "clock" and not FAKETIME:
        pytest.skip("needs libfaketime")
    assert strike(*running, fault).answers > 0


def test_the_benchmarks_faults_cover_every_kind_step_and_side():
    faults = draw(200, 0)
    assert faults == draw(200, 0) != draw(200, 1)
    cases = {(each.kind, each.step, each.at_coordinator) for each in faults}
    assert len(cases) == (len(KINDS) - (not FAKETIME)) * len(steps.MOMENTS) * 2


def without(action):
    return lambda log: [entry for entry in log if entry[3] != action]


def twice(action):
    return lambda log: [*log, next(entry for entry in log if entry[3] == action)]


def first(key, change):
    return lambda result: result | {key: [result[key][0] | change()]}


MEANS = count()
LIES = [
    ("north", "audit", without("ask"), "Audit entries were lost"),
    ("north", "audit", without("answer"), "has no entry for"),
    ("north", "audit", twice("sum"), "paid for rounds"),
    ("north", "audit", twice("release"), "paid for releases"),
    ("north", "audit", twice("receive reply"), "came twice"),
    ("east", "audit", twice("receive referral"), "came twice"),
    ("east", "referrals", lambda listed: listed + listed[:1], "came twice"),
    ("east", "referrals", lambda listed: listed[1:], "was lost"),
    ("north", "referrals", lambda listed: [each | {"state": "waiting"} for each in listed], "was lost"),
    ("north", "referral", lambda details: details | {"matches": []}, "A reply shared"),
    ("coordinator", "audit", without("approve"), "An approval was lost"),
    ("coordinator", "audit", twice("join"), "joined twice"),
    ("coordinator", "audit", twice("upload"), "Not one upload"),
    ("north", "status", lambda status: status | {"total_epsilon": 100}, "Total epsilon"),
    ("north", "similar", lambda result: result | {"matches": result["matches"][1:]}, "twin was not found"),
    ("north", "similar", lambda result: result | {"missing_sites": ["east"]}, "went again"),
    ("north", "resolve", lambda found: {"id": twin_id("north", 99)}, "in place of"),
    ("north", "resolve", lambda found: {"id": found["id"].replace("version", "version9")}, "old data"),
    ("north", "predict", first("predictions", lambda: {"value": 0}), "The model at north"),
    ("north", "predict", first("predictions", lambda: {"neighbour_mean": next(MEANS)}), "groups changed"),
]


@pytest.fixture(scope="module")
def struck(running):
    """With referrals and an exact search to lie about, even if the faults above were not run."""
    rig, checks = running
    if len(rig.builds) < 2 or not rig.referrals:
        for fault in FAULTS[1:3]:
            strike(rig, checks, fault)
    return rig


@pytest.mark.parametrize(("party", "command", "lie", "message"), LIES, ids=[each[-1] for each in LIES])
def test_each_check_can_fail(struck, monkeypatch, party, command, lie, message):
    call = struck.parties[party].call
    monkeypatch.setattr(
        struck.parties[party],
        "call",
        lambda name, **arguments: (
            lie(call(name, **arguments)) if name == command else call(name, **arguments)
        ),
    )
    checks = Checks(struck)
    for _ in range(6 if message == "groups changed" else 0):
        checks.ask("north")
    with pytest.raises(AssertionError, match=message):
        checks.everything(struck.nodes["south"])


def test_the_checks_notice_other_bytes_in_an_upload(running, monkeypatch):
    rig, checks = running
    other = releases.uploads(rig.hub)
    other["north"] = other["east"]
    monkeypatch.setattr(releases, "uploads", lambda _: other)
    with pytest.raises(AssertionError, match="upload of north changed"):
        checks.everything()
    with pytest.raises(AssertionError, match="north holds other counts"):
        Checks(rig).everything()


def test_the_checks_notice_a_changed_log_stray_arrays_and_an_error(running, monkeypatch):
    rig, checks = running
    north = rig.nodes["north"]
    stray = next(north.home.path.glob("builds/*")) / "stray"
    stray.mkdir()
    with pytest.raises(AssertionError, match="5 sets of arrays"):
        checks.everything()
    stray.rmdir()
    with north.log.open("a") as log:
        log.write("ERROR KeyError\n")
    with pytest.raises(AssertionError, match="north logged"):
        checks.everything()
    call = north.call
    monkeypatch.setattr(north, "call", lambda *given, **named: call(*given, **named)[1:])
    with pytest.raises(AssertionError, match="lost or changed an entry"):
        checks.note_audit(north)
    with pytest.raises(RefusedError, match="was altered"):
        Checks(rig).note_audit(north, whole=True)


def test_many_askers_at_once_meet_no_error(struck):
    """Last, since the checks above would take its referrals for strays."""
    result = load.run(struck.hub, struck.nodes, askers=64, seconds=0.5)
    assert not result.errors
    assert {work for work, _ in result.done} == {work.__name__ for work in load.WORK}
    assert list(result.growth().index) == list(struck.parties)
