"""Calls and replies in both directions over one stream. The stream itself is the caller's.

Invariants:
- What waits to be sent, and the calls being served, are bounded, so a peer cannot exhaust memory.
- Parts wait in a lane of their own, so a build or an upload does not hold up queries and heartbeats.
- A peer that falls silent ends the exchange, and every open call then fails at once.
- Only the text of a RefusedError or an UnavailableError is ever sent to the peer.
"""

import asyncio
import itertools
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any

from kinhash_protocol import limits
from kinhash_protocol.decoding import printable
from kinhash_protocol.errors import RefusedError, UnavailableError
from kinhash_protocol.v1.service_pb2 import Call, Failure, Frame, Reply

Serve = Callable[[Call], Coroutine[Any, Any, Reply]]
_FRAME_BYTES = 100  # an empty frame takes memory too


class _Lane:
    """Frames that wait to be sent."""

    def __init__(self) -> None:
        self.frames: deque[tuple[Frame, int]] = deque()
        self.size = 0

    def add(self, frame: Frame, size: int) -> None:
        self.frames.append((frame, size))
        self.size += size + _FRAME_BYTES

    def take(self) -> list[Frame]:
        """As many as make one message."""
        frames: list[Frame] = []
        total = 0
        while self.frames and len(frames) < limits.FRAMES_PER_MESSAGE:
            frame, size = self.frames[0]
            if frames and total + size > limits.PART_BYTES:
                break
            self.frames.popleft()
            frames.append(frame)
            total += size
        self.size -= total + _FRAME_BYTES * len(frames)
        return frames


class Exchange:
    def __init__(self, serve: Serve, on_fault: Callable[[Exception], None]) -> None:
        self._serve = serve
        self._on_fault = on_fault
        self._ids = itertools.count(1)
        self._awaited: dict[int, asyncio.Future[Reply]] = {}
        self._serving: set[asyncio.Task[None]] = set()
        self._parts, self._others = _Lane(), _Lane()
        self._queued = asyncio.Event()
        self._ended = asyncio.Event()
        self._heard = False
        self._unspoken = 0.0  # seconds since anything was sent

    async def call(self, call: Call) -> Reply:
        if self._ended.is_set():
            raise UnavailableError("The link was cut.")
        number = next(self._ids)
        self._send(Frame(id=number, call=call))
        self._awaited[number] = asyncio.get_running_loop().create_future()
        try:
            reply = await self._awaited[number]
        finally:
            del self._awaited[number]
        if reply.HasField("failure"):
            kind = UnavailableError if reply.failure.temporary else RefusedError
            raise kind(printable(reply.failure.message, 500))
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
        most = limits.CALL_BYTES if frame.HasField("call") else limits.MESSAGE_BYTES - 1_024
        if size > most:
            raise RefusedError(f"A message is larger than the limit of {most:,} bytes.")
        is_part = frame.call.HasField("upload_part") or frame.reply.HasField("part")
        lane = self._parts if is_part else self._others
        if lane.size > limits.QUEUE_BYTES:
            raise UnavailableError("The link is congested.")
        lane.add(frame, size)
        self._queued.set()

    def _fail(self, frame: Frame, failure: Reply) -> None:
        """A failure is small, so it is sent on a congested link too."""
        reply = Frame(id=frame.id, reply=failure)
        self._others.add(reply, reply.ByteSize())
        self._queued.set()
        if self._others.size > limits.QUEUE_BYTES + 2 * limits.MESSAGE_BYTES:
            self.end()  # the peer keeps calling but does not read its replies

    async def _write(self, write: Callable[[list[Frame]], Awaitable[None]]) -> None:
        while True:
            await self._queued.wait()
            for lane in (self._others, self._parts):
                # A call that was given up, such as a question past its deadline, is not worth sending.
                if frames := [
                    each for each in lane.take() if each.HasField("reply") or each.id in self._awaited
                ]:
                    await write(frames)
                    self._unspoken = 0.0
            # A node that waits for parts on a slow link has nothing to say, and must not seem dead.
            if self._unspoken > limits.HEARTBEAT_SECONDS:
                await write([])
                self._unspoken = 0.0
            if not self._others.frames and not self._parts.frames:
                self._queued.clear()

    async def _read(self, read: Callable[[], Awaitable[Sequence[Frame] | None]]) -> None:
        while (frames := await read()) is not None and len(frames) <= limits.FRAMES_PER_MESSAGE:
            self._heard = True
            for frame in frames:
                if frame.HasField("reply"):
                    future = self._awaited.get(frame.id)
                    if future and not future.done():
                        future.set_result(frame.reply)
                elif len(self._serving) >= limits.CALLS_IN_FLIGHT:
                    self._fail(frame, _failure("Too many calls at once.", temporary=True))
                elif frame.ByteSize() > limits.CALL_BYTES:
                    text = f"A call is larger than the limit of {limits.CALL_BYTES:,} bytes."
                    self._fail(frame, _failure(text, temporary=False))
                else:
                    # The copy lets go of the message around it, which can be far larger.
                    task = asyncio.create_task(self._reply(Frame(id=frame.id, call=frame.call)))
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
        self._fail(frame, failure)

    async def _watch(self) -> None:
        # Counting ticks, not time, keeps a pause of this process from looking like the peer's silence.
        quiet = 0.0
        while quiet < limits.SILENCE_SECONDS:
            await asyncio.sleep(0.5)
            quiet, self._heard = 0.0 if self._heard else quiet + 0.5, False
            self._unspoken += 0.5
            if self._unspoken > limits.HEARTBEAT_SECONDS:
                self._queued.set()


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
