"""An order of records in which adjacent ones are similar: the leaves of a k-d tree, left to right."""

from collections.abc import Callable

import numpy as np

from platform_node.maths.cells import Cells, Floats, Integers

BLOCK = 8_192  # records embedded at a time
_LEAF = 8  # the most records in a leaf
_SAMPLE = 16  # records that choose a branch's axis


def kd_order(
    cells: Cells, locate: Callable[[Cells], Floats], dimensions: int, shuffled: Integers
) -> Integers:
    """Halve the records again and again on their widest axis. `shuffled` settles ties."""
    count = len(cells)
    if count <= 1:
        return shuffled
    points = np.empty((count, dimensions), np.float32)
    for start in range(0, count, BLOCK):
        points[start : start + BLOCK] = locate(cells[start : start + BLOCK])
    # A few records stand in twice, so that the branches of a level are equal and split in one call.
    levels = ((count - 1) // _LEAF).bit_length()
    rows: Integers = np.resize(shuffled, -(-count >> levels) << levels)
    for level in range(levels):
        rows = rows.reshape(1 << level, -1)
        size = rows.shape[1]
        axes = _widest(points, rows[:, :: max(size // _SAMPLE, 1)])
        halves = points.ravel().take(rows * dimensions + axes[:, None]).argpartition(size // 2, axis=1)
        halves += np.arange(0, rows.size, size)[:, None]
        rows = rows.take(halves).ravel()
    places, last = np.arange(len(rows)), np.empty(count, np.int64)
    last[rows] = places
    order: Integers = rows[last[rows] == places]
    return order


def _widest(points: Floats, rows: Integers) -> Integers:
    """For each group of rows, the axis with the largest variance."""
    axes = np.empty(len(rows), np.intp)
    step = BLOCK // rows.shape[1]
    for start in range(0, len(rows), step):
        sample = points.take(rows[start : start + step].T, axis=0)
        sample -= sample.mean(axis=0)
        axes[start : start + step] = np.einsum("ijk,ijk->jk", sample, sample).argmax(axis=1)
    return axes
