"""A coordinator and three sites to break, with data whose right answers are known.

Every site holds the same few twins. Each new version of a site's data has some other people, and its rows in
another order, so an index that is mixed up finds the wrong patient. One patient's id tells the version.
"""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from benchmarks.faults.party import Party
from benchmarks.faults.relay import Relay
from kinhash.api.exports import Export
from kinhash.hosting import coordinator, node
from kinhash_protocol.errors import UnavailableError
from kinhash_protocol.invite import read_invite, write_invite
from kinhash_protocol.study import Study

SITES = ("east", "north", "south")  # the first adds up the private sums
KEEPER = "south"  # keeps the regions that it fetches, as a real node does; the others are forgetful
RECORDS = 1_000
COLUMNS = [f"c{number}" for number in range(8)]
STUDY = Study.from_mapping(
    {
        "name": "faults",
        "id": "id",
        "sites": SITES,
        "columns": {name: {"type": "number", "range": [-8, 8]} for name in COLUMNS},
        "hashing": {"candidates": 700},  # so that there are several regions
    },
    "the fault test",
)
PATIENCE_SECONDS = 120
BY = "tester"
_Result = TypeVar("_Result")


def people(seed: list[int], count: int) -> pd.DataFrame:
    """Columns 0 and 1 nearly agree, which a sound model must find."""
    values = np.random.default_rng(seed).normal(size=(count, len(COLUMNS))).clip(-4, 4)
    values[:, 0] = values[:, 1] + 0.1 * values[:, 0]
    return pd.DataFrame(values.round(3), columns=COLUMNS)


TWINS = people([], 5)
MARKED = people([1, 1], 1)  # the patient whose id tells the version


def twin_id(site: str, twin: int) -> str:
    return f"{site}/twin{twin}"


def page_is_whole(party: Party, twin: int) -> bool:
    """Whether a clinician's answer page speaks for every site. It must be about the right patient."""
    page = party.answer_page(STUDY.name, patient := twin_id(party.name, twin))
    assert f"<strong>{patient}</strong>" in page, f"The page is not about {patient}."
    return "Where they are" in page and "No answer from" not in page


def table_of(site: str, count: int, version: int = 0) -> pd.DataFrame:
    """From one version to the next, ten people leave and ten come."""
    others = people(list(site.encode()), count + 10 * version).tail(count - len(TWINS) - 1)
    ids = [twin_id(site, twin) for twin in TWINS.index] + [f"{site}/version{version}"]
    table = pd.concat([TWINS, MARKED, others]).assign(id=ids + [f"{site}/{row}" for row in others.index])
    return table.sample(frac=1, random_state=version).reset_index(drop=True)


def wait_for(what: str, holds: Callable[[], _Result], every: float = 0.1) -> _Result:
    """Like a user, who repeats a command that says to try again."""
    deadline, last = time.monotonic() + PATIENCE_SECONDS, None
    while time.monotonic() < deadline:
        try:
            if found := holds():
                return found
        except UnavailableError as error:
            last = error
        time.sleep(every)
    raise AssertionError(f"Gave up waiting for {what}. {last or ''}")


@dataclass(frozen=True)
class Referral:
    """A twin, sent to two sites. One accepts and shares its own twin, and the other declines."""

    message: str  # which no other referral has
    twin: int
    sender: str
    accepter: str
    decliner: str


class Rig:
    """The parties and their links, what users do with them, and what they have acknowledged."""

    def __init__(self, folder: Path, stack: ExitStack, *, own_disks: bool) -> None:
        self._party = partial(Party, folder, own_disk=own_disks, own_clock=True)
        self._folder = folder
        self.relays = {name: stack.enter_context(closing(Relay())) for name in (*SITES, "guest")}
        any_port = ("--console", "127.0.0.1:0")
        self.hub = stack.enter_context(closing(self._party("coordinator", *any_port)))
        self.nodes = {
            site: stack.enter_context(closing(self._party(site, forgetful=site != KEEPER))) for site in SITES
        }
        self.versions = dict.fromkeys(SITES, 0)  # of each site's data, as last handed to its node
        self.builds: list[str] = []  # fingerprints
        self.proposals = 0  # counts a build from before the coordinator hears of it
        self.referrals: list[Referral] = []
        self.acknowledged: Counter[tuple[str, str]] = Counter()  # by party and audit action
        coordinator.init(self.hub.home, "127.0.0.1:0", None, BY)
        self.start(self.hub)
        for site, party in self.nodes.items():
            node.join(party.home, self.invite(site, self.relays[site]), BY)
            party.start()

    @property
    def parties(self) -> dict[str, Party]:
        return {"coordinator": self.hub, **self.nodes}

    def start(self, party: Party) -> None:
        party.start()
        if party is self.hub:
            status = wait_for("the coordinator", lambda: party.call("status"), 0.05)
            self._point_relays(int(status["address"].rpartition(":")[2]))

    def kill(self, party: Party) -> None:
        party.kill()
        if party is self.hub:
            self._point_relays(None)

    def command(self, party: Party, action: str, command: str, **arguments: Any) -> Any:
        """Repeat a command until it is acknowledged. From then on, nothing may lose it."""
        (result,) = wait_for(command, lambda: [party.call(command, **arguments, by=BY)], 0.2)
        self.acknowledged[party.name, action] += 1
        return result

    def invite(self, site: str, relay: Relay) -> str:
        invite = read_invite(self.command(self.hub, "invite", "invite", site=site))
        invite.address = relay.address
        return write_invite(invite)

    def guest(self) -> Party:
        """A node that will join when it is started."""
        name = f"guest{self.acknowledged['coordinator', 'invite']}"
        file = self._folder / f"{name}.invite"
        file.write_text(self.invite(name, self.relays["guest"]))
        return self._party(name, "--invite-file", str(file))

    def propose(self) -> None:
        """Each build after the first is an amendment, so the old one should serve meanwhile.

        Every third has exact search.
        """
        self.proposals += 1
        verb = "amend" if self.builds else "add"
        privacy = {"search": "exact" if len(self.builds) % 3 == 1 else "private", "queries_per_day": 10**9}
        definition = STUDY.as_mapping() | {"privacy": privacy}
        entry = self.command(self.hub, f"{verb} study", f"{verb}_study", definition=definition)
        self.builds.append(entry["fingerprint"])
        for site in SITES:
            wait_for("the offer", lambda site=site: self.newest(site))

    def newest(self, site: str) -> dict[str, Any] | None:
        """The site's status for the newest build."""
        studies = self.nodes[site].call("status")["studies"]
        return next((each for each in studies if each["fingerprint"] == self.builds[-1]), None)

    def next_data(self, site: str) -> dict[str, Any]:
        """The arguments with which to approve or refresh with a new version of the site's data."""
        self.versions[site] += 1
        export = Export.read(STUDY, table_of(site, RECORDS, self.versions[site]))
        return {"fingerprint": self.builds[-1], **export.arguments()}

    def approve(self, site: str, data: dict[str, Any]) -> None:
        self.command(self.nodes[site], "approve", "approve", study=STUDY.name, **data, answers_queries=True)

    def refresh(self, site: str, data: dict[str, Any]) -> None:
        self.command(self.nodes[site], "refresh", "refresh", study=STUDY.name, exports=[data])

    def entries(self, site: str, referral: Referral) -> list[dict[str, Any]]:
        """What the site lists for a referral."""
        return [each for each in self.nodes[site].call("referrals") if each["message"] == referral.message]

    def refer(self, referral: Referral) -> None:
        """Send it and answer it. After a failure, a user looks at the list before trying again."""
        self.referrals.append(referral)
        sender, to = referral.sender, [referral.accepter, referral.decliner]
        subject = TWINS.iloc[referral.twin].to_dict()
        send = partial(self.nodes[sender].call, "refer", study=STUDY.name, subject=subject, to=to, by=BY)
        wait_for("a referral", lambda: self.entries(sender, referral) or send(message=referral.message))
        shared = {"share": [twin_id(referral.accepter, referral.twin)], "columns": ["c0"]}
        self._answer(referral.accepter, referral, "accept", **shared)
        self._answer(referral.decliner, referral, "decline")

    def is_closed(self, referral: Referral) -> bool:
        """Whether every site has all the replies and receipts."""
        entries = [entry for site in SITES for entry in self.entries(site, referral)]
        return all(entry["state"] != "waiting" and not entry["delay"] for entry in entries)

    def _answer(self, site: str, referral: Referral, command: str, **arguments: Any) -> None:
        def answered() -> bool:
            return any(
                entry["state"] != "waiting"
                or self.nodes[site].call(command, referral=entry["referral"], reply=site, by=BY, **arguments)
                for entry in self.entries(site, referral)
            )

        wait_for(f"the referral to reach {site}", answered)

    def serves(self, site: str) -> bool:
        """It waits a little for that, since asking often would slow the build."""
        build = {"study": STUDY.name, "fingerprint": self.builds[-1]}
        with suppress(UnavailableError):
            status = self.nodes[site].call("wait_until_built", **build, seconds=1)
            return bool(status["state"].startswith("ready") and status["uploaded"])
        return False

    def _point_relays(self, port: int | None) -> None:
        for relay in self.relays.values():
            relay.target = port
