"""Exact privacy accounting for Gaussian noise.

A sum with sensitivity s and noise of standard deviation d costs (s / d) squared. Costs add up over any
adaptive sequence of sums, and a total cost of mu squared is exactly mu-Gaussian differential privacy (Dong,
Roth and Su). Neighbouring data sets differ by one person's whole record, added or removed.
"""

import math
from collections.abc import Callable
from functools import cache

from kinhash_protocol.errors import RefusedError

DELTA = 1e-6


@cache
def cost_of(epsilon: float) -> float:
    """The largest total cost that is (epsilon, DELTA)-differentially private."""
    if epsilon in (0, math.inf):
        return epsilon
    return _boundary(lambda mu: _delta(mu, epsilon) > DELTA)[0] ** 2


def epsilon_of(cost: float) -> float:
    """The smallest epsilon at which a total cost is (epsilon, DELTA)-differentially private."""
    if cost in (0, math.inf):
        return cost
    return _boundary(lambda epsilon: _delta(math.sqrt(cost), epsilon) <= DELTA)[1]


def colluding_epsilon(epsilon: float, model_share: float, colluders: int, sites: int) -> float:
    """A build's epsilon for a site's patients when this many of the other members work together.

    The model's noise is sized so that all sites but one supply enough, and colluders can subtract theirs.
    Counts, groups and tallies carry the site's own noise in full, so their cost stays the same.
    """
    if not 0 <= colluders < sites:
        raise ValueError("The colluders must be fewer than the sites.")
    if colluders <= 1:
        return epsilon
    return epsilon_of(cost_of(epsilon) * (1 - model_share + model_share * (sites - 1) / (sites - colluders)))


def worst_case_auc(epsilon: float) -> float:
    """The best that any test of who is in the study can do, even one that knows every other record."""
    return (1 + math.erf(math.sqrt(cost_of(epsilon)) / 2)) / 2


class Ledger:
    """One build's budget. Each sum takes a share, and the shares never pass 1."""

    def __init__(self) -> None:
        self.spent = 0.0

    def charge(self, share: float) -> None:
        if not 0 < share <= 1 + 1e-9 - self.spent:
            raise RefusedError(
                f"A sum asked for {share:.1%} of the privacy budget, with {1 - self.spent:.1%} left."
            )
        self.spent += share


def _delta(mu: float, epsilon: float) -> float:
    """Balle and Wang's exact delta for the Gaussian mechanism."""
    first = math.erfc((epsilon / mu - mu / 2) / math.sqrt(2)) / 2
    second = math.erfc((epsilon / mu + mu / 2) / math.sqrt(2)) / 2
    # Where the second term underflows, leaving it out errs on the safe side.
    return first - (math.exp(epsilon + math.log(second)) if second else 0)


def _boundary(passed: Callable[[float], bool]) -> tuple[float, float]:
    """Bisect to where `passed` turns true. SciPy's solver would cost an idle node 30 MB."""
    low, high = 0.0, 1e7
    for _ in range(100):
        middle = (low + high) / 2
        low, high = (low, middle) if passed(middle) else (middle, high)
    return low, high
