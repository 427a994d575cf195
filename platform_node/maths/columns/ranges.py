"""Where within a declared range the values really lie, found by zooming in with histograms."""

import math
from statistics import NormalDist

import numpy as np

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.private_sum import Budget, Rounds, Sum

_ROUNDS = 4


def narrow(
    values: dict[int, Floats], loose: Integers, low: Floats, high: Floats, population: float,
    budget: Budget, share: float,
) -> Rounds[float]:  # fmt: skip
    """Narrow the `loose` entries of `low` and `high` in place. Returns the share spent."""
    spent, at_first, before = 0.0, len(loose), np.array([low, high])
    for number in range(1, _ROUNDS + 1):
        if not len(loose):
            break
        # A record adds 1 to one bin of each histogram.
        sensitivity, part = math.sqrt(len(loose)), share * math.sqrt(len(loose) / at_first)
        noise = budget.noise(sensitivity, part)
        bins = 256 if number > 2 and population > 300 * noise else 32
        counts = np.zeros((len(loose), bins))
        for row, at in zip(counts, loose, strict=True):
            places = np.clip((values[at] - low[at]) / (high[at] - low[at]) * bins, 0, bins - 1)
            row += np.bincount(places[~np.isnan(places)].astype(np.intp), minlength=bins)
        total = yield Sum(f"histograms, round {number}", counts, sensitivity, part)
        spent += part

        start, stop = np.array([_occupied(row, noise) for row in total]).T
        ends, step = np.array([low[loose], high[loose]]), (high - low)[loose] / bins
        room = step > 1e-12 * np.abs(ends).max(axis=0)  # before floats run out
        # A thin tail that the last round cut off now shows as a pile in an end bin, and gets its room back.
        cut_off = (4 * noise + 0.5 < total[:, [0, -1]].T) & (ends != before[:, loose])
        low[loose], high[loose] = np.where(
            cut_off, before[:, loose], ends + room * step * [start, stop - bins]
        )
        before[:, loose] = ends
        loose = loose[room & (stop - start < bins / 4) & ~cut_off.any(axis=0)]
    return spent


def _occupied(counts: Floats, noise: float) -> tuple[float, float]:
    """The stretch of a histogram, in bins, that holds nearly all values."""
    bins = len(counts)
    threshold = (math.sqrt(2 * math.log(bins)) + 1) * noise + 0.05

    def empty(leading: Floats) -> int:
        """How many leading bins stand out from the noise neither alone nor together."""
        runs = np.cumsum(leading) / np.sqrt(np.arange(1, bins + 1))
        return int(np.argmax(np.maximum(leading, runs) > threshold))

    start, stop = empty(counts), bins - empty(counts[::-1])
    core = counts[start:stop].sum()
    if stop <= start or core <= 4.5 * noise * math.sqrt(stop - start):
        return 0, bins
    # The more that may lie outside this core, the wider the margin: enough for a bell curve's tails.
    outside = max(counts.sum() - core, 0) + noise * math.sqrt(bins - stop + start)
    covered = NormalDist().inv_cdf(0.5 + 0.5 * min(core / (core + outside), 0.95))
    middle, half = (start + stop) / 2, (stop - start) / 2 * round(4 / covered, 1)
    return max(middle - half, 0), min(middle + half, bins)
