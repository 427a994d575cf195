"""Each feature's mean and standard deviation, however loose its declared range."""

import math
from dataclasses import dataclass

import numpy as np

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.layout import Layout
from platform_node.maths.features import scores
from platform_node.maths.private_sum import Budget, Rounds, Sum

_BINS = 32
_ZOOMS = 4  # each narrows a range by up to 16 times


@dataclass(frozen=True)
class Scale:
    """An entry per feature, followed by one for the logarithm of each log-scale column."""

    means: Floats
    deviations: Floats
    counts: Floats  # how many records have a value, with noise
    errors: Floats  # the standard deviation of the noise in each mean


def measure(layout: Layout, cells: Floats, budget: Budget, share: float) -> Rounds[tuple[Scale, float]]:
    """The scale, and the share that it took: `share` or so, and under twice that with very loose ranges."""
    low, high = (np.r_[end, layout.logarithms(end[layout.logs])] for end in (layout.low, layout.high))
    values: dict[int, Floats] = {}  # by entry, for numbers and ordinals
    tallies: dict[int, Integers] = {}  # by column, for booleans and categories
    for position, column in enumerate(layout.columns):
        seen = cells[:, position].copy()
        seen = seen[~np.isnan(seen)]
        if column.type in ("boolean", "category"):
            tallies[position] = np.bincount(seen.astype(np.intp), minlength=len(column.choices))
        else:
            values[layout.starts[position]] = seen if column.range else scores(column)[seen.astype(np.intp)]
    for at, logarithms in enumerate(layout.logarithms(cells[:, layout.column_of[layout.logs]]).T):
        values[layout.width + at] = logarithms[~np.isnan(logarithms)]

    loose = [at for at in values if at >= layout.width or layout.is_number[at]]
    spent = yield from _zoom(values, np.array(loose, np.intp), low, high, budget, 0.3 * share)

    middle, half = (low + high) / 2, (high - low) / 2
    units = (np.clip((seen - middle[at]) / half[at], -1, 1) for at, seen in values.items())
    moments = [[len(unit) / 2, unit.sum(), (2 * unit**2 - 1).sum()] for unit in units]
    # A boolean or category adds 1 to one tally. Any other column adds 1/2, and two terms within [-1, 1].
    sensitivity = math.sqrt(2.25 * len(values) + len(tallies))
    sums = np.concatenate([*moments, *tallies.values()], dtype=np.float64)
    total = yield Sum("means and variances", sums, sensitivity, 0.7 * share)
    noise = budget.noise(sensitivity, 0.7 * share)

    scale = Scale(*np.zeros((4, len(low))))
    entries = list(values)
    halves, first, second = total[: 3 * len(values)].reshape(-1, 3).T
    # Where noise outweighs the count, this floor keeps the mean near the middle of the range.
    weight = np.maximum(2 * halves, 6 * noise + 0.5)
    first = np.clip(first / weight, -1, 1)
    variance = np.clip((second / weight + 1) / 2 - first**2, 0.5 * noise / weight + 1e-8, 1)
    scale.means[entries] = middle[entries] + half[entries] * first
    scale.deviations[entries] = half[entries] * np.sqrt(variance)
    scale.counts[entries] = np.maximum(2 * halves, 0)
    scale.errors[entries] = half[entries] * noise / weight
    rest = total[3 * len(values) :]
    for position, own in tallies.items():
        tally, rest = np.split(rest, [len(own)])
        span = layout.span(position)
        scale.counts[span] = max(tally.sum(), 0)
        tally = np.maximum(tally, 0.5 * noise + 1e-3)
        scale.means[span] = odds = (tally / tally.sum())[span.start - span.stop :]
        scale.deviations[span] = np.sqrt(odds * (1 - odds))
        scale.errors[span] = noise / tally.sum()
    return scale, spent + 0.7 * share


def _zoom(
    values: dict[int, Floats], loose: Integers, low: Floats, high: Floats, budget: Budget, share: float
) -> Rounds[float]:
    """Narrow `low` and `high` in place to where the values lie. Returns the share spent."""
    spent, at_first = 0.0, len(loose)
    for number in range(1, _ZOOMS + 1):
        if not len(loose):
            break
        counts = np.zeros((len(loose), _BINS))
        for row, at in zip(counts, loose, strict=True):
            bins = np.clip((values[at] - low[at]) / (high[at] - low[at]) * _BINS, 0, _BINS - 1)
            row += np.bincount(bins.astype(np.intp), minlength=_BINS)
        # A record adds 1 to one bin of each histogram.
        sensitivity, part = math.sqrt(len(loose)), share * math.sqrt(len(loose) / at_first)
        total = yield Sum(f"histograms, round {number}", counts, sensitivity, part)
        spent += part
        noise = budget.noise(sensitivity, part)
        # Drop the bins at either end that hold nothing but noise, less a margin for thin tails.
        start, stop = _empty_bins(total, noise), _BINS - _empty_bins(total[:, ::-1], noise)
        start, stop = np.minimum(start, stop - 1), np.maximum(stop, start + 1)
        margin = (stop - start) / 2
        start, stop = np.maximum(start - margin, 0), np.minimum(stop + margin, _BINS)
        step = (high - low)[loose] / _BINS
        room = step > 1e-12 * np.maximum(np.abs(low), np.abs(high))[loose]  # before floats run out
        high[loose] -= room * (_BINS - stop) * step
        low[loose] += room * start * step
        loose = loose[room & (stop - start < _BINS / 4)]
    return spent


def _empty_bins(counts: Floats, noise: float) -> Integers:
    """How many leading bins of each histogram stand out from the noise neither alone nor together."""
    runs = np.cumsum(counts, axis=1) / np.sqrt(np.arange(1, _BINS + 1))
    first: Integers = (np.maximum(counts, runs) > 3.5 * noise + 0.05).argmax(axis=1)
    return first
