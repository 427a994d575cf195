"""What a site sums over its records for the factors, each with its clipping.

Every function here returns a sum to which one record adds a vector of length at most 1. That vector depends
on the record's own cells and on shared values alone.
"""

import math
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from platform_node.maths.cells import Floats, SparseCells
from platform_node.maths.items.factors import Factors, batches, matrix, per_record
from platform_node.maths.items.symmetric import pack, unpack

# How a record's length of 1 is divided in a fitting round.
_PER_ITEM, _OVERALL = math.sqrt(0.97), math.sqrt(0.03)
# Curvature and errors only set how far to step, so they get less of it than the gradient.
_CURVATURE, _ERRORS = 0.35, 0.15
_ERROR_CAP = 25.0  # in variances


def _weights(lengths: Floats, bound: float) -> Floats:
    """The largest weights, up to 1, that keep vectors of these lengths within the bound."""
    return bound / np.maximum(lengths, bound)


def counts(cells: SparseCells, bound: float) -> Floats:
    """Per item, how many records have it. A record of n cells has length sqrt(n), cut to `bound`."""
    weights = _weights(np.sqrt(np.diff(cells.starts)), bound) / bound
    return np.bincount(cells.items, weights[cells.rows], cells.width).astype(np.float64)


def directions(residuals: SparseCells, basis: Floats, bound: float, reach: float) -> Floats:
    """One step of subspace iteration: each record's residuals times its scores on `basis`.

    The length of an outer product is the product of two lengths. Residuals are cut to `bound`, and
    scores to `reach`.
    """
    total = np.zeros(basis.shape)
    for batch in batches(residuals):
        rows = matrix(batch, batch.values)
        scores = rows @ basis / np.sqrt(np.maximum(np.diff(batch.starts), 1))[:, None]
        weights = _weights(np.sqrt(per_record(batch, batch.values**2)), bound) / bound
        weights *= _weights(np.linalg.norm(scores, axis=1), reach) / reach
        total += rows.T @ (scores * weights[:, None])
    return total


_Part = TypeVar("_Part", Floats, float)


@dataclass(frozen=True)
class Evidence(Generic[_Part]):
    """Weighted sums for one Newton step on each item's loadings. Errors are in the item's own deviations."""

    gradient: _Part  # per item: error times position
    curvature: _Part  # per item: position times position; the first entry counts its cells
    errors: _Part  # per item: squared error, less the 1 that is expected
    moments: _Part  # over records: position times position; the first entry counts them
    overall: _Part  # over records, by their weighted cells: 1, the weight, and the mean of `errors`


@dataclass(frozen=True)
class Clipping:
    """The bounds of a fitting round, and the layout of its sum: a row per item, then one for all records."""

    size: int  # of a position
    cells: float  # a typical record with up to this many cells keeps its full weight
    slack: float  # how far beyond the typical a record's moments may lie

    @property
    def bound(self) -> float:
        return math.sqrt(self.cells * self.size)

    @property
    def curvature(self) -> float:
        return _CURVATURE / math.sqrt(self.size)

    @property
    def units(self) -> Evidence[float]:
        """What one unit of the sum stands for in each part, which turns its noise into theirs."""
        item = self.bound / _PER_ITEM
        overall = math.sqrt(2) / _OVERALL
        return Evidence(
            item, item / self.curvature, item / _ERRORS, overall * self.slack * self.size, overall * 3
        )

    def read(self, total: Floats) -> Evidence[Floats]:
        size, units = self.size, self.units
        items, last = total[:-1], total[-1]
        return Evidence(
            items[:, :size] * units.gradient,
            unpack(items[:, size + 1 :] * units.curvature),
            items[:, size] * units.errors,
            unpack(last[size + 1 :] * units.moments),
            last[:3] * units.overall,
        )


def evidence(cells: SparseCells, factors: Factors, clipping: Clipping) -> Floats:
    """One fitting round. Gradient and curvature share a record's weight, so clipping shrinks nothing."""
    size, units = clipping.size, clipping.units
    deviations = np.sqrt(factors.variances)
    scaled = factors.loadings / deviations[:, None]
    total = np.zeros((cells.width + 1, size + 1 + size * (size + 1) // 2))
    for batch in batches(cells):
        posterior = factors.posterior(batch)
        positions, covariances = posterior.positions, posterior.covariances
        moments, sizes = pack(posterior.moments), np.diff(batch.starts)
        residuals = factors.residuals(batch, positions) / deviations[batch.items]
        fitted = (factors.rank - np.trace(covariances, axis1=1, axis2=2)) / np.maximum(sizes, 1)
        errors = np.minimum(residuals**2 + np.repeat(fitted, sizes), _ERROR_CAP) - 1

        # A cell's gradient is residual * position - covariance @ loadings. Its squares add up to the
        # three terms below, or to less where `gram` is more than the sum of the loadings squared.
        pull = matrix(batch, residuals) @ scaled[:, 1:]
        squares = per_record(batch, residuals**2) * np.vecdot(positions, positions)
        squares -= 2 * np.vecdot(positions[:, 1:], np.matvec(covariances, pull))
        squares += np.einsum("rij,rij->r", covariances @ posterior.gram[:, 1:, 1:], covariances)
        squares += clipping.curvature**2 * sizes * np.vecdot(moments, moments)
        squares += _ERRORS**2 * per_record(batch, errors**2)
        weights = _weights(np.sqrt(np.maximum(squares, 0)), clipping.bound)

        curvature = matrix(batch).T @ (moments * weights[:, None])
        values = matrix(batch, batch.values / deviations[batch.items])
        gradient = values.T @ (positions * weights[:, None]) - np.matvec(unpack(curvature), scaled)
        total[:-1, :size] += gradient / units.gradient
        total[:-1, size] += matrix(batch, errors).T @ weights / units.errors
        total[:-1, size + 1 :] += curvature / units.curvature

        # The last row has two parts, each cut to _OVERALL / sqrt(2).
        kept = (sizes > 0) * _weights(np.linalg.norm(moments, axis=1), clipping.slack * size)
        total[-1, size + 1 :] += kept @ moments / units.moments
        mean_errors = per_record(batch, errors) / np.maximum(sizes, 1)
        overall = np.column_stack([np.ones(len(batch)), weights, mean_errors])
        overall *= (sizes * weights / clipping.cells)[:, None]
        total[-1, :3] += _weights(np.linalg.norm(overall, axis=1), 3) @ overall / units.overall
    return total
