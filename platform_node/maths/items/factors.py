"""The factor model, and what it says about a record.

A standardised value is `loadings[item] . (1, z) + error`, where a record's factors z are standard normal.
The vector (1, z) is called the record's position.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from platform_node.maths.cells import Arrays, Floats, Integers, SparseCells
from platform_node.maths.columns.layout import blocks
from platform_node.maths.items.symmetric import outer, pack, unpack

_BATCH_RECORDS = 2_048
_BATCH_CELLS = 500_000


def batches(cells: SparseCells) -> Iterator[SparseCells]:
    """Runs of records, small enough to hold a matrix per record or a vector per cell. Never none."""
    by_cells = np.searchsorted(cells.starts, np.arange(_BATCH_CELLS, cells.starts[-1], _BATCH_CELLS))
    edges = np.unique(np.r_[0, np.arange(0, len(cells), _BATCH_RECORDS), by_cells, len(cells)])
    for first, last in pairwise(edges if len(cells) else (0, 0)):
        span = slice(cells.starts[first], cells.starts[last])
        starts = cells.starts[first : last + 1] - span.start
        yield SparseCells(starts, cells.items[span], cells.values[span], cells.width)


def matrix(cells: SparseCells, values: Floats | None = None) -> csr_array:
    """Records by items, with these values in the observed cells, or ones."""
    values = np.ones(len(cells.items)) if values is None else values
    return csr_array((values, cells.items, cells.starts), shape=(len(cells), cells.width))


def per_record(cells: SparseCells, values: Floats) -> Floats:
    """Each record's sum of one value per cell."""
    return np.bincount(cells.rows, values, len(cells)).astype(np.float64)


@dataclass(frozen=True)
class Posterior:
    """What their cells say about some records' positions."""

    positions: Floats  # records by 1 + rank
    covariances: Floats  # records by rank by rank
    gram: Floats  # per record, at least the sum of its items' loadings squared, over their variances

    @property
    def moments(self) -> Floats:
        """The expected outer product of each position."""
        moments = outer(self.positions)
        moments[:, 1:, 1:] += self.covariances
        return moments


@dataclass(frozen=True)
class Factors:
    loadings: Floats  # items by 1 + rank; the first is the item's mean
    uncertainty: Floats  # the covariance of each item's loadings, packed
    variances: Floats  # of each item's error
    influence: Floats  # per item, how much a cell counted in the loadings: 1 without noise, 0 if drowned

    @property
    def rank(self) -> int:
        return int(self.loadings.shape[1]) - 1

    def posterior(self, cells: SparseCells) -> Posterior:
        """For a batch of standardised cells."""
        if len(cells.items) < cells.width // 4:  # a query should not pay for every item
            own = SparseCells(cells.starts, np.arange(len(cells.items)), cells.values, len(cells.items))
            gram = unpack(matrix(own) @ self._squares(cells.items))
        else:
            gram = unpack(matrix(cells) @ self._all_squares)
        pull = matrix(cells, cells.values / self.variances[cells.items]) @ self.loadings
        covariances = np.linalg.inv(gram[:, 1:, 1:] + np.eye(self.rank))
        positions = np.ones_like(pull)
        positions[:, 1:] = np.matvec(covariances, pull[:, 1:] - gram[:, 1:, 0])
        return Posterior(positions, covariances, gram)

    def positions(self, cells: SparseCells) -> Floats:
        return np.concatenate([self.posterior(batch).positions for batch in batches(cells)])

    def residuals(self, cells: SparseCells, positions: Floats) -> Floats:
        """Each cell less its fitted value."""
        residuals, rows = cells.values.copy(), cells.rows
        for span in blocks(len(rows), 8 * positions.shape[1]):
            residuals[span] -= np.einsum(
                "ij,ij->i", positions.take(rows[span], axis=0), self.loadings.take(cells.items[span], axis=0)
            )
        return residuals

    def arrays(self, prefix: str = "") -> Arrays:
        return {prefix + field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Arrays, prefix: str = "") -> Self:
        return cls(*(np.asarray(arrays[prefix + field.name]) for field in fields(cls)))

    @cached_property
    def _all_squares(self) -> Floats:
        return self._squares(slice(None))

    def _squares(self, items: Integers | slice) -> Floats:
        # Counting the loadings' uncertainty stops a record from fitting what it put there itself
        # (variational Bayes). Uncertainty that is due to noise holds no such echo.
        squares = pack(outer(self.loadings[items])) + self.influence[items, None] * self.uncertainty[items]
        return squares / self.variances[items, None]
