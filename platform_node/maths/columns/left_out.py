"""For a site's own known cells, the estimates that it would have given without their records.

The site's regressions have seen those cells, and `predict` promises to set a cell's own value aside. A cell
is recognised by its record's other columns, so the answer is the same whatever value it is given.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from platform_node.maths.cells import Floats
from platform_node.maths.columns.entries import Entries
from platform_node.maths.columns.sampling import cell_digests
from platform_node.maths.randomness import Stream

_PREFIX_BITS = 21


@dataclass(frozen=True)
class LeftOut:
    """A table from a digest of a feature and its record's other columns, to an estimate."""

    factors: NDArray[np.uint64]  # of the digests
    keys: NDArray[np.uint64]  # ascending
    estimates: Floats

    @classmethod
    def of(cls, entries: Entries, count: int, kept: NDArray[np.bool_], estimates: Floats) -> "LeftOut":
        """The entries `kept` are among the first `count` records, which are all that the site fitted."""
        factors = Stream(bytes(32), "left out").words(entries.cells.shape[1])
        others = _others(entries.cells[:count], factors)
        # Where two records agree in all other columns, neither can be told from the other.
        ordered = np.sort(others.T)
        rows, columns = entries.rows[kept], entries.columns[kept]
        single = ~np.isin(others[rows, columns], ordered[:, 1:][ordered[:, 1:] == ordered[:, :-1]])
        keys = (others[rows, columns] + entries.features[kept].astype(np.uint64))[single]
        order = np.argsort(keys)
        return cls(factors, keys[order], estimates[kept][single][order])

    def restore(self, entries: Entries, expected: Floats) -> None:
        """Put the left-out estimates in place of any that are for the site's own cells."""
        keys = _others(entries.cells, self.factors)[entries.rows, entries.columns]
        keys += entries.features.astype(np.uint64)
        if len(likely := self._prefixes[keys >> np.uint64(64 - _PREFIX_BITS)].nonzero()[0]):
            places = self.keys[:-1].searchsorted(keys[likely])
            found = self.keys[places] == keys[likely]
            expected[likely[found]] = self.estimates[places[found]]

    @cached_property
    def _prefixes(self) -> NDArray[np.bool_]:
        """Which first bits any key has. Looking these up spares most newcomers a search."""
        present = np.zeros(2**_PREFIX_BITS, bool)
        present[self.keys >> np.uint64(64 - _PREFIX_BITS)] = True
        return present


def _others(cells: Floats, factors: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """For each cell, a digest of its record's other cells."""
    words = cell_digests(np.fmin(cells, 1e300) + 0.0, factors)  # one form for each gap, and for zero
    others: NDArray[np.uint64] = (words @ np.ones(len(factors), np.uint64))[:, None] - words
    return others
