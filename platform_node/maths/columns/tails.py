"""The spread of columns with long tails, which distances need.

A sum of squares must be clipped, and in a column such as a count of visits, what is clipped can be most of
the variance. Here values are tallied on a ladder instead, whose rungs are 2, 4, 8 ... deviations from the
mean. The top rungs hold too few people to show through the noise, so they lean on the rungs below them.
"""

import math

import numpy as np

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.coordinates import Coordinates
from platform_node.maths.columns.layout import blocks
from platform_node.maths.private_sum import Budget, Rounds, Sum

_LADDER = np.r_[0, 4.0 ** np.arange(1, 11)]  # in squared deviations; nothing is tallied at 0
_CHECK = 0.02  # of the budget, to find out whether there are long tails
_MOST = 0.35  # of the budget, if there are
# Smooth tails: the log share of people on the second rung, its fall at each rung, and how the fall grows.
_FIRST, _FALL, _BEND = (
    grid.reshape(-1, 1)
    for grid in np.meshgrid(np.linspace(-6, -2, 17), np.linspace(0.6, 4, 18), [0.1, 0.2, 0.3, 0.5, 0.8])
)


def measure_tails(
    coordinates: Coordinates, cells: Floats, rate: float, budget: Budget, allowed: float
) -> Rounds[tuple[Floats, float]]:
    """Each coordinate's true deviation in its own units, and the share spent, which is at most `allowed`.

    `cells` are all the site's records, since a sample would miss the few that matter. The scale was measured
    on `rate` of them.
    """
    at, deviations = coordinates, np.ones(coordinates.width)
    features = at.layout.starts[at.column_of]
    near, far = np.sort(np.abs([at.low[features], at.high[features]]), axis=0).round(3)
    weighted = np.array([column.weight > 0 for column in at.layout.columns])[at.column_of]
    chosen = np.flatnonzero(at.is_number & weighted & (far > 6) & (at.counts >= 500))
    if not len(chosen):
        return deviations, 0.0
    people, near, far = at.counts[chosen] / rate, near[chosen], far[chosen]
    # Low rungs are full, so they can do with less of a record's length.
    weights = np.sqrt(np.minimum(_LADDER * 1000 / (max(len(chosen), 10) * round(people.max())), 1))
    sums = _tally(at, cells, chosen, weights)

    spent = min(_CHECK, allowed / 4)
    total = yield Sum("long tails", sums, 1.0, spent)
    crowded = total[:, 2:5].sum(axis=1) > 3.5 * math.sqrt(3) * budget.noise(1.0, spent) + 0.5
    skewed = (near < 1.5) & (far > 10)  # the mean lies close to one end of a long range
    if np.any(crowded | skewed):
        share = min(allowed, _MOST) - spent
        again = yield Sum("long tails, round 2", sums, 1.0, share)
        total, spent = (spent * total + share * again) / (spent + share), spent + share

    noise = budget.noise(1.0, spent) / weights[1:]
    for position, tallies, count, end in zip(chosen, total / weights[1:], people, far, strict=True):
        rungs = slice(np.count_nonzero(_LADDER[:-1] < end**2))
        squares = np.minimum(_LADDER[1:][rungs], end**2)  # no value lies past the range
        deviations[position] = _deviation(tallies[rungs], noise[rungs], squares, count)
    return deviations, spent


def _tally(coordinates: Coordinates, cells: Floats, chosen: Integers, weights: Floats) -> Floats:
    """Coordinates by rungs. All that one record adds is clipped to length 1."""
    sums = np.zeros(len(chosen) * len(_LADDER))
    for block in blocks(len(cells), 4 * coordinates.width):
        squares = np.fmax(coordinates.encode(cells[block], 1000).take(chosen, axis=1) ** 2, 0)
        # A value is shared between the rungs on both sides of it, so that the mean of squares is kept.
        below = (np.frexp(np.maximum(squares, 1))[1] - 1) // 2
        upper = (squares - _LADDER.take(below)) / np.diff(_LADDER).take(below)
        lower, upper = (1 - upper) * weights.take(below), upper * weights[1:].take(below)
        kept = 1 / np.sqrt(np.maximum(np.vecdot(lower, lower) + np.vecdot(upper, upper), 1))[:, None]
        places = (below + len(_LADDER) * np.arange(len(chosen))).ravel()
        sums += np.bincount(places, (lower * kept).ravel(), len(sums))
        sums += np.bincount(places + 1, (upper * kept).ravel(), len(sums))
    return sums.reshape(len(chosen), -1)[:, 1:]


def _deviation(tallies: Floats, noise: Floats, squares: Floats, people: float) -> float:
    """Averaged over the smooth tails, each weighted by how well it fits the tallies above the first rung."""
    steps = np.arange(len(tallies) - 1)
    expected = people * np.exp(_FIRST - _FALL * steps - _BEND * steps * (steps - 1) / 2)
    chance = 0.6 * expected + (0.2 * expected) ** 2 + 1e-9  # how far a real tail strays from a smooth one
    variances = chance + noise[1:] ** 2
    misfit = ((tallies[1:] - expected) ** 2 / variances + np.log(variances)).sum(axis=1)
    odds = np.exp((misfit.min() - misfit) / 2)
    likely = np.maximum(expected + chance / variances * (tallies[1:] - expected), 0)
    logs = np.log(np.maximum((tallies[0] * squares[0] + likely @ squares[1:]) / people, 0.1)) / 2
    change = float(odds @ logs / odds.sum())
    # The scale's own measure stands where the change is no more than noise would make.
    doubt = (math.hypot(*noise[:2] * squares[:2]) / people) ** 2 + 1e-4
    return math.exp(change**3 / (change**2 + doubt))
