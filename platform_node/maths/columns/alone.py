"""A site's own Gaussian, for when noise has blurred the shared one or the site is unlike the others.

It never leaves the site, so it needs no noise. It is fitted to the site's records, with the shared
covariance counting as some records more. Without it, a site could do worse by joining than by working alone.
"""

import math
from dataclasses import dataclass

import numpy as np

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns import covariance
from platform_node.maths.columns.coordinates import CLIP, Coordinates
from platform_node.maths.columns.gaussian import Gaussian

_FEWEST = 12  # a column with fewer values at this site is left to the shared model
_WEIGHTS = (0.03, 0.15, 0.7, 3.0)  # of the shared covariance, in records per coordinate
_UNLIKE = 0.02  # about the share of squared error that a fit of its own could save a site
_GAP = 2 * CLIP  # in `fitted`, so that two gaps compare equal


def differs(column_of: Integers, actual: Floats, expected: Floats) -> bool:
    """Whether, at this site, the shared model's errors follow other columns more than chance explains."""
    seen = ~np.isnan(actual)
    counts = np.maximum(seen.sum(axis=0), 1)

    def unit(values: Floats) -> Floats:
        values = np.where(seen, values, 0)
        values = (values - values.sum(axis=0) / counts) * seen
        scaled: Floats = values / (np.linalg.norm(values, axis=0) + 1e-30)
        return scaled

    errors, values = unit(actual - expected), unit(actual)
    excess = (errors.T @ values) ** 2 - (errors**2).T @ values**2
    return bool(excess[column_of[:, None] != column_of].sum() > _UNLIKE * len(column_of))


@dataclass(frozen=True)
class Alone:
    """Entries are for the coordinates in `used`. Points are in `units` from `centres`."""

    used: Integers
    starts: Integers  # of each column
    centres: Floats
    units: Floats
    mean: Floats
    precision: Floats
    depth: Floats  # by column: how many records the fit stands on
    fitted: Floats  # the site's records among those

    @classmethod
    def none(cls) -> "Alone":
        nothing, empty = np.zeros(0), np.zeros((0, 0))
        return cls(
            np.zeros(0, np.intp), np.zeros(1, np.intp), nothing, nothing, nothing, empty, nothing, empty
        )

    @classmethod
    def fit(cls, at: Coordinates, shared: Gaussian, points: Floats, judged: Integers) -> "Alone":
        """From unclipped points. The rows `judged` settle how much the shared covariance counts."""
        counts = np.count_nonzero(~np.isnan(points), axis=0)
        varies = np.fmax.reduce(points, initial=-np.inf) > np.fmin.reduce(points, initial=np.inf)
        used = np.flatnonzero((counts >= _FEWEST) & np.isin(at.column_of, at.column_of[varies]))
        starts = np.r_[np.flatnonzero(np.diff(at.column_of[used], prepend=-1)), len(used)]
        if len(starts) < 3:
            return cls.none()

        def pooled(variances: Floats) -> Floats:
            return np.repeat(np.add.reduceat(variances, starts[:-1]), np.diff(starts))

        # The site measures its own scale, and takes only correlations from the shared model.
        points, prior = points[:, used], shared.covariance[used][:, used]
        centres, units = np.nanmean(points, axis=0), np.sqrt(pooled(np.nanvar(points, axis=0)))
        points = np.clip((points - centres) / units, -CLIP, CLIP)
        prior /= np.sqrt(np.outer(pooled(np.diag(prior)), pooled(np.diag(prior))))
        fitted = np.nan_to_num(points, nan=_GAP).astype(np.float32)

        def improved(start: Gaussian, weights: list[float]) -> list[tuple[Gaussian, "Alone"]]:
            """A round of EM, finished with each weight in turn."""
            first, second, count = covariance.moments(start, [points], math.inf)
            scatter, options = second - np.outer(first, first) / count, []
            for weight in weights:
                own = Gaussian.of(start.mean + first / count, (scatter + weight * prior) / (count + weight))
                depth = counts[used[starts[:-1]]] + weight
                options.append(
                    (own, cls(used, starts, centres, units, own.mean, own.precision, depth, fitted))
                )
            return options

        def error(option: "Alone") -> float:
            return float(np.nansum((option._left_out(points[judged]) - points[judged]) ** 2))

        gaussian, weights = Gaussian.of(np.zeros(len(used)), prior), [len(used) * each for each in _WEIGHTS]
        for weight in weights[2], weights[1]:
            gaussian = improved(gaussian, [weight])[0][0]
        return min((option for _, option in improved(gaussian, weights)), key=error)

    def fill(self, points: Floats) -> Floats:
        """Like `Gaussian.fill`. Coordinates that are not used are 0."""
        return self._outer(self._gaussian.fill(self._inner(points)), points)

    def left_out(self, points: Floats) -> Floats:
        """For records that were fitted: each column from the others, as if the record had not been."""
        if not len(self.used):
            return np.zeros(points.shape)
        return self._outer(self._left_out(self._inner(points)), points)

    def hold_out(self, points: Floats) -> Floats:
        """Each column of some records from their others."""
        return self._outer(self._gaussian.hold_out(self._inner(points), self.starts)[0], points)

    @property
    def _gaussian(self) -> Gaussian:
        return Gaussian(self.mean, self.precision)

    def _left_out(self, points: Floats) -> Floats:
        """As in any regression, leaving a record out divides its residual by 1 less its leverage."""
        expected = self._gaussian.hold_out(points, self.starts)[0]
        filled = np.where(np.isnan(points), expected, points)
        residuals, pull = filled - expected, (filled - self.mean) @ self.precision
        whole = np.einsum("ij,ij->i", filled - self.mean, pull)[:, None]
        leverage = (1 + whole - np.add.reduceat(pull * residuals, self.starts[:-1], axis=1)) / self.depth
        residuals /= np.repeat(np.maximum(1 - leverage, 0.05), np.diff(self.starts), axis=1)
        return np.asarray(filled - residuals)

    def _inner(self, points: Floats) -> Floats:
        return np.clip((points[:, self.used] - self.centres) / self.units, -CLIP, CLIP)

    def _outer(self, inner: Floats, like: Floats) -> Floats:
        points = np.zeros(like.shape)
        points[:, self.used] = inner * self.units + self.centres
        return points
