"""The one scale that all items share, and the first sums, which find it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from platform_node.maths.cells import Cells, Floats, SparseCells
from platform_node.maths.columns.layout import Layout
from platform_node.maths.private_sum import Budget, Rounds, Sum

_COUNT_SHARE = 0.02
_ZOOMS = 6
_FURTHEST = 50.0  # in standard deviations: how far one wild value can pull its record


@dataclass(frozen=True)
class Units:
    """The way from cells to standardised values, and from those to features."""

    layout: Layout
    centre: float = 0.5  # on the warped range, mapped to [0, 1]
    spread: float = 0.5

    @property
    def logarithmic(self) -> bool:
        return bool(len(self.layout.logs))

    def standardise(self, cells: Cells) -> SparseCells:
        encoded = self.layout.features.encode(cells)
        sparse = encoded if isinstance(encoded, SparseCells) else SparseCells.from_dense(encoded)
        low, high = self._warp(self._range)
        unit = (self._warp(sparse.values) - low) / (high - low)
        return replace(sparse, values=np.clip((unit - self.centre) / self.spread, -_FURTHEST, _FURTHEST))

    def restore(self, values: Floats) -> Floats:
        """Features, within range."""
        low, high = self._warp(self._range)
        features = values * (self.spread * (high - low))
        features += low + self.centre * (high - low)
        if self.logarithmic:
            # Overshoot a little, so that rounding cannot leave the ends of the range out of reach.
            features = np.exp(np.minimum(features, high + 1)) - self.layout.offsets[0]
        return np.clip(features, *self._range, out=features)

    def describe(self, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
        """The mean and standard deviation, as features, of values that are normal when standardised."""
        low, high = self._range
        if not self.logarithmic:
            centres = self.restore(means)
            widest = np.sqrt((centres - low) * (high - centres))
            return centres, np.minimum(np.sqrt(variances) * self.spread * (high - low), widest)
        points, weights = np.polynomial.hermite_e.hermegauss(7)
        first, second = np.zeros((2, *means.shape))
        for point, weight in zip(points, weights / weights.sum(), strict=True):
            features = self.restore(means + point * np.sqrt(variances))
            first += weight * features
            second += weight * features**2
        return np.clip(first, low, high), np.sqrt(np.maximum(second - first**2, 0))

    @property
    def _range(self) -> Floats:
        return np.array([self.layout.features.low[0], self.layout.features.high[0]])

    def _warp(self, features: Floats) -> Floats:
        inside: Floats = np.clip(features, *self._range)
        return np.log(inside + self.layout.offsets[0]) if self.logarithmic else inside


@dataclass(frozen=True)
class Census:
    population: float
    active: float  # records with at least one cell
    cells: float  # how many a typical one of those has
    units: Units
    spent: float  # the share of the budget that finding these took


def take_census(layout: Layout, cells: SparseCells, budget: Budget) -> Rounds[Census]:
    sizes, longest = np.diff(cells.starts), math.log1p(cells.width)
    # A record adds three numbers from 0 to 1.
    counted = np.array([len(cells), np.count_nonzero(sizes), np.log1p(sizes).sum() / longest])
    total = yield Sum("records and their sizes", counted, math.sqrt(3), _COUNT_SHARE)
    active = max(float(total[1]), 1.0)
    typical = max(math.expm1(longest * np.clip(total[2] / active, 0, 1)), 1.0)

    # Enough of the budget to know a mean to 2% of the clipping bound, within reason.
    share = float(np.clip(round((50 * budget.noise(math.sqrt(2), 1) / active) ** 2, 3), 0.003, 0.04))
    doubt = budget.noise(math.sqrt(2), share) / active
    units, reach = Units(layout), 1.0
    for zoom in range(1, _ZOOMS + 1):
        # Values are cut to `reach` deviations and divided by it. A record adds their mean and mean square.
        values = np.clip(units.standardise(cells).values / reach, -1, 1)
        parts = values / np.repeat(sizes, sizes)
        moments = np.array([parts.sum(), parts @ values])
        mean, square = (yield Sum(f"mean and spread, round {zoom}", moments, math.sqrt(2), share)) / active
        mean /= 1 + (3 * doubt) ** 2
        narrowing = math.sqrt(np.clip((square - mean**2) * reach**2, min(max(doubt * reach**2, 1e-3), 1), 4))
        centre = float(np.clip(units.centre + units.spread * reach * mean, 0, 1))
        units = replace(units, centre=centre, spread=min(units.spread * narrowing, 0.5))
        if zoom > 1 and narrowing > 0.6:
            break
        reach = float(np.clip(0.3 / math.sqrt(doubt + 1e-9), 2, _FURTHEST))
    return Census(max(float(total[0]), 1.0), active, typical, units, _COUNT_SHARE + zoom * share)
