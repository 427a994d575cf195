"""Rates, means and survival curves from noisy tallies, with 90% intervals for sampling and noise together."""

import math

import numpy as np

from platform_node.maths.cells import Floats
from platform_node.maths.groups.tallies import Amount

_Z = 1.6448536269514722
_FEW = 10  # the weight, in people, of the population's variance beside a cohort's own


def rate(tally: Floats, level: int, noise: float) -> tuple[float, float, float]:
    """One level's share, and the ends of its interval. The tally's total must stand well clear of the noise.

    This is Wilson's interval with the noise added: every p for which `count - p * people` is within _Z
    standard deviations of 0. Its variance is people p (1 - p) + noise² ((1 - p)² + (levels - 1) p²).
    """
    people = float(tally.sum())
    count = min(max(float(tally[level]), 0), people)  # noise can push it past either end
    square = people**2 + _Z**2 * (people - noise**2 * len(tally))
    linear = people * count + _Z**2 * (people / 2 - noise**2)
    half = math.sqrt(max(linear**2 - square * (count**2 - (_Z * noise) ** 2), 0))
    low, share, high = np.sort(
        np.clip([(linear - half) / square, count / people, (linear + half) / square], 0, 1)
    )
    return float(share), float(low), float(high)


def mean(tally: Floats, amount: Amount, noise: float) -> tuple[float, float, float]:
    """The mean of a number or an ordinal, and the ends of its interval."""
    people, span = float(tally.sum()), amount.high - amount.low
    t = min(max((tally[1] / 2 + tally[2]) / people, 0), 1)
    # The variance is noisy too, so it is drawn towards the population's as far as it is in doubt.
    usual = (amount.deviation / span) ** 2
    doubt = (noise / people) ** 2 * (t**4 + (t**2 - t) ** 2 + (1 - t) ** 4) + usual**2 * _FEW / people
    variance = usual + (tally[2] / people - t**2 - usual) * usual**2 / (usual**2 + doubt)
    error = noise**2 * (t**2 + (0.5 - t) ** 2 + (1 - t) ** 2) + people * max(variance, usual / 10)
    half = _Z * math.sqrt(error) / people
    value, low, high = (amount.low + span * min(max(own, 0), 1) for own in (t, t - half, t + half))
    return float(value), float(low), float(high)


def survival(tally: Floats, noise: float, fewest: float) -> Floats:
    """A life table: rows of survival, low and high, for the end of each period.

    It stops before the first period in which fewer than `fewest` are at risk.
    """
    periods = len(tally) // 2
    # Each entry's part in the people at risk in each period: its own and later events, and later sightings.
    later = np.triu(np.ones((periods, periods)))
    parts = np.hstack([later, np.zeros((periods, 1)), later])
    at_risk = parts @ tally
    shown = int(np.cumprod(at_risk >= fewest).sum())
    parts, at_risk = parts[:shown], at_risk[:shown]
    # A negative count of events is kept, since cutting each at 0 would bias the curve downwards.
    hazards = np.minimum(tally[:shown] / at_risk, 1 - 0.5 / at_risk.clip(1))
    curve = np.cumprod(1 - hazards)

    # The delta method, for the logarithm of the curve. Its sampling part is Greenwood's formula.
    slopes = (np.eye(shown, len(tally)) - hazards[:, None] * parts) / (at_risk * (1 - hazards))[:, None]
    variances = noise**2 * (np.cumsum(slopes, axis=0) ** 2).sum(axis=1)
    variances += np.maximum(np.cumsum(hazards / (at_risk * (1 - hazards))), 1 / at_risk**2)
    half = _Z * curve * np.sqrt(variances)
    curve = (np.minimum.accumulate(curve) + np.maximum.accumulate(curve[::-1])[::-1]) / 2
    curve = curve.clip(0, 1)
    return np.column_stack([curve, curve - half, curve + half]).clip(0, 1)
