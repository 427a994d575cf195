"""Multi-probe: the buckets in which a record's neighbours most likely lie."""

import numpy as np

from platform_node.maths.cells import Floats, Integers

_FLIPPABLE = 12  # a probe flips only bits whose planes are among this many closest


class Prober:
    def __init__(self, tables: int, bits: int, probes: int) -> None:
        flippable = min(bits, _FLIPPABLE)
        # Sets of bits to flip, by their rank in closeness. Only those that are usually cheap are scored.
        flips = np.arange(1 << flippable) >> np.arange(flippable)[:, None] & 1
        usual = np.argsort(np.arange(1, flippable + 1) ** 2 @ flips, kind="stable")
        self._flips = flips[:, usual[: -(-4 * probes // tables)]].astype(np.float64)
        self._probes = probes

    def probe(self, dots: Floats) -> tuple[Integers, Integers]:
        """From a record's signed distance to each plane (tables by bits): tables and buckets, best first."""
        margins = np.abs(dots)
        closest = np.argsort(margins, axis=1, kind="stable")[:, : len(self._flips)]
        costs = np.sort(margins, axis=1)[:, : len(self._flips)] ** 2 @ self._flips
        best = np.argsort(costs.ravel())[: self._probes]
        tables = best // costs.shape[1]
        home = (dots > 0) @ (1 << np.arange(dots.shape[1]))
        return tables, home[tables] ^ ((1 << closest) @ self._flips).take(best).astype(np.int64)
