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
    """The scale, and the share that it took: about `share`, and at most 2.5 times that."""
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
    total = yield Sum("means and variances", sums, sensitivity, 0.5 * share)
    noise = budget.noise(sensitivity, 0.5 * share)

    def known(count: Floats | float, blur: float) -> Floats:
        """Only a population that stands out from the noise can show that a column is empty."""
        return np.asarray(
            (count >= min(4.5 * blur + 0.5, 0.15 * population)) | (population < 10 * blur), float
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

    # A variance is doubtful where the range is still many deviations wide.
    doubts, spent = np.zeros(len(low)), spent + 0.5 * share
    doubts[entries] = half[entries] ** 2 * noise / (2 * weight)
    for number, enough in enumerate((0.02, 0.06), 1):
        rough = np.flatnonzero((doubts > enough * scale.deviations**2) & (scale.counts > 4 * noise))
        if len(rough):
            yield from _refine(number, scale, values, rough, doubts, budget, 0.4 * share)
            spent += 0.4 * share
    return scale, spent


def _refine(
    number: int, scale: Scale, values: dict[int, Floats], entries: Integers, doubts: Floats,
    budget: Budget, share: float,
) -> Rounds[None]:  # fmt: skip
    """Measure these entries again in their own deviations, and weigh old and new by their noise, in place."""
    means, counts, variances = scale.means[entries], scale.counts[entries], scale.deviations[entries] ** 2
    units = np.sqrt(variances + doubts[entries])  # a unit that is too small would clip most records
    # A record's terms are clipped together. Room for a long tail may cost 3% of a variance in noise.
    room = min(math.floor(0.03 * np.median(counts) / (budget.noise(1.0, share) + 1e-9)), 100)
    sensitivity = math.sqrt(room**2 + 6 * len(entries))
    sums = np.zeros(2 * len(entries))
    for block in blocks(len(values[entries[0]]), len(entries)):
        standard = (np.column_stack([values[at][block] for at in entries]) - means) / units
        terms = np.nan_to_num(np.hstack([standard, standard**2 - 1]))
        sums += (sensitivity / np.maximum(np.linalg.norm(terms, axis=1), sensitivity)) @ terms
    total = yield Sum(f"means and variances, round {number + 1}", sums, sensitivity, share)
    shift, excess = total.reshape(2, -1) / counts
    noise = budget.noise(sensitivity, share) / counts

    trust = 1 / (1 + (noise * units / scale.errors[entries]) ** 2)
    shift = np.clip(trust * shift, -2, 2)
    scale.means[entries] += units * shift
    scale.errors[entries] *= np.sqrt(1 - trust)
    trust = 1 / (1 + (noise * units**2 / doubts[entries]) ** 2)
    doubts[entries] *= np.sqrt(1 - trust)
    variances += trust * (units**2 * (1 + excess - shift**2) - variances)
    scale.deviations[entries] = np.sqrt(np.maximum(variances, np.maximum(doubts[entries], units**2 / 16)))


def _seen(values: Floats) -> Floats:
    return values[~np.isnan(values)]
