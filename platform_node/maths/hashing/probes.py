"""Multi-probe: the buckets in which a record's neighbours most likely lie."""

import numpy as np

from platform_node.maths.cells import Floats, Integers

_FLIPPABLE = 13  # a probe flips only bits whose planes are among this many closest


class Prober:
    def __init__(self, tables: range, bits: int, probes: int, reach: float) -> None:
        """A neighbour's odds of lying beyond a plane fall by a factor of e with each `reach` of distance."""
        self._tables = tables
        flippable = min(bits, _FLIPPABLE)
        # Sets of bits to flip, by their rank in closeness. Only those that are usually cheap are scored.
        flips = np.arange(1 << flippable) >> np.arange(flippable)[:, None] & 1
        usual = np.argsort(np.arange(1, flippable + 1) @ flips, kind="stable")
        self._flips = flips[:, usual[: -(-4 * probes // len(tables))]].astype(np.float64)
        self._places = 1 << np.arange(bits)
        self._probes = probes
        self._reach = reach

    def probe(self, dots: Floats) -> tuple[Integers, Integers]:
        """From a record's signed distance to each plane (tables by bits): tables and buckets, best first."""
        dots = dots[self._tables.start : self._tables.stop, : len(self._places)]
        margins = np.abs(dots) / self._reach
        closest = margins.argsort(axis=1)[:, : len(self._flips)]
        # A bucket's cost is minus the log of the chance that a neighbour lies in it.
        costs = np.sort(margins, axis=1)[:, : len(self._flips)] @ self._flips
        costs += np.log1p(np.exp(-margins)).sum(axis=1, keepdims=True)
        best = costs.argsort(axis=None)[: self._probes]
        tables = best // costs.shape[1]
        flipped = (self._places[closest] @ self._flips).take(best).astype(np.int64)
        return tables + self._tables.start, ((dots > 0) @ self._places)[tables] ^ flipped
