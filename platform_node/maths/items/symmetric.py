"""Stacks of small symmetric matrices.

Eigenvectors are used only inside functions of a matrix, which are continuous: their signs and order can
differ between machines, and the result does not.
"""

import math
from functools import cache

import numpy as np

from platform_node.maths.cells import Floats, Integers


def pack(matrices: Floats) -> Floats:
    """Upper triangles, row by row."""
    size = matrices.shape[-1]
    flat = matrices.reshape(*matrices.shape[:-2], size * size)
    return np.take(flat, np.flatnonzero(np.tri(size).T), axis=-1)


def unpack(triangles: Floats) -> Floats:
    return np.take(triangles, _places(math.isqrt(2 * triangles.shape[-1])), axis=-1)


def outer(vectors: Floats) -> Floats:
    """Each vector times its own transpose."""
    return vectors[..., :, None] * vectors[..., None, :]


def power(matrices: Floats, exponent: float, floor: float) -> Floats:
    """A matrix power, with eigenvalues first raised to at least `floor`."""
    values, vectors = np.linalg.eigh(matrices)
    result: Floats = (vectors * np.maximum(values, floor)[..., None, :] ** exponent) @ vectors.mT
    return result


@cache
def _places(size: int) -> Integers:
    rows, columns = np.triu_indices(size)
    places = np.empty((size, size), np.intp)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return places
