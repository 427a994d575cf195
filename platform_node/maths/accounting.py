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
