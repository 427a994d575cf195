"""The steps that a fault can strike, and how to tell from outside which moment of one has come."""

import re
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from benchmarks.faults.party import Party
from benchmarks.faults.relay import SLOW_DELAY
from benchmarks.faults.rig import SITES, TWINS, Referral, Rig, wait_for

_SUMS = (1, 2, 4, 7, 10, 13)  # some of the rounds of a build's private sums
_BUILDING = ("agreeing on keys", *(f"private sum {number}" for number in _SUMS), "hashing")
_REFERRAL = ("starting", "sent", "delivered", "accepted", "reply delivered")
MOMENTS = {
    "joining": ("starting", "dialling", "enrolled"),
    "approving": ("starting", "storing records", "stored at the node", "stored at the coordinator"),
    "building": _BUILDING,
    "uploading": ("release stored", "pairs sent", "committed"),
    "refreshing": ("starting", "storing records", "storing the index", "committed"),
    "querying": ("answering",),
    "referring": _REFERRAL,  # the site that takes this step sends the referral
    "replying": _REFERRAL,  # and here it accepts one
}


@dataclass
class Step:
    party: Party  # the node that takes it
    work: Callable[[], object] = lambda: None  # what users do
    has_come: dict[str, Callable[[], object]] = field(default_factory=dict)  # true from that moment on
    ended: Callable[[], object] = lambda: True


def prepare(rig: Rig, step: str, site: str, stack: ExitStack) -> Step:
    if step == "joining":
        return _joining(rig, stack.enter_context(closing(rig.guest())))
    if step == "refreshing":
        return _refreshing(rig, site)
    if step in ("referring", "replying"):
        return _referral(rig, site, sends=step == "referring")
    if step == "querying":
        return Step(rig.nodes[site], has_come={"answering": _new_entries(rig.nodes[site])})
    return building(rig, site)


def building(rig: Rig, site: str) -> Step:
    """Approving, building and uploading. The other sites have approved already."""
    rig.propose()
    for other in SITES:
        if other != site:
            rig.approve(other, rig.next_data(other))
    party, data = rig.nodes[site], rig.next_data(site)
    relay, sets = rig.relays[site], _new_sets(party)

    def state() -> str:
        return str((rig.newest(site) or {}).get("state"))

    def past(stage: str) -> bool:
        order = ["agreeing on keys", *(f"private sum {n}" for n in range(100)), "hashing", "uploading"]
        if found := re.fullmatch(r"building \((.*)\)", now := state()):
            return found[1] in order[order.index(stage) :] or found[1] == "uploaded"
        return now.startswith(("ready", "waiting for the other sites' uploads"))

    def uploading_for(seconds: float) -> bool:
        if not past("hashing"):
            return False
        with relay.slowed():  # or the upload would be over before it could be seen
            wait_for("the release", lambda: past("uploading"), 0.03)
            time.sleep(seconds)
        return True

    def member(fact: str) -> object:
        (study,) = rig.hub.call("status")["studies"]
        return (study["proposed"] or study["serving"])["members"][SITES.index(site)][fact]

    has_come = {stage: lambda stage=stage: past(stage) for stage in _BUILDING} | {
        "storing records": sets,
        "stored at the node": lambda: state() != "awaiting your approval",
        "stored at the coordinator": lambda: member("approved"),
        "release stored": lambda: uploading_for(0),
        "pairs sent": lambda: uploading_for(1.5 * SLOW_DELAY),
        "committed": lambda: member("uploaded_at"),
    }
    return Step(party, lambda: rig.approve(site, data), has_come)


def _refreshing(rig: Rig, site: str) -> Step:
    party, data = rig.nodes[site], rig.next_data(site)
    sets, entries = _new_sets(party), _new_entries(party)
    has_come: dict[str, Callable[[], object]] = {
        "storing records": sets,
        "storing the index": lambda: sets() > 1,
        "committed": lambda: "refresh" in entries(),
    }
    return Step(party, lambda: rig.refresh(site, data), has_come)


def _referral(rig: Rig, site: str, *, sends: bool) -> Step:
    first, second = (other for other in SITES if other != site)
    number, (sender, accepter) = len(rig.referrals), (site, first) if sends else (first, site)
    referral = Referral(f"Referral {number}", number % len(TWINS), sender, accepter, second)

    def reached(at: str, state: str | None = None) -> Callable[[], bool]:
        def holds() -> bool:
            return any(state in (None, entry["state"]) for entry in rig.entries(at, referral))

        def slowly() -> bool:
            with rig.relays[site].slowed():  # so that the fault finds a message or its receipt on the way
                return wait_for("the referral", holds, 0.05)

        return slowly

    has_come: dict[str, Callable[[], object]] = {
        "sent": reached(sender),
        "delivered": reached(accepter),
        "accepted": reached(accepter, "accepted"),
        "reply delivered": reached(sender, "accepted"),
    }
    return Step(rig.nodes[site], lambda: rig.refer(referral), has_come, lambda: rig.is_closed(referral))


def _joining(rig: Rig, guest: Party) -> Step:
    relay = rig.relays["guest"]
    sent = relay.sent

    def state() -> str:
        return next(each["state"] for each in rig.hub.call("status")["sites"] if each["site"] == guest.name)

    def joined() -> bool:
        if not guest.alive:
            guest.start()  # a join that cannot finish ends with an error, and the user repeats it
        return bool(guest.call("status")["connected"] and state() == "online")

    guest.start()
    has_come = {
        "starting": guest.home.database.exists,
        "dialling": lambda: relay.sent > sent,
        "enrolled": lambda: state() != "invited",
    }
    return Step(guest, has_come=has_come, ended=joined)


def _new_sets(party: Party) -> Callable[[], int]:
    """Counts the sets of arrays that the node starts to write from now on."""
    before = set(party.home.path.glob("builds/*/*"))
    return lambda: len(set(party.home.path.glob("builds/*/*")) - before)


def _new_entries(party: Party) -> Callable[[], list[str]]:
    """Lists the actions that the node logs from now on."""
    last = len(party.call("audit", most=10**7))
    return lambda: [entry[3] for entry in party.call("audit", after=last)]
