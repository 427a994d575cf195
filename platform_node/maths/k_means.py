"""k-means that gives the same result at every site, bit for bit."""

import math

import numpy as np

from platform_node.maths.cells import Floats, Integers

_BLOCK = 4096


def k_means(points: Floats, weights: Floats, draws: Floats, scatter: float) -> tuple[Floats, Floats]:
    """A run for each row of `weights` and `draws`, seeded as in k-means++ with one draw for each cluster.

    Gives runs by clusters by cells, 1 where the cell belongs, and the centres. A cluster may end up empty.
    """
    lengths = (points**2).sum(axis=1)
    seeds, distances = [], np.ones(weights.shape)
    for draw in draws.T:
        odds = np.cumsum(weights * distances, axis=1)
        seeds.append(chosen := (odds < draw[:, None] * odds[:, -1:]).sum(axis=1))
        latest = lengths[chosen, None] + lengths - 2 * points[chosen] @ points.T
        distances = np.minimum(distances, latest) if len(seeds) > 1 else latest
    centres, sizes, labels = points[np.transpose(seeds)], np.ones(draws.shape), None
    for _ in range(50):
        half = np.where(sizes > 0, np.einsum("ijk,ijk->ij", centres, centres) / 2, np.inf)
        before, labels = labels, (points @ centres.mT - half[:, None]).argmax(axis=2)
        if before is not None and np.array_equal(before, labels):
            break
        member = labels[:, None] == np.arange(len(seeds))[:, None]
        sizes = (pull := member * weights[:, None]).sum(axis=2)
        centres = snap(pull @ points / np.maximum(sizes, 1e-30)[..., None], scatter)
    return member.astype(np.float64), centres


def snap(points: Floats, scatter: float) -> Floats:
    """Round to a binary grid, on which products are exact, so that every BLAS breaks ties the same way."""
    step = 2.0 ** (math.frexp(scatter)[1] // 2 - 14)
    snapped: Floats = np.rint(points / step) * step
    return snapped


def nearest(points: Floats, centres: Floats) -> Integers:
    half = (centres**2).sum(axis=1) / 2
    labels = np.empty(len(points), np.intp)
    for start in range(0, len(points), _BLOCK):
        closeness = points[start : start + _BLOCK] @ centres.T
        closeness -= half
        labels[start : start + _BLOCK] = closeness.argmax(axis=1)
    return labels
