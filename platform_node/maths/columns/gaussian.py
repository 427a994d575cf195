"""A Gaussian over coordinates, and what it expects of a record's gaps."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.layout import blocks

EXACT_GAPS = 64  # a record with more gaps is solved by iteration, as exact solving grows with their cube
_ITERATIONS = 16


class Gaussian:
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
        for rows, places, block in self.groups(gaps):
            centred[rows, places] = -np.linalg.solve(block, pull[rows, places][..., None])[..., 0]
        self.iterate(centred, gaps, pull)
        return centred + self.mean

    def hold_out(self, points: Floats, starts: Integers) -> tuple[Floats, Floats]:
        """Each coordinate's expected value and variance, given the record's other columns.

        Column i has coordinates starts[i] to starts[i + 1]. Exact, so slow with hundreds of gaps.
        """
        gaps = np.isnan(points)
        centred = np.where(gaps, 0, points - self.mean)
        pull = centred @ self.precision
        expected, variances = np.empty(points.shape), np.empty(points.shape)
        spans = [slice(*starts[at : at + 2]) for at in np.flatnonzero(np.diff(starts) > 1)]
        for rows, places, among in self.groups(gaps, 0, len(self.mean), len(self.mean)):
            row, within = rows[:, 0], np.arange(len(rows))[:, None]
            doubt, across = np.linalg.inv(among), self.precision[places]
            through = doubt @ across
            own = pull[rows, places]
            # With K the precision of the observed coordinates alone, a column's residual is K_jj^-1 (K x)_j.
            score = pull[row] - np.einsum("ij,ijk->ik", own, through)
            sharpness = np.diag(self.precision) - np.einsum("ijk,ijk->ik", across, through)
            variance = 1 / np.maximum(sharpness, 1e-12)
            residual = score * variance
            for span in spans:
                block = self.precision[span, span] - across[:, :, span].mT @ through[:, :, span]
                block[gaps[row, span.start]] = np.eye(span.stop - span.start)
                residual[:, span] = np.linalg.solve(block, score[:, span, None])[..., 0]
            residual[within, places] = np.einsum("ijk,ik->ij", doubt, own)
            variance[within, places] = np.diagonal(doubt, axis1=1, axis2=2)
            expected[row], variances[row] = centred[row] - residual + self.mean, variance
        return expected, variances

    def groups(
        self, gaps: NDArray[np.bool_], fewest: int = 1, most: int = EXACT_GAPS, room: int = 0
    ) -> Iterator[tuple[Integers, Integers, Floats]]:
        """Records with equally many gaps: their rows (as a column), gaps, and precision among the gaps.

        Blocks leave room for `room` numbers per gap.
        """
        counts = gaps.sum(axis=1)
        for count in np.unique(counts[(counts >= fewest) & (counts <= most)]):
            alike = np.flatnonzero(counts == count)
            for block in blocks(len(alike), (count + 1) * max(count, room)):
                rows = alike[block]
                places = np.nonzero(gaps[rows])[1].reshape(len(rows), count)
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
