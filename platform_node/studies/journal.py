"""A build's sealed messages. Each is stored once, before it can be fetched, and never replaced."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from sqlalchemy import delete, insert, select

from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError, UnavailableError
from kinhash_protocol.exchange import Signal
from kinhash_protocol.packing import split
from kinhash_protocol.v1.build_pb2 import Fetch, Part
from kinhash_protocol.v1.service_pb2 import Call
from kinhash_server.retrying import Backoff
from platform_node.network.link import Link
from platform_node.storage.schema import journal
from platform_node.storage.store import Change, Store
from platform_node.studies.keys import EVERYONE

_Result = TypeVar("_Result")


class Journal:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._written = Signal()

    def write(self, change: Change, fingerprint: bytes, step: str, recipient: str, content: bytes) -> None:
        parts = split(content)
        key = {"fingerprint": fingerprint, "step": step, "recipient": recipient, "parts": len(parts)}
        change.execute(
            insert(journal), [key | {"part": at, "content": part} for at, part in enumerate(parts)]
        )
        self._written.fire()  # those who wait run only after the change has ended

    def read(self, fingerprint: bytes, step: str, recipient: str) -> bytes | None:
        query = select(journal.c.content).filter_by(fingerprint=fingerprint, step=step, recipient=recipient)
        return b"".join(row["content"] for row in self._store.rows(query.order_by(journal.c.part))) or None

    def clear(self, change: Change, fingerprint: bytes) -> None:
        change.execute(delete(journal).filter_by(fingerprint=fingerprint))

    async def serve(self, fetch: Fetch) -> Part:
        """Waits a little for a message that is not ready, so that rounds need no polling."""
        query = select(journal.c.parts, journal.c.content).where(
            journal.c.recipient.in_([fetch.recipient, EVERYONE])
        )
        query = query.filter_by(fingerprint=fetch.fingerprint, step=fetch.step, part=fetch.part)
        found = Part()

        def look() -> bool:
            for row in self._store.rows(query):
                found.parts, found.content = row["parts"], row["content"]
            return found.parts > 0

        await self._written.until(look, limits.HEARTBEAT_SECONDS)
        return found


async def fetch(link: Link, fingerprint: bytes, step: str, sender: str) -> bytes:
    """Another member's message, however long it takes to come."""

    async def one(number: int) -> Part:
        call = Call(fetch=Fetch(fingerprint=fingerprint, step=step, sender=sender, part=number))
        backoff = Backoff(1.0)  # a site can be away for days, with every other one asking after it
        while True:
            try:
                part = (await link.call(call)).part
                if len(part.content) > limits.PART_BYTES:
                    raise RefusedError(f"A part of a message from site {sender} is too large.")
                if part.parts:
                    return part
            except UnavailableError:
                pass
            await backoff.wait()

    first = await one(0)
    if first.parts > limits.BUILD_MESSAGE_BYTES // limits.PART_BYTES:
        raise RefusedError(f"Site {sender} sent a message larger than {limits.BUILD_MESSAGE_BYTES:,} bytes.")
    rest = await several_at_once(one, range(1, first.parts))
    return b"".join(part.content for part in [first, *rest])


_Argument = TypeVar("_Argument")


async def several_at_once(
    job: Callable[[_Argument], Awaitable[_Result]], arguments: Iterable[_Argument]
) -> list[_Result]:
    """Results in order, with a few jobs in flight. When one fails, the others stop."""
    room = asyncio.Semaphore(limits.PARTS_IN_FLIGHT)

    async def in_turn(argument: _Argument) -> _Result:
        async with room:
            return await job(argument)

    tasks = [asyncio.create_task(in_turn(argument)) for argument in arguments]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
