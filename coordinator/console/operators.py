"""Named operators and their passwords, which are stored as Argon2id hashes."""

import asyncio
import re
import secrets
import unicodedata

from cryptography.exceptions import InvalidKey
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

from coordinator.storage import schema
from coordinator.storage.registry import Registry
from coordinator.storage.state import State
from coordinator.storage.store import Change
from kinhash_protocol import limits
from kinhash_protocol.errors import NotFoundError, RefusedError, StudyError

_NAME = re.compile(r"[a-z0-9][a-z0-9_.@+-]{0,62}")


def plain_name(typed: str) -> str:
    """A phone's capital letter or a pasted space does not make another operator."""
    return typed.strip().lower()


class Operators:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self.hashes: dict[str, str] = {
            row["name"]: row["password_hash"] for row in registry.store.rows(schema.operators)
        }
        self._hashing = asyncio.Lock()  # one at a time leaves memory and a core for queries
        self._changing = asyncio.Lock()

    def names(self) -> list[str]:
        return sorted(self.hashes)

    def free_name(self, typed: str) -> str:
        name = plain_name(typed)
        if not _NAME.fullmatch(name):
            raise StudyError(
                f"{typed[:80]!r} cannot be an operator's name: use up to 63 letters (a to z), digits "
                "and '. _ - @ +', starting with a letter or digit."
            )
        if name in self.hashes:
            raise RefusedError(f"There is an operator {name} already. Choose another name.")
        return name

    def known_name(self, typed: str) -> str:
        if (name := plain_name(typed)) not in self.hashes:
            raise NotFoundError(
                f"There is no operator {typed[:80]!r}. `kinhash coordinator operator list` shows them."
            )
        return name

    async def add(self, name: str, password: str, by: str) -> str:
        async with self._changing:
            return await self._set(self.free_name(name), password, by, "add operator")

    async def set_password(self, name: str, password: str, by: str) -> str:
        async with self._changing:
            return await self._set(self.known_name(name), password, by, "change password")

    async def remove(self, name: str, by: str) -> str:
        async with self._changing:
            name = self.known_name(name)
            await self._registry.apply(_store, name, None, by, "remove operator")
            del self.hashes[name]
            return name

    async def verify(self, name: str, password: str) -> bool:
        stored = self.hashes.get(name)
        async with self._hashing:
            right = await asyncio.to_thread(_matches, password, stored)
        return right and self.hashes.get(name) == stored  # it may have been changed meanwhile

    async def _set(self, name: str, password: str, by: str, action: str) -> str:
        shortest, longest = limits.PASSWORD_CHARS
        if not shortest <= len(password) <= longest:
            raise StudyError(f"A password needs {shortest} to {longest} characters. A few words will do.")
        async with self._hashing:
            hashed = await asyncio.to_thread(_hash, password)
        await self._registry.apply(_store, name, hashed, by, action)
        self.hashes[name] = hashed
        return name


def _store(state: State, change: Change, name: str, hashed: str | None, by: str, action: str) -> None:
    change.remove(schema.operators, name=name)
    if hashed:
        change.add(schema.operators, name=name, password_hash=hashed)
    change.log(by, action, detail=name)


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
