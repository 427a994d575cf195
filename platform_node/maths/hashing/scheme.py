"""What a node needs from a hashing scheme."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol.study import Study
from platform_node.maths.cells import Cells, Integers
from platform_node.maths.hashing.index import Hashed
from platform_node.maths.hashing.paper import PaperScheme
from platform_node.maths.hashing.tuned import TunedScheme
from platform_node.maths.model import Model


class Scheme(Protocol):
    @property
    def tables(self) -> int: ...

    @property
    def bits(self) -> int: ...

    @property
    def exhaustive(self) -> bool:
        """Whether every query has the same tokens, which cover everyone, and differs only in their order."""

    def hash(self, cells: Cells) -> Hashed:
        """A site's tables and sketches."""

    def query(self, record: Cells) -> tuple[NDArray[np.uint64], bytes]:
        """For cells of one row: the distinct tokens to look up, best first, and the sketch."""

    def rank(
        self, hashed: Hashed, record_ids: Integers, sketch: bytes, k: int | None, exclude: int | None
    ) -> tuple[Integers, Integers]:
        """The k closest distinct rows (None: all), best first, and their distances. Never row `exclude`."""

    def order(self, cells: Cells) -> Integers:
        """Every row, so ordered that adjacent records are similar. Columns of weight 0 play no part."""


def scheme_for(study: Study, key: bytes, model: Model | None) -> Scheme:
    """`key` comes from the coordinator's seed and the study key. Only the tuned scheme has a model."""
    if study.hashing.scheme == "paper":
        return PaperScheme(study, key)
    if model is None:
        raise ValueError("the tuned scheme hashes a model's embedding")
    return TunedScheme(study, key, model)
