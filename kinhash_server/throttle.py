"""Limits how often anyone who has not logged in may try something."""

import ipaddress
import time
from collections import OrderedDict
from urllib.parse import unquote


def network_of(peer: str) -> str:
    """Whom a gRPC peer, like ipv4:192.0.2.1:5000, counts as. One IPv6 subscriber has a whole /64."""
    kind, _, host = unquote(peer).rpartition(":")[0].partition(":")
    return str(ipaddress.ip_interface(f"{host.strip('[]')}/64").network) if kind == "ipv6" else host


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
