"""What a site adds to the shared factors from its own records. None of it leaves the site."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from platform_node.maths.cells import Arrays, Floats, Integers, SparseCells
from platform_node.maths.items.factors import Factors, Posterior, blocks
from platform_node.maths.items.sums import Clipping, evidence
from platform_node.maths.items.symmetric import unpack
from platform_node.maths.items.update import Prior, improve

_CELLS = 3_000_000  # more would cost time and add next to nothing
_TRIAL_CELLS = 30_000
_NORMAL = np.array([-1.645, 1.645])
_NORMAL_CELLS = 40  # the normal quantiles count as this many cells


@dataclass(frozen=True)
class Calibration:
    factors: Factors
    quantiles: Floats  # of held-out errors, in their deviations: at 5% and 95%

    @classmethod
    def of(cls, shared: Factors, values: SparseCells) -> Self:
        values = _sample(values, _CELLS)
        factors = _refine(shared, values) if len(values.items) else shared
        errors = np.concatenate(
            [_held_out_errors(factors, block) for block in blocks(_sample(values, _TRIAL_CELLS))]
        )
        own = len(errors) / (len(errors) + _NORMAL_CELLS)
        measured = np.quantile(errors, [0.05, 0.95]) if len(errors) else _NORMAL
        return cls(factors, own * measured + (1 - own) * _NORMAL)

    def arrays(self) -> Arrays:
        return {**self.factors.arrays(), "quantiles": self.quantiles}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(Factors.from_arrays(arrays), arrays["quantiles"])


def leverages(
    factors: Factors, posterior: Posterior, rows: Integers, items: Integers
) -> tuple[Floats, Floats]:
    """For some cells, the doubt about the record and about the item, in error variances."""
    loadings, positions = factors.loadings[items, 1:], posterior.positions[rows]
    record = np.vecdot(loadings, np.matvec(posterior.covariances[rows], loadings))
    item = np.vecdot(positions, np.matvec(unpack(factors.uncertainty[items]), positions))
    return record / factors.variances[items], item / factors.variances[items]


def _sample(values: SparseCells, cells: int) -> SparseCells:
    """Evenly spaced records with about this many cells in all."""
    return values[:: len(values.items) // cells + 1]


def _refine(shared: Factors, values: SparseCells) -> Factors:
    """Fit to the site's cells as far as noise kept them out of the totals, and as far as the site differs."""
    unheard = 1 - shared.influence
    factors, prior = shared, Prior(shared.loadings, unpack(shared.uncertainty))
    unclipped = Clipping(shared.rank + 1, cells=1e4 * values.width, slack=100)
    for _ in range(max(2, 20 // unclipped.size) if unheard.max() > 0.01 else 0):
        total = evidence(values, factors, unclipped)
        factors, prior = improve(factors, prior, total, unclipped, 0, np.ones(values.width), unheard)
    return _offset(factors, values)


def _offset(factors: Factors, values: SparseCells) -> Factors:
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


def _held_out_errors(factors: Factors, block: SparseCells) -> Floats:
    """What each cell's error would be, in its deviations, had neither its record nor its item seen it."""
    posterior = factors.posterior(block)
    record, item = leverages(factors, posterior, block.rows, block.items)
    kept = np.maximum((1 - record) * (1 - np.minimum(item * factors.influence[block.items], 0.9)), 0.01)
    residuals = factors.residuals(block, posterior.positions)
    return residuals / np.sqrt(kept * factors.variances[block.items])
