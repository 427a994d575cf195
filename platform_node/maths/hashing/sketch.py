"""Sketches: 2,048 hash bits whose Hamming distance grows with the distance between two records.

A bit is the parity of the stripe in which a projection falls. Many bits share a direction, with their stripes
staggered by one step each. So the bits that differ count the steps between two projections, and since the
directions span the embedding evenly, the squares of those counts add up to a squared distance.

A sketch has four bands, each with every fourth bit of every direction, so one band gives a rough answer.
"""

from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError
from platform_node.maths.cells import Floats, Integers
from platform_node.maths.hashing.directions import frames, stripes
from platform_node.maths.randomness import Stream

BYTES = limits.SKETCH_BITS // 8
WORDS = BYTES // 8
_BANDS = 4  # each is one cache line
_DENSE = 56  # with so few bits differing, one band's count is too rough to sift by
_SLACK = 12  # about three times the error of that count


class Sketcher:
    def __init__(self, key: bytes, dimensions: int, width: float) -> None:
        # Fewer directions leave more bits for each. Too few, and a far record could pass for a near one.
        self._directions = directions = 32 if dimensions <= 16 else 64
        self._layers = BYTES // directions  # bytes for each direction
        stream = Stream(key, "hashing/sketch")
        density = 8 * self._layers * np.sqrt([directions / dimensions]) / width
        self._planes = stripes(stream, frames(stream, 1, directions, dimensions), density).T.copy()
        self._staggers = np.arange(self._layers, dtype=np.uint16).reshape(-1, _BANDS).T.repeat(directions)
        self._expected = _expected_bits(directions)
        self._spare = 32 + dimensions**2 // 10  # in more dimensions, more records are nearly as close

    def sketch(self, points: Floats) -> NDArray[np.uint64]:
        """`points` are on the grid, with a last column of ones."""
        steps = (points @ self._planes).astype(np.int32).astype(np.uint16)
        steps = np.tile(steps, self._layers)
        steps += self._staggers
        steps >>= self._layers.bit_length() - 1
        steps &= 15
        # A window on eight ones and eight zeros: one more bit flips with each eighth of a stripe.
        return np.right_shift(np.uint16(0xFF00), steps, out=steps).astype(np.uint8).view("<u8")

    def closest(
        self, sketches: NDArray[np.uint64], rows: Integers, sketch: bytes, k: int | None
    ) -> tuple[Integers, Integers]:
        """The k of these rows that are closest to a sketch, best first, and their distances."""
        if len(sketch) != BYTES:
            raise RefusedError("A query's sketch has the wrong length.")
        wanted = np.frombuffer(sketch, "<u8")
        if k is not None and len(rows) > (size := 2 * k + self._spare):
            rows = _shortlist(sketches, rows, wanted, size)
        counts = np.bitwise_count((sketches.take(rows, axis=0) ^ wanted).view(np.uint8))
        steps = (
            counts.reshape(-1, self._layers, self._directions).sum(axis=1, dtype=np.uint8).astype(np.float32)
        )
        squares = np.vecdot(steps, steps)
        best = squares.argsort(kind="stable")[:k]
        return rows[best], np.interp(squares[best], *self._expected).round().astype(np.int64)


@cache
def _expected_bits(directions: int) -> tuple[Floats, Floats]:
    """For records ever further apart: the sum of squared steps, and the Hamming distance, each on average.

    The squares measure a distance several times better than the Hamming distance does, so a result
    is ranked by them and reports the Hamming distance that goes with them.
    """
    stripe = limits.SKETCH_BITS // directions  # in steps
    normal = [NormalDist().inv_cdf(share) for share in np.arange(0.5005, 1, 0.001)]
    apart = np.outer(np.r_[0, np.geomspace(0.01, stripe, 200)], normal) % (2 * stripe)
    places = np.arange(2 * stripe + 1)
    steps = np.minimum(places, places[::-1])
    squares, bits = (np.interp(apart, places, steps**power).mean(axis=1) * directions for power in (2, 1))
    return np.maximum.accumulate(squares), np.maximum.accumulate(bits)


def _shortlist(
    sketches: NDArray[np.uint64], rows: Integers, wanted: NDArray[np.uint64], size: int
) -> Integers:
    """Sift by the first band alone, which reads a quarter of the memory."""
    bits = _hamming(sketches, rows, wanted, 0)
    best = bits.argpartition(size - 1)[:size]
    if (worst := bits[best[-1]]) <= _DENSE:
        near = np.flatnonzero(bits <= worst + _SLACK)
        bits = bits[near] + _hamming(sketches, rows[near], wanted, _BANDS // 2)
        best = near[bits.argpartition(size - 1)[:size]]
    return rows[best]


def _hamming(sketches: NDArray[np.uint64], rows: Integers, wanted: NDArray[np.uint64], band: int) -> Floats:
    """How many bits of one band differ.

    NumPy copies rows of up to 32 bytes fastest and is slow along short axes, hence halves and a product.
    """
    places = rows * (2 * _BANDS) + np.array([[2 * band], [2 * band + 1]])
    halves = sketches.reshape(-1, 4).take(places, axis=0)
    halves ^= wanted.reshape(_BANDS, 2, 1, 4)[band].repeat(len(rows), axis=1)
    counts = np.bitwise_count(halves)
    bits: Floats = (counts[0] + counts[1]).astype(np.float32) @ np.ones(4, np.float32)
    return bits
