"""Risk bands: an area's people, cut by what the shared model expects of their outcomes.

The first axis is the direction of the embedding along which the expected outcomes differ most. Each later
one does the same for what is left, and where nothing is left of the outcomes, for the baseline columns.
Every halving goes to the axis along which a band is then widest.

Axes come from a fixed number of steps of power iteration. Unlike an eigenvector, whose sign is arbitrary,
that gives all but the same answer at sites whose arithmetic differs in the last bits.
"""

from dataclasses import dataclass

import numpy as np

from platform_node.maths.cells import Floats, Integers

_BASELINE = 0.02  # how much the widest direction of the baseline columns counts, beside the outcomes
_HALVED = 0.3  # about what is left of the variance along an axis when its bands are halved
_STEPS = 24


@dataclass(frozen=True)
class Bands:
    """A grid. Along each axis, the model expects as many people in one band as in another."""

    centre: Floats
    axes: Floats  # dimensions by axes: from a position to scores with variance 1
    edges: list[Floats]  # for each axis, the scores at which it is cut
    scores: Floats  # bands by axes: the middle of each band
    importance: Floats  # of each axis
    centres: Floats  # bands by dimensions

    @classmethod
    def cut(cls, people: Floats, slopes: Floats, halvings: int) -> "Bands":
        """Fit bands to made-up people. `slopes` has each expected outcome's slope along each dimension."""
        size, centre = people.shape[1], people.mean(axis=0)
        people = people - centre
        covariance = people.T @ people / len(people)
        covariance = covariance + 1e-6 * (np.trace(covariance) / size + 1e-12) * np.eye(size)
        matters = slopes @ slopes.T
        matters /= _leading(matters, covariance)[1] + 1e-9
        matters += _BASELINE * np.eye(size) / _leading(np.eye(size), covariance)[1]

        left, axes, importance = covariance, np.empty((size, 0)), []
        for _ in range(min(max(halvings, 1), size)):
            axis, explained = _leading(matters, left)
            axis -= axes @ (axes.T @ covariance @ axis)
            axes = np.column_stack([axes, axis])
            left = left - np.outer(covariance @ axis, covariance @ axis)
            importance.append(explained)
        bits = np.zeros(len(importance), np.intp)
        for _ in range(halvings):
            # The factor settles a tie between axes, which rounding would settle differently at each site.
            bits[np.argmax(importance * _HALVED**bits * 0.97 ** np.arange(len(bits)))] += 1

        quantiles = [
            np.quantile(own, np.arange(1, parts) / parts)
            for own, parts in zip((people @ axes).T, 2 << bits, strict=True)
        ]
        middles = np.meshgrid(*(own[::2] for own in quantiles), indexing="ij")
        scores = np.column_stack([own.ravel() for own in middles])
        centres = centre + scores @ (covariance @ axes).T
        return cls(centre, axes, [own[1::2] for own in quantiles], scores, np.array(importance), centres)

    def of(self, positions: Floats) -> Integers:
        """The band of each position."""
        scores, bands = (positions - self.centre) @ self.axes, np.zeros(len(positions), np.int64)
        for own, edges in zip(scores.T, self.edges, strict=True):
            bands = bands * (len(edges) + 1) + np.searchsorted(edges, own)
        return bands

    def nearest(self, position: Floats) -> Integers:
        """All bands: the position's own, and then the others from near to far."""
        distances = (self.scores - (position - self.centre) @ self.axes) ** 2 @ self.importance
        distances[self.of(position[None])] = -1
        return np.argsort(distances, kind="stable")


def _leading(matters: Floats, covariance: Floats) -> tuple[Floats, float]:
    """The axis whose score explains most of what matters, and how much that is."""
    axis = np.sin(np.arange(1.0, len(matters) + 1)) + 0.5
    for _ in range(_STEPS):
        axis = matters @ (covariance @ axis)
        axis /= np.sqrt(abs(axis @ covariance @ axis)) + 1e-150
    along = covariance @ axis
    return axis, float(along @ matters @ along)
