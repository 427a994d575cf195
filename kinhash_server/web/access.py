"""Who may use an application: one-time links, password logins and sessions.

Sessions live in memory, so a restart ends them all. So do the links that the command line prints. Whatever
was granted under a name ends when that account is removed, or gets another password or role.
"""

import logging
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import TypeVar

from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError, UnavailableError
from kinhash_server.throttle import Throttle
from kinhash_server.web.accounts import RESERVED_NAMES, Accounts, new_secret, plain_name

log = logging.getLogger(__name__)
_WAITING_LOGINS = 16
_KEPT = 32  # for each session


def _now() -> float:
    return time.time()  # the monotonic clock stands still while a machine sleeps


@dataclass(frozen=True)
class Notice:
    """Shown once, on the next page. A secret travels in it, so that reloading does not make another."""

    text: str
    secret: str = field(default="", repr=False)
    file: str = ""  # the name under which the secret can be saved


@dataclass
class Session:
    """One login in one browser."""

    name: str
    role: str
    endings: int  # how often this name's sessions had been ended before this one began
    csrf: str = field(default_factory=new_secret, repr=False)
    started: float = field(default_factory=_now)
    used: float = field(default_factory=_now)
    notice: Notice | None = None
    kept: dict[str, object] = field(default_factory=dict, repr=False)

    def keep(self, value: object) -> str:
        """Hold a value for a later page, under a random key. Each tab can so have its own."""
        return _keep(self.kept, value, _KEPT)


@dataclass(frozen=True)
class Link:
    """From the command line. It logs its maker in or, if it `enrols`, makes the first manager."""

    maker: Session
    enrols: bool


class ThrottledError(UnavailableError):
    """Too many wrong passwords."""

    def __init__(self) -> None:
        super().__init__("Too many attempts. Wait a minute, then try again.")


class SpentLinkError(RefusedError):
    """A one-time link that does not work, or no longer."""

    def __init__(self) -> None:
        super().__init__("This link has been used or cancelled, or has expired.")


class Access:
    """The sessions of one application. `side` is the audit log's name for what no person did."""

    def __init__(self, accounts: Accounts, side: str) -> None:
        self.accounts, self._side = accounts, side
        self.sessions: dict[str, Session] = {}
        self.links: dict[str, Link] = {}
        tries, seconds = limits.PASSWORD_TRIES
        # The pair runs out first, so one address cannot lock someone out at another.
        self._by_pair = Throttle(1 / seconds, tries)
        self._by_address = Throttle(6 / seconds, 6 * tries)
        self._by_name = Throttle(6 / seconds, 6 * tries)
        self._lockouts = Throttle(1 / limits.LOCKOUT_ENTRY_SECONDS, 1)
        self._successes: Counter[str] = Counter()  # each one starts the pair's count afresh
        self._waiting = 0

    def session_for(self, name: str) -> Session:
        """Someone with no account came by the command line's link, and so can read the home anyway."""
        account = self.accounts.get(name)
        role = account.role if account else self.accounts.manager_role
        return Session(name, role, len(self.accounts.endings.get(plain_name(name), ())))

    def new_link(self, by: str, enrols: bool = False) -> str:
        if plain_name(by) in RESERVED_NAMES:
            raise RefusedError(f"The audit log keeps the name {by} for Kinhash itself. Give yours with --by.")
        return _keep(self.links, Link(self.session_for(by), enrols))

    def link(self, secret: str, *, enrols: bool) -> Link:
        link = self.links.get(secret)
        if (
            not link
            or link.enrols != enrols
            or _now() - link.maker.started > limits.LINK_SECONDS
            or self._revoked(link.maker)
            or (enrols and self.accounts.has_manager)
        ):
            raise SpentLinkError
        return link

    def invited_name(self, secret: str) -> str:
        """Whom a link enrols. It is empty for the first account, whose owner chooses the name."""
        if account := self.accounts.invited_with(secret):
            return account.name
        self.link(secret, enrols=True)
        return ""

    async def follow(self, secret: str, address: str) -> str:
        maker = self.link(secret, enrols=False).maker
        del self.links[secret]
        return await self.open(maker.name, f"by a one-time link, from {address}")

    async def enrol(self, secret: str, name: str, password: str, address: str) -> str:
        if self.invited_name(secret):
            name = await self.accounts.accept(secret, password)
        else:
            link = self.links.pop(secret)  # before any wait, so that two requests cannot share it
            try:
                name = await self.accounts.add(name, password, link.maker.name, self.accounts.manager_role)
            except Exception:
                self.links[secret] = link  # a password that is too short must not cost the link
                raise
        return await self.open(name, f"from {address}")

    async def log_in(self, typed: str, password: str, address: str) -> str:
        name = plain_name(typed)[:100]
        if not await self.knows(name, password, address):
            raise RefusedError("That name and password do not match.")
        return await self.open(name, f"from {address}")

    async def log_out(self, secret: str, address: str) -> None:
        if session := self.sessions.pop(secret, None):
            await self.accounts.store.log(session.name, "log out", f"from {address}")

    async def knows(self, name: str, password: str, address: str) -> bool:
        # An unknown name is often a password that was typed in the wrong field.
        who = name if self.accounts.get(name) else "an unknown name"
        if self._waiting >= _WAITING_LOGINS:
            raise ThrottledError
        if not (
            self._by_pair.allows(f"{address} {self._successes[name]} {name}")
            and self._by_address.allows(address)
            and self._by_name.allows(name)
        ):
            if self._lockouts.allows(who):
                await self.accounts.store.log(self._side, "lock out", f"{who}, from {address}")
            raise ThrottledError
        self._waiting += 1
        try:
            right = await self.accounts.verify(name, password)
        finally:
            self._waiting -= 1
        if right:
            self._successes[name] += 1
        else:
            log.warning("Refused a password for %s, from %s", who, address)
        return right

    async def open(self, name: str, detail: str) -> str:
        session = self.session_for(name)  # before the wait, in which the account could be removed
        await self.accounts.store.log(name, "log in", detail)
        return _keep(self.sessions, session)

    def session(self, secret: str, *, in_use: bool) -> Session | None:
        for each in self.sessions.values():
            if each.kept and self._ended(each):  # what it holds may be about a patient
                each.kept.clear()
        if self.why_ended(secret):
            return None
        if in_use:
            self.sessions[secret].used = _now()
        return self.sessions[secret]

    def why_ended(self, secret: str) -> str:
        """Empty while the session lasts."""
        session = self.sessions.get(secret)
        return self._ended(session) if session else f"the {self._side} was restarted"

    def _ended(self, session: Session) -> str:
        if reason := self._revoked(session):
            return reason
        if _now() - session.used > limits.SESSION_IDLE_SECONDS:
            return f"it was not used for {limits.SESSION_IDLE_SECONDS // 60} minutes"
        if _now() - session.started > limits.SESSION_SECONDS:
            return f"a session lasts at most {limits.SESSION_SECONDS // 3_600} hours"
        return ""

    def _revoked(self, session: Session) -> str:
        since = self.accounts.endings.get(plain_name(session.name), [])[session.endings :]
        return since[-1] if since else ""


_Kept = TypeVar("_Kept")


def _keep(kept: dict[str, _Kept], value: _Kept, most: int = limits.SESSIONS) -> str:
    if len(kept) >= most:
        del kept[next(iter(kept))]
    kept[secret := new_secret()] = value
    return secret
