from types import SimpleNamespace

import pytest

from kinhash.hosting import background
from kinhash_server import retrying


def test_pauses_double_to_their_limit_and_count_from_the_start_of_a_try(monkeypatch):
    clock = [0.0]

    async def sleep(seconds):
        clock[0] += seconds

    monkeypatch.setattr(retrying, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(retrying, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(retrying, "random", SimpleNamespace(uniform=max))
    backoff = retrying.Backoff(0.3)

    def pause(after=0.0, **options):
        start = clock[0] = clock[0] + after
        background.run(backoff.wait(**options))
        return clock[0] - start

    assert [pause() for _ in range(5)] == pytest.approx([0.05, 0.1, 0.2, 0.3, 0.3])
    assert [pause(after=0.1), pause(after=9), pause(at_least=3)] == pytest.approx([0.2, 0, 3])
    backoff.reset()
    assert pause() == pytest.approx(0.05)
