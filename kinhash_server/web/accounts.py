"""Named accounts, their roles, and their passwords, which are stored as Argon2id hashes."""

import asyncio
import hashlib
import json
import re
import secrets
import time
import unicodedata
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

from cryptography.exceptions import InvalidKey
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

from kinhash_protocol import limits
from kinhash_protocol.errors import NotFoundError, RefusedError

_NAME = re.compile(r"[a-z0-9][a-z0-9_.@+-]{0,62}")
RESERVED_NAMES = ("coordinator", "node", "schedule", "upgrade")  # the audit logs' names for no person


class Account(NamedTuple):
    """One stored row, all text. It holds an invitation while its owner is to choose a password."""

    name: str
    password_hash: str = ""
    role: str = ""
    invitation: str = ""  # an Invitation, as JSON


class Invitation(NamedTuple):
    """A one-time link at which someone chooses a password. Only its secret's digest is kept."""

    digest: str
    by: str
    expires: float
    ended: str = ""  # why, if it was ended early

    @property
    def works(self) -> bool:
        return not self.ended and time.time() < self.expires


class AccountStore(Protocol):
    """Where an application keeps its accounts. Nothing else may change them while `Accounts` is in use."""

    def load(self) -> Iterable[Account]: ...

    async def save(self, name: str, account: Account | None, by: str, action: str, detail: str) -> None:
        """Put `account` in place of any with this name, and add the audit entry, in one transaction."""

    async def log(self, by: str, action: str, detail: str) -> None: ...


def plain_name(typed: str) -> str:
    """A phone's capital letter or a pasted space does not make another account."""
    return typed.strip().lower()


def new_secret() -> str:
    return secrets.token_hex(24)


class Accounts:
    """`roles` gives each role's description. The last role manages accounts; with no roles, everyone does."""

    def __init__(self, store: AccountStore, noun: str = "account", roles: Mapping[str, str] = {}) -> None:
        self.store, self.noun, self.roles = store, noun, roles
        self.manager_role = next(reversed(list(roles)), "")
        self.endings: dict[str, list[str]] = {}  # by name: why its sessions were ended, each time
        self._rows = {account.name: account for account in store.load()}
        self._hashing = asyncio.Lock()  # one at a time leaves memory and a core for queries
        self._changing = asyncio.Lock()

    def get(self, typed: str) -> Account | None:
        account = self._rows.get(plain_name(typed))
        return account if account and account.password_hash else None

    def names(self) -> list[str]:
        return sorted(filter(self.get, self._rows))

    @property
    def has_manager(self) -> bool:
        return any(self._rows[name].role == self.manager_role for name in self.names())

    def end_sessions(self, name: str, why: str) -> None:
        self.endings.setdefault(name, []).append(why)

    def invited(self) -> list[tuple[Account, Invitation]]:
        rows = sorted(self._rows.values())
        return [(row, Invitation(**json.loads(row.invitation))) for row in rows if row.invitation]

    def invited_with(self, secret: str) -> Account | None:
        digest = _digest(secret)
        return next((row for row, link in self.invited() if link.digest == digest and link.works), None)

    def known(self, typed: str) -> Account:
        if not (account := self.get(typed)):
            raise NotFoundError(f"There is no {self.noun} {typed[:80]!r}.")
        return account

    async def add(self, name: str, password: str, by: str, role: str = "") -> str:
        async with self._changing:
            return await self._add(self._new(name, role), password, by)

    async def invite(self, name: str, by: str, role: str = "") -> str:
        """The secret of a link at which `name` chooses a password. It outlives a restart."""
        async with self._changing:
            return await self._invite(self._new(name, role), by, f"invite {self.noun}")

    async def invite_again(self, name: str, by: str) -> str:
        """The same for a forgotten password, which works until the link is used."""
        async with self._changing:
            return await self._invite(self.known(name), by, "make password link")

    async def accept(self, secret: str, password: str) -> str:
        async with self._changing:
            if not (account := self.invited_with(secret)):
                raise RefusedError("This link has just been used or cancelled.")
            if account.password_hash:
                return await self._set_password(account, password, account.name)
            return await self._add(account, password, json.loads(account.invitation)["by"])

    async def cancel(self, name: str, by: str) -> None:
        async with self._changing:
            if not (account := self._rows.get(name)) or not account.invitation:
                raise NotFoundError("That link has been used or cancelled already.")
            if account.password_hash:
                await self._save(account._replace(invitation=""), by, "cancel link")
            else:
                await self._delete(name, by, "cancel link")

    async def set_password(self, name: str, password: str, by: str) -> str:
        async with self._changing:
            return await self._set_password(self.known(name), password, by)

    async def set_role(self, name: str, role: str, by: str) -> str:
        async with self._changing:
            account = self.known(name)
            if self._role(role) != account.role:
                await self._end_links(account.name, by, "has another role")
                await self._save(account._replace(role=role, invitation=""), by, "change role")
                self.end_sessions(account.name, "your role was changed")
            return account.name

    async def remove(self, name: str, by: str) -> str:
        async with self._changing:
            name = self.known(name).name
            await self._end_links(name, by, "was removed")
            await self._delete(name, by, f"remove {self.noun}")
            self.end_sessions(name, "your account was removed")
            return name

    async def verify(self, name: str, password: str) -> bool:
        account = self.get(name)
        async with self._hashing:
            right = await asyncio.to_thread(_matches, password, account.password_hash if account else None)
        return right and self.get(name) == account  # it may have been changed meanwhile

    def _new(self, typed: str, role: str) -> Account:
        name = plain_name(typed)
        if not _NAME.fullmatch(name):
            raise RefusedError(
                f"{typed[:80]!r} cannot be a name to log in with: use up to 63 letters (a to z), digits "
                "and '. _ - @ +', starting with a letter or digit."
            )
        if name in RESERVED_NAMES:
            raise RefusedError(f"The audit log keeps the name {name} for Kinhash itself. Choose another.")
        if self.get(name):
            raise RefusedError(f"There is an {self.noun} {name} already. Choose another name.")
        return Account(name, role=self._role(role))

    def _role(self, role: str) -> str:
        if role not in (self.roles or [""]):
            raise RefusedError(f"Choose one of the roles: {', '.join(self.roles) or 'there are none'}.")
        return role

    async def _add(self, account: Account, password: str, by: str) -> str:
        hashed = await self._hashed(password)
        await self._save(Account(account.name, hashed, account.role), by, f"add {self.noun}")
        return account.name

    async def _invite(self, account: Account, by: str, action: str) -> str:
        if any(row.name == account.name and link.works for row, link in self.invited()):
            raise RefusedError(f"{account.name} has a link that still works. Cancel it to make another.")
        link = Invitation(_digest(secret := new_secret()), by, time.time() + limits.LINK_SECONDS)
        await self._save(_with(account, link), by, action)
        return secret

    async def _set_password(self, account: Account, password: str, by: str) -> str:
        account = account._replace(password_hash=await self._hashed(password), invitation="")
        await self._end_links(account.name, by, "has a new password")
        await self._save(account, by, "change password")
        self.end_sessions(account.name, "your password was changed")
        return account.name

    async def _end_links(self, maker: str, by: str, event: str) -> None:
        """Whoever had stolen the account could have invited themselves. The links stay listed, with why."""
        for account, link in self.invited():
            if link.works and plain_name(link.by) == maker:
                await self._save(_with(account, link._replace(ended=f"{maker} {event}")), by, "cancel link")

    async def _save(self, account: Account, by: str, action: str) -> None:
        detail = f"{account.name}, {account.role}" if account.role else account.name
        await self.store.save(account.name, account, by, action, detail)
        self._rows[account.name] = account

    async def _delete(self, name: str, by: str, action: str) -> None:
        await self.store.save(name, None, by, action, name)
        del self._rows[name]

    async def _hashed(self, password: str) -> str:
        shortest, longest = limits.PASSWORD_CHARS
        if not shortest <= len(password) <= longest:
            raise RefusedError(f"A password needs {shortest} to {longest} characters. A few words will do.")
        async with self._hashing:
            return await asyncio.to_thread(_hash, password)


def _with(account: Account, link: Invitation) -> Account:
    return account._replace(invitation=json.dumps(link._asdict()))


def _digest(secret: str) -> str:
    return hashlib.sha256(_encoded(secret)).hexdigest()


def _hash(password: str) -> str:
    kdf = Argon2id(salt=secrets.token_bytes(16), length=32, iterations=2, lanes=1, memory_cost=32 * 1_024)
    return kdf.derive_phc_encoded(_encoded(password))


def _matches(password: str, stored: str | None) -> bool:
    if not stored:
        _hash(password)  # an unknown name takes as long as a known one
        return False
    try:
        Argon2id.verify_phc_encoded(_encoded(password), stored)
    except InvalidKey:
        return False
    return True


def _encoded(password: str) -> bytes:
    """Keyboards differ in how they compose an accented letter."""
    return unicodedata.normalize("NFKC", password).encode(errors="surrogatepass")
