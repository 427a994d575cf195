"""The pauses between tries of something that may fail for a moment, or for days."""

import asyncio
import random
import time

from kinhash_protocol import limits

_FIRST_SECONDS = 0.05


class Backoff:
    """Pauses that double up to `longest`. Make one just before the first try, and `wait` after each failure.

    A pause counts from the start of the try, so a try that was slow to fail is repeated at once. Each is
    shortened at random, so that sites that failed together do not all come back together.
    """

    def __init__(self, longest: float = limits.RETRY_SECONDS) -> None:
        self._longest, self._pause = longest, 0.0
        self._tried_at = time.monotonic()

    def reset(self) -> None:
        """After a success, so that the next failure gets the shortest pause."""
        self._pause = 0.0

    async def wait(self, at_least: float = 0.0) -> None:
        self._pause = min(max(2 * self._pause, _FIRST_SECONDS), self._longest)
        pause = max(self._pause, at_least) * random.uniform(0.7, 1)
        await asyncio.sleep(max(0.0, self._tried_at + pause - time.monotonic()))
        self._tried_at = time.monotonic()
