"""The tuned scheme: hash tables on the model's embedding, multi-probe lookups and sketches.

A query probes the tables from the finest to the coarsest, and the coordinator stops when it has enough:
1. Stripe tables, in a large population, list only crowded buckets. They find neighbours in a tight cluster.
2. Plane tables find everyone else's.
3. The last table is coarse and probed whole. So even an outlier has candidates, and in a small
   population, everyone is one.
"""

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol.errors import StudyError
from kinhash_protocol.study import Study
from platform_node.maths.cells import Cells, Floats, Integers
from platform_node.maths.features import Features
from platform_node.maths.hashing.directions import GRID, LIMIT
from platform_node.maths.hashing.index import Hashed, Indexer, bucket_type
from platform_node.maths.hashing.ordering import BLOCK, kd_order
from platform_node.maths.hashing.sketch import WORDS, Sketcher
from platform_node.maths.hashing.tables import STRIPE_BITS, PlaneTables, StripeTables, Tables
from platform_node.maths.hashing.tuning import COARSE_BITS, Tuning
from platform_node.maths.model import Model
from platform_node.maths.randomness import Stream

_CACHED = 512  # records whose projections stay in the cache


class TunedScheme:
    def __init__(self, study: Study, key: bytes, model: Model) -> None:
        dimensions = model.dimensions
        self._tuning = tuning = Tuning.of(study, model.population, dimensions)
        self.tables, self.bits = study.hashing.table_count, tuning.bits
        self._model = model
        self._matchable = Features(study).matchable
        self._indexer = Indexer(key)
        self._sketcher = Sketcher(key, dimensions, tuning.width)

        # A lone table cannot be spared to be the coarse one.
        first, last = len(tuning.stripes), max(self.tables - 1, 1)
        self._tiers: list[tuple[slice, Tables]] = []
        if first:
            striped = StripeTables(Stream(key, "hashing/stripes"), np.array(tuning.stripes), dimensions)
            self._tiers.append((slice(0, first), striped))
        for label, span, bits, probes in (
            ("hashing/planes", slice(first, last), self.bits, tuning.probes),
            ("hashing/coarse", slice(last, self.tables), min(self.bits, COARSE_BITS), 2**COARSE_BITS),
        ):
            if count := span.stop - span.start:
                planes = PlaneTables(Stream(key, label), count, bits, dimensions, probes, tuning.width / 12)
                self._tiers.append((span, planes))
        self.exhaustive = tuning.everyone and self.tables > 1
        self._probed = self._tiers[-1:] if self.exhaustive else self._tiers

    def hash(self, cells: Cells) -> Hashed:
        buckets = np.empty((self.tables, len(cells)), bucket_type(max(self.bits, STRIPE_BITS)))
        sketches = np.empty((len(cells), WORDS), np.uint64)
        for start in range(0, len(cells), BLOCK):
            block = self._points(cells[start : start + BLOCK])
            for first in range(0, len(block), _CACHED):
                points = block[first : first + _CACHED]
                rows = slice(start + first, start + first + len(points))
                sketches[rows] = self._sketcher.sketch(points)
                for span, tier in self._tiers:
                    buckets[span, rows] = tier.buckets(points)
        return self._indexer.index(buckets, self._matchable(cells), sketches, len(self._tuning.stripes))

    def query(self, record: Cells) -> tuple[NDArray[np.uint64], bytes]:
        if not self._matchable(record)[0]:
            raise StudyError(
                "This record has no value in any column that the study matches on. "
                "Give at least one column whose weight is above 0."
            )
        point = self._points(record)
        tables, buckets = [], []
        for span, tier in self._probed:
            within, found = tier.probe(point[0])
            tables.append(span.start + within)
            buckets.append(found)
        tokens = self._indexer.tokens(np.concatenate(tables), np.concatenate(buckets))
        return tokens, self._sketcher.sketch(point).tobytes()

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
        points[:, :-1] = np.rint(scaled.clip(-LIMIT * GRID, LIMIT * GRID, out=scaled), out=scaled)
        return points
