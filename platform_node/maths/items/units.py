"""The one scale that all items share, and the first sums, which find it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from platform_node.maths.cells import Cells, Floats, SparseCells
from platform_node.maths.columns.layout import Layout
from platform_node.maths.private_sum import Budget, Rounds, Sum

CENSUS_SHARE = 0.02
_ZOOMS = 6
_BINS = 32
_LEAST_SPREAD = 0.05  # of an ordinal or boolean, whose rare levels noise may hide


@dataclass(frozen=True)
class Units:
    """The way from cells to standardised values, and from those to features."""

    layout: Layout
    centre: float = 0.5  # on the warped range, mapped to [0, 1]
    spread: float = 0.25

    @property
    def logarithmic(self) -> bool:
        return bool(len(self.layout.logs))

    def standardise(self, cells: Cells) -> SparseCells:
        encoded = self.layout.encode(cells)
        sparse = encoded if isinstance(encoded, SparseCells) else SparseCells.from_dense(encoded)
        low, high = self._warp(self._range)
        unit = (self._warp(sparse.values) - low) / (high - low)
        return replace(sparse, values=(unit - self.centre) / self.spread)

    def restore(self, values: Floats) -> Floats:
        """Features, within range."""
        low, high = self._warp(self._range)
        features = values * (self.spread * (high - low))
        features += low + self.centre * (high - low)
        if self.logarithmic:
            # Overshoot a little, so that rounding cannot leave the ends of the range out of reach.
            features = np.exp(np.minimum(features, high + 1)) - self.layout.offsets[0]
        inside: Floats = np.clip(features, *self._range, out=features)
        return inside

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
        return np.array([self.layout.low[0], self.layout.high[0]])

    def _warp(self, features: Floats) -> Floats:
        inside: Floats = np.clip(features, *self._range)
        return np.log(inside + self.layout.offsets[0]) if self.logarithmic else inside


@dataclass(frozen=True)
class Census:
    population: float
    active: float  # records with at least one cell
    cells: float  # how many a typical one of those has


def take_census(cells: SparseCells) -> Rounds[Census]:
    sizes, longest = np.diff(cells.starts), math.log1p(cells.width)
    # A record adds three numbers from 0 to 1.
    counted = np.array([len(cells), np.count_nonzero(sizes), np.log1p(sizes).sum() / longest])
    total = yield Sum("records and their sizes", counted, math.sqrt(3), CENSUS_SHARE)
    population, active = max(float(total[0]), 1.0), max(float(total[1]), 1.0)
    return Census(population, active, max(math.expm1(longest * np.clip(total[2] / active, 0, 1)), 1.0))


def find_units(
    layout: Layout, cells: SparseCells, census: Census, budget: Budget
) -> Rounds[tuple[Units, float]]:
    """The units, and the share that they took. Histograms zoom in where the declared range is loose."""
    # Enough of the budget for a bin's noise to be 1% of the records, within reason.
    share = float(np.clip(round((100 * budget.noise(1, 1) / census.active) ** 2, 3), 0.003, 0.04))
    values, sizes = Units(layout, 0, 1).standardise(cells).values, np.diff(cells.starts)
    parts = 1 / np.repeat(sizes, sizes)
    units, low, high = Units(layout), 0.0, 1.0
    for zoom in range(1, _ZOOMS + 1):
        # A record divides a count of 1 among the bins.
        bins = np.clip((values - low) / (high - low) * _BINS, 0, _BINS - 1).astype(np.intp)
        counts = np.bincount(bins, parts, _BINS).astype(np.float64)
        total = yield Sum(f"histogram of values, round {zoom}", counts, 1.0, share)
        total = _beyond_noise(total, budget.noise(1.0, share), census.active)
        if not total.any():
            break
        step = (high - low) / len(total)
        middles = low + step * (np.arange(len(total)) + 0.5)
        centre = float(np.average(middles, weights=total))
        spread = math.sqrt(np.average((middles - centre) ** 2, weights=total) + step**2 / 12)
        units = Units(layout, centre, spread if layout.is_number[0] else max(spread, _LEAST_SPREAD))
        first, last = np.flatnonzero(total)[[0, -1]]
        if last - first > _BINS // 8 or len(total) < _BINS or not layout.is_number[0]:
            break
        low, high = max(middles[first] - step, 0), min(middles[last] + step, 1)
    return units, zoom * share


def _beyond_noise(counts: Floats, noise: float, records: float) -> Floats:
    """The bins that noise cannot explain, merged in pairs until they hold most records. Else all zero."""
    while len(counts) >= 4:
        shown = np.where(counts > 4 * noise, counts, 0)
        if shown.sum() > 0.8 * records:
            return shown
        counts, noise = counts.reshape(-1, 2).sum(axis=1), noise * math.sqrt(2)
    return np.zeros(1)
