"""The part of a build that needs the other members: agreeing on keys, then one private sum after another.

Invariants:
- A contribution is stored, with its charge, before it can be fetched. After a crash the build is replayed
  against the stored totals, and no sum is given fresh noise or sent with different bytes.
- A total is the sum over all members or it does not exist.
- Each round is bound to all the totals before it, so members that were shown different totals stop.
"""

import asyncio
import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from numpy.typing import NDArray

from kinhash_protocol import signing
from kinhash_protocol.decoding import decode
from kinhash_protocol.manifest import Manifest
from kinhash_protocol.packing import WORD, pack, unpack
from kinhash_protocol.signing import Purpose, context
from kinhash_protocol.v1.build_pb2 import Signed
from platform_node.maths import private_sum
from platform_node.maths.accounting import Ledger
from platform_node.maths.budget import shares_of
from platform_node.maths.cells import Floats
from platform_node.maths.private_sum import Budget, Rounds, Sum
from platform_node.storage.store import Change
from platform_node.studies.context import Context
from platform_node.studies.journal import fetch, several_at_once
from platform_node.studies.keys import EVERYONE, BuildKeys, agree, make_offer

_Result = TypeVar("_Result")


class SumSession:
    """One site's side of one build."""

    def __init__(
        self,
        node: Context,
        manifest: Manifest,
        secret: bytes,
        charging: Callable[[], AbstractContextManager[Change]],
    ) -> None:
        """`charging` opens a transaction that charges the build's epsilon to the ledger."""
        self._identity, self._manifest, self._secret = node.identity, manifest, secret
        self._store, self._journal, self._link = node.store, node.journal, node.link
        self._fingerprint, self._charging = manifest.fingerprint, charging
        self._others = [site for site in manifest.members if site != node.site]
        self._adder = next(iter(manifest.members))
        self.budget = Budget(manifest.study.epsilon, len(manifest.members), shares_of(manifest.study).model)

    async def agree_keys(self) -> BuildKeys:
        if self._others and not self._journal.read(self._fingerprint, "offer", self._others[0]):
            with self._store.change() as change:
                for site in self._others:
                    offer = make_offer(self._identity, self._manifest, self._secret, site)
                    self._journal.write(change, self._fingerprint, "offer", site, offer)
        return agree(self._identity, self._manifest, self._secret, await self._gather("offer"))

    async def run(self, rounds: Rounds[_Result], keys: BuildKeys, report: Callable[[str], None]) -> _Result:
        ledger, history, number = Ledger(), b"", 0
        total: Floats | None = None
        while isinstance(part := await asyncio.to_thread(_advance, rounds, total), Sum):
            number += 1
            report(f"private sum {number}")
            ledger.charge(part.share)
            topic = number.to_bytes(4) + history
            words = await self._total(part, number, topic, keys)
            history = hashlib.sha256(topic + words.tobytes()).digest()
            total = private_sum.reveal(words, part)
        return part

    async def _total(self, part: Sum, number: int, topic: bytes, keys: BuildKeys) -> NDArray[Any]:
        step = f"total/{number}"
        sealed = stored = self._journal.read(self._fingerprint, step, EVERYONE)
        if not sealed:
            own = await self._contribute(part, number, topic, keys)
            if self._identity.site == self._adder:
                contributions = await self._gather(f"sum/{number}") | {self._adder: own}
                sealed = await asyncio.to_thread(self._add, contributions, part, topic, keys)
            else:
                sealed = await fetch(self._link, self._fingerprint, step, self._adder)
        signed = decode(Signed, keys.open(Purpose.TOTAL, self._adder, topic, sealed, to_everyone=True))
        signing.verify(
            self._manifest.members[self._adder], signed.signature, self._vouched(topic, signed.content)
        )
        if not stored:
            with self._store.change() as change:
                self._journal.write(change, self._fingerprint, step, EVERYONE, sealed)
        return _words(signed.content, part)

    async def _contribute(self, part: Sum, number: int, topic: bytes, keys: BuildKeys) -> bytes:
        step = f"sum/{number}"
        if sealed := self._journal.read(self._fingerprint, step, self._adder):
            return sealed
        words = await asyncio.to_thread(
            private_sum.contribute,
            part,
            self.budget,
            self._identity.site,
            keys.mask_keys,
            topic.hex(),
            self._secret,
        )
        sealed = keys.seal(Purpose.SUM, self._adder, topic, pack(WORD, words))
        with self._charging() as change:
            self._journal.write(change, self._fingerprint, step, self._adder, sealed)
            share = part.share * self.budget.portion
            detail = f"round {number}, {part.label}: {words.size:,} numbers, {share:.2%} of the budget"
            change.log("node", "sum", self._manifest.study.name, detail)
        return sealed

    def _add(self, contributions: dict[str, bytes], part: Sum, topic: bytes, keys: BuildKeys) -> bytes:
        opened = (keys.open(Purpose.SUM, site, topic, contributions[site]) for site in self._manifest.members)
        total = pack(WORD, private_sum.add(_words(content, part) for content in opened))
        signed = Signed(content=total, signature=self._identity.sign(self._vouched(topic, total)))
        return keys.seal(Purpose.TOTAL, EVERYONE, topic, signed.SerializeToString())

    def _vouched(self, topic: bytes, total: bytes) -> bytes:
        return context(Purpose.TOTAL, self._fingerprint, topic, hashlib.sha256(total).digest())

    async def _gather(self, step: str) -> dict[str, bytes]:
        messages = await several_at_once(
            lambda site: fetch(self._link, self._fingerprint, step, site), self._others
        )
        return dict(zip(self._others, messages, strict=True))


def _advance(rounds: Rounds[_Result], total: Floats | None) -> Sum | _Result:
    try:
        return next(rounds) if total is None else rounds.send(total)
    except StopIteration as done:
        result: _Result = done.value
        return result


def _words(content: bytes, part: Sum) -> NDArray[Any]:
    return unpack(WORD, content, least=part.values.size, most=part.values.size)
