"""Who is truly nearest to a record in the pooled data, found by comparing it with everyone."""

import numpy as np
from numpy.typing import NDArray

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.layout import Layout

NEAREST = 10
_TOLERANCE = 1.02  # a record this close to the tenth distance is as good as the tenth


def standardised(layout: Layout, table: Floats, filled: Floats | None = None) -> Floats:
    """Records by features as points: each column in standard deviations, times its weight.

    A category's levels together count as one column, and a log scale is honoured. A gap takes its value
    from `filled`, or else lies at the mean.
    """
    points = np.array(table if filled is None else filled, np.float64)
    points[:, layout.logs] = layout.logarithms(points[:, layout.logs])
    squares = np.zeros(layout.width)
    for at, feature in enumerate(points.T):
        known = feature[~np.isnan(table[:, at])]
        if len(known) and np.ptp(known):
            feature -= known.mean()
            squares[at] = known.var()
        else:
            feature[:] = 0
    variances = np.add.reduceat(squares, layout.starts[:-1])
    if layout.study.items:  # they share one scale
        variances[:] = variances.mean()
    weights = np.array([column.weight for column in layout.columns])
    points *= (weights / np.sqrt(np.where(variances > 0, variances, np.inf)))[layout.column_of]
    return np.nan_to_num(points, copy=False)


class Nearness:
    def __init__(self, points: Floats, matchable: NDArray[np.bool_] | None = None, k: int = NEAREST) -> None:
        """A record that is not `matchable` is nobody's neighbour."""
        self._points, self._k = points, min(k, len(points))
        self._lengths = np.einsum("ij,ij->i", points, points)
        if matchable is not None:
            self._lengths[~matchable] = np.inf
        self._known: dict[int, Integers] = {}

    def nearest(self, row: int) -> Integers:
        """The k other records nearest by Euclidean distance, and any within 2% of the last one's distance."""
        if row not in self._known:
            squares = self._lengths - 2 * (self._points @ self._points[row]) + self._lengths[row]
            squares[row] = np.inf
            reach = _TOLERANCE**2 * np.partition(squares, self._k - 1)[self._k - 1] + 1e-9
            self._known[row] = np.flatnonzero((squares <= reach) & np.isfinite(squares))
        return self._known[row]

    def recall(self, found: dict[int, Integers]) -> float:
        """The share of the k nearest that `found` has for each queried row. A short answer loses."""
        hits = sum(min(np.isin(self.nearest(row), matches).sum(), self._k) for row, matches in found.items())
        wanted = sum(min(len(self.nearest(row)), self._k) for row in found)
        return float(hits / wanted) if wanted else np.nan
