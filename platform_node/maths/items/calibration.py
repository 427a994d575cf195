"""What a site adds to the shared factors from its own records. None of it leaves the site."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from platform_node.maths.cells import Arrays, Floats, Integers, SparseCells
from platform_node.maths.columns.layout import blocks
from platform_node.maths.items.alone import add_offsets, fit_alone, refine
from platform_node.maths.items.factors import Factors, Posterior, batches
from platform_node.maths.items.symmetric import unpack
from platform_node.maths.randomness import Stream

_CELLS = 2_000_000  # more would cost time and add next to nothing
_RECORDS = 30_000
_TRIAL_CELLS = 30_000
_HIDDEN_CELLS = 5_000
_LEAST_CELLS = 50  # a site with fewer cannot judge a fit of its own
_NORMAL = np.array([-1.645, 1.645])
_NORMAL_CELLS = 40  # the normal quantiles count as this many cells
_PREFIXES = ("refined_", "alone_")


@dataclass(frozen=True)
class Calibration:
    """Estimates are a weighted mean over the fits."""

    fits: list[Factors]  # the shared factors, refined; and in a noisy build, those of this site alone
    weights: Floats
    quantiles: Floats  # of held-out errors, in their deviations: at 5% and 95%

    @classmethod
    def none(cls, shared: Factors) -> Self:
        return cls([shared], np.ones(1), _NORMAL)

    @classmethod
    def of(cls, shared: Factors, values: SparseCells, noisy: bool) -> Self:
        values = _sample(values, _CELLS)
        if not len(values.items):
            return cls.none(shared)
        if not noisy or len(values.items) < _LEAST_CELLS:
            fit = add_offsets(refine(shared, values) if noisy else shared, values)
            trial = np.hstack([_left_out(fit, batch) for batch in batches(_sample(values, _TRIAL_CELLS))])
            return cls([fit], np.ones(1), _quantiles(*trial))

        # Which fit is better can only be told from cells that neither has seen.
        share = min(0.15, _HIDDEN_CELLS / len(values.items))
        hide = Stream(bytes(32), "items/hidden").uniform(len(values.items)) < share
        kept, hidden = _only(values, ~hide), _only(values, hide)
        fits = _fits(shared, kept)
        trials = np.array([_hidden(fit, kept, hidden) for fit in fits])
        weights = _blend(trials[:, 0])
        quantiles = _quantiles(*np.tensordot(weights, trials, 1))
        return cls(_fits(shared, values) if share > 0.03 else fits, weights, quantiles)

    def estimate(self, values: SparseCells) -> Floats:
        """Records by items."""
        positions = [
            weight * fit.positions(values) for weight, fit in zip(self.weights, self.fits, strict=True)
        ]
        estimates: Floats = np.hstack(positions) @ np.hstack([fit.loadings for fit in self.fits]).T
        return estimates

    def predict(self, values: SparseCells, asked: SparseCells) -> Floats:
        """An estimate and the ends of its interval for each entry of `asked`, with its cell set aside."""
        expected, deviations = np.tensordot(
            self.weights, [_predict(fit, values, asked) for fit in self.fits], 1
        )
        answers: Floats = expected + np.outer([0, *self.quantiles], deviations)
        return answers

    def arrays(self) -> Arrays:
        arrays = {"weights": self.weights, "quantiles": self.quantiles}
        for prefix, fit in zip(_PREFIXES, self.fits, strict=False):
            arrays |= fit.arrays(prefix)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        fits = [Factors.from_arrays(arrays, prefix) for prefix in _PREFIXES[: len(arrays["weights"])]]
        return cls(fits, arrays["weights"], arrays["quantiles"])


def _blend(errors: Floats) -> Floats:
    """The weights of two fits with the least squared error, drawn towards halves where cells are few."""
    apart = errors[0] - errors[1]
    doubt = 3 * np.mean(errors**2, axis=1).min() + 1e-300
    second = np.clip((errors[0] @ apart + doubt / 2) / (apart @ apart + doubt), 0, 1)
    return np.array([1 - second, second])


def _quantiles(errors: Floats, deviations: Floats) -> Floats:
    measured = np.quantile(errors / deviations, [0.05, 0.95], method="weibull") if len(errors) else _NORMAL
    own = len(errors) / (len(errors) + _NORMAL_CELLS)
    quantiles: Floats = own * measured + (1 - own) * _NORMAL
    return quantiles


def _predict(factors: Factors, values: SparseCells, asked: SparseCells) -> Floats:
    """The estimate of each entry of `asked`, and its deviation."""
    parts, first = [], 0
    for batch in batches(values):
        wanted, first = asked[first : first + len(batch)], first + len(batch)
        posterior, rows, items = factors.posterior(batch), wanted.rows, wanted.items
        expected = wanted.values - factors.residuals(wanted, posterior.positions)
        doubt, item_doubt = _leverages(factors, posterior, rows, items)
        # Taking one cell out of a linear fit needs no new fit.
        places = rows * values.width + items, batch.rows * values.width + batch.items
        _, at, own = np.intersect1d(*places, assume_unique=True, return_indices=True)
        doubt[at] /= np.maximum(1 - doubt[at], 1e-9)
        expected[at] -= doubt[at] * (batch.values[own] - expected[at])
        parts.append([expected, np.sqrt(factors.variances[items] * (1 + doubt) * (1 + item_doubt))])
    return np.hstack(parts)


def _leverages(
    factors: Factors, posterior: Posterior, rows: Integers, items: Integers
) -> tuple[Floats, Floats]:
    """For some cells, the doubt about the record and about the item, in error variances."""
    record, item = np.empty((2, len(items)))
    for span in blocks(len(items), factors.loadings.shape[1] ** 2):
        loadings, positions = factors.loadings[items[span], 1:], posterior.positions[rows[span]]
        record[span] = np.vecdot(loadings, np.matvec(posterior.covariances[rows[span]], loadings))
        item[span] = np.vecdot(positions, np.matvec(unpack(factors.uncertainty[items[span]]), positions))
    return record / factors.variances[items], item / factors.variances[items]


def _sample(values: SparseCells, cells: int) -> SparseCells:
    """Evenly spaced records with cells: about this many cells in all, and not too many records."""
    rows = np.flatnonzero(np.diff(values.starts))
    return values[rows[:: max(len(values.items) // cells, len(rows) // _RECORDS) + 1]]


def _fits(shared: Factors, values: SparseCells) -> list[Factors]:
    return [add_offsets(refine(shared, values), values), fit_alone(values)]


def _hidden(factors: Factors, kept: SparseCells, hidden: SparseCells) -> Floats:
    """The error at each hidden cell, and its deviation."""
    rows = np.flatnonzero(np.diff(hidden.starts))
    posterior, cells = factors.posterior(kept[rows]), hidden[rows]
    record, item = _leverages(factors, posterior, cells.rows, cells.items)
    deviations = np.sqrt(factors.variances[cells.items] * (1 + record) * (1 + item))
    return np.array([factors.residuals(cells, posterior.positions), deviations])


def _only(values: SparseCells, chosen: NDArray[np.bool_]) -> SparseCells:
    starts = np.r_[0, np.cumsum(chosen)][values.starts]
    return SparseCells(starts, values.items[chosen], values.values[chosen], values.width)


def _left_out(factors: Factors, batch: SparseCells) -> Floats:
    """Each cell's error had neither its record nor its item seen it, and the deviation of that error."""
    posterior = factors.posterior(batch)
    record, item = _leverages(factors, posterior, batch.rows, batch.items)
    kept = np.maximum(1 - record - item * factors.influence[batch.items], (1 - record) / 4 + 1e-9)
    residuals = factors.residuals(batch, posterior.positions)
    return np.array([residuals / kept, np.sqrt(factors.variances[batch.items] / kept)])
