"""A Gaussian over coordinates, and what it expects of a record's gaps."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from platform_node.maths.cells import Floats, Integers

EXACT_GAPS = 64  # a record with more gaps is solved by iteration, as exact solving grows with their cube
_ITERATIONS = 16
_BLOCK_ENTRIES = 2**19


def blocks(count: int, width: int) -> Iterator[slice]:
    """Runs of records that fit a processor's cache when each takes `width` numbers."""
    step = max(_BLOCK_ENTRIES // max(width, 1), 16)
    return (slice(start, start + step) for start in range(0, count, step))


class Gaussian:
    def __init__(self, mean: Floats, covariance: Floats) -> None:
        self.mean, self.covariance = mean, covariance

    @cached_property
    def precision(self) -> Floats:
        return np.linalg.inv(self.covariance)

    def fill(self, points: Floats) -> Floats:
        """Points with each gap replaced by its expected value."""
        gaps = np.isnan(points)
        if not gaps.any():
            return points
        centred = np.where(gaps, 0, points - self.mean)
        pull = centred @ self.precision
        for rows, places, block in self.groups(gaps):
            centred[rows, places] = -np.linalg.solve(block, pull[rows, places][..., None])[..., 0]
        self.iterate(centred, gaps, pull)
        return centred + self.mean

    def groups(self, gaps: NDArray[np.bool_]) -> Iterator[tuple[Integers, Integers, Floats]]:
        """Records with equally many gaps: their rows (as a column), gaps, and precision among the gaps."""
        counts = gaps.sum(axis=1)
        for count in np.unique(counts[(counts > 0) & (counts <= EXACT_GAPS)]):
            alike = np.flatnonzero(counts == count)
            for block in blocks(len(alike), count * count):
                rows = alike[block]
                places = np.nonzero(gaps[rows])[1].reshape(-1, count)
                pairs = places[:, :, None] * len(self.mean) + places[:, None, :]
                yield rows[:, None], places, self.precision.take(pairs)

    def iterate(self, centred: Floats, gaps: NDArray[np.bool_], pull: Floats) -> Integers:
        """Fill in place the records that `groups` leaves out, by conjugate gradients. Returns their rows."""
        rows = np.flatnonzero(gaps.sum(axis=1) > EXACT_GAPS)
        if not len(rows):
            return rows
        mask = gaps[rows]
        scaling = mask / np.diag(self.precision)
        solution, left = np.zeros(mask.shape), -pull[rows] * mask
        direction = left * scaling
        size = _dots(left, direction)
        for _ in range(_ITERATIONS):
            image = direction @ self.precision
            step = size / (_dots(direction, image) + 1e-30)
            solution += step * direction
            left -= step * image
            scaled = left * scaling
            before, size = size, _dots(left, scaled)
            direction = scaled + size / (before + 1e-30) * direction
        centred[rows] += solution
        return rows


def _dots(left: Floats, right: Floats) -> Floats:
    dots: Floats = np.einsum("ij,ij->i", left, right)[:, None]
    return dots
