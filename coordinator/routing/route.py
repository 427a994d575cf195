"""What a kind of query is given, and what it decides."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from coordinator.storage.merged_tables import MergedTables
from kinhash_protocol.study import Study
from kinhash_protocol.v1 import query_pb2 as pb


@dataclass(frozen=True)
class Request:
    """An Ask that has passed the checks that all kinds share."""

    study: Study
    merged: MergedTables
    sites: list[str]  # the members that the asker named
    tokens: NDArray[np.uint64]
    k: int


@dataclass(frozen=True)
class Route:
    """Which sites to ask, and what the coordinator answers by itself."""

    candidates: dict[str, bytes] = field(default_factory=dict)  # for each site to ask
    result: pb.Result = field(default_factory=pb.Result)
