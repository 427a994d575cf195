"""Sketches: 2,048 hash bits whose Hamming distance grows with the distance between two records.

A bit is the parity of the stripe in which a projection falls. Each of 64 directions has 32 bits, with stripes
staggered by a step, a 32nd of their width. So the bits that differ count the steps between two projections,
and since the directions span the embedding evenly, the squares of those counts add up to a squared distance.

A sketch has four bands, each with a byte for every direction: every fourth of its bits.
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
_DIRECTIONS = 64  # enough to span any embedding, and a band is one cache line
_BANDS = BYTES // _DIRECTIONS
_STEPS = 8 * _BANDS  # in a stripe
_DENSE = 56  # with so few bits differing, one band's count is too rough to sift by
_SLACK = 12  # about three times the error of that count


class Sketcher:
    def __init__(self, key: bytes, dimensions: int, width: float) -> None:
        stream = Stream(key, "hashing/sketch")
        density = _STEPS * np.sqrt([_DIRECTIONS / dimensions]) / width
        self._planes = stripes(stream, frames(stream, 1, _DIRECTIONS, dimensions), density).T.copy()
        self._spare = 32 + dimensions**2 // 10  # in more dimensions, more records are nearly as close

    def sketch(self, points: Floats) -> NDArray[np.uint64]:
        """`points` are on the grid, with a last column of ones."""
        steps = (points @ self._planes).astype(np.int32).astype(np.uint16)
        sketches = np.empty((len(points), _BANDS, _DIRECTIONS), np.uint8)
        for band in range(_BANDS):
            sketches[:, band] = np.uint16(0xFF00) >> ((steps + band) >> 2 & 15)
        return sketches.reshape(len(points), BYTES).view("<u8")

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
        steps = counts.reshape(-1, _BANDS, _DIRECTIONS).sum(axis=1, dtype=np.uint8).astype(np.float32)
        squares = np.vecdot(steps, steps)
        best = squares.argsort(kind="stable")[:k]
        return rows[best], np.interp(squares[best], *_expected_bits()).round().astype(np.int64)


@cache
def _expected_bits() -> tuple[Floats, Floats]:
    """For records ever further apart: the sum of squared steps, and the Hamming distance, each on average.

    The squares measure a distance several times better than the Hamming distance does, so a result
    is ranked by them and reports the Hamming distance that goes with them.
    """
    normal = [NormalDist().inv_cdf(share) for share in np.arange(0.5005, 1, 0.001)]
    apart = np.outer(np.r_[0, np.geomspace(0.01, _STEPS, 200)], normal) % (2 * _STEPS)
    places = np.arange(2 * _STEPS + 1)
    steps = np.minimum(places, places[::-1])
    squares, bits = (np.interp(apart, places, steps**power).mean(axis=1) * _DIRECTIONS for power in (2, 1))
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
    halves = sketches.reshape(-1, 4).take(rows * (2 * _BANDS) + [[2 * band], [2 * band + 1]], axis=0)
    halves ^= wanted.reshape(_BANDS, 2, 1, 4)[band].repeat(len(rows), axis=1)
    counts = np.bitwise_count(halves)
    bits: Floats = (counts[0] + counts[1]).astype(np.float32) @ np.ones(4, np.float32)
    return bits
