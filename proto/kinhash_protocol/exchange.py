"""Calls and replies in both directions over one stream. The stream itself is the caller's.

Invariants:
- What waits to be sent, and the calls being served, are bounded, so a peer cannot exhaust memory.
- A peer that falls silent ends the exchange, and every open call then fails at once.
- Only the text of a RefusedError or an UnavailableError is ever sent to the peer.
"""

import asyncio
import itertools
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any

from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError, UnavailableError
from kinhash_protocol.v1.service_pb2 import Call, Failure, Frame, Reply

Serve = Callable[[Call], Coroutine[Any, Any, Reply]]


class Exchange:
    def __init__(self, serve: Serve, on_fault: Callable[[Exception], None]) -> None:
        self._serve = serve
        self._on_fault = on_fault
        self._ids = itertools.count(1)
        self._awaited: dict[int, asyncio.Future[Reply]] = {}
        self._serving: set[asyncio.Task[None]] = set()
        self._queue: deque[tuple[Frame, int]] = deque()
        self._queued_bytes = 0
        self._queued = asyncio.Event()
        self._ended = asyncio.Event()
        self._heard = False
        self.bytes_sent = self.bytes_received = 0

    async def call(self, call: Call) -> Reply:
        if self._ended.is_set():
            raise UnavailableError("The link was cut.")
        if self._queued_bytes > limits.QUEUE_BYTES // 2:
            raise UnavailableError("The link is congested.")
        number = next(self._ids)
        self._send(Frame(id=number, call=call))
        self._awaited[number] = asyncio.get_running_loop().create_future()
        try:
            reply = await self._awaited[number]
        finally:
            del self._awaited[number]
        if reply.HasField("failure"):
            raise (UnavailableError if reply.failure.temporary else RefusedError)(reply.failure.message[:500])
        return reply

    def end(self) -> None:
        self._ended.set()

    async def run(
        self,
        read: Callable[[], Awaitable[Sequence[Frame] | None]],
        write: Callable[[list[Frame]], Awaitable[None]],
    ) -> None:
        """Until the stream ends (`read` gives None), fails or falls silent, or `end` is called."""
        jobs = (self._read(read), self._write(write), self._watch(), self._ended.wait())
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if errors := [error for task in done if not task.cancelled() and (error := task.exception())]:
                raise errors[0]
        finally:
            self.end()
            for task in (*tasks, *self._serving):
                task.cancel()
            for future in self._awaited.values():
                if not future.done():
                    future.set_result(_failure("The link was cut.", temporary=True))

    def _send(self, frame: Frame) -> None:
        size = frame.ByteSize()
        if size > limits.MESSAGE_BYTES - 1_024:
            raise RefusedError(f"A message is larger than the limit of {limits.MESSAGE_BYTES:,} bytes.")
        self._queue.append((frame, size))
        self._queued_bytes += size + 100  # an empty frame takes memory too
        self._queued.set()
        if self._queued_bytes > limits.QUEUE_BYTES:
            self.end()  # the peer keeps calling but does not read its replies

    async def _write(self, write: Callable[[list[Frame]], Awaitable[None]]) -> None:
        while True:
            await self._queued.wait()
            frames: list[Frame] = []
            total = 0
            while self._queue and len(frames) < limits.FRAMES_PER_MESSAGE:
                frame, size = self._queue[0]
                if frames and total + size > limits.PART_BYTES:
                    break
                self._queue.popleft()
                frames.append(frame)
                total += size
            if not self._queue:
                self._queued.clear()
            await write(frames)
            self._queued_bytes -= total + 100 * len(frames)
            self.bytes_sent += total

    async def _read(self, read: Callable[[], Awaitable[Sequence[Frame] | None]]) -> None:
        while (frames := await read()) is not None and len(frames) <= limits.FRAMES_PER_MESSAGE:
            self._heard = True
            for frame in frames:
                self.bytes_received += frame.ByteSize()
                if frame.HasField("reply"):
                    future = self._awaited.get(frame.id)
                    if future and not future.done():
                        future.set_result(frame.reply)
                elif len(self._serving) >= limits.CALLS_IN_FLIGHT:
                    self._send(Frame(id=frame.id, reply=_failure("Too many calls at once.", temporary=True)))
                else:
                    task = asyncio.create_task(self._reply(frame))
                    self._serving.add(task)
                    task.add_done_callback(self._serving.discard)

    async def _reply(self, frame: Frame) -> None:
        try:
            self._send(Frame(id=frame.id, reply=await self._serve(frame.call)))
            return
        except (RefusedError, UnavailableError) as error:
            failure = _failure(str(error), temporary=isinstance(error, UnavailableError))
        except Exception as error:  # such as a full disk: this call fails, and the stream lives on
            self._on_fault(error)
            failure = _failure("The other side met an internal error; its log has the cause.", temporary=True)
        self._send(Frame(id=frame.id, reply=failure))

    async def _watch(self) -> None:
        # Counting ticks, not time, keeps a pause of this process from looking like the peer's silence.
        quiet = 0.0
        while quiet < limits.SILENCE_SECONDS:
            await asyncio.sleep(0.5)
            quiet, self._heard = 0.0 if self._heard else quiet + 0.5, False


def _failure(message: str, *, temporary: bool) -> Reply:
    return Reply(failure=Failure(temporary=temporary, message=message))


class Signal:
    """Wakes everyone who waits for the next change."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def fire(self) -> None:
        self._event.set()
        self._event = asyncio.Event()

    async def until(self, holds: Callable[[], object], seconds: float | None) -> bool:
        """Wait until `holds()` is true. False if time ran out first."""
        try:
            async with asyncio.timeout(seconds):
                while not holds():
                    await self._event.wait()
        except TimeoutError:
            return False
        return True
