"""A few of the benchmark's seeded faults, against real processes, and proof that its checks can fail.

How soon service is back is for `python -m benchmarks.faults` to measure.
"""

import sys
from dataclasses import replace

import pytest

if sys.platform != "linux":
    pytest.skip("The faults need Linux.", allow_module_level=True)

from benchmarks import load
from benchmarks.faults import steps
from benchmarks.faults.checks import Checks
from benchmarks.faults.party import FAKETIME
from benchmarks.faults.trial import KINDS, Fault, draw, federation, strike
from kinhash_protocol.errors import RefusedError

FAULTS = [
    Fault("kill", "building", "private sum 3", "east", at_coordinator=False),
    Fault("kill", "refreshing", "sending parts", "north", at_coordinator=True),
    Fault("freeze", "querying", "answering", "south", at_coordinator=False),
    Fault("full disk", "refreshing", "storing records", "north", at_coordinator=False),
    Fault("clock", "querying", "answering", "east", at_coordinator=True, amount=-3_600),
    *[each for each in draw(200, 0) if each.kind in ("cut", "slow link") and each.step == "refreshing"][:2],
]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with federation(tmp_path_factory.mktemp("faults"), own_disks=False) as both:
        yield both


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: f"{fault.kind} while {fault.step}")
def test_nothing_is_lost_or_wrong_and_service_comes_back(running, fault):
    if fault.kind == "clock" and not FAKETIME:
        pytest.skip("needs libfaketime")
    assert strike(*running, replace(fault, seconds=0.3)).answers > 0


def test_the_benchmarks_faults_cover_every_kind_step_and_side():
    faults = draw(200, 0)
    assert faults == draw(200, 0) != draw(200, 1)
    cases = {(each.kind, each.step, each.at_coordinator) for each in faults}
    assert len(cases) == (len(KINDS) - (not FAKETIME)) * len(steps.MOMENTS) * 2


def without(action):
    return lambda log: [entry for entry in log if entry[3] != action]


def twice(action):
    return lambda log: [*log, next(entry for entry in log if entry[3] == action)]


@pytest.mark.parametrize(
    ("party", "command", "lie", "message"),
    [
        ("north", "audit", without("ask"), "Audit entries were lost"),
        ("north", "audit", without("answer"), "has no entry for"),
        ("north", "audit", twice("sum"), "paid for rounds"),
        ("coordinator", "audit", without("approve"), "An approval was lost"),
        ("coordinator", "audit", twice("join"), "joined twice"),
        ("north", "status", lambda status: status | {"total_epsilon": 100}, "Total epsilon"),
        (
            "north",
            "similar",
            lambda result: result | {"matches": result["matches"][1:]},
            "twin was not found",
        ),
        ("north", "similar", lambda result: result | {"missing_sites": ["east"]}, "went again"),
        ("north", "resolve", lambda found: {"id": "north/0/" + found["id"][-1]}, "in place of one of"),
        ("north", "predict", lambda result: {"predictions": [{"value": 0}]}, "The model at north"),
    ],
)
def test_each_check_can_fail(running, monkeypatch, party, command, lie, message):
    rig, _ = running
    call = rig.parties[party].call
    monkeypatch.setattr(
        rig.parties[party],
        "call",
        lambda name, **arguments: (
            lie(call(name, **arguments)) if name == command else call(name, **arguments)
        ),
    )
    with pytest.raises(AssertionError, match=message):
        Checks(rig).everything(rig.nodes["east"])


def test_the_checks_notice_a_changed_log_stray_arrays_and_an_error(running, monkeypatch):
    rig, checks = running
    north = rig.nodes["north"]
    stray = next(north.home.path.glob("builds/*")) / "stray"
    stray.mkdir()
    with pytest.raises(AssertionError, match="4 sets of arrays"):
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


def test_many_askers_at_once_meet_no_error():
    result = load.run(sites=2, askers=64, seconds=0.5)
    assert result.seconds and not result.errors
    assert list(result.growth().index) == ["coordinator", "site00", "site01"]
