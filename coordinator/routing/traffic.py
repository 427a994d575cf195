"""Routed queries since the start, for the operator. Nothing here comes from a query's content."""

import time
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from kinhash_protocol.v1.query_pb2 import Kind

LATENCY_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0)
MINUTES = 60
MINUTE_SAMPLE = 500
_KINDS = {number: name.removeprefix("KIND_").lower() for name, number in Kind.items()}


class Routed(NamedTuple):
    at: float
    study: str
    asker: str
    kind: str
    seconds: float
    absent: dict[str, str]  # why each of these sites gave no answer


@dataclass(slots=True)
class Minute:
    number: int  # since 1970
    queries: int = 0
    incomplete: int = 0
    seconds: deque[float] = field(default_factory=lambda: deque(maxlen=MINUTE_SAMPLE))


@dataclass(slots=True)
class Latency:
    counts: list[int] = field(default_factory=lambda: [0] * (len(LATENCY_BOUNDS) + 1))
    seconds: float = 0.0


class Traffic:
    def __init__(self) -> None:
        self.recent: deque[Routed] = deque(maxlen=1_000)
        self.minutes: deque[Minute] = deque(maxlen=MINUTES)
        self.queries: Counter[tuple[str, str, str]] = Counter()  # by study, asker and kind
        # Each reason's count, by study and site.
        self.absences: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self.latency: defaultdict[str, Latency] = defaultdict(Latency)  # by study

    def record(
        self, study: str, asker: str, kind: Kind.ValueType, seconds: float, absent: dict[str, str]
    ) -> None:
        now, name = time.time(), _KINDS[kind]
        self.recent.append(Routed(now, study, asker, name, seconds, absent))
        self.queries[study, asker, name] += 1
        for site, reason in absent.items():
            self.absences[study, site][reason] += 1
        latency = self.latency[study]
        latency.counts[bisect_left(LATENCY_BOUNDS, seconds)] += 1
        latency.seconds += seconds
        if not self.minutes or self.minutes[-1].number < now // 60:
            self.minutes.append(Minute(int(now // 60)))
        minute = self.minutes[-1]
        minute.queries += 1
        minute.incomplete += bool(absent)
        minute.seconds.append(seconds)

    def last_hour(self) -> list[Minute]:
        """Oldest first, with the quiet minutes too."""
        busy, now = {minute.number: minute for minute in self.minutes}, int(time.time() // 60)
        return [busy.get(number) or Minute(number) for number in range(now - MINUTES + 1, now + 1)]
