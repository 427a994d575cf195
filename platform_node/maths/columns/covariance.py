"""The Gaussian's mean and covariance, by rounds of EM.

Each round sums, in the space where the current Gaussian is standard, how far each record's expected
moments are from the Gaussian's own. Noise is then small beside every direction's variance, however thin.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np

from platform_node.maths.cells import Floats
from platform_node.maths.columns.coordinates import Coordinates
from platform_node.maths.columns.gaussian import Gaussian
from platform_node.maths.columns.layout import blocks
from platform_node.maths.private_sum import Budget, Rounds, Sum

_FLOOR = 1e-3  # the least variance in any direction
_SUM_ENTRIES = 2**19  # 4 MB


def blur(coordinates: Coordinates, population: float, budget: Budget, share: float) -> float:
    """The largest false variance that noise could put in any direction, were `share` spent in one round."""
    noise = budget.noise(_usual_length(coordinates, population), share)
    return math.sqrt(2 * coordinates.width) * noise / population


def learn(
    coordinates: Coordinates, cells: Floats, population: float, budget: Budget, share: float
) -> Rounds[Gaussian]:
    width = coordinates.width
    haze = blur(coordinates, population, budget, share)
    rounds = 1 if haze > 0.6 else 2 if haze > 0.3 else 3 if haze > 0.03 or width > 200 else 4 if haze else 8
    # Clipping biases rare levels and long tails, so it is only as tight as the noise makes worthwhile.
    bound = float(math.ceil(_usual_length(coordinates, population) * min(max(0.02 / (haze + 1e-9), 1), 200)))
    rates = np.clip(coordinates.counts / population, 1e-9, 1)
    prior = _clip_variances(coordinates.independent(), 0.02)
    gaussian, doubt = Gaussian.of(np.zeros(width), prior), 0.0
    # With few records for their width, chance blurs the covariance as noise does, and is treated alike.
    crowded = width > 15 and population < 30 * width
    upper = np.triu_indices(width)
    twice = np.where(upper[0] == upper[1], 1, math.sqrt(2))  # keeps the triangle as long as the matrix

    for number in range(1, rounds + 1):
        part = share * (number + 1) / (rounds * (rounds + 3) / 2)
        variances, axes = np.linalg.eigh(gaussian.covariance)
        root, whiten = ((axes * variances**power) @ axes.T for power in (0.5, -0.5))
        points = (coordinates.encode(cells[block]) for block in blocks(len(cells), min(width, 128)))
        first, second, weight = moments(gaussian, points, bound)
        sums = np.r_[whiten @ first, (whiten @ second @ whiten - weight * np.eye(width))[upper] * twice]
        pieces, totals = np.array_split(sums, math.ceil(len(sums) / _SUM_ENTRIES)), []
        for piece in pieces:
            # `moments` clips each record's terms to length `bound`.
            totals.append((yield Sum(f"covariance, round {number}", piece, bound, part / len(pieces))))
        shift, entries = np.split(np.concatenate(totals) / population, [width])
        noise = budget.noise(bound, part / len(pieces)) / population

        step = np.zeros((width, width))
        step[upper] = entries / twice
        step += np.triu(step, 1).T
        # EM moves slowly where a column has many gaps, so it is hurried, unless noise is all there is.
        pace = np.maximum(rates, 0.25) ** -0.5 * rates**2 / (rates**2 + 4 * noise**2)
        step = _denoise(step, math.sqrt(noise**2 / 2 + crowded / population)) * np.outer(pace, pace)
        shift *= pace * max(0, 1 - (width + 2) * noise**2 / (shift @ shift + 1e-30))
        shift /= max(1, float(np.linalg.norm(shift)))
        if number == 1 and not crowded:
            doubt = _doubt(step, population, noise)
        floor = min(0.05 + math.sqrt(width) * noise, 0.7)
        moved = _clip_variances(step + np.eye(width) - np.outer(shift, shift), floor, width + 3)
        covariance = (1 - doubt) * root @ moved @ root + doubt * prior
        gaussian = Gaussian.of(gaussian.mean + root @ shift, _clip_variances(covariance, _FLOOR))
    return gaussian


def _usual_length(coordinates: Coordinates, population: float) -> float:
    """A bound on a record's terms that clips few records."""
    return 1.1 * float(np.minimum(coordinates.counts / population, 1).sum()) + 3


def moments(gaussian: Gaussian, parts: Iterable[Floats], bound: float) -> tuple[Floats, Floats, float]:
    """Weighted sums of E[x], E[x x'] and 1, where x is a record less the mean.

    Whitened, a record's terms are y and y y' - P, where P projects on what was observed and P y = y. Their
    squared length is |y|^4 - |y|^2 + |P|^2, from which `_weights` clips them.
    """
    width, precision = len(gaussian.mean), gaussian.precision
    diagonal = np.diag(precision)
    overlaps = precision**2 / np.outer(diagonal, diagonal)
    first, second, weight = np.zeros(width), np.zeros((width, width)), 0.0
    for points in parts:
        gaps = np.isnan(points)
        centred = np.where(gaps, 0, points - gaussian.mean)
        pull = centred @ precision
        seen = width - gaps.sum(axis=1)
        distance = np.einsum("ij,ij->i", centred, pull)
        weights = _weights(distance, seen, bound)
        for rows, pattern, places, among in gaussian.groups(gaps):
            doubt, own = np.linalg.inv(among), (rows[:, None], places[pattern])
            centred[own] = filled = -np.einsum("ijk,ik->ij", doubt[pattern], pull[own])
            weights[rows] = _weights(distance[rows] + (filled * pull[own]).sum(axis=1), seen[rows], bound)
            doubt *= np.bincount(pattern, weights[rows])[:, None, None]
            pairs = places[:, :, None] * width + places[:, None, :]
            np.add.at(second.reshape(-1), pairs.ravel(), doubt.ravel())
        if len(row := gaussian.iterate(centred, gaps, pull)):
            # Each gap's doubt is taken singly and the filling is inexact, so P is not quite a projection.
            # `excess` is exactly what that adds to the squared length.
            mask, pull = gaps[row].astype(np.float64), centred[row] @ precision
            excess = ((mask @ overlaps - 1 + 2 * pull**2 / diagonal) * mask).sum(axis=1)
            weights[row] = _weights((centred[row] * pull).sum(axis=1), seen[row] + excess, bound)
            second[np.diag_indices(width)] += weights[row] @ mask / diagonal
        weights[seen == 0] = 0
        first += weights @ centred
        second += (centred.T * weights) @ centred
        weight += weights.sum()
    return first, second, weight


def _weights(distance: Floats, seen: Floats, bound: float) -> Floats:
    length = np.sqrt(np.maximum(distance**2 - distance + seen, 1))
    weights: Floats = np.minimum(1, 0.9999 * bound / length)  # the margin covers rounding
    return weights


def _denoise(step: Floats, noise: float) -> Floats:
    """Shrink a symmetric matrix that has this much noise in each entry off its diagonal."""
    if not noise:
        return step
    width = len(step)
    energy = noise**2 * (width + 1)  # the mean square of pure noise's eigenvalues
    edge = 4 * energy * (1 + 2 * width ** (-2 / 3))  # and the square of its largest

    def shrink(values: Floats) -> Floats:
        signal = 1 - energy * (1 + 3 / width) / np.minimum(values**2 + 1e-30, edge).mean()
        kept = np.maximum(max(signal, 0) * np.abs(values), np.sqrt(np.maximum(values**2 - edge, 0)))
        shrunk: Floats = np.sign(values) * kept
        return shrunk

    return _spectral(step, shrink)


def _doubt(correlations: Floats, population: float, noise: float) -> float:
    """How far to shrink towards unrelated columns: the part of the correlations that chance explains."""
    width = len(correlations)
    strength = ((correlations**2).sum() - (np.diag(correlations) ** 2).sum()) / max(width * (width - 1), 1)
    return float(min(1 / (population * strength + 1e-9), 0.3 if noise else 1))


def _clip_variances(covariance: Floats, least: float, most: float = math.inf) -> Floats:
    return _spectral(covariance, lambda variances: np.clip(variances, least, most))


def _spectral(matrix: Floats, change: Callable[[Floats], Floats]) -> Floats:
    """A function of a symmetric matrix. Which eigenvectors LAPACK picks has no effect on it."""
    values, vectors = np.linalg.eigh(matrix)
    changed: Floats = (vectors * change(values)) @ vectors.T
    return changed
