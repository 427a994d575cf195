"""What the Gaussian still gets wrong, learnt from sums of residuals.

A curve bends each feature's estimate, which matters for probabilities and skewed columns. Small hash tables
then add their buckets' mean residuals, batch by batch, and a second curve follows. Everything is in standard
features. A table never corrects a column that it hashes, so no estimate depends on its own cell.
"""

import math
from dataclasses import dataclass

import numpy as np

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.coordinates import Coordinates
from platform_node.maths.columns.gaussian import Gaussian
from platform_node.maths.columns.layout import blocks
from platform_node.maths.private_sum import Budget, Rounds, Sum
from platform_node.maths.randomness import Stream

WIDEST = 160  # features. Beyond this, a few columns say little about the rest, and residuals cost too much.
_KNOTS = 11
_TABLES = 16  # in a batch
# A batch is averaged, so it converges while _STEP / 0.7 < 2 (1 + _MOMENTUM): see `_fit_tables`.
_STEP, _MOMENTUM = 1.5, 0.4
_COUNT = 0.3  # the size of a count in a sum, beside residuals of length 1


@dataclass(frozen=True)
class Corrections:
    reach: Floats  # each feature's knots run from -reach to reach
    curves: Floats  # before and after the tables, by features, by knots
    hashed: Integers  # tables by bits: a coordinate
    thresholds: Floats  # tables by bits
    values: Floats  # tables by buckets by features

    @classmethod
    def none(cls, width: int) -> "Corrections":
        return cls(
            np.ones(width), np.zeros((2, width, _KNOTS)), np.zeros((0, 1), np.int32),
            np.zeros((0, 1), np.float32), np.zeros((0, 2, width), np.float32),
        )  # fmt: skip

    def apply(self, expected: Floats, points: Floats) -> Floats:
        """The Gaussian's `expected` features for these points, corrected."""
        if not len(self.values):
            return expected
        expected = _bend(expected, self.reach, self.curves[0])
        expected += _look_up(self.values, _buckets(_hashable(points), self.hashed, self.thresholds))
        return _bend(expected, self.reach, self.curves[1])


class _Residuals:
    """This site's residuals, clipped to length 1, as the corrections move its estimates."""

    def __init__(self, coordinates: Coordinates, gaussian: Gaussian, cells: Floats, looseness: float) -> None:
        points = coordinates.encode(cells)
        self.hashable = _hashable(points)
        self.expected = coordinates.standard(
            gaussian.hold_out(points, coordinates.starts)[0].astype(np.float32)
        )
        actual = coordinates.standard(points.astype(np.float32))
        self.seen, self._actual = ~np.isnan(actual), np.nan_to_num(actual)
        self._ends = coordinates.low.astype(np.float32), coordinates.high.astype(np.float32)
        # A residual's usual size. Well-predicted columns are magnified, but may not crowd out others.
        columns = np.add.reduceat(1 / np.diag(gaussian.precision), coordinates.starts[:-1])
        self.usual = np.sqrt(np.clip(columns, 0.05, 1))[coordinates.layout.column_of]
        self.length = looseness * math.sqrt(len(columns))

    def clipped(self) -> Floats:
        residuals: Floats = self._actual - np.clip(self.expected, *self._ends)
        residuals *= self.seen
        residuals /= (self.usual * self.length).astype(np.float32)
        # The margin covers rounding in 32-bit floats.
        residuals /= np.maximum(1.0001 * np.sqrt(np.einsum("ij,ij->i", residuals, residuals)), 1)[:, None]
        return residuals


def learn(
    coordinates: Coordinates, gaussian: Gaussian, cells: Floats, population: float,
    budget: Budget, share: float, key: bytes,
) -> Rounds[Corrections]:  # fmt: skip
    noise = budget.noise(1.0, share)
    worth = population / (noise * math.sqrt(len(coordinates.layout.columns)) + 1e-9)
    residuals = _Residuals(coordinates, gaussian, cells, 20 if not noise else 2 if worth > 10_000 else 1.1)
    bits = 3 if worth < 500 or population < 300 else 4 if worth < 1500 or population < 5000 else 5
    batches = 16 if not noise and population >= 5000 else 6 if bits > 3 else 3
    rates = coordinates.per_feature(np.minimum(coordinates.counts / population, 1))
    explained = np.diag(gaussian.covariance) - 1 / np.diag(gaussian.precision)
    reach = (
        3 * np.sqrt(np.add.reduceat(explained, coordinates.starts[:-1]) + 0.01)[coordinates.layout.column_of]
    )

    before = yield from _fit_curves("first", residuals, reach, budget, 0.1 * share)
    hashed, thresholds = _draw(coordinates, gaussian, batches * _TABLES, bits, key)
    values = np.zeros((len(hashed), 2**bits, len(rates)), np.float32)
    velocity = np.zeros_like(residuals.expected)
    for batch in range(batches):
        own = slice(batch * _TABLES, (batch + 1) * _TABLES)
        buckets = _buckets(residuals.hashable, hashed[own], thresholds[own])
        allowed = (coordinates.column_of[hashed[own], None] != coordinates.layout.column_of).all(axis=1)
        part = 0.8 * share / batches
        found = yield from _fit_tables(batch + 1, residuals, buckets, 2**bits, allowed, rates, budget, part)
        velocity *= _MOMENTUM
        velocity += _look_up(found, buckets)
        residuals.expected += velocity
        values[own] = found * (1 - _MOMENTUM ** (batches - batch)) / (1 - _MOMENTUM)
    after = yield from _fit_curves("second", residuals, reach, budget, 0.1 * share)
    return Corrections(reach, np.array([before, after]), hashed, thresholds, values)


def _fit_curves(
    name: str, residuals: _Residuals, reach: Floats, budget: Budget, share: float
) -> Rounds[Floats]:
    knots, part = _knots(residuals.expected, reach)
    size, count = len(reach) * _KNOTS, 2 * _COUNT / math.sqrt(len(reach))
    sums = np.zeros((2, size))
    for row, terms in zip(sums, (residuals.clipped(), residuals.seen * count), strict=True):
        upper = np.bincount(knots.ravel(), (terms * part).ravel(), size)
        row += np.bincount(knots.ravel(), terms.ravel(), size) - upper + np.roll(upper, 1)
    # Each feature's residual and count are shared between two knots, which can only shorten them.
    sensitivity = math.hypot(1, 2 * _COUNT)
    total = yield Sum(f"residuals along the {name} curves", sums, sensitivity, share)
    noise = budget.noise(sensitivity, share)
    counts = np.maximum(total[1], 0) / count
    means = _shrunken_means(total[0] * residuals.length, counts, noise * residuals.length, noise / count)
    curves: Floats = means.reshape(-1, _KNOTS) * residuals.usual[:, None]
    residuals.expected = _bend(residuals.expected, reach, curves)
    return curves


def _fit_tables(
    number: int, residuals: _Residuals, buckets: Integers, size: int, allowed: np.ndarray, rates: Floats,
    budget: Budget, share: float,
) -> Rounds[Floats]:  # fmt: skip
    terms = np.ascontiguousarray(residuals.clipped().T, np.float64)
    sums = np.zeros((len(buckets), size, len(terms) + 1))
    for table, bucket, features in zip(sums, buckets.astype(np.intp), allowed, strict=True):
        table[:, -1] = _COUNT * np.bincount(bucket, minlength=size)
        for feature in np.flatnonzero(features):
            table[:, feature] = np.bincount(bucket, terms[feature], size)
    # A record adds residuals of length at most 1, and a count, to one bucket of each table.
    sensitivity = math.sqrt(len(buckets) * (1 + _COUNT**2))
    total = yield Sum(f"residuals by bucket, round {number}", sums, sensitivity, share)
    noise = budget.noise(sensitivity, share)
    # Counting gaps as well understates a mean. Making up for more than this could overshoot and diverge.
    counts = np.maximum(total[:, :, -1:], 0) / _COUNT * np.maximum(np.sqrt(rates), 0.7) * allowed[:, None]
    means = _shrunken_means(
        total[:, :, :-1] * residuals.length, counts, noise * residuals.length, noise / _COUNT
    )
    means *= _STEP * residuals.usual / np.maximum(allowed.sum(axis=0), _TABLES / 3)
    return means.astype(np.float32)


def _shrunken_means(sums: Floats, counts: Floats, noise: float, count_noise: float) -> Floats:
    """Means of residuals of size 1, shrunk as far as noise and chance explain them, singly and together."""
    variances = noise**2 + counts + 1
    weights = (counts / (variances + 0.003 * counts**2)) ** 2
    excess = (weights * (sums**2 - variances)).sum() - math.sqrt(2 * ((weights * variances) ** 2).sum())
    # Chance is overstated above, most of all once residuals have been fitted, so the evidence is scaled up.
    spread = np.clip(8 * excess / ((weights * counts**2).sum() + 1e-30), 1e-9, 0.025)
    means: Floats = sums * counts / (counts**2 + count_noise**2 + variances / spread)
    return means


def _draw(
    coordinates: Coordinates, gaussian: Gaussian, tables: int, bits: int, key: bytes
) -> tuple[Integers, Floats]:
    """Each table serves one column in turn, and hashes others, preferring those that bear on it."""
    stream, starts = Stream(key, "correction tables"), coordinates.starts
    columns = len(starts) - 1
    diagonal = np.diag(gaussian.precision)
    links = gaussian.precision**2 / np.outer(diagonal, diagonal)
    links = np.add.reduceat(np.add.reduceat(links, starts[:-1], axis=0), starts[:-1], axis=1)
    odds = (links + 1e-4) ** 0.3 * (1 - np.eye(columns))
    ranked = np.argsort(odds[np.arange(tables) % columns] / np.log(stream.uniform(tables, columns)), axis=1)
    chosen = ranked[:, np.arange(bits) % (2 * columns // 3)]
    hashed = starts[chosen] + (stream.uniform(tables, bits) * np.diff(starts)[chosen]).astype(np.intp)
    least, most = coordinates.least[hashed], coordinates.most[hashed]
    between_levels = least + (most - least) * stream.uniform(tables, bits)
    thresholds = np.where(coordinates.is_number[hashed], 0.8 * stream.normal(tables, bits), between_levels)
    return hashed.astype(np.int32), thresholds.astype(np.float32)


def _hashable(points: Floats) -> Floats:
    """Coordinates by records. A gap sits at the centre: its estimate would leak the cell being corrected."""
    return np.ascontiguousarray(np.where(np.isnan(points), 0, points).T, np.float32)


def _buckets(hashable: Floats, hashed: Integers, thresholds: Floats) -> Integers:
    """Tables by records."""
    buckets = np.zeros((len(hashed), hashable.shape[1]), np.uint8)
    for block in blocks(hashable.shape[1], len(hashed)):
        own = buckets[:, block]
        for coordinate, threshold in zip(hashed.T, thresholds.T, strict=True):
            own += own
            own += hashable[coordinate, block] > threshold[:, None]
    return buckets


def _look_up(values: Floats, buckets: Integers) -> Floats:
    tables, size, width = values.shape
    rows, starts = values.reshape(-1, width), size * np.arange(tables)[:, None]
    total = np.empty((buckets.shape[1], width), np.float32)
    for block in blocks(len(total), tables * width):
        found = rows.take(buckets[:, block] + starts, axis=0).reshape(tables, -1)
        total[block] = (np.ones(tables, np.float32) @ found).reshape(-1, width)
    return total


def _knots(expected: Floats, reach: Floats) -> tuple[Integers, Floats]:
    """The knot below each estimate, counted over all curves, and how far it is to the next."""
    middle = (_KNOTS - 1) / 2
    place = np.clip(expected * (middle / reach).astype(expected.dtype) + middle, 0, _KNOTS - 1.001)
    below = np.floor(place)
    return below.astype(np.intp) + _KNOTS * np.arange(len(reach)), place - below


def _bend(expected: Floats, reach: Floats, curves: Floats) -> Floats:
    knots, part = _knots(expected, reach)
    heights = curves.astype(expected.dtype).ravel()
    bent: Floats = expected + heights.take(knots) + part * np.diff(heights).take(knots)
    return bent
