"""A search over several sites' tables with no network, and a stand-in for the model."""

from dataclasses import dataclass

import numpy as np
from platform_node.maths.hashing.scheme import scheme_for

from kinhash_protocol.packing import spread
from kinhash_protocol.study import Study
from platform_node.maths.cells import dense

KEY = bytes(range(32))
MIXED = {
    "age": {"type": "number", "range": [18, 90], "weight": 2},
    "pain": {"type": "number", "range": [-5, 5], "better": "lower"},
    "sport": {"type": "ordinal", "levels": ["never", "rarely", "often", "daily"]},
    "stage": {"type": "ordinal", "levels": [0, 10, 50], "better": "lower", "weight": 0.3},
    "blood": {"type": "category", "levels": ["A", "B", "O"]},
    "smokes": {"type": "boolean"},
    "outcome": {"type": "number", "range": [0, 1], "weight": 0},
}


def study_of(columns, **hashing):
    return Study.from_mapping({"name": "s", "id": "id", "columns": columns, "hashing": hashing}, "s")


def items_study(count, **hashing):
    items = {"item": "film", "value": "stars", "names": list(range(count)), "type": "ordinal"}
    items["levels"] = [1, 2, 3, 4, 5]
    return Study.from_mapping({"name": "s", "id": "id", "items": items, "hashing": hashing}, "s")


def mixed_cells(count, seed=0, gaps=0.15):
    random = np.random.default_rng(seed)
    numbers = random.uniform([18, -5], [90, 5], (count, 2))
    cells = np.column_stack([numbers, random.integers([4, 3, 3, 2], size=(count, 4)), random.random(count)])
    return np.where(random.random(cells.shape) < gaps, np.nan, cells)


def ratings(count, items, seed=0):
    random = np.random.default_rng(seed)
    return np.where(random.random((count, items)) < 0.3, random.integers(5, size=(count, items)), np.nan)


@dataclass
class PlainModel:
    """Embeds cells as they are, times their weights, with gaps at 0."""

    population: float
    weights: np.ndarray

    @property
    def dimensions(self):
        return len(self.weights)

    def embed(self, cells):
        return np.nan_to_num(dense(cells)) * self.weights


def tuned(population, dimensions, weights=None, key=KEY, **hashing):
    weights = [1] * dimensions if weights is None else weights
    columns = {f"c{i}": {"type": "number", "range": [-1e9, 1e9], "weight": w} for i, w in enumerate(weights)}
    return scheme_for(study_of(columns, **hashing), key, PlainModel(population, np.array(weights)))


class Sites:
    """Row r of the pooled cells is row r // count of site r % count."""

    def __init__(self, scheme, cells, count=4, candidates=16_000):
        self.scheme, self.candidates = scheme, candidates
        self.hashed = [scheme.hash(cells[site::count]) for site in range(count)]
        self._sorters = [np.argsort(hashed.tokens) for hashed in self.hashed]

    def record_ids(self, tokens):
        """Each site's record ids: whole buckets in order, up to the cap."""
        starts, sizes = np.zeros((2, len(tokens), len(self.hashed)), np.int64)
        for site, (hashed, sorter) in enumerate(zip(self.hashed, self._sorters, strict=True)):
            runs = sorter.take(hashed.tokens.searchsorted(tokens, sorter=sorter), mode="clip")
            starts[:, site] = (hashed.counts.cumsum() - hashed.counts)[runs]
            sizes[:, site] = hashed.counts[runs] * (hashed.tokens[runs] == tokens)
        sizes = np.clip(self.candidates - (sizes.cumsum().reshape(sizes.shape) - sizes), 0, sizes)
        return [spread(first, size) for first, size in zip(starts.T, sizes.T, strict=True)]

    def search(self, record, k, exclude=None):
        """Pooled rows and distances, best first."""
        tokens, sketch = self.scheme.query(record)
        count, found = len(self.hashed), []
        for site, (hashed, ids) in enumerate(zip(self.hashed, self.record_ids(tokens), strict=True)):
            own = exclude // count if exclude is not None and exclude % count == site else None
            rows, distances = self.scheme.rank(hashed, ids, sketch, k, own)
            found.append(np.stack([rows * count + site, distances]))
        found = np.hstack(found)
        return found[:, np.argsort(found[1], kind="stable")[:k]]


def recall(points, queries=40, **hashing):
    """The share of the 10 results that lie within 2% of the true tenth distance, on standardised columns."""
    points = (points - points.mean(axis=0)) / points.std(axis=0)
    sites = Sites(tuned(*points.shape, **hashing), points, candidates=hashing.get("candidates", 16_000))
    lengths, hits = (points**2).sum(axis=1), 0
    for row in np.random.default_rng(1).choice(len(points), queries, replace=False):
        squares = np.maximum(lengths + lengths[row] - 2 * (points @ points[row]), 0)
        rows, _ = sites.search(points[row : row + 1], 10, row)
        hits += np.sum(squares[rows] <= 1.02**2 * np.partition(squares, 10)[10] + 1e-9)
    return hits / (10 * queries)


def comparable(hashed):
    """A site's arrays, less the order within each bucket, which is random."""
    buckets = np.repeat(np.arange(len(hashed.counts)), hashed.counts)
    return hashed.arrays() | {"rows": hashed.rows[np.lexsort((hashed.rows, buckets))]}


def same(first, second):
    return all(np.array_equal(comparable(first)[name], array) for name, array in comparable(second).items())
