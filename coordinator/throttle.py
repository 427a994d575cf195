"""Limits how often anyone who has not logged in may try something."""

import time
from collections import OrderedDict


class Throttle:
    """A token bucket for each key. Only the most recent keys are remembered, so memory is bounded."""

    def __init__(self, per_second: float, burst: float, keys: int = 10_000) -> None:
        self._per_second, self._burst, self._keys = per_second, burst, keys
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def allows(self, key: str) -> bool:
        now = time.monotonic()
        tokens, then = self._buckets.pop(key, (self._burst, now))
        tokens = min(self._burst, tokens + (now - then) * self._per_second)
        self._buckets[key] = (tokens - (tokens >= 1), now)
        if len(self._buckets) > self._keys:
            self._buckets.popitem(last=False)
        return tokens >= 1
