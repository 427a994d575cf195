"""Random directions at right angles, the same on every machine.

Every sum here is of whole numbers below 2**53, so its order cannot matter. The other steps are single
multiplications, divisions and square roots, which IEEE 754 rounds exactly.
"""

import numpy as np

from platform_node.maths.cells import Floats
from platform_node.maths.randomness import Stream

UNIT = 2.0**20  # the length of a unit vector
GRID = 2.0**12  # steps to which one standard deviation of an embedding is rounded
LIMIT = 2.0**8  # on a coordinate, in standard deviations, which keeps every dot product below 2**53
_PARTS = 2**24  # the whole numbers in one stripe
_LIFT = 2**28  # stripes added to every projection, so that truncating it rounds down


def bell(stream: Stream, *shape: int) -> Floats:
    """Whole numbers that are close to normal, with a standard deviation of UNIT."""
    numbers: Floats = stream.integers(int(UNIT), *shape, 12).sum(axis=-1) - 6 * (UNIT - 1)
    return numbers


def frames(stream: Stream, count: int, rows: int, dimensions: int) -> Floats:
    """`count` matrices of rows by dimensions, each orthonormal along its shorter side (Gram-Schmidt)."""
    vectors = bell(stream, count, min(rows, dimensions), max(rows, dimensions))
    for position in range(vectors.shape[1]):
        vectors[:, position] = unit(vectors[:, position])
        done, rest = vectors[:, position, None], vectors[:, position + 1 :]
        rest -= np.rint((rest * done).sum(axis=-1, keepdims=True) / UNIT**2 * done)
    return vectors if rows <= dimensions else vectors.transpose(0, 2, 1)


def stripes(stream: Stream, directions: Floats, densities: Floats) -> Floats:
    """Rows whose product with a point is its place among stripes, at a random phase out of 256 stripes.

    `directions` are matrices as from `frames`, and `densities` gives each its stripes per standard deviation.
    """
    rows = np.rint(directions * (densities * (_PARTS / UNIT / GRID))[:, None, None])
    phases = stream.integers(256 * _PARTS, *rows.shape[:2], 1) + _LIFT * _PARTS
    planes: Floats = np.concatenate([rows, phases], axis=2).reshape(-1, rows.shape[2] + 1) / _PARTS
    return planes


def unit(vectors: Floats) -> Floats:
    """Whole-number vectors, along the last axis, scaled to length UNIT."""
    lengths = np.sqrt((vectors * vectors).sum(axis=-1, keepdims=True))
    scaled: Floats = np.rint(vectors * UNIT / np.maximum(lengths, 1))
    return scaled
