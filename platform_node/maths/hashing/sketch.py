"""Sketches: 2,048 hash bits whose Hamming distance grows with the distance between two records.

A bit is the parity of the stripe in which a projection falls. The eight bits of a byte share a direction,
with stripes staggered by an eighth of their width, so the bits that differ count the steps between two
projections. That halves the error of independent bits and needs an eighth of the arithmetic.
"""

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError
from platform_node.maths.cells import Floats, Integers
from platform_node.maths.hashing.directions import UNIT, frames
from platform_node.maths.randomness import Stream

BYTES = limits.SKETCH_BITS // 8
WORDS = BYTES // 8
_BANDS = 4  # of 64 directions, each one cache line
_STEP = 2.0**24


class Sketcher:
    def __init__(self, key: bytes, dimensions: int, widths: Floats, grid: float) -> None:
        stream = Stream(key, "hashing/sketch")
        directions = frames(stream, _BANDS, BYTES // _BANDS, dimensions)
        gain = np.sqrt(BYTES // _BANDS / dimensions) * (8 * _STEP / UNIT / grid) / widths
        planes = np.rint(directions * gain[:, None, None]).reshape(BYTES, dimensions)
        offsets = stream.integers(16 * int(_STEP), BYTES) + 2**28 * _STEP
        self._planes = np.vstack([planes.T, offsets]) / _STEP

    def sketch(self, points: Floats) -> NDArray[np.uint64]:
        steps = (points @ self._planes).astype(np.int32).astype(np.uint16)
        steps &= 15
        return np.right_shift(np.uint16(0xFF00), steps, out=steps).astype(np.uint8).view("<u8")


def closest(
    sketches: NDArray[np.uint64], rows: Integers, sketch: bytes, k: int | None
) -> tuple[Integers, Integers]:
    if len(sketch) != BYTES:
        raise RefusedError("A query's sketch has the wrong length.")
    distances = np.bitwise_count(sketches.take(rows, axis=0) ^ np.frombuffer(sketch, "<u8")).sum(axis=1)
    best = np.argsort(distances.astype(np.uint16), kind="stable")[:k]
    return rows[best].astype(np.int64), distances[best].astype(np.int64)
