"""The bounds of one stream, against a peer that the test holds still."""

import asyncio
from contextlib import asynccontextmanager
from functools import wraps

import pytest

from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError, UnavailableError
from kinhash_protocol.exchange import Exchange
from kinhash_protocol.v1.service_pb2 import Call, Frame, Reply

PART = Call(upload_part={"content": bytes(limits.PART_BYTES)})
QUESTION = Call(question={"asker": "north"})


def on_a_loop(test):
    return wraps(test)(lambda *arguments, **options: asyncio.run(test(*arguments, **options)))


class Peer:
    """It takes a message only when the test reads one."""

    def __init__(self, serve):
        self.faults, self.calls = [], []
        self.exchange = Exchange(serve, self.faults.append)
        self._incoming, self._outgoing = asyncio.Queue(), asyncio.Queue()
        self.running = asyncio.create_task(self.exchange.run(self._incoming.get, self._write))

    async def _write(self, frames):
        await self._outgoing.put(frames)
        await self._outgoing.join()

    async def read(self):
        frames = await self._outgoing.get()
        self._outgoing.task_done()
        return frames

    def send(self, *calls):
        self._incoming.put_nowait([Frame(id=number, call=call) for number, call in enumerate(calls)])

    async def is_called(self, *calls):
        tasks = [asyncio.create_task(self.exchange.call(call)) for call in calls]
        self.calls += tasks
        for _ in range(3):
            await asyncio.sleep(0)
        return tasks


@asynccontextmanager
async def peer(serve=None):
    made = Peer(serve)
    yield made
    made.exchange.end()
    await made.running
    await asyncio.gather(*made.calls, return_exceptions=True)


@on_a_loop
async def test_a_question_overtakes_an_upload_even_when_that_is_congested(monkeypatch):
    monkeypatch.setattr(limits, "QUEUE_BYTES", 4 * limits.PART_BYTES)
    async with peer() as slow:
        parts = await slow.is_called(*[PART] * 6)
        with pytest.raises(UnavailableError, match="congested"):
            await parts[-1]
        await slow.is_called(QUESTION)
        sent = [(await slow.read())[0].call for _ in range(5)]
    assert sent == [PART, QUESTION, PART, PART, PART]


@on_a_loop
async def test_a_call_that_was_given_up_is_not_sent():
    async with peer() as slow:
        await slow.is_called(QUESTION)
        late, _ = await slow.is_called(QUESTION, QUESTION)
        late.cancel()
        await asyncio.wait([late])
        assert [frame.id for _ in range(2) for frame in await slow.read()] == [1, 3]


@on_a_loop
async def test_replies_past_the_queues_limit_fail_one_by_one_and_the_stream_lives(monkeypatch):
    monkeypatch.setattr(limits, "QUEUE_BYTES", 2 * limits.PART_BYTES)

    async def serve(call):
        return Reply(part={"content": bytes(limits.PART_BYTES)})

    async with peer(serve) as eager:
        eager.send(*[QUESTION] * 10)
        replies = [frame.reply for _ in range(3) for frame in await eager.read()]
        assert [reply.failure.temporary for reply in replies] == [True] * 8 + [False] * 2
        assert not eager.running.done()


@on_a_loop
async def test_only_so_many_calls_are_served_at_once(monkeypatch):
    monkeypatch.setattr(limits, "CALLS_IN_FLIGHT", 3)
    async with peer(lambda call: asyncio.Event().wait()) as eager:
        eager.send(*[QUESTION] * 5)
        refused = await eager.read()
    assert [(frame.id, frame.reply.failure.temporary) for frame in refused] == [(3, True), (4, True)]


@on_a_loop
async def test_silence_ends_the_stream_and_fails_the_open_calls(monkeypatch):
    monkeypatch.setattr(limits, "SILENCE_SECONDS", 0.5)
    async with peer() as frozen:
        with pytest.raises(UnavailableError, match="cut"):
            await frozen.exchange.call(QUESTION)
        assert frozen.running.done()


@on_a_loop
async def test_a_side_with_nothing_to_say_sends_an_empty_message(monkeypatch):
    monkeypatch.setattr(limits, "HEARTBEAT_SECONDS", 0)
    async with peer() as other:
        assert await asyncio.wait_for(other.read(), 30) == []


@on_a_loop
async def test_an_unexpected_errors_text_stays_at_the_site():
    async def serve(call):
        raise ValueError("patient 17")

    async with peer(serve) as other:
        other.send(QUESTION)
        (frame,) = await other.read()
    assert frame.reply.failure.temporary and "17" not in frame.reply.failure.message and other.faults


@on_a_loop
async def test_the_largest_query_fits_in_a_call_and_a_larger_call_is_not_sent():
    sealed = {f"{number:064}": bytes(64) for number in range(limits.SITES)}
    assert (
        Call(ask={"tokens": bytes(8 * limits.TOKENS), "sealed": sealed}).ByteSize() < limits.CALL_BYTES - 200
    )
    async with peer() as other:
        with pytest.raises(RefusedError, match="larger than the limit"):
            await other.exchange.call(Call(ask={"tokens": bytes(limits.CALL_BYTES)}))
