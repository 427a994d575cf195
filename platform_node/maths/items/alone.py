"""Fits to a site's own cells. They stay at the site, so they need no noise."""

import math
from dataclasses import replace
from typing import TypeVar

import numpy as np

from platform_node.maths.cells import SparseCells
from platform_node.maths.items.factors import Factors
from platform_node.maths.items.rounds import Plan, fit_factors
from platform_node.maths.items.sums import Clipping, evidence
from platform_node.maths.items.symmetric import unpack
from platform_node.maths.items.units import take_census
from platform_node.maths.items.update import Prior, improve
from platform_node.maths.private_sum import Budget, Rounds

_Result = TypeVar("_Result")


def refine(shared: Factors, values: SparseCells) -> Factors:
    """Fit to the site's cells as far as noise kept them out of the totals."""
    unheard = 1 - shared.influence
    factors, prior = shared, Prior(shared.loadings, unpack(shared.uncertainty))
    unclipped = Clipping(shared.rank + 1, cells=1e4 * values.width, slack=100)
    for _ in range(max(2, 20 // unclipped.size)):
        total = evidence(values, factors, unclipped)
        factors, prior = improve(factors, prior, total, unclipped, 0, np.ones(values.width), unheard)
    return factors


def fit_alone(values: SparseCells) -> Factors:
    """The same build, over this site only."""
    centre, spread = values.values.mean(), values.values.std() + 1e-9
    budget = Budget(math.inf, sites=1)
    plan = Plan.choose(_own_totals(take_census(values)), values.width, budget, 1.0)
    standard = replace(values, values=(values.values - centre) / spread)
    own, _ = _own_totals(fit_factors(standard, plan, budget, key=bytes(32)))
    loadings = own.loadings * spread
    loadings[:, 0] += centre
    return Factors(loadings, own.uncertainty * spread**2, own.variances * spread**2, own.influence)


def _own_totals(rounds: Rounds[_Result]) -> _Result:
    part = next(rounds)
    try:
        while True:
            part = rounds.send(part.values)
    except StopIteration as done:
        result: _Result = done.value
        return result


def add_offsets(factors: Factors, values: SparseCells) -> Factors:
    """Add the site's mean residual to each item, shrunk as far as chance explains such means."""
    residuals = factors.residuals(values, factors.positions(values))
    counts = np.bincount(values.items, minlength=values.width)
    sums = np.bincount(values.items, residuals, values.width)
    scatter = np.bincount(values.items, residuals**2, values.width)
    # Two cells of one item agree, on average, by the variance of the offsets.
    between = max((sums**2 - scatter).sum(), 0) / (counts @ (counts - 1.0) + 20)
    doubt = between * factors.variances / (factors.variances + between * counts)
    loadings, uncertainty = factors.loadings.copy(), factors.uncertainty.copy()
    loadings[:, 0] += sums * doubt / factors.variances
    uncertainty[:, 0] += doubt
    return replace(factors, loadings=loadings, uncertainty=uncertainty)
