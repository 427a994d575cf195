"""Made-up people, drawn from the shared model, to whom the tree is fitted. They cost no privacy.

Members' models may differ in the last bits of their floats. So each input is first rounded to a grid. After
that, every sum is of whole numbers below 2**53, whose order cannot matter, and every other step is one
addition, multiplication, division or square root, which IEEE 754 rounds alike everywhere.
"""

import math

import numpy as np

from platform_node.maths.cells import Floats
from platform_node.maths.columns.model import ColumnModel
from platform_node.maths.model import Model
from platform_node.maths.randomness import Stream

LIMIT = 2.0**16  # on a coordinate, in steps of the grid
_BLOCK = 1_024  # people drawn at a time, to spare memory
_COARSE = 16  # the grid of a covariance, in squared steps
_BELL = 2**16 / math.sqrt(3)  # the standard deviation of `bell`


def typical_distance(model: Model) -> float:
    """Between two people picked at random: the root of the mean square."""
    variance = model.embedding.variance if isinstance(model, ColumnModel) else model.cluster_cells.scatter
    return math.sqrt(2 * float(np.float32(variance)))


def grid_step(model: Model) -> float:
    """A power of two, such that the typical distance is from 2,048 to 4,096 steps."""
    return math.ldexp(1.0, math.frexp(typical_distance(model))[1] - 12)


def on_grid(positions: Floats, step: float) -> Floats:
    """Positions in whole steps."""
    points = np.multiply(positions, 1 / step, dtype=np.float64)
    np.minimum(np.maximum(np.rint(points, out=points), -LIMIT, out=points), LIMIT, out=points)
    return points


def bell(stream: Stream, *shape: int) -> Floats:
    """Whole numbers that are close to normal: each is the sum of the four quarters of a random word."""
    words = stream.words(*shape)
    halves = (words & np.uint64(0x0000FFFF0000FFFF)) + (
        words >> np.uint64(16) & np.uint64(0x0000FFFF0000FFFF)
    )
    numbers: Floats = ((halves & np.uint64(2**32 - 1)) + (halves >> np.uint64(32))) - 2.0 * (2**16 - 1)
    return numbers


def draw_people(model: Model, stream: Stream, count: int) -> Floats:
    """Positions in whole steps: a bell around each cluster cell, with the model's covariance overall."""
    step, cells = grid_step(model), model.cluster_cells
    centres = on_grid(cells.centres, step)
    ends = np.cumsum(np.rint(np.clip(cells.sizes, 1, 2**32)))
    people: Floats = centres[np.searchsorted(ends, (np.arange(count) + 0.5) * (ends[-1] / count))]

    mean = np.rint(people.mean(axis=0))
    people -= mean
    total = np.rint(_covariance(model) / (step**2 * _COARSE)) * _COARSE
    # The centres are noisy, so they are not trusted to explain quite as much as they seem to.
    within = total - 0.9 * (people.T @ people / count)
    root = np.rint(_root(within, 0.02 * np.diag(total) + 1))
    for start in range(0, count, _BLOCK):
        some = people[start : start + _BLOCK]
        some[:] = on_grid(some + mean + bell(stream, *some.shape) @ root / _BELL, 1)
    return people


def _covariance(model: Model) -> Floats:
    if isinstance(model, ColumnModel):
        return model.embedding.covariance
    projection: Floats = model.arrays()["projection"]
    shape = projection.T @ projection
    return np.asarray(shape * (model.cluster_cells.scatter / np.trace(shape)))


def _root(covariance: Floats, floors: Floats) -> Floats:
    """Cholesky's factor, written out so that it is the same everywhere and bears a negative variance."""
    left, root = covariance.copy(), np.zeros(covariance.shape)
    for at in range(len(root)):
        deviations = np.sqrt(np.maximum(np.diag(left), floors))[at:]
        root[at, at:] = np.clip(left[at, at:] / deviations[0], -deviations, deviations)
        root[at, at] = deviations[0]
        left -= np.outer(root[at], root[at])
    return root
