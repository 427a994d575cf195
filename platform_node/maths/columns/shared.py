"""The federation's estimate of a cell, which is the same at every site: the Gaussian's, bent by curves.

All values are standard features (see `Coordinates`), one for each of some `Entries`.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.conditionals import Conditionals
from platform_node.maths.columns.coordinates import Coordinates
from platform_node.maths.columns.entries import Entries
from platform_node.maths.columns.gaussian import Gaussian
from platform_node.maths.columns.layout import between
from platform_node.maths.randomness import Stream

# A feature's curves have knots on a grid: along the Gaussian's estimate, by how much the gaps have cost it.
KNOTS = 11, 4
_REACH = 3.3  # of the knots, in standard deviations of the estimate
_MOST_HIDDEN = 48


class Estimates(NamedTuple):
    """What a model expects of some entries."""

    expected: Floats
    deviations: Floats  # of the error; for a category, of all its levels together
    unexplained: Floats  # the share of the column's variance that the record leaves open
    loss: Floats  # what the record's gaps cost the estimate, from 0 (nothing) to 1 (everything)
    distances: Floats  # how unusual the record is: see `HeldOut`


class SharedEstimator:
    """`curves` holds what to add to the estimate and to its deviation, in deviations, by feature and knot."""

    def __init__(self, coordinates: Coordinates, gaussian: Gaussian, curves: Floats | None = None) -> None:
        self.coordinates, self.gaussian, self.curves = coordinates, gaussian, curves
        layout = coordinates.layout
        self._conditionals = Conditionals(gaussian, coordinates.starts, layout.is_outcome)
        self._means = np.clip(coordinates.standard(gaussian.mean[None])[0], coordinates.low, coordinates.high)
        # A level has its part of the category's variance.
        odds = np.clip(coordinates.centres, 1e-6, 1 - 1e-6)
        parts = np.where(layout.category < 0, 1, odds * (1 - odds) / coordinates.units**2)
        self._variances = parts * self._conditionals.whole[layout.column_of]

    def estimate(self, entries: Entries, straight: Estimates) -> Estimates:
        found = self.linked(entries, straight)
        return (
            found if self.curves is None else bent(entries, found, self.knots(entries, straight), self.curves)
        )

    def straight(self, entries: Entries) -> Estimates:
        """The Gaussian's own estimates."""
        points = self.coordinates.clipped(entries.points)
        held = self._conditionals.hold_out(points, entries.observed, exact=entries.exact)
        variances = entries.from_columns(held.variances)
        return Estimates(
            entries.from_points(held.expected),
            np.sqrt(variances),
            *self._conditionals.losses(variances, entries.columns),
            entries.from_columns(held.distances),
        )

    def eased(self, entries: Entries, found: Estimates) -> Estimates:
        """A Gaussian's estimates, kept within range. The surer it is, the nearer the ends they may come."""
        means, share = self._means[entries.features], 0.5 * found.unexplained
        return found._replace(expected=entries.bounded(found.expected, means, share, found.deviations))

    def linked(self, entries: Entries, straight: Estimates) -> Estimates:
        """The estimates eased, and risks moved partway to the logistic curve of linear discriminant analysis.

        That curve is right if the predictors are Gaussian, and the line if they are yes-or-no answers.
        """
        found = self.eased(entries, straight)
        if len(own := self.coordinates.layout.is_binary[entries.features].nonzero()[0]):
            low, length, left = entries.low[own], (entries.high - entries.low)[own], straight.unexplained[own]
            rate = between((self._means[entries.features[own]] - low) / length, 1e-3, 1 - 1e-3)
            above = (straight.expected[own] - low) / length - rate - (1 - left) * (0.5 - rate)
            logits = np.log(rate / (1 - rate)) + above / (left * rate * (1 - rate))
            curve = low + length * (1 + np.tanh(logits / 2)) / 2
            found.expected[own] += 0.35 * left * (curve - found.expected[own])
        return found

    def knots(self, entries: Entries, straight: Estimates) -> "Knots":
        explained = (1.02 - straight.unexplained) * self._variances[entries.features]
        along = (straight.expected - self._means[entries.features]) / np.sqrt(explained)
        return Knots(entries.features, along, straight.loss)

    @cached_property
    def gap_patterns(self) -> NDArray[np.bool_]:
        """Gaps to practise on, as patterns by columns. Most hide related columns, which costs most."""
        starts, count = self.coordinates.starts[:-1], len(self.coordinates.starts) - 1
        links = np.add.reduceat(np.add.reduceat(self.gaussian.covariance**2, starts), starts, axis=1)
        links /= np.sqrt(np.outer(np.diag(links), np.diag(links)))
        ranks = np.argsort(np.argsort(-links, axis=1), axis=1)
        most = min(count, _MOST_HIDDEN)
        related = [ranks < size for size in np.rint([2, *np.geomspace(3, max(0.6 * most, 3), 4)])]
        # A newcomer often has only the columns that are matched on.
        unmatched = [column.weight == 0 for column in self.coordinates.layout.columns]
        if 0 < sum(unmatched) <= most:
            related.append(np.tile(unmatched, (2 * count, 1)))
        draws = Stream(bytes(32), "gap patterns").uniform(2 * count, count)
        return np.vstack([*related, draws < np.linspace(0.2, 0.9, 2 * count)[:, None] * most / count])


def bent(entries: Entries, found: Estimates, knots: "Knots", curves: Floats) -> Estimates:
    shifted = found.expected + found.deviations * knots.read(curves[0])
    return found._replace(
        expected=entries.bounded(shifted, found.expected, 0.4, found.deviations),
        deviations=found.deviations * np.maximum(1 + knots.read(curves[1]), 0.15),
    )


class Knots:
    """Where entries lie on their features' grids. Each is shared among the four knots around it."""

    def __init__(self, features: Integers, along: Floats, loss: Floats) -> None:
        x = (between(along / _REACH, -1, 0.999).astype(np.float32) + 1) * ((KNOTS[0] - 1) / 2)
        y = (loss * (KNOTS[1] - 1.001)).astype(np.float32)
        left, lower = np.floor(x), np.floor(y)
        self._first = features * (KNOTS[0] * KNOTS[1]) + (left * KNOTS[1] + lower).astype(np.intp)
        x, y = x - left, y - lower
        self._corners = {0: (1 - x) * (1 - y), 1: (1 - x) * y, KNOTS[1]: x * (1 - y), KNOTS[1] + 1: x * y}

    def read(self, curves: Floats) -> Floats:
        heights, total = curves.astype(np.float32, copy=False).ravel(), np.zeros(len(self._first), np.float32)
        for step, part in self._corners.items():
            total += part * heights[step:].take(self._first)
        return total

    def add_up(self, values: Floats, features: int) -> Floats:
        """Features by knots: the sum of the entries' values."""
        totals = np.zeros(features * KNOTS[0] * KNOTS[1])
        for step, part in self._corners.items():
            totals[step:] += np.bincount(self._first, part * values, len(totals) - step)
        return totals.reshape(features, -1)
