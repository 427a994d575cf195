"""Learns the curves that bend the Gaussian's estimates, from private sums of its errors.

A straight line misjudges risks and skewed values, and gives every patient an equally wide interval. How it
errs depends on which columns the record has, so a third of the records take part with extra gaps.
"""

import math

import numpy as np

from platform_node.maths.cells import Floats
from platform_node.maths.columns.coordinates import Coordinates
from platform_node.maths.columns.entries import Entries
from platform_node.maths.columns.sampling import digests
from platform_node.maths.columns.shared import KNOTS, SharedEstimator, bent
from platform_node.maths.private_sum import Budget, Rounds, Sum

_MOST_FEATURES = 160  # beyond this, errors cost too much to compute and noise hides them
_ENOUGH = 12_000  # records, where noise is slight
_MEAN_SIZE = math.sqrt(2 / math.pi)  # of a standard normal error
_COUNT = 0.5  # the length of a record's counts, beside errors of length 1
_AMPLITUDES = np.array([0.003, 0.03, 0.08, 0.2, 0.5])  # that a curve may have, in deviations
# Gaps that cost alike can bend an estimate in different ways. The more they cost, the less is it shifted.
_FADING = np.array([[1, 0.5, 0.05, 0], [1, 1, 1, 1]])


def can_learn(coordinates: Coordinates) -> bool:
    widths = coordinates.layout.widths
    return len(widths) > 1 and 0 < widths[~coordinates.layout.is_wide].sum() <= _MOST_FEATURES


def learn(
    shared: SharedEstimator, cells: Floats, population: float, budget: Budget, share: float, key: bytes
) -> Rounds[Floats]:
    at, layout = shared.coordinates, shared.coordinates.layout
    noise = budget.noise(1.0, share)
    # Whether a record takes part, and with which gaps, follows from its own values alone.
    words = digests(cells, key, "curves") >> np.uint64(16)
    rate = min(_ENOUGH * max(1, noise / 2) / population, 1)
    taken = words >> np.uint64(32) < rate * 2**16
    cells, words = cells[taken], words[taken]
    patterns = shared.gap_patterns
    choice = (words % np.uint64(3 * len(patterns))).astype(np.intp)
    hidden = patterns[choice % len(patterns)] & (choice < len(patterns))[:, None]

    narrow = ~layout.is_wide
    entries = Entries(at, np.where(hidden, np.nan, cells), ~np.isnan(cells) & narrow)
    straight, actual = shared.straight(entries), entries.from_points(at.encode(cells))
    eased, knots = shared.linked(entries, straight), shared.knots(entries, straight)
    # Clipping biases rare events and long tails, so it is only as tight as the noise makes worthwhile.
    looseness = min(max(round(math.sqrt(rate * population / (600 * noise + 1e-9)), 1), 1.3), 20)
    length = looseness * math.sqrt(narrow.sum())
    count = _COUNT / math.sqrt(layout.widths[narrow].sum())
    tallies = knots.add_up(np.full(len(actual), 0.9999 * count), layout.width)
    measured = ~layout.is_probability[entries.features]

    curves = np.zeros((2, layout.width, KNOTS[0] * KNOTS[1]))
    counts = np.zeros(curves.shape[1:])
    for number in (1, 2):
        expected = eased.expected if number == 1 else bent(entries, eased, knots, curves).expected
        errors = (actual - expected) / straight.deviations
        terms = [errors] if number == 1 else [errors, (np.abs(errors) - _MEAN_SIZE) * measured]
        lengths = np.sqrt(np.bincount(entries.rows, np.square(terms).sum(axis=0), len(cells)))
        weights = 1 / np.maximum(1.0001 * lengths, length)[entries.rows]  # the margin covers rounding
        sums = [knots.add_up(term * weights, layout.width) for term in terms]
        sums.append(tallies)
        # A record's errors are cut to length 1. Sharing them and its counts among knots only shortens them.
        sensitivity = math.hypot(1, _COUNT)
        total = yield Sum(f"errors along the curves, round {number}", np.array(sums), sensitivity, share / 2)
        blur = budget.noise(sensitivity, share / 2)
        counts += (total[-1] / count - counts) / number
        for curve, own, unit, fading in zip(curves, total[:-1], (1, _MEAN_SIZE), _FADING, strict=False):
            curve += _smoothed(own * length, counts, blur * length, blur / count, fading) / unit
    return curves.astype(np.float32)


def _smoothed(sums: Floats, counts: Floats, noise: float, count_noise: float, fading: Floats) -> Floats:
    """Each feature's mean at each knot, by a Gaussian process that is averaged over its likely amplitudes."""
    along, loss = np.divmod(np.arange(sums.shape[1]), KNOTS[1])
    apart = (np.subtract.outer(along, along) / 2) ** 2 + (np.subtract.outer(loss, loss) / 1.5) ** 2
    root = fading[loss, None] * np.linalg.cholesky(np.exp(-apart / 2) + 0.02 * np.eye(len(apart)))
    counts = np.maximum(counts, 0)
    # A knot has about half of each record near it, which lowers the chance in its sum.
    chance = np.sqrt(noise**2 + 0.5 * counts + (0.2 * count_noise) ** 2 + 1)
    design = (counts**3 / (counts**2 + count_noise**2 + 1e-9) / chance)[:, :, None] * root
    strengths, axes = np.linalg.eigh(design.mT @ design)
    scores = np.vecmat(np.vecmat(sums / chance, design), axes)
    damped = np.maximum(strengths, 0) + _AMPLITUDES[:, None, None] ** -2
    surprise = (np.log(damped * _AMPLITUDES[:, None, None] ** 2) - scores**2 / damped).sum(axis=2)
    odds = np.exp((surprise.min(axis=0) - surprise) / 2)
    scores *= (odds[:, :, None] / damped).sum(axis=0) / odds.sum(axis=0)[:, None]
    means: Floats = np.matvec(axes, scores) @ root.T
    return means
