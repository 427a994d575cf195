"""Which sites have a live stream, and the way to call them."""

import time
from dataclasses import dataclass, field

from kinhash_protocol import limits
from kinhash_protocol.audit_chain import timestamp
from kinhash_protocol.exchange import Exchange, Signal


@dataclass
class Stream:
    exchange: Exchange
    software: str
    protocol_version: int
    stages: dict[bytes, str] = field(default_factory=dict)  # what the node says it is doing, by build


class Presence:
    def __init__(self) -> None:
        self.streams: dict[str, Stream] = {}
        self.seen: dict[str, tuple[str, str]] = {}  # when, and with which software, since this start
        self.needs_upgrade: set[str] = set()
        self._changed = Signal()
        self._started = time.monotonic()
        self._cut_at: dict[str, float] = {}

    def arrive(self, site: str, stream: Stream) -> None:
        self.cut(site)  # a node that redials has given up on its old stream
        self.streams[site] = stream
        self.needs_upgrade.discard(site)
        self.heard(site, stream)
        self._changed.fire()

    def heard(self, site: str, stream: Stream) -> None:
        self.seen[site] = (timestamp(), stream.software)

    def outdated(self, site: str, software: str) -> None:
        """The site's node has proved who it is, but speaks no protocol that this coordinator does."""
        self.needs_upgrade.add(site)
        self.seen[site] = (timestamp(), software)

    def depart(self, site: str, stream: Stream) -> None:
        if self.streams.get(site) is stream:
            del self.streams[site]
            self._cut_at[site] = time.monotonic()

    def cut(self, site: str) -> None:
        if stream := self.streams.get(site):
            stream.exchange.end()
            self.depart(site, stream)

    async def reach(self, site: str) -> Exchange | None:
        """The site's stream. Proxies cut streams often, so a site that has only just gone is waited for."""
        if site not in self.streams:
            patience = self._cut_at.get(site, self._started) + limits.REDIAL_SECONDS - time.monotonic()
            if patience <= 0 or not await self._changed.until(lambda: site in self.streams, patience):
                return None
        return self.streams[site].exchange
