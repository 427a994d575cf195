"""Which sums a build asks for, and in what order. docs/items-model.md lists them with their shares."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kinhash_protocol.errors import RefusedError
from platform_node.maths.cells import Floats, SparseCells
from platform_node.maths.items import sums
from platform_node.maths.items.factors import Factors
from platform_node.maths.items.symmetric import pack, power, unpack
from platform_node.maths.items.units import Census
from platform_node.maths.items.update import Prior, improve, shrink_counts
from platform_node.maths.private_sum import Budget, Rounds, Sum
from platform_node.maths.randomness import Stream

_RANK = 16  # a fitting round then sums 171 values per item
_MOST_SLACK = 100.0
_LARGEST = 1e8  # squared loadings over error variances


@dataclass(frozen=True)
class Plan:
    """The rank, the clipping, and the share of each round."""

    rank: int
    cells: float  # a record with more cells than this is weighted down
    slack: float  # 1 where noise calls for tight clipping, and large where it does not
    counts: float
    levels: list[float]  # fitting rounds with one factor
    directions: list[float]  # rounds that look for more factors
    fits: list[float]  # fitting rounds with all of them

    @classmethod
    def choose(cls, census: Census, width: int, budget: Budget, share: float) -> Self:
        # An average item's weighted count over its noise, were the whole budget spent on it.
        clarity = census.active * math.sqrt(census.cells) / width / (budget.noise(1.0, share) + 1e-12)
        rank = int(
            np.clip(
                math.sqrt(clarity * 2) - 1,
                1,
                max(1, min(_RANK, width // 2, census.active // 10, round(census.cells) + 2)),
            )
        )
        # Where sampling error outweighs noise, tight clipping would cost more than it saves.
        slack = float(
            np.clip(math.sqrt(clarity / math.sqrt(census.cells * census.active / width)), 1, _MOST_SLACK)
        )
        stages: tuple[list[float], ...]
        if rank == 1:
            stages = [1.0], [1.5, 2.0, 6.0] if clarity > 10 else [2.0, 6.0], [], []
        elif clarity < 150:
            stages = [0.5], [1.2], [0.5, 0.5, 0.5, 0.7], [1.5, 5.0]
        else:
            stages = [0.3], [0.5, 0.5], [0.3] * 5, [0.5] * 5 + [1.0, 4.0]
        scale = share / sum(map(sum, stages))
        (counts,), levels, directions, fits = (
            [math.floor(part * scale * 1e4) / 1e4 for part in stage] for stage in stages
        )
        return cls(rank, 0.2 * census.cells * slack**2, slack, counts, levels, directions, fits)


def fit_factors(
    values: SparseCells, plan: Plan, budget: Budget, key: bytes
) -> Rounds[tuple[Factors, Floats]]:
    """The factors of standardised cells, and roughly how many records have each item."""
    bound = math.sqrt(plan.cells)
    total = yield Sum("records per item", sums.counts(values, bound), 1.0, plan.counts)
    counts = shrink_counts(total * bound, budget.noise(bound, plan.counts))

    def fit(factors: Factors, prior: Prior, shares: list[float]) -> Rounds[tuple[Factors, Prior]]:
        _check(factors)
        clipping = sums.Clipping(factors.rank + 1, plan.cells, plan.slack)
        for share in shares:
            total = yield Sum("item factors", sums.evidence(values, factors, clipping), 1.0, share)
            factors, prior = improve(factors, prior, total, clipping, budget.noise(1.0, share), counts)
            _check(factors)
        return factors, prior

    factors, prior = yield from fit(Prior.first().factors(values.width), Prior.first(), plan.levels)
    if plan.rank > 1:
        added = yield from _directions(values, factors, counts, plan, budget, key)
        factors, prior = yield from fit(*_widen(factors, prior, added, counts), plan.fits)
    return factors, counts


def _check(factors: Factors) -> None:
    """Refuse factors that only forged totals give, before any record is read.

    They could make the arithmetic fail for some records and not others, and the failure would show.
    """
    sizes = np.c_[factors.loadings**2, np.abs(factors.uncertainty)]
    if not np.all(sizes < _LARGEST * factors.variances[:, None]):
        raise RefusedError("The totals of the build are not those of any records.")


def _directions(
    values: SparseCells, factors: Factors, counts: Floats, plan: Plan, budget: Budget, key: bytes
) -> Rounds[Floats]:
    """First loadings for the other factors. These rounds are far smaller than fitting rounds."""
    errors = factors.residuals(values, factors.positions(values)) / np.sqrt(factors.variances)[values.items]
    residuals, bound, added = replace(values, values=errors), math.sqrt(plan.cells), plan.rank - 1
    reach = 0.7 * math.sqrt(added) * min(plan.slack, 3)

    def whiten(basis: Floats) -> Floats:
        gram = basis.T @ (basis * (counts / counts.sum())[:, None])
        return basis @ power(gram, -0.5, 1e-6 * np.trace(gram) + 1e-30)

    basis = whiten(Stream(key, "items/directions").normal(values.width, added) * np.sqrt(counts)[:, None])
    for share in plan.directions:
        total = yield Sum("item directions", sums.directions(residuals, basis, bound, reach), 1.0, share)
        noise = budget.noise(bound * reach, share)
        # A regression on the scores, shrunk where an item has few cells or much noise.
        basis = whiten(total / (counts + 50 * (1 + noise**2 / counts))[:, None])
    return basis * np.sqrt(factors.variances * 0.15 / added)[:, None]


def _widen(factors: Factors, prior: Prior, added: Floats, counts: Floats) -> tuple[Factors, Prior]:
    more = added.shape[1]
    uncertainty = pack(np.pad(unpack(factors.uncertainty), ((0, 0), (0, more), (0, more))))
    spread = np.average(added**2, weights=counts, axis=0).mean() + 1e-4
    covariance = np.eye(2 + more) * spread
    covariance[:2, :2] = prior.covariance
    return (
        replace(factors, loadings=np.hstack([factors.loadings, added]), uncertainty=uncertainty),
        Prior(np.pad(prior.mean, (0, more)), covariance),
    )
