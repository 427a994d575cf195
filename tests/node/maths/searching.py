"""The paper scheme's search over several sites' tables, with no network."""

import numpy as np

from kinhash_protocol.packing import spread
from kinhash_protocol.study import Study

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


class Sites:
    """Row r of the pooled cells is row r // count of site r % count."""

    def __init__(self, scheme, cells, count=4):
        self.scheme = scheme
        self.hashed = [scheme.hash(cells[site::count]) for site in range(count)]
        self._sorters = [np.argsort(hashed.tokens) for hashed in self.hashed]

    def record_ids(self, tokens):
        """Each site's record ids in these buckets."""
        starts, sizes = np.zeros((2, len(tokens), len(self.hashed)), np.int64)
        for site, (hashed, sorter) in enumerate(zip(self.hashed, self._sorters, strict=True)):
            runs = sorter.take(hashed.tokens.searchsorted(tokens, sorter=sorter), mode="clip")
            starts[:, site] = (hashed.counts.cumsum() - hashed.counts)[runs]
            sizes[:, site] = hashed.counts[runs] * (hashed.tokens[runs] == tokens)
        return [spread(first, size) for first, size in zip(starts.T, sizes.T, strict=True)]

    def search(self, record, k, exclude=None):
        """Pooled rows and distances, best first."""
        tokens = self.scheme.query(record)
        count, found = len(self.hashed), []
        for site, (hashed, ids) in enumerate(zip(self.hashed, self.record_ids(tokens), strict=True)):
            own = exclude // count if exclude is not None and exclude % count == site else None
            rows, distances = self.scheme.rank(hashed, ids, k, own)
            found.append(np.stack([rows * count + site, distances]))
        found = np.hstack(found)
        return found[:, np.argsort(found[1], kind="stable")[:k]]


def comparable(hashed):
    """A site's arrays, less the order within each bucket, which is random."""
    buckets = np.repeat(np.arange(len(hashed.counts)), hashed.counts)
    return hashed.arrays() | {"rows": hashed.rows[np.lexsort((hashed.rows, buckets))]}


def same(first, second):
    return all(np.array_equal(comparable(first)[name], array) for name, array in comparable(second).items())
