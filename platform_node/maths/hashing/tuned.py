"""The tuned scheme: offset planes on the model's embedding, multi-probe lookups and sketches.

The last table is coarse, and a query ends by probing all of it. So even a record far from every other has
candidates, and in a population that is small enough, everyone is one.
"""

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol.errors import StudyError
from kinhash_protocol.study import Study
from platform_node.maths.cells import Cells, Floats, Integers, SparseCells
from platform_node.maths.hashing.directions import GRID, UNIT, bell, frames, unit
from platform_node.maths.hashing.index import Hashed, Indexer, bucket_type, pack_buckets
from platform_node.maths.hashing.ordering import BLOCK, kd_order
from platform_node.maths.hashing.probes import Prober
from platform_node.maths.hashing.sketch import WORDS, Sketcher
from platform_node.maths.hashing.tuning import COARSE_BITS, Tuning
from platform_node.maths.model import Model
from platform_node.maths.randomness import Stream

_LIMIT = 2.0**8  # on a coordinate, which keeps every dot product below 2**53
_CACHED = 256  # records whose projections stay in the cache


class TunedScheme:
    def __init__(self, study: Study, key: bytes, model: Model) -> None:
        self._tuning = tuning = Tuning.of(study, model.population, model.dimensions)
        self.tables, self.bits = study.hashing.table_count, tuning.bits
        self._model = model
        self._weighted = np.array([column.weight > 0 for column in study.variables.values()])
        self._indexer = Indexer(key)
        self._sketcher = Sketcher(key, model.dimensions, tuning.wide, tuning.narrow)

        stream = Stream(key, "hashing/planes")
        normals = unit(frames(stream, self.tables, self.bits, model.dimensions))
        offsets = bell(stream, self.tables, self.bits, 1) * (GRID / 2)
        planes = np.concatenate([normals, offsets], axis=2) / (UNIT * GRID)
        # A lone table cannot be spared to be the coarse one.
        fine, coarse_bits, reach = max(self.tables - 1, 1), min(self.bits, COARSE_BITS), tuning.wide / 12
        self._probers = [Prober(range(fine), self.bits, tuning.probes, reach)] if tuning.probes else []
        if fine < self.tables:
            planes[fine, coarse_bits:] = 0
            self._probers.append(Prober(range(fine, self.tables), coarse_bits, 2**coarse_bits, reach))
        self._planes = planes.reshape(self.tables * self.bits, -1)

    def hash(self, cells: Cells) -> Hashed:
        buckets = np.empty((self.tables, len(cells)), bucket_type(self.bits))
        sketches = np.empty((len(cells), WORDS), np.uint64)
        for start in range(0, len(cells), BLOCK):
            points = self._points(cells[start : start + BLOCK])
            bits = np.empty((len(self._planes), len(points)), bool)
            for first in range(0, len(points), _CACHED):
                part = slice(first, first + _CACHED)
                bits[:, part] = self._planes @ points[part].T > 0
                sketches[start:][: len(points)][part] = self._sketcher.sketch(points[part])
            buckets[:, start : start + BLOCK] = pack_buckets(bits.reshape(self.tables, self.bits, -1))
        return self._indexer.index(buckets, self._matchable(cells), sketches)

    def query(self, record: Cells) -> tuple[NDArray[np.uint64], bytes]:
        if not self._matchable(record)[0]:
            raise StudyError(
                "This record has no value in any column that the study matches on. "
                "Give at least one column whose weight is above 0."
            )
        point = self._points(record)
        dots = (self._planes @ point[0]).reshape(self.tables, self.bits)
        tables, buckets = np.concatenate([prober.probe(dots) for prober in self._probers], axis=1)
        return self._indexer.tokens(tables, buckets), self._sketcher.sketch(point).tobytes()

    def rank(
        self, hashed: Hashed, record_ids: Integers, sketch: bytes, k: int | None, exclude: int | None
    ) -> tuple[Integers, Integers]:
        rows, _ = hashed.candidates(record_ids, exclude)
        return self._sketcher.closest(hashed.sketches, rows, sketch, k)

    def order(self, cells: Cells) -> Integers:
        return kd_order(cells, self._model.embed, self._model.dimensions, self._indexer.shuffle(len(cells)))

    def _points(self, cells: Cells) -> Floats:
        """The embedding in whole steps of the grid, then a 1 that picks up each plane's offset."""
        scaled = self._model.embed(cells).astype(np.float64) * (GRID / self._tuning.scale)
        points = np.ones((len(cells), self._model.dimensions + 1))
        points[:, :-1] = np.rint(scaled.clip(-_LIMIT * GRID, _LIMIT * GRID, out=scaled), out=scaled)
        return points

    def _matchable(self, cells: Cells) -> NDArray[np.bool_]:
        """Which records have a value in a weighted column."""
        if isinstance(cells, SparseCells):
            return np.diff(cells.starts) > 0
        matchable: NDArray[np.bool_] = ~np.isnan(cells) @ self._weighted
        return matchable
