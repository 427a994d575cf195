"""Each feature's mean and standard deviation, however loose its declared range."""

import math
from dataclasses import dataclass

import numpy as np

from platform_node.maths.cells import Floats
from platform_node.maths.columns.layout import Layout
from platform_node.maths.private_sum import Budget, Rounds, Sum

_BINS = 32
_ZOOMS = 4


@dataclass(frozen=True)
class Scale:
    """An entry per feature, followed by one for the logarithm of each log-scale column."""

    means: Floats
    deviations: Floats
    counts: Floats  # how many records have a value, with noise
    errors: Floats  # the standard deviation of the noise in each mean


def measure(layout: Layout, cells: Floats, budget: Budget, share: float) -> Rounds[tuple[Scale, float]]:
    """The scale, and the share that it took: `share`, and a little more where ranges are very loose."""
    values = layout.with_logs(layout.features.encode_dense(cells)).T.copy()
    low, high = layout.with_logs(np.array([layout.features.low, layout.features.high]))
    loose = np.flatnonzero(np.r_[layout.is_number, np.ones(len(layout.logs), bool)])
    spent, everything = 0.0, len(loose)
    for number in range(1, _ZOOMS + 1):
        if not len(loose):
            break
        part = 0.3 * share * math.sqrt(len(loose) / everything)
        # A record adds 1 to one bin of each histogram.
        sensitivity = math.sqrt(len(loose))
        counts = np.array([_histogram(values[at], low[at], high[at]) for at in loose])
        total = yield Sum(f"histograms, round {number}", counts, sensitivity, part)
        spent += part
        before = (high - low)[loose]
        low[loose], high[loose] = _narrow(total, low[loose], high[loose], budget.noise(sensitivity, part))
        loose = loose[(high - low)[loose] < before / 4]

    middle, half = (low + high) / 2, (high - low) / 2
    binary = np.r_[layout.is_probability, np.zeros(len(layout.logs), bool)]
    level = np.r_[layout.category >= 0, np.zeros(len(layout.logs), bool)]
    sums = np.zeros((len(values), 3))
    for at, row in enumerate(values):
        seen = row[~np.isnan(row)]
        if binary[at]:
            sums[at, :2] = seen.sum(), 0 if level[at] else len(seen) - seen.sum()
        else:
            unit = np.clip((seen - middle[at]) / half[at], -1, 1)
            sums[at] = 0.5 * len(unit), unit.sum(), (2 * unit**2 - 1).sum()
    # A boolean or category adds 1 to one count. Any other column adds 1/2, and two terms within [-1, 1].
    sensitivity = math.sqrt(2.25 * (~binary).sum() + len(np.unique(layout.column_of[layout.is_probability])))
    total = yield Sum("means and variances", sums, sensitivity, 0.7 * share)
    noise = budget.noise(sensitivity, 0.7 * share)

    # A prior worth as many records as the noise keeps a column that nobody has in the middle of its range.
    prior = noise + 1e-6
    counts = np.maximum(2 * total[:, 0], 0)
    weight = np.maximum(counts, 4 * prior)
    first = np.clip(total[:, 1] / weight, -1, 1)
    variance = np.clip((total[:, 2] / weight + 1) / 2 - first**2, 0.5 * noise / weight + 1e-8, 1)
    means, deviations, errors = middle + half * first, half * np.sqrt(variance), half * noise / weight
    for column in np.unique(layout.column_of[layout.is_probability]):
        span = layout.features.span(column)
        tally = total[span, 0] if level[span.start] else total[span.start, :2]
        counts[span] = max(tally.sum(), 0)
        tally = np.maximum(tally, 0.5 * prior)
        means[span] = (tally / tally.sum())[: span.stop - span.start]
        deviations[span] = np.sqrt(means[span] * (1 - means[span]))
        errors[span] = noise / tally.sum()
    return Scale(means, deviations, counts, errors), spent + 0.7 * share


def _histogram(values: Floats, low: float, high: float) -> Floats:
    bins = np.clip((values[~np.isnan(values)] - low) / (high - low) * _BINS, 0, _BINS - 1)
    return np.bincount(bins.astype(np.intp), minlength=_BINS).astype(np.float64)


def _narrow(counts: Floats, low: Floats, high: Floats, noise: float) -> tuple[Floats, Floats]:
    """Drop the bins at either end that hold nothing but noise, less a margin for thin tails."""

    def empty(bins: Floats) -> Floats:
        runs = np.cumsum(bins, axis=1) / np.sqrt(np.arange(1, _BINS + 1))
        first: Floats = (np.maximum(bins, runs) > 3.5 * noise + 0.05).argmax(axis=1)
        return first

    start, stop = empty(counts), _BINS - empty(counts[:, ::-1])
    start, stop = np.minimum(start, stop - 1), np.maximum(stop, start + 1)
    margin, step = (stop - start) / 2, (high - low) / _BINS
    narrow = np.maximum(low, low + (start - margin) * step), np.minimum(high, low + (stop + margin) * step)
    room = step > 1e-12 * np.maximum(np.abs(low), np.abs(high))
    return np.where(room, narrow[0], low), np.where(room, narrow[1], high)
