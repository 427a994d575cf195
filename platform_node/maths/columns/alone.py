"""A site's own Gaussian, for when noise has blurred the shared one or the site is unlike the others.

It never leaves the site, so it needs no noise. It is fitted to the site's records, with the shared
correlations counting as some records more. Without it, a site could do worse by joining than by working
alone. It also straightens long tails first, which makes laboratory values far more nearly Gaussian.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns import covariance
from platform_node.maths.columns.conditionals import Conditionals, HeldOut
from platform_node.maths.columns.coordinates import CLIP, Coordinates
from platform_node.maths.columns.entries import Entries
from platform_node.maths.columns.gaussian import Gaussian
from platform_node.maths.columns.layout import WIDE, between
from platform_node.maths.columns.shared import Estimates

_FEWEST = 8  # a column with fewer values at this site keeps the federation's scale
_WEIGHTS = (0.03, 0.15, 0.7, 3.0)  # of the shared correlations, in records per coordinate
_JUDGES = 400  # records on which those weights are compared
_SKEWED = 0.8
_BENDS = np.array([3, 1.5, 0.7, 0.3, 0.1])  # where a straightened scale may turn logarithmic, in deviations


@dataclass(frozen=True)
class Alone:
    """A Gaussian over the site's own points: `(straightened coordinates - centres) / units`."""

    starts: Integers  # of each column
    outcomes: NDArray[np.bool_]  # by column
    origins: Floats  # a coordinate is straightened to asinh((x - origin) / bend), if it has a bend
    bends: Floats
    centres: Floats
    units: Floats
    mean: Floats
    precision: Floats
    counts: Floats  # by column: how many values the site has
    depth: Floats  # and how many records the fit stands on, with the shared correlations

    @classmethod
    def fit(cls, at: Coordinates, shared: Gaussian, points: Floats) -> "Alone":
        """From the unclipped points of at least one record."""
        counts = np.count_nonzero(~np.isnan(points), axis=0)
        origins, bends = np.zeros((2, at.width))
        for place in np.flatnonzero(at.is_number & (counts >= 4 * _FEWEST)):
            origins[place], bends[place] = _straightening(points[~np.isnan(points[:, place]), place])
        straight = _straightened(points, origins, bends)

        def pooled(variances: Floats) -> Floats:
            return np.add.reduceat(variances, at.starts[:-1])[at.column_of]

        # The site measures its own scale, and takes only correlations from the shared model.
        centres = np.nansum(straight, axis=0) / np.maximum(counts, 1)
        units = np.sqrt(pooled(np.nansum((straight - centres) ** 2, axis=0) / np.maximum(counts, 1)))
        units = np.where((counts >= _FEWEST) & (units > 1e-9 * np.abs(centres)) & (units > 0), units, 1)
        spreads = np.sqrt(pooled(np.diag(shared.covariance)))
        prior = shared.covariance / np.outer(spreads, spreads)
        own, depth = np.zeros(at.width), counts[at.starts[:-1]].astype(np.float64)
        start = cls(
            at.starts,
            at.layout.is_outcome,
            origins,
            bends,
            centres,
            units,
            own,
            np.linalg.inv(prior),
            depth,
            depth,
        )
        points = start.own_points(points)

        def improved(before: Alone, weights: list[float]) -> list[Alone]:
            """A round of EM, finished with each weight in turn."""
            first, second, count = covariance.moments(
                Gaussian(before.mean, before.precision), [points], math.inf
            )
            shift = first / max(count, 1)
            scatter = second - np.outer(first, shift)
            precisions = (np.linalg.inv((scatter + weight * prior) / (count + weight)) for weight in weights)
            return [
                replace(start, mean=before.mean + shift, precision=precision, depth=depth + weight)
                for precision, weight in zip(precisions, weights, strict=True)
            ]

        def error(option: Alone) -> float:
            judged = points[: min(_JUDGES, 20_000 // at.width + 10)]
            held = option.conditionals.hold_out(judged, np.ones(len(depth), bool))
            return float(np.nansum((option.left_out(held, judged).expected - judged) ** 2))

        weights = [at.width * each for each in _WEIGHTS]
        if len(points) > 100 * at.width:  # then the weight hardly matters
            return improved(improved(start, weights[2:3])[0], weights[2:3])[0]
        return min(improved(improved(improved(start, weights[2:3])[0], weights[1:2])[0], weights), key=error)

    def own_points(self, points: Floats) -> Floats:
        """Unclipped shared points, on this site's scale."""
        own = _straightened(points, self.origins, self.bends)
        own -= self.centres
        own /= self.units
        return own.clip(-CLIP, CLIP, out=own)

    @cached_property
    def conditionals(self) -> Conditionals:
        return Conditionals(Gaussian(self.mean, self.precision), self.starts, self.outcomes)

    def estimates(self, entries: Entries, held: HeldOut) -> Estimates:
        """What `conditionals` found, in the federation's standard features."""
        first = self.starts[entries.columns]
        variances, points = entries.from_columns(held.variances), held.expected * self.units + self.centres
        expected, deviations = entries.from_points(points), np.sqrt(variances) * self.units[first]
        if len(own := (self.bends[first] > 0).nonzero()[0]):
            first = first[own]
            centres, units = self.centres[first], self.units[first]
            straight = between(expected[own], centres - CLIP * units, centres + CLIP * units)
            grown = self.bends[first] * np.exp(np.minimum(deviations[own], units) ** 2 / 2)
            expected[own] = self.origins[first] + grown * np.sinh(straight)
            deviations[own] *= grown * np.cosh(straight)
        losses = self.conditionals.losses(variances, entries.columns)
        return Estimates(expected, deviations, *losses, entries.from_columns(held.distances))

    def left_out(self, held: HeldOut, whole: Floats) -> HeldOut:
        """For records of the fit, whose `whole` own points are given: as if each had been left out.

        As in any regression, that divides its residuals by 1 less its leverage.
        """
        kept = np.maximum(1 - (1 + held.distances) / self.depth, 0.05)
        residuals = np.where(np.isnan(whole), 0, whole - held.expected)
        shift = residuals * np.repeat(1 / kept - 1, np.diff(self.starts), axis=1)
        return HeldOut(held.expected - shift, held.variances, held.distances / kept)

    def relevance(self) -> Floats:
        """How much each coordinate bears on each column, and then each column as a whole."""
        links = np.zeros(self.precision.shape)
        for matrix, weight in (self.precision, 1), (np.linalg.inv(self.precision), 0.1):
            squares = matrix**2 / np.outer(np.diag(matrix), np.diag(matrix))
            links += weight * squares**2 / (squares + 4 / self.depth.max())  # less what chance would give
        widths = np.diff(self.starts)
        column_of = np.repeat(np.arange(len(widths)), widths)
        own = column_of == np.arange(len(widths))[:, None]
        links = (np.add.reduceat(links, self.starts[:-1]) + 0.002) * ~own
        # One contrast among very many levels means nothing by itself.
        return np.hstack(
            [links * (widths[column_of] < WIDE), np.add.reduceat(links, self.starts[:-1], axis=1)]
        )


def _straightened(points: Floats, origins: Floats, bends: Floats) -> Floats:
    straight, own = points.copy(), bends.nonzero()[0]
    straight[:, own] = np.arcsinh((points[:, own] - origins[own]) / bends[own])
    return straight


def _straightening(values: Floats) -> tuple[float, float]:
    """The origin and bend that leave a long upper tail least skewed. Zeros if there is no such tail."""
    values = values[:1000]
    if not np.ptp(values) or _skewness(values[None])[0] < _SKEWED:
        return 0, 0
    origin, bends = float(np.sort(values)[len(values) // 100]), _BENDS * values.std()
    return origin, float(bends[np.abs(_skewness(np.arcsinh((values - origin) / bends[:, None]))).argmin()])


def _skewness(rows: Floats) -> Floats:
    centred = rows - rows.mean(axis=1, keepdims=True)
    squares = centred * centred
    skewness: Floats = (squares * centred).mean(axis=1) / (squares.mean(axis=1) ** 1.5 + 1e-300)
    return skewness
