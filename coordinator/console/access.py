"""Who may use the console: one-time links, password logins and sessions.

Links and sessions live in memory, so a restart ends them all. Whatever was granted to or by an operator
ends when that operator is removed or gets another password.
"""

import logging
import secrets
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import TypeVar

from coordinator.console.operators import Operators, plain_name
from coordinator.storage.registry import Registry
from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError, UnavailableError
from kinhash_protocol.study import Study
from kinhash_server.throttle import Throttle

log = logging.getLogger(__name__)
_WAITING_LOGINS = 16


def new_secret() -> str:
    return secrets.token_hex(24)


def _now() -> float:
    return time.time()  # the monotonic clock stands still while a machine sleeps


@dataclass(frozen=True)
class Notice:
    """Shown once, on the next page. A secret travels in it, so that reloading does not make another."""

    text: str
    secret: str = field(default="", repr=False)
    file: str = ""  # the name under which the secret can be saved


@dataclass(frozen=True)
class Draft:
    """An amendment that waits for the operator to confirm it."""

    study: Study
    replaces: int  # the revision that it was compared with
    key: str = field(default_factory=new_secret)


@dataclass
class Session:
    name: str
    password_hash: str | None = field(repr=False)  # None for someone who is no named operator
    csrf: str = field(default_factory=new_secret, repr=False)
    started: float = field(default_factory=_now)
    used: float = field(default_factory=_now)
    notice: Notice | None = None
    draft: Draft | None = None


@dataclass(frozen=True)
class Link:
    """It logs its maker in or, with `enrols`, lets its holder become an operator."""

    maker: Session
    enrols: str | None  # the new operator's name; "" leaves it to the first operator
    made: float = field(default_factory=_now)


class ThrottledError(UnavailableError):
    def __init__(self) -> None:
        super().__init__("Too many attempts. Wait a minute, then try again.")


class Access:
    def __init__(self, registry: Registry) -> None:
        self.operators = Operators(registry)
        self.sessions: dict[str, Session] = {}
        self.links: dict[str, Link] = {}
        self._registry = registry
        tries, seconds = limits.PASSWORD_TRIES
        # The pair runs out first, so one address cannot lock an operator out at another.
        self._by_pair = Throttle(1 / seconds, tries)
        self._by_address = Throttle(6 / seconds, 6 * tries)
        self._by_name = Throttle(6 / seconds, 6 * tries)
        self._successes: Counter[str] = Counter()  # each one starts the pair's count afresh
        self._waiting = 0

    def session_for(self, name: str) -> Session:
        return Session(name, self.operators.hashes.get(name))

    def new_link(self, maker: Session, enrols: str | None = None) -> str:
        if enrols:
            self.links = {secret: link for secret, link in self.links.items() if link.enrols != enrols}
        return _keep(self.links, Link(maker, enrols))

    def link(self, secret: str, *, enrolling: bool) -> Link:
        link, taken = self.links.get(secret), self.operators.hashes
        if (
            not link
            or (link.enrols is not None) != enrolling
            or _now() - link.made > limits.LINK_SECONDS
            or not self._stands(link.maker)
            or link.enrols in taken
            or (link.enrols == "" and taken)
        ):
            raise RefusedError(
                "This link has been used or has expired. Ask an operator for a new one, "
                "or run `kinhash coordinator console` on the coordinator's machine."
            )
        return link

    async def follow(self, secret: str, address: str) -> str:
        maker = self.link(secret, enrolling=False).maker
        del self.links[secret]
        return await self.open(self.session_for(maker.name), f"by a one-time link, from {address}")

    async def enrol(self, secret: str, name: str, password: str, address: str) -> str:
        link = self.link(secret, enrolling=True)
        del self.links[secret]  # before any wait, so that two requests cannot share it
        try:
            name = await self.operators.add(link.enrols or name, password, link.maker.name)
        except Exception:
            self.links[secret] = link  # a password that is too short must not cost the link
            raise
        return await self.open(self.session_for(name), f"from {address}")

    async def log_in(self, typed: str, password: str, address: str) -> str:
        name = plain_name(typed)[:100]
        if not await self.knows(name, password, address):
            raise RefusedError("That name and password do not match.")
        return await self.open(self.session_for(name), f"from {address}")

    async def knows(self, name: str, password: str, address: str) -> bool:
        if self._waiting >= _WAITING_LOGINS or not (
            self._by_pair.allows(f"{address} {self._successes[name]} {name}")
            and self._by_address.allows(address)
            and self._by_name.allows(name)
        ):
            raise ThrottledError
        self._waiting += 1
        try:
            right = await self.operators.verify(name, password)
        finally:
            self._waiting -= 1
        if right:
            self._successes[name] += 1
        else:
            # An unknown name is often a password that was typed in the wrong field.
            who = name if name in self.operators.hashes else "an unknown name"
            log.warning("The console refused a password for %s, from %s", who, address)
        return right

    async def open(self, session: Session, detail: str) -> str:
        await self._registry.apply(lambda _, change: change.log(session.name, "log in", detail=detail))
        return _keep(self.sessions, session)

    def session(self, secret: str, *, in_use: bool) -> Session | None:
        session, now = self.sessions.get(secret), _now()
        if (
            not session
            or now - session.used > limits.SESSION_IDLE_SECONDS
            or now - session.started > limits.SESSION_SECONDS
            or not self._stands(session)
        ):
            self.sessions.pop(secret, None)
            return None
        if in_use:
            session.used = now
        return session

    def _stands(self, session: Session) -> bool:
        return session.password_hash in (None, self.operators.hashes.get(session.name))


_Kept = TypeVar("_Kept")


def _keep(kept: dict[str, _Kept], value: _Kept) -> str:
    if len(kept) >= limits.SESSIONS:
        del kept[next(iter(kept))]
    kept[secret := new_secret()] = value
    return secret
