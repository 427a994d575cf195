"""Each feature's mean and standard deviation, however loose its declared range."""

import math
from dataclasses import dataclass

import numpy as np

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.layout import Layout, blocks
from platform_node.maths.columns.ranges import narrow
from platform_node.maths.features import scores
from platform_node.maths.private_sum import Budget, Rounds, Sum


@dataclass(frozen=True)
class Scale:
    """An entry per feature, followed by one for the logarithm of each log-scale column."""

    means: Floats
    deviations: Floats
    counts: Floats  # how many records have a value, with noise
    errors: Floats  # the standard deviation of the noise in each mean
    known: Floats  # 0 where next to no record has a value, and otherwise 1


def measure(
    layout: Layout, cells: Floats, population: float, budget: Budget, share: float
) -> Rounds[tuple[Scale, float]]:
    """The scale, and the share that it took: about `share`, and at most 2.2 times that."""
    low, high = (np.r_[end, layout.logarithms(end[layout.logs])] for end in (layout.low, layout.high))
    values: dict[int, Floats] = {}  # by entry, for numbers and ordinals, with gaps
    tallies: dict[int, Integers] = {}  # by column, for booleans and categories
    for position, column in enumerate(layout.columns):
        own = cells[:, position].copy()
        if column.type in ("boolean", "category"):
            tallies[position] = np.bincount(_seen(own).astype(np.intp), minlength=len(column.choices))
        else:
            values[layout.starts[position]] = (
                np.r_[scores(column), np.nan][np.fmax(own, -1).astype(np.intp)] if column.levels else own
            )
    values |= enumerate(layout.logarithms(cells[:, layout.column_of[layout.logs]]).T, layout.width)

    loose = [at for at in values if at >= layout.width or layout.is_number[at]]
    spent = yield from narrow(values, np.array(loose, np.intp), low, high, population, budget, 0.3 * share)

    middle, half = (low + high) / 2, (high - low) / 2
    units = (np.clip((_seen(own) - middle[at]) / half[at], -1, 1) for at, own in values.items())
    moments = [[len(unit) / 2, unit.sum(), (2 * unit**2 - 1).sum()] for unit in units]
    # A boolean or category adds 1 to one tally. Any other column adds 1/2, and two terms within [-1, 1].
    sensitivity = math.sqrt(2.25 * len(values) + len(tallies))
    sums = np.concatenate([*moments, *tallies.values()], dtype=np.float64)
    total = yield Sum("means and variances", sums, sensitivity, 0.7 * share)
    noise = budget.noise(sensitivity, 0.7 * share)

    def known(count: Floats | float, blur: float) -> Floats:
        """Only a population that stands out from the noise can show that a column is empty."""
        return np.asarray(
            (count >= min(3.5 * blur + 0.5, 0.15 * population)) | (population < 10 * blur), float
        )

    scale = Scale(*np.zeros((5, len(low))))
    entries = list(values)
    halves, first, second = total[: 3 * len(values)].reshape(-1, 3).T
    # Where noise outweighs the count, this floor keeps the mean near the middle of the range.
    weight = np.maximum(2 * halves, 6 * noise + 0.5)
    scale.known[entries] = there = known(2 * halves, 2 * noise)
    first, second = there * np.clip(first / weight, -1, 1), there * second
    variance = np.clip((second / weight + 1) / 2 - first**2, 0.5 * noise / weight + 1e-8, 1)
    scale.means[entries] = middle[entries] + half[entries] * first
    scale.deviations[entries] = half[entries] * np.sqrt(variance)
    scale.counts[entries] = there * np.maximum(2 * halves, 0)
    scale.errors[entries] = half[entries] * noise / weight
    rest = total[3 * len(values) :]
    for position, levels in tallies.items():
        tally, rest = np.split(rest, [len(levels)])
        span = layout.span(position)
        scale.known[span] = there = known(tally.sum(), noise * math.sqrt(len(tally)))
        scale.counts[span] = there * max(tally.sum(), 0)
        tally = np.maximum(there * tally, 0.5 * noise + 1e-3)
        scale.means[span] = odds = (tally / tally.sum())[span.start - span.stop :]
        scale.deviations[span] = np.sqrt(odds * (1 - odds))
        scale.errors[span] = noise / tally.sum()

    # The relative error of each variance is large where the range is still many deviations wide.
    doubts = noise / (2 * weight * variance)
    rough = (doubts > 0.02) & (doubts < 0.9) & np.isin(entries, loose) & (scale.known[entries] > 0)
    if rough.any():
        yield from _refine(scale, values, np.array(entries)[rough], doubts[rough], budget, 0.3 * share)
    return scale, spent + share * (1 if rough.any() else 0.7)


def _refine(
    scale: Scale, values: dict[int, Floats], entries: Integers, doubts: Floats, budget: Budget, share: float
) -> Rounds[None]:
    """Measure these entries again in their own deviations, and weigh the two results by their noise."""
    means, deviations, counts = scale.means[entries], scale.deviations[entries], scale.counts[entries]
    # A record's terms are clipped together, which leaves room for any one value 6 deviations out.
    sensitivity = math.sqrt(36**2 + 12 * len(entries))
    sums = np.zeros(2 * len(entries))
    for block in blocks(len(values[entries[0]]), len(entries)):
        standard = (np.column_stack([values[at][block] for at in entries]) - means) / deviations
        terms = np.nan_to_num(np.hstack([2 * standard, standard**2 - 1]))
        sums += (sensitivity / np.maximum(np.linalg.norm(terms, axis=1), sensitivity)) @ terms
    total = yield Sum("means and variances, again", sums, sensitivity, share)
    counts = np.maximum(counts, 1)
    shift, excess = total.reshape(2, -1) / [2 * counts, counts]
    noise = budget.noise(sensitivity, share) / counts
    before = scale.errors[entries] / deviations
    shift *= before**2 / (before**2 + noise**2 / 4)
    excess = (excess - shift**2) * doubts**2 / (doubts**2 + noise**2)
    scale.means[entries] = means + deviations * np.clip(shift, -1, 1)
    scale.errors[entries] *= noise / np.sqrt(4 * before**2 + noise**2)
    scale.deviations[entries] *= np.sqrt(np.maximum(1 + excess, 0.25))


def _seen(values: Floats) -> Floats:
    return values[~np.isnan(values)]
