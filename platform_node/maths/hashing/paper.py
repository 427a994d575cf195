"""The scheme of the PPCP and PDFM papers: signs of dot products with uniform random vectors."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol.study import Column, Study
from platform_node.maths.cells import Cells, Floats, Integers, SparseCells, dense
from platform_node.maths.features import Features
from platform_node.maths.hashing.index import Hashed, Indexer, bucket_type, pack_buckets
from platform_node.maths.randomness import Stream

_BLOCK = 1_024
# Adding 20,000 products in any order errs by under 3e-12 of the sum of their sizes.
_DOUBT = 1e-10


class PaperScheme:
    """The papers' hash tables: each bit is the side of a random plane on which a record lies."""

    def __init__(self, study: Study, key: bytes) -> None:
        self.tables = study.hashing.table_count
        self.bits = study.hashing.bits or 15
        self._study = study
        self._features = Features(study)
        self._indexer = Indexer(key)
        # Tables by bits by features.
        planes = (
            2 * Stream(key, "hashing/paper/planes").uniform(self.tables, self.bits, self._features.width) - 1
        )
        # Laid out by entry, or SciPy would copy all the planes for each query.
        self.planes = np.asfortranarray(planes.reshape(-1, planes.shape[-1])).reshape(planes.shape)

    def hash(self, cells: Cells) -> Hashed:
        buckets = np.empty((self.tables, len(cells)), bucket_type(self.bits))
        for start in range(0, len(cells), _BLOCK):
            buckets[:, start : start + _BLOCK] = self._buckets(cells[start : start + _BLOCK])
        return self._indexer.index(buckets)

    def query(self, record: Cells) -> NDArray[np.uint64]:
        """The token of one record's bucket in each table."""
        return self._indexer.tokens(np.arange(self.tables), self._buckets(record)[:, 0])

    def rank(
        self, hashed: Hashed, record_ids: Integers, k: int | None, exclude: int | None
    ) -> tuple[Integers, Integers]:
        """The k closest rows (None: all), and in how many tables each misses the bucket. Never `exclude`."""
        rows, collisions = hashed.candidates(record_ids, exclude)
        distances = np.maximum(self.tables - collisions, 0)
        best = np.argsort(distances.astype(np.uint8), kind="stable")[:k]
        return rows[best], distances[best]

    def _vectors(self, cells: Cells) -> Cells:
        """PPCP's Vec(P), with 0 for a gap."""
        normalise = self._study.hashing.normalise
        if isinstance(cells, SparseCells):
            return replace(cells, values=_scaled(self._features.columns[0], cells.values, normalise))
        if self._study.items:
            return np.nan_to_num(_scaled(self._study.items, cells, normalise))
        vectors = np.empty((len(cells), self._features.width))
        for position, column in enumerate(self._features.columns):
            vectors[:, self._features.span(position)] = _scaled(column, cells[:, position, None], normalise)
        return np.nan_to_num(vectors, copy=False)

    def _buckets(self, cells: Cells) -> Integers:
        vectors = self._vectors(cells)
        matrix, planes = _matrix(vectors), self.planes.reshape(self.tables * self.bits, -1)
        dots = matrix @ planes.T
        # Libraries add in different orders. Where that could change a sign, add as the papers' loop does.
        doubtful = np.abs(dots) < _DOUBT * abs(matrix).sum(axis=1)[:, None]
        for row in np.flatnonzero(doubtful.any(axis=1)):
            vector = np.nan_to_num(dense(vectors[row : row + 1]))
            dots[row] = np.cumsum(vector * planes, axis=1)[:, -1]
        return pack_buckets(np.ascontiguousarray((dots > 0).T).reshape(self.tables, self.bits, -1))


def _scaled(column: Column, cells: Floats, normalise: bool) -> Floats:
    """PPCP's eq. 1 and 2, times the weight."""
    if column.type == "category":
        values = (cells == np.arange(len(column.levels))).astype(np.float64)
    elif not normalise:
        values = cells + 1 if column.type == "ordinal" else cells
    else:
        low, high = column.range or (0, len(column.choices) - 1)
        values = (cells - low if column.better == "higher" else high - cells) / (high - low)
    weighted: Floats = values * column.weight
    return weighted


def _matrix(vectors: Cells) -> Any:
    if not isinstance(vectors, SparseCells):
        return vectors
    from scipy.sparse import csr_array  # only here, to keep an idle node small

    return csr_array((vectors.values, vectors.items, vectors.starts), shape=(len(vectors), vectors.width))
