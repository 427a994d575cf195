"""The tuned scheme's two kinds of table, and multi-probe: the buckets in which neighbours most likely lie.

Points are on the grid, with a last column of ones that picks up each plane's offset.
"""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.hashing.directions import GRID, UNIT, bell, frames, stripes, unit
from platform_node.maths.hashing.index import pack_buckets
from platform_node.maths.randomness import Stream

STRIPE_BITS = 31  # leaves a label free for the buckets that are too small to list
_FLIPPABLE = 13  # a probe flips only bits whose planes are among this many closest
_STRIPE_PROBES = 24  # for each table


class Tables(Protocol):
    def buckets(self, points: Floats) -> Integers:
        """Tables by points."""

    def probe(self, point: Floats) -> tuple[Integers, Integers]:
        """The tables and buckets to look in, best first."""


class PlaneTables:
    """A bit is the side of an offset plane on which a record lies."""

    def __init__(
        self, stream: Stream, count: int, bits: int, dimensions: int, probes: int, reach: float
    ) -> None:
        """A neighbour's odds of lying beyond a plane fall by a factor of e with each `reach` of distance."""
        normals = unit(frames(stream, count, bits, dimensions))
        offsets = bell(stream, count, bits, 1) * (GRID / 2)
        self._planes = np.concatenate([normals, offsets], axis=2).reshape(count * bits, -1) / (UNIT * GRID)
        self._shape = (count, bits)
        self._flips = _flips(bits, -(-4 * probes // count))
        self._probes, self._reach = probes, reach

    def buckets(self, points: Floats) -> Integers:
        return pack_buckets((self._planes @ points.T > 0).reshape(*self._shape, -1))

    def probe(self, point: Floats) -> tuple[Integers, Integers]:
        dots = (self._planes @ point).reshape(self._shape)
        margins = np.abs(dots) / self._reach
        buckets, costs = _nearby(dots > 0, margins, self._flips)
        # With this, a cost is minus the log of the chance that a neighbour lies in the bucket.
        costs += np.log1p(np.exp(-margins)).sum(axis=1, keepdims=True)
        best = costs.argsort(axis=None)[: self._probes]
        return best // costs.shape[1], buckets.take(best)


class StripeTables:
    """A bit is the parity of a stripe. Few planes cut a tight cluster; stripes cut it wherever it lies."""

    def __init__(self, stream: Stream, widths: Floats, dimensions: int) -> None:
        """`widths` ascend, so that probes reach the table that suits a cluster before one that floods."""
        normals = unit(frames(stream, len(widths), STRIPE_BITS, dimensions))
        self._planes = stripes(stream, normals, 1 / widths)
        self._shape = (len(widths), STRIPE_BITS)
        self._flips = _flips(STRIPE_BITS, 4 * _STRIPE_PROBES)
        self._tables = np.arange(len(widths)).repeat(_STRIPE_PROBES)

    def buckets(self, points: Floats) -> Integers:
        odd = (self._planes @ points.T).astype(np.int32).astype(np.uint8) & 1
        return pack_buckets(odd.view(bool).reshape(*self._shape, -1))

    def probe(self, point: Floats) -> tuple[Integers, Integers]:
        places = (self._planes @ point).reshape(self._shape) % 2
        buckets, costs = _nearby(places >= 1, np.abs(places - np.rint(places)), self._flips)
        return self._tables, buckets[self._tables, costs.argsort(axis=1)[:, :_STRIPE_PROBES].ravel()]


def _flips(bits: int, count: int) -> Floats:
    """The sets of bits that are usually cheapest to flip, as columns. Row i is the i-th closest plane."""
    ranks = np.arange(min(bits, _FLIPPABLE))
    flips = np.arange(1 << len(ranks)) >> ranks[:, None] & 1
    usual: Floats = flips[:, np.argsort((ranks + 1) @ flips, kind="stable")[:count]].astype(np.float64)
    return usual


def _nearby(bits: NDArray[np.bool_], margins: Floats, flips: Floats) -> tuple[Integers, Floats]:
    """Tables by sets of flips: the bucket reached, and the summed distance to the planes crossed."""
    places = 1 << np.arange(bits.shape[1])
    closest = margins.argsort(axis=1)[:, : len(flips)]
    home: Integers = bits.astype(np.int64) @ places
    buckets = home[:, None] ^ (places[closest] @ flips).astype(np.int64)
    return buckets, np.sort(margins, axis=1)[:, : len(flips)] @ flips
