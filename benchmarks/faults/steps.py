"""The steps that a fault can strike, and how to tell from outside which moment of one has come."""

import re
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from benchmarks.faults.party import Party
from benchmarks.faults.rig import SITES, Rig

SUMS = 6  # a build has at least this many
_BUILDING = ("agreeing on keys", *(f"private sum {number + 1}" for number in range(SUMS)), "hashing")
MOMENTS = {
    "joining": ("starting", "dialling", "enrolled"),
    "approving": ("starting", "storing records", "stored at the node", "stored at the coordinator"),
    "building": _BUILDING,
    "uploading": ("uploading", "sending parts", "committed"),
    "refreshing": ("starting", "storing records", "storing the index", "sending parts", "committed"),
    "querying": ("answering",),
}
_SOME_PARTS = 100_000  # bytes; an upload has over three times as many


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
    if step == "querying":
        party = rig.nodes[site]
        last = len(party.call("audit", after=0, most=10**7))
        return Step(party, has_come={"answering": lambda: party.call("audit", after=last, most=1)})
    return building(rig, site)


def building(rig: Rig, site: str) -> Step:
    """Approving, building and uploading. The other sites have approved already."""
    rig.propose()
    for other in SITES:
        if other != site:
            rig.approve(other, rig.next_data(other))
    party, data = rig.nodes[site], rig.next_data(site)
    relay, sets, sent = rig.relays[site], _new_sets(party), [0]

    def state() -> str:
        return str((rig.newest(site) or {}).get("state"))

    def past(stage: str) -> bool:
        order, now = (*_BUILDING, "uploading"), state()
        if found := re.fullmatch(r"building \((.*)\)", now):
            shown = found[1] if found[1] in order or "sum" not in found[1] else f"private sum {SUMS}"
            return shown in order[order.index(stage) :]
        return now.startswith(("ready", "waiting for the other sites' uploads"))

    def sending() -> bool:
        sent[0] = sent[0] or (relay.sent if past("uploading") else 0)
        return bool(sent[0] and relay.sent > sent[0] + _SOME_PARTS) or bool(member("uploaded_at"))

    def member(fact: str) -> object:
        (study,) = rig.hub.call("status")["studies"]
        return (study["proposed"] or study["serving"])["members"][SITES.index(site)][fact]

    has_come = {stage: lambda stage=stage: past(stage) for stage in (*_BUILDING, "uploading")} | {
        "storing records": sets,
        "stored at the node": lambda: state() != "awaiting your approval",
        "stored at the coordinator": lambda: member("approved"),
        "sending parts": sending,
        "committed": lambda: member("uploaded_at"),
    }
    return Step(party, lambda: rig.approve(site, data), has_come)


def _refreshing(rig: Rig, site: str) -> Step:
    party, data, relay = rig.nodes[site], rig.next_data(site), rig.relays[site]
    sets, sent, logged = _new_sets(party), relay.sent, len(rig.hub.call("audit"))

    def committed() -> object:
        return rig.hub.call("audit", after=logged)

    has_come = {
        "storing records": sets,
        "storing the index": lambda: sets() > 1,
        "sending parts": lambda: relay.sent > sent + _SOME_PARTS,
        "committed": committed,
    }
    return Step(party, lambda: rig.refresh(site, data), has_come)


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
