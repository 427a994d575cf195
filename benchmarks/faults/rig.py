"""A coordinator and three sites to break, with data whose right answers are known.

Every site holds the same few twins. Each new version of a site's data puts its rows in another order under
other ids, so an index that is mixed up, or out of date, finds the wrong patient.
"""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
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
RECORDS = 2_000  # enough for an upload in several parts
COLUMNS = [f"c{number}" for number in range(8)]
STUDY = Study.from_mapping(
    {
        "name": "faults",
        "id": "id",
        "sites": SITES,
        "columns": {name: {"type": "number", "range": [-8, 8]} for name in COLUMNS},
        "privacy": {"queries_per_day": 10**9},
        "hashing": {"bits": 32, "candidates": 1_000},  # so that wrong record ids would miss the twin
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


class Rig:
    def __init__(self, folder: Path, stack: ExitStack, *, own_disks: bool) -> None:
        self._party = partial(Party, folder, own_disk=own_disks)
        self._folder = folder
        self.relays = {name: stack.enter_context(closing(Relay())) for name in (*SITES, "guest")}
        any_port = ("--console", "127.0.0.1:0")
        self.hub = stack.enter_context(closing(self._party("coordinator", *any_port)))
        self.nodes = {site: stack.enter_context(closing(self._party(site))) for site in SITES}
        self.versions = dict.fromkeys(SITES, 0)  # of each site's data, as last handed to its node
        self.builds: list[str] = []  # fingerprints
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
        """Each build after the first is an amendment, so the old one should serve meanwhile."""
        verb = "amend" if self.builds else "add"
        entry = self.command(self.hub, f"{verb} study", f"{verb}_study", definition=STUDY.as_mapping())
        self.builds.append(entry["fingerprint"])
        for site in SITES:
            wait_for("the offer", lambda site=site: self.newest(site))

    def newest(self, site: str) -> dict[str, Any] | None:
        """The site's status for the newest build."""
        studies = self.nodes[site].call("status")["studies"]
        return next((each for each in studies if each["fingerprint"] == self.builds[-1]), None)

    def next_data(self, site: str) -> dict[str, Any]:
        """The arguments with which to approve or refresh with a new version of the site's data."""
        version = self.versions[site] = self.versions[site] + 1
        table = pd.concat([TWINS, people(list(site.encode()), RECORDS - len(TWINS))], ignore_index=True)
        table["id"] = [f"{site}/{version}/{row}" for row in table.index]
        export = Export.read(STUDY, table.sample(frac=1, random_state=version))
        return {"study": STUDY.name, "fingerprint": self.builds[-1], **export.arguments()}

    def approve(self, site: str, data: dict[str, Any]) -> None:
        self.command(self.nodes[site], "approve", "approve", **data, answers_queries=True)

    def refresh(self, site: str, data: dict[str, Any]) -> None:
        self.command(self.nodes[site], "refresh", "refresh", **data, allow_shorter=False)

    def serves(self, site: str) -> bool:
        with suppress(UnavailableError):
            status = self.newest(site)
            return bool(status and status["state"] == "ready" and status["uploaded"])
        return False

    def _point_relays(self, port: int | None) -> None:
        for relay in self.relays.values():
            relay.target = port
