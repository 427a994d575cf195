"""The Gaussian's mean and covariance, by rounds of EM.

Each round sums, in the space where the current Gaussian is standard, how far each record's expected
moments are from the Gaussian's own. Noise is then small beside every direction's variance, however thin.
"""

import math
from collections.abc import Callable

import numpy as np

from platform_node.maths.cells import Floats
from platform_node.maths.columns.coordinates import Coordinates
from platform_node.maths.columns.gaussian import Gaussian, blocks
from platform_node.maths.private_sum import Budget, Rounds, Sum

_FLOOR = 1e-3  # the least variance in any direction


def learn(
    coordinates: Coordinates, points: Floats, population: float, budget: Budget, share: float
) -> Rounds[Gaussian]:
    width = coordinates.width
    gaussian = Gaussian(np.zeros(width), _spectral(coordinates.independent(), lambda v: np.maximum(v, 0.02)))
    upper = np.triu_indices(width)
    doubled = np.where(upper[0] == upper[1], 1, math.sqrt(2))
    for number, part in enumerate(share * np.array([0.2, 0.3, 0.5]), 1):
        bound = 1.3 * width + 3 if budget.noise(1, 1) else 100.0 * width
        first, second = _moments(gaussian, points, bound)
        total = yield Sum(f"covariance, round {number}", np.r_[first, second[upper] * doubled], bound, part)
        step = np.zeros((width, width))
        step[upper] = total[width:] / doubled / population
        step += np.triu(step, 1).T
        noise = budget.noise(bound, part) / population
        step *= max(0, 1 - noise**2 * len(doubled) / ((step**2).sum() + 1e-30))
        root = _spectral(gaussian.covariance, np.sqrt)
        covariance = root @ _spectral(step, lambda v: np.maximum(1 + v, 0.1)) @ root
        gaussian = Gaussian(gaussian.mean, _spectral(covariance, lambda v: np.maximum(v, _FLOOR)))
    return gaussian


def _moments(gaussian: Gaussian, points: Floats, bound: float) -> tuple[Floats, Floats]:
    """The sums of y and of E[y y'] - I over whitened records y, each record clipped to length `bound`."""
    width, precision = len(gaussian.mean), gaussian.precision
    diagonal = np.diag(precision)
    first, second, weight = np.zeros(width), np.zeros((width, width)), 0.0
    for block in blocks(len(points), width):
        gaps = np.isnan(points[block])
        centred = np.where(gaps, 0, points[block] - gaussian.mean)
        pull = centred @ precision
        weights = np.ones(len(gaps))
        seen = width - gaps.sum(axis=1)
        distance = np.einsum("ij,ij->i", centred, pull)
        weights = _clip(distance, seen, bound)
        for rows, places, among in gaussian.groups(gaps):
            doubt, own = np.linalg.inv(among), pull[rows, places]
            centred[rows, places] = filled = -np.einsum("ijk,ik->ij", doubt, own)
            row = rows[:, 0]
            weights[row] = _clip(distance[row] + (filled * own).sum(axis=1), seen[row], bound)
            pairs = places[:, :, None] * width + places[:, None, :]
            np.add.at(second.reshape(-1), pairs.ravel(), (doubt * weights[rows, None]).ravel())
        if len(row := gaussian.iterate(centred, gaps, pull)):
            mask, pull = gaps[row].astype(np.float64), centred[row] @ precision
            overlap = mask @ (precision**2 / np.outer(diagonal, diagonal)) + 2 * pull**2 / diagonal - 1
            weights[row] = _clip((centred[row] * pull).sum(1), seen[row] + (overlap * mask).sum(1), bound)
            second[np.diag_indices(width)] += weights[row] @ mask / diagonal
        first += weights @ centred
        second += (centred.T * weights) @ centred
        weight += weights.sum()
    whiten = _spectral(gaussian.covariance, lambda v: v**-0.5)
    return whiten @ first, whiten @ second @ whiten - weight * np.eye(width)


def _clip(distance: Floats, seen: Floats, bound: float) -> Floats:
    length = np.sqrt(np.maximum(distance**2 - distance + seen, 1e-12))
    weights: Floats = np.minimum(1, (1 - 1e-6) * bound / length)
    return weights


def _spectral(matrix: Floats, change: Callable[[Floats], Floats]) -> Floats:
    """A function of a symmetric matrix. Which eigenvectors LAPACK picks has no effect on it."""
    values, vectors = np.linalg.eigh(matrix)
    changed: Floats = (vectors * change(values)) @ vectors.T
    return changed
