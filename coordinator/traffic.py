"""Recent queries, for the operator. Nothing here comes from a query's content."""

import time
from collections import deque
from typing import NamedTuple

from kinhash_protocol.v1.query_pb2 import Kind


class Routed(NamedTuple):
    at: float
    study: str
    asker: str
    kind: str
    seconds: float
    absent: list[str]


class Traffic:
    def __init__(self) -> None:
        self.recent: deque[Routed] = deque(maxlen=10_000)

    def record(self, study: str, asker: str, kind: Kind.ValueType, seconds: float, absent: list[str]) -> None:
        name = Kind.Name(kind).removeprefix("KIND_").lower()
        self.recent.append(Routed(time.time(), study, asker, name, seconds, absent))
