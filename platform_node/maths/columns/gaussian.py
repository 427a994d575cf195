"""A Gaussian over coordinates, and what it expects of a record's gaps."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.layout import blocks

EXACT_GAPS = 64  # a record with more gaps is solved by iteration, as exact solving grows with their cube
_ITERATIONS = 16


class Group(NamedTuple):
    """Records with equally many gaps. Those with the same gaps share a pattern, and so most of the work."""

    rows: Integers
    pattern: Integers  # of each record
    places: Integers  # by pattern: the coordinates that are missing
    among: Floats  # by pattern: the precision among those


class Gaussian:
    """A mean, and the inverse of a covariance."""

    def __init__(self, mean: Floats, precision: Floats) -> None:
        self.mean, self.precision = mean, precision

    @classmethod
    def of(cls, mean: Floats, covariance: Floats) -> "Gaussian":
        gaussian = cls(mean, np.linalg.inv(covariance))
        gaussian.covariance = covariance
        return gaussian

    @cached_property
    def covariance(self) -> Floats:
        return np.linalg.inv(self.precision)

    def fill(self, points: Floats) -> Floats:
        """Points with each gap replaced by its expected value."""
        gaps = np.isnan(points)
        if not gaps.any():
            return points
        centred = np.where(gaps, 0, points - self.mean)
        pull = centred @ self.precision
        for rows, pattern, places, among in self.groups(gaps):
            own = rows[:, None], places[pattern]
            centred[own] = -np.linalg.solve(among[pattern], pull[own][..., None])[..., 0]
        self.iterate(centred, gaps, pull)
        return centred + self.mean

    def groups(
        self, gaps: NDArray[np.bool_], fewest: int = 1, most: int = EXACT_GAPS, room: int = 0
    ) -> Iterator[Group]:
        """Records with equally many gaps, in blocks that leave room for `room` numbers per gap."""
        order, counts, packed = by_pattern(gaps)
        first, last = counts[order].searchsorted([fewest, most + 1])
        rows = order[first:last]
        for alike in np.split(rows, np.diff(counts[rows]).nonzero()[0] + 1) if len(rows) else ():
            count = counts[alike[0]]
            for block in blocks(len(alike), (count + 1) * max(count, room)):
                own = alike[block]
                new = np.ones(len(own), bool)
                new[1:] = (packed[own[1:]] != packed[own[:-1]]).any(axis=1)
                places = np.nonzero(gaps[own[new]])[1].reshape(np.count_nonzero(new), count)
                among = self.precision.take(places[:, :, None] * len(self.mean) + places[:, None, :])
                yield Group(own, np.cumsum(new) - 1, places, among)

    def iterate(self, centred: Floats, gaps: NDArray[np.bool_], pull: Floats) -> Integers:
        """Fill in place the records with more than EXACT_GAPS gaps. Returns their rows."""
        counts = np.count_nonzero(gaps, axis=1)
        rows = np.flatnonzero(counts > EXACT_GAPS)
        few = len(self.mean) - counts[rows] <= EXACT_GAPS
        if few.any():
            centred[rows[few]] = self._regress(centred[rows[few]], gaps[rows[few]])
        if not few.all():
            centred[rows[~few]] += self._conjugate_gradients(gaps[rows[~few]], pull[rows[~few]])
        return rows

    def _regress(self, centred: Floats, gaps: NDArray[np.bool_]) -> Floats:
        """With few values, it is cheaper to solve among those, in the covariance."""
        weights = np.zeros(centred.shape)
        for rows, pattern, places, among in Gaussian(self.mean, self.covariance).groups(~gaps):
            own = rows[:, None], places[pattern]
            weights[own] = np.linalg.solve(among[pattern], centred[own][..., None])[..., 0]
        return np.where(gaps, weights @ self.covariance, centred)

    def _conjugate_gradients(self, mask: NDArray[np.bool_], pull: Floats) -> Floats:
        scaling = mask / np.diag(self.precision)
        solution, left = np.zeros(mask.shape), -pull * mask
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
        return solution


def by_pattern(gaps: NDArray[np.bool_]) -> tuple[Integers, Integers, Integers]:
    """An order of records by how many gaps they have, then by which; those counts; and the gaps as words."""
    padded = np.zeros((len(gaps), -(-gaps.shape[1] // 32) * 32), bool)
    padded[:, : gaps.shape[1]] = gaps
    words = np.packbits(padded.ravel()).view(np.uint32).reshape(len(gaps), padded.shape[1] // 32)
    counts = np.bitwise_count(words).sum(axis=1, dtype=np.int16)
    # Sorting by halves of words is quicker, as NumPy then needs no comparisons.
    return np.lexsort((*words.view(np.uint16).T, counts)), counts.astype(np.intp), words


def _dots(left: Floats, right: Floats) -> Floats:
    dots: Floats = np.einsum("ij,ij->i", left, right)[:, None]
    return dots
