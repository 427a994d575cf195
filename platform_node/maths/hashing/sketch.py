"""Sketches: 2,048 hash bits whose Hamming distance grows with the distance between two records.

A bit is the parity of the stripe in which a projection falls. The eight bits of a byte share a direction,
with stripes staggered by a step, an eighth of their width. So the bits that differ in a byte count the steps
between two projections, and the squares of those counts add up to a squared distance.

Of the four bands of 64 bytes, the last has narrow stripes, which tell apart the records of a dense cluster.
"""

from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError
from platform_node.maths.cells import Floats, Integers
from platform_node.maths.hashing.directions import GRID, UNIT, frames
from platform_node.maths.randomness import Stream

BYTES = limits.SKETCH_BITS // 8
WORDS = BYTES // 8
_BAND = 64  # bytes: one cache line, and enough directions to span any embedding
_BANDS = BYTES // _BAND
_STEP = 2**24  # a step, in the whole numbers of a dot product
_LIFT = 2**28  # steps added to every projection, so that truncating rounds down
_SHORTLIST = 64  # rows measured in full, beside two for each one asked for
_TRUSTED = (3.0, 4.5)  # as a typical projection passes this many steps, the narrow stripes stop telling
_SLACK = 12  # bits, about three times the error of one band's count


class Sketcher:
    def __init__(self, key: bytes, dimensions: int, wide: float, narrow: float) -> None:
        """Stripe widths are in the embedding's unit."""
        stream = Stream(key, "hashing/sketch")
        widths = np.array([wide] * (_BANDS - 1) + [narrow])
        gains = np.sqrt(_BAND / dimensions) * (8 * _STEP / UNIT / GRID) / widths
        planes = np.rint(frames(stream, _BANDS, _BAND, dimensions) * gains[:, None, None])
        offsets = stream.integers(16 * _STEP, BYTES) + _LIFT * _STEP
        self._planes = np.vstack([planes.reshape(BYTES, dimensions).T, offsets]) / _STEP
        self._ratio = wide / narrow
        # What a byte's count and its square come to, on average, when projections differ by so many steps.
        self._steps = np.r_[0, np.geomspace(0.001, 8, 200)]
        normal = [NormalDist().inv_cdf(share) for share in np.arange(0.5005, 1, 0.001)]
        apart, counts = np.outer(self._steps, normal) % 16, np.r_[0:8, 8:-1:-1]
        self._counts, self._squares = (
            np.maximum.accumulate(np.interp(apart, np.arange(17), counts**power).mean(axis=1))
            for power in (1, 2)
        )
        self._dense = _BAND * np.interp(_TRUSTED[0] / self._ratio, self._steps, self._counts)

    def sketch(self, points: Floats) -> NDArray[np.uint64]:
        """`points` are on the grid, with a last column of ones."""
        steps = (points @ self._planes).astype(np.int32).astype(np.uint16)
        steps &= 15
        return np.right_shift(np.uint16(0xFF00), steps, out=steps).astype(np.uint8).view("<u8")

    def closest(
        self, sketches: NDArray[np.uint64], rows: Integers, sketch: bytes, k: int | None
    ) -> tuple[Integers, Integers]:
        """The k of these rows that are closest to a sketch, best first, and their distances."""
        if len(sketch) != BYTES:
            raise RefusedError("A query's sketch has the wrong length.")
        wanted = np.frombuffer(sketch, "<u8")
        if k is not None and len(rows) > _SHORTLIST + 2 * k:
            rows = self._shortlist(sketches, rows, wanted, _SHORTLIST + 2 * k)
        distances = self._distances(sketches.take(rows, axis=0) ^ wanted)
        best = np.argsort(distances, kind="stable")[:k]
        return rows[best], np.rint(distances[best]).astype(np.int64)

    def _shortlist(
        self, sketches: NDArray[np.uint64], rows: Integers, wanted: NDArray[np.uint64], size: int
    ) -> Integers:
        """Sift by the first band alone, which reads a quarter of the memory."""
        bits = _hamming(sketches, rows, wanted, 0)
        best = np.argpartition(bits, size - 1)[:size]
        if (worst := bits[best[-1]]) <= self._dense:
            near = np.flatnonzero(bits <= worst + _SLACK)
            bits = bits[near] + _hamming(sketches, rows[near], wanted, _BANDS - 1)
            best = near[np.argpartition(bits, size - 1)[:size]]
        return rows[best]

    def _distances(self, differences: NDArray[np.uint64]) -> Floats:
        """The Hamming distance to be expected of two records as far apart as their counts' squares say."""
        counts = np.bitwise_count(differences.view(np.uint8)).astype(np.float32).reshape(-1, _BANDS, _BAND)
        squares = np.vecdot(counts, counts) / _BAND
        by_wide = np.interp(squares[:, :-1].sum(axis=1) / (_BANDS - 1), self._squares, self._steps)
        by_narrow = np.interp(squares[:, -1], self._squares, self._steps)
        narrow_steps = np.maximum(by_wide * self._ratio, by_narrow)
        trust = np.interp(narrow_steps, _TRUSTED, (self._ratio / (self._ratio + 1), 0))
        steps = by_wide + trust * (by_narrow / self._ratio - by_wide)
        wide, narrow = np.interp((steps, steps * self._ratio), self._steps, self._counts)
        distances: Floats = _BAND * ((_BANDS - 1) * wide + narrow)
        return distances


def _hamming(sketches: NDArray[np.uint64], rows: Integers, wanted: NDArray[np.uint64], band: int) -> Floats:
    """How many bits of one band differ. NumPy is slow along short axes, hence the repeat and the product."""
    words = sketches.reshape(-1, WORDS // _BANDS).take(rows * _BANDS + band, axis=0)
    words ^= wanted.reshape(_BANDS, 1, -1)[band].repeat(len(rows), axis=0)
    return np.bitwise_count(words).astype(np.float32) @ np.ones(words.shape[1], np.float32)
