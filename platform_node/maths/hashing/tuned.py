"""The tuned scheme: offset planes on the model's embedding, multi-probe lookups and sketches."""

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol.errors import StudyError
from kinhash_protocol.study import Study
from platform_node.maths.cells import Cells, Floats, Integers, SparseCells
from platform_node.maths.hashing.directions import UNIT, bell, frames, unit
from platform_node.maths.hashing.index import Hashed, Indexer, bucket_type, pack_buckets, run_starts
from platform_node.maths.hashing.ordering import BLOCK, kd_order
from platform_node.maths.hashing.probes import Prober
from platform_node.maths.hashing.sketch import WORDS, Sketcher, closest
from platform_node.maths.model import Model
from platform_node.maths.randomness import Stream

_GRID = 2.0**12
_REACH = 2.0**8
_CACHED = 256


class TunedScheme:
    def __init__(self, study: Study, key: bytes, model: Model) -> None:
        self.tables = study.hashing.table_count
        self.bits = study.hashing.bits or max(int(max(model.population, 1)).bit_length() - 4, 2)
        self._model = model
        self._weighted = np.array([column.weight > 0 for column in study.variables.values()])
        self._indexer = Indexer(key)
        stream = Stream(key, "hashing/planes")
        normals = unit(frames(stream, self.tables, self.bits, model.dimensions)).reshape(-1, model.dimensions)
        self._planes = np.column_stack([normals, bell(stream, len(normals)) * (_GRID / 2)]) / (UNIT * _GRID)
        self._prober = Prober(self.tables, self.bits, 512)
        self._sketcher = Sketcher(key, model.dimensions, np.full(4, 2.0), _GRID)

    def hash(self, cells: Cells) -> Hashed:
        buckets = np.empty((self.tables, len(cells)), bucket_type(self.bits))
        sketches = np.empty((len(cells), WORDS), np.uint64)
        for start in range(0, len(cells), BLOCK):
            points = self._points(cells[start : start + BLOCK])
            for first in range(0, len(points), _CACHED):
                part = points[first : first + _CACHED]
                rows = slice(start + first, start + first + len(part))
                buckets[:, rows] = pack_buckets(
                    (self._planes @ part.T > 0).reshape(self.tables, self.bits, -1)
                )
                sketches[rows] = self._sketcher.sketch(part)
        return self._indexer.index(buckets, self._matchable(cells), sketches)

    def query(self, record: Cells) -> tuple[NDArray[np.uint64], bytes]:
        if not self._matchable(record)[0]:
            raise StudyError(
                "This record has no value in any column that the study matches on. "
                "Give at least one column whose weight is above 0."
            )
        point = self._points(record)
        tables, buckets = self._prober.probe((self._planes @ point[0]).reshape(self.tables, self.bits))
        return self._indexer.tokens(tables, buckets), self._sketcher.sketch(point).tobytes()

    def rank(
        self, hashed: Hashed, record_ids: Integers, sketch: bytes, k: int | None, exclude: int | None
    ) -> tuple[Integers, Integers]:
        rows = np.sort(hashed.rows.take(record_ids))
        wanted = run_starts(rows)
        if exclude is not None:
            wanted &= rows != exclude
        return closest(hashed.sketches, rows[wanted], sketch, k)

    def order(self, cells: Cells) -> Integers:
        return kd_order(cells, self._model.embed, self._model.dimensions, self._indexer.shuffle(len(cells)))

    def _points(self, cells: Cells) -> Floats:
        """The embedding in whole steps of the grid, then a 1 that picks up each plane's offset."""
        points = np.ones((len(cells), self._model.dimensions + 1))
        points[:, :-1] = np.rint(self._model.embed(cells).clip(-_REACH, _REACH) * _GRID)
        return points

    def _matchable(self, cells: Cells) -> NDArray[np.bool_]:
        """Which records have a value in a weighted column."""
        if isinstance(cells, SparseCells):
            return np.diff(cells.starts) > 0
        matchable: NDArray[np.bool_] = ~np.isnan(cells) @ self._weighted
        return matchable
