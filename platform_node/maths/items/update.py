"""From a round's total to better factors. Every site does this alike, and it reads no record.

Noise is treated as one more source of error, so whatever it could explain is shrunk towards what all
items have in common.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from platform_node.maths.cells import Floats
from platform_node.maths.items.factors import Factors
from platform_node.maths.items.sums import Clipping, Evidence
from platform_node.maths.items.symmetric import outer, pack, power

_TINY = 1e-9
_LEAST_SPREAD = 1e-6
_LEAST_VARIANCE = 1e-3  # of an item's error; data that factors explain exactly would drive it to zero
_VARIANCE_CELLS = 30  # an item's own error variance counts for half at this many cells
_CURVATURE_SPREAD = 0.25  # how far an item's records are taken to differ from all records
_PRIOR_ITEMS = 2.0  # the last prior counts as this many well-measured items


@dataclass(frozen=True)
class Prior:
    """The distribution of loadings before a step: one for all items, or one for each."""

    mean: Floats
    covariance: Floats

    @classmethod
    def first(cls) -> Self:
        """Items and records each explain a share of the variance, and the one factor is a record's level."""
        return cls(np.array([0.0, 0.45]), np.diag([0.25, 0.02]))

    def factors(self, width: int) -> Factors:
        """What is known about items before any sum."""
        rows = (width, 1)
        loadings, uncertainty = np.tile(self.mean, rows), np.tile(pack(self.covariance), rows)
        return Factors(loadings, uncertainty, np.full(width, 0.8), np.zeros(width))


def shrink_counts(counts: Floats, noise: float) -> Floats:
    """Noisy counts per item, drawn towards their mean as far as noise explains their spread."""
    signal = max(counts.var() - noise**2, 0)
    shrunk: Floats = counts.mean() + (counts - counts.mean()) * signal / (signal + noise**2 + _TINY)
    return np.maximum(shrunk, noise / 10 + _TINY)


def improve(
    factors: Factors,
    prior: Prior,
    total: Floats,
    clipping: Clipping,
    noise: float,
    counts: Floats,
    unheard: Floats | float = 1.0,
) -> tuple[Factors, Prior]:
    """One Newton step for every item.

    `noise` is that of the total, `counts` say how common each item is, and `unheard` is the share of
    each item's evidence that the prior does not hold already.
    """
    evidence, units = clipping.read(total), clipping.units
    curvature = _curvature(evidence.curvature, noise * units.curvature, counts)
    cells = np.maximum(np.trace(curvature, axis1=1, axis2=2) / clipping.size, _TINY)
    people, weights, errors = evidence.overall
    doubt = noise * units.overall
    weight = np.clip((weights + 3 * doubt + _TINY) / (max(people, 0) + 3 * doubt + _TINY), 0.05, 1)
    trust = 1 / (weight + (noise * units.gradient) ** 2 / cells)

    precision = curvature * (unheard * trust / factors.variances)[:, None, None]
    pull = np.matvec(precision, factors.loadings)
    pull += evidence.gradient * (unheard * trust / np.sqrt(factors.variances))[:, None]
    # Small matrices are cheap to solve again, and noisy builds have small ones and few rounds.
    for _ in range(max(1, 20 // clipping.size) if noise else 1):
        inverse = np.linalg.inv(prior.covariance)
        covariance = np.linalg.inv(inverse + precision)
        loadings = np.matvec(covariance, pull + np.matvec(inverse, prior.mean))
        prior = _refit(prior, inverse, loadings, covariance)

    influence = trust * weight
    people = max(people, 0) + _VARIANCE_CELLS / clipping.cells
    overall = errors * people / (people**2 + (4 * doubt) ** 2)
    fitted = influence * weight * np.einsum("nij,nij->n", precision, covariance)
    variances = _variances(factors, evidence, curvature[:, 0, 0], fitted, overall, noise * units.errors)

    turn = _standardiser(evidence.moments, noise * units.moments)
    improved = Factors(loadings @ turn, pack(turn.T @ covariance @ turn), variances, influence)
    return improved, Prior(prior.mean @ turn, turn.T @ prior.covariance @ turn)


def _curvature(measured: Floats, noise: float, counts: Floats) -> Floats:
    """Each item's curvature: its own where noise allows, and otherwise that of all items, at its count."""
    size = measured.shape[-1]
    if noise:
        doubt = (5 * noise) ** 2
        common = (np.tensordot(counts, measured, 1) + doubt * np.eye(size)) / (counts @ counts + doubt)
        own = 1 / (1 + (noise / (_CURVATURE_SPREAD * counts)) ** 2)[:, None, None]
        per_cell = own * measured / counts[:, None, None] + (1 - own) * common
        return power(per_cell, 1, 0.2) * counts[:, None, None]
    # Fixed-point rounding must not leave a negative curvature.
    return measured + np.eye(size) * 1e-3


def _refit(prior: Prior, inverse: Floats, loadings: Floats, covariance: Floats) -> Prior:
    """MacKay's fixed point, which unlike EM is not slowed by the many items that say next to nothing."""
    if shared := inverse.ndim == 2:
        typical = prior.covariance
        learned = len(loadings) * inverse - inverse @ covariance.sum(axis=0) @ inverse
    else:
        typical = prior.covariance.mean(axis=0)
        learned = (inverse - inverse @ covariance @ inverse).sum(axis=0)
    root, pseudo = power(typical, 0.5, _TINY), _PRIOR_ITEMS * np.eye(len(typical))
    offsets = np.matvec(inverse, loadings - prior.mean) @ root
    scale = power(root @ learned @ root + pseudo, -0.5, _PRIOR_ITEMS)
    # One site's records can show that the shared loadings are further off than thought, but not nearer.
    spread = power(scale @ (offsets.T @ offsets + pseudo) @ scale, 0.5, 0.01 if shared else 1.0)
    stretch = root @ spread @ power(typical, -0.5, _TINY)
    mean = prior.mean + root @ scale @ scale @ offsets.sum(axis=0)
    return Prior(mean, stretch @ prior.covariance @ stretch.T + _LEAST_SPREAD * np.eye(len(typical)))


def _variances(
    factors: Factors, evidence: Evidence[Floats], cells: Floats, fitted: Floats, overall: float, noise: float
) -> Floats:
    """Each item's error variance, drawn towards that of all items. `fitted` counts cells spent on the fit."""
    used = fitted / (cells + _TINY)
    common = np.average(factors.variances, weights=cells) * np.clip(
        1 + overall + np.average(used, weights=cells), 0.25, 4
    )
    own: Floats = factors.variances * (1 + evidence.errors / cells + used)
    share = cells / (cells + _VARIANCE_CELLS * (1 + noise**2 / (2 * cells)))
    variances: Floats = np.maximum(common + share * (own - common), max(common / 10, _LEAST_VARIANCE))
    return variances


def _standardiser(moments: Floats, noise: float) -> Floats:
    """The change of loadings after which records' factors are standard normal again. It speeds EM up."""
    doubt = 10 * noise + 1
    moments = moments + doubt * np.eye(len(moments))
    moments = moments / max(moments[0, 0], doubt)
    turn = np.eye(len(moments))
    turn[1:, 0] = moments[1:, 0]
    turn[1:, 1:] = power(moments[1:, 1:] - outer(moments[1:, 0]), 0.5, 0.1)
    return turn
