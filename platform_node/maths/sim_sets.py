"""Means over Sim sets (PPCP eq. 7), for the paper scheme. They have no noise."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kinhash_protocol.packing import spread
from platform_node.maths.cells import Cells, Floats, Integers, SparseCells, dense
from platform_node.maths.features import Features
from platform_node.maths.hashing.index import Hashed

_BLOCK_VALUES = 2**17  # a block of this many floats stays in the cache
_KINDS, _OTHERS = 256, 4_096  # kinds of record compared at a time


def plain_sums(
    features: Features, cells: Cells, sets: Sequence[Integers], min_group: int
) -> tuple[Floats, Floats]:
    """Sets of rows by features: the sum and the count, or 0 for both where too few rows have a value."""
    totals, step = np.zeros((len(sets), 2 * features.width)), max(_BLOCK_VALUES // features.width, 1)
    for total, rows in zip(totals, map(np.sort, sets), strict=True):
        for start in range(0, len(rows), step):
            total += _with_counts(features.encode_dense(dense(cells[rows[start : start + step]]))).sum(axis=0)
    sums, counts = np.hsplit(totals, 2)
    return sums * (counts >= min_group), counts * (counts >= min_group)


class SimSetMeans:
    """Eq. 7 for a site's own records over their Sim sets within the site, in the paper scheme.

    Records that share a bucket in every table have one Sim set, so each such kind of record is summed once.
    The papers' buckets can hold most of a site. Time then grows with the square of the kinds, but not memory.
    """

    def __init__(self, hashed: Hashed, features: Features, cells: Cells) -> None:
        from scipy.sparse import csr_array  # only here, to keep an idle node small

        self._features, self._cells = features, cells
        count = len(cells)
        tables = len(hashed.rows) // max(count, 1) or 1
        buckets = np.empty((count, tables), np.int32)
        runs = np.repeat(np.arange(len(hashed.counts), dtype=np.int32), hashed.counts)
        np.put_along_axis(buckets.T, hashed.rows.reshape(tables, count), runs.reshape(tables, count), axis=1)
        _, first, self._kind_of = np.unique(
            buckets.view(f"V{4 * tables}").ravel(), return_index=True, return_inverse=True
        )
        self._buckets = buckets[first]  # kinds by tables
        self._members = np.argsort(self._buckets.ravel()) // tables  # each bucket's kinds, end to end
        self._sizes = np.bincount(self._buckets.ravel())
        self._starts = np.cumsum(self._sizes) - self._sizes
        encoded = features.encode(cells)
        if isinstance(encoded, SparseCells):
            kinds = np.tile(self._kind_of[encoded.rows], 2)
            places = np.r_[encoded.items, encoded.items + features.width]
            totals = np.r_[encoded.values, np.ones(len(encoded.values))]
            self._totals: Any = csr_array((totals, (kinds, places)), shape=(len(first), 2 * features.width))
        else:
            gather = csr_array((np.ones(count), (self._kind_of, np.arange(count))), shape=(len(first), count))
            self._totals = gather @ _with_counts(encoded)

    def estimate(self, rows: Integers) -> Floats:
        """Rows by features: the mean over each record's Sim set without itself, or NaN if there is none."""
        kinds, kind_of = np.unique(self._kind_of[rows], return_inverse=True)
        totals = np.zeros((len(kinds), 2 * self._features.width))
        for start in range(0, len(kinds), _KINDS):
            totals[start : start + _KINDS] = self._sim_totals(self._buckets[kinds[start : start + _KINDS]])
        own = _with_counts(self._features.encode_dense(dense(self._cells[rows])))
        sums, counts = np.hsplit(totals[kind_of] - own, 2)
        means: Floats = sums / np.where(counts > 0, counts, np.nan)
        return means

    def _sim_totals(self, buckets: Integers) -> Floats:
        """Sums and counts over everyone who shares one of each row's buckets."""
        touched = np.unique(buckets)
        if self._sizes[touched].sum() < len(self._buckets):
            others = np.unique(self._members[spread(self._starts[touched], self._sizes[touched])])
        else:
            others = np.arange(len(self._buckets))
        totals = np.zeros((len(buckets), self._totals.shape[1]))
        # In each table, the distinct buckets are compared once, and their members kept as bits.
        tables = [np.unique(table, return_inverse=True) for table in buckets.T]
        for start in range(0, len(others), _OTHERS):
            block = others[start : start + _OTHERS]
            similar = np.zeros((len(buckets), -(-len(block) // 8)), np.uint8)
            for (distinct, ours), theirs in zip(
                tables, self._buckets.take(block, axis=0).T.copy(), strict=True
            ):
                similar |= np.packbits(distinct[:, None] == theirs, axis=1).take(ours, axis=0)
            totals += (
                np.unpackbits(similar, axis=1, count=len(block)).astype(np.float64) @ self._totals[block]
            )
        return totals


def _with_counts(values: Floats) -> Floats:
    """Each value with 0 for a gap, then a 1 for each value that is there."""
    seen = ~np.isnan(values)
    return np.hstack([np.where(seen, values, 0), seen])
