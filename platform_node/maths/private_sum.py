"""The private sum: the only way in which anything about records enters a model.

Invariants:
- One person changes a site's `Sum.values` by at most `Sum.sensitivity`, in Euclidean length.
- The shape, sensitivity and share of a sum follow from the manifest and earlier totals alone.
- Any one site can subtract its own noise from the total, and what is left still has the full size.
- A contribution alone is uniformly random. The masks cancel only in the sum over all members.
"""

import hashlib
import math
import secrets
from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol.errors import RefusedError
from platform_node.maths.accounting import cost_of
from platform_node.maths.cells import Floats
from platform_node.maths.randomness import Stream

# Fixed point, in steps per unit of sensitivity. This leaves room for 2**31 people at the clipping bound,
# and is so much coarser than a float that the gaps between floats cannot show through the noise.
_STEPS = 2.0**31


@dataclass(frozen=True)
class Sum:
    """One site's part of one round."""

    label: str  # what is summed, for the audit log
    values: Floats  # the sum over this site's people, each already clipped
    sensitivity: float
    share: float  # of the build's budget


_Result = TypeVar("_Result")
# Straight-line code that asks for one sum after another: `total = yield Sum(...)`.
Rounds: TypeAlias = Generator[Sum, Floats, _Result]


@dataclass(frozen=True)
class Budget:
    epsilon: float  # infinite with the noise off
    sites: int
    portion: float = 1.0  # of the build's budget, which all the sums' shares together may use

    def site_noise(self, sensitivity: float, share: float) -> float:
        """The standard deviation that each site adds: the other sites' noise alone must be enough."""
        cost = share * self.portion * cost_of(self.epsilon)
        return sensitivity / math.sqrt(cost * max(self.sites - 1, 1))

    def noise(self, sensitivity: float, share: float) -> float:
        """The standard deviation of the noise in each entry of a total."""
        return self.site_noise(sensitivity, share) * math.sqrt(self.sites)


def contribute(
    part: Sum, budget: Budget, site: str, pair_keys: Mapping[str, bytes], round_name: str, secret: bytes = b""
) -> NDArray[np.uint64]:
    """Add noise and masks. `pair_keys` has a key for each other member; `round_name` names one round.

    The noise follows from the site's own `secret` for the build, the round and the values. So a machine that
    is rolled back to a snapshot sends the same words again, not the same masks over other noise.
    """
    values = np.asarray(part.values, np.float64).ravel() / part.sensitivity
    if noise := budget.site_noise(1.0, part.share):
        label = f"noise/{round_name}/{hashlib.sha256(values.tobytes()).hexdigest()}"
        values += noise * Stream(secret or secrets.token_bytes(32), label).normal(values.size)
    if not np.all(np.abs(values) < 2.0**62 / _STEPS / budget.sites):
        raise RefusedError(f"The sum of {part.label} does not fit the fixed-point range.")
    words = np.rint(values * _STEPS).astype(np.int64).view(np.uint64)
    for other, key in pair_keys.items():
        mask = Stream(key, f"mask/{round_name}").words(words.size)
        words += mask if site < other else -mask
    return words


def add(contributions: Iterable[NDArray[np.uint64]]) -> NDArray[np.uint64]:
    """Add every member's contribution, modulo 2**64."""
    first, *rest = contributions
    return sum(rest, first)


def reveal(words: NDArray[np.uint64], part: Sum) -> Floats:
    """The total, in the shape and unit of `part`."""
    return words.view(np.int64).reshape(part.values.shape) * (part.sensitivity / _STEPS)
