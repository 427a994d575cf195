"""A few of the benchmark's seeded faults, against real processes, and proof that its checks can fail.

How soon service is back is for `python -m benchmarks.faults` to measure.
"""

import sys
from collections import Counter
from itertools import count

import pytest

if sys.platform != "linux":
    pytest.skip("The faults need Linux.", allow_module_level=True)

from benchmarks import load
from benchmarks.faults import releases, steps
from benchmarks.faults.checks import Checks
from benchmarks.faults.party import FAKETIME
from benchmarks.faults.rig import STUDY, TWINS, twin_id, wait_for
from benchmarks.faults.trial import KINDS, Fault, draw, federation, strike
from kinhash_protocol.errors import RefusedError

FAULTS = [
    Fault("full disk", "refreshing", "storing records", "east", at_coordinator=False),
    Fault("cut", "referring", "delivered", "east", at_coordinator=False),
    Fault("kill", "uploading", "pairs sent", "east", at_coordinator=False),  # its build has exact search
    Fault("kill", "replying", "accepted", "east", at_coordinator=True),
    Fault("cut", "querying", "answering", "east", at_coordinator=False),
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
    ("east", "audit", twice("receive reply"), "came twice"),
    ("north", "audit", twice("receive referral"), "came twice"),
    ("east", "referrals", lambda listed: listed + listed[:1], "came twice"),
    ("east", "referrals", lambda listed: listed[1:], "was lost"),
    ("north", "referrals", lambda listed: [each | {"state": "waiting"} for each in listed], "was lost"),
    ("east", "referral", lambda details: details | {"matches": []}, "A reply shared"),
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


@pytest.fixture(scope="module")
def checked_with(struck):
    """Runs all the checks on the replies of one sound run, with one of them changed."""
    replies, acknowledged = {}, Counter(struck.acknowledged)

    def check(liar=None, command=None, lie=None):
        asked = Counter()

        def replying(party, call):
            def reply(name, **arguments):
                asked[question := (party, name, repr(arguments))] += 1
                if (key := (question, asked[question])) not in replies:
                    replies[key] = call(name, **arguments)
                return lie(replies[key]) if (party, name) == (liar, command) else replies[key]

            return reply

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(struck, "acknowledged", Counter(acknowledged))
            for name, party in struck.parties.items():
                patch.setattr(party, "call", replying(name, party.call))
            checks = Checks(struck)
            for _ in TWINS.index:
                checks.ask("north")
            checks.everything(struck.nodes["south"])

    check()
    return check


@pytest.mark.parametrize(("party", "command", "lie", "message"), LIES, ids=[each[-1] for each in LIES])
def test_each_check_can_fail(checked_with, party, command, lie, message):
    with pytest.raises(AssertionError, match=message):
        checked_with(party, command, lie)


def test_the_checks_notice_other_bytes_in_an_upload(running, checked_with, monkeypatch):
    rig, checks = running
    other = releases.uploads(rig.hub)
    other["north"] = other["east"]
    monkeypatch.setattr(releases, "uploads", lambda _: other)
    with pytest.raises(AssertionError, match="upload of north changed"):
        checks.everything()
    with pytest.raises(AssertionError, match="north holds other counts"):
        checked_with()


def test_the_checks_notice_a_page_that_lacks_a_site_or_is_about_another_patient(running, monkeypatch):
    rig, checks = running
    with rig.relays["north"].cut():
        assert not checks.page_is_whole("east")
    wait_for("the link", checks.queries_are_whole)
    page = rig.nodes["east"].answer_page(STUDY.name, f"east/version{rig.versions['east']}")
    monkeypatch.setattr(rig.nodes["east"], "answer_page", lambda *_: page)
    with pytest.raises(AssertionError, match="The page is not about"):
        checks.page_is_whole("east")


def test_the_checks_notice_a_changed_log_stray_arrays_and_an_error(running, checked_with, monkeypatch):
    rig, checks = running
    north = rig.nodes["north"]
    stray = next(north.home.path.glob("builds/*")) / "stray"
    stray.mkdir()
    with pytest.raises(AssertionError, match="5 sets of arrays"):
        checked_with()
    stray.rmdir()
    with north.log.open("a") as log:
        log.write("ERROR KeyError\n")
    with pytest.raises(AssertionError, match="north logged"):
        checked_with()
    call = north.call
    monkeypatch.setattr(north, "call", lambda *given, **named: call(*given, **named)[1:])
    with pytest.raises(AssertionError, match="lost or changed an entry"):
        checks.note_audit(north)
    with pytest.raises(RefusedError, match="was altered"):
        Checks(rig).note_audit(north, whole=True)


def test_many_askers_at_once_meet_no_error(struck):
    """Last, since the checks above would take its referrals for strays."""
    load.warm_up(struck.nodes)
    result = load.run(struck.hub, struck.nodes, askers=64, seconds=0.3)
    assert not result.errors
    assert {work for work, _ in result.done} == {work.__name__ for work in load.WORK}
    assert list(result.growth().index) == list(struck.parties)
