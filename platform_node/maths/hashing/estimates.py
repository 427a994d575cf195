"""How far another site's closest patients are likely to be, from its noisy counts, and the best k of all."""

import math
from dataclasses import dataclass

import numpy as np

from platform_node.maths.cells import Arrays, Floats, Integers
from platform_node.maths.hashing.own_search import OwnSearch
from platform_node.maths.hashing.tree import Tree

EXTRA = 10  # own distances beyond k that the estimates can use
_STEP = math.log(1.02)


@dataclass(frozen=True)
class Estimator:
    tree: Tree
    counts: Floats
    slope: float
    unusual: float

    @classmethod
    def calibrate(cls, tree: Tree, own_search: OwnSearch) -> "Estimator":
        real = own_search.rows.ravel() >= 0
        points = own_search.points.reshape(len(real), -1)[:, :-1]
        counts = np.bincount(tree.buckets(points)[real], minlength=tree.size).astype(np.float32)
        if real.sum() < 30:
            return cls(tree, counts, 1 / points.shape[1], math.inf)
        trials = np.flatnonzero(real)[:: -(-real.sum() // 500)]
        _, distances = own_search.nearest(points[trials], 20, own_search.rows.take(trials))
        logs = np.log(distances + 0.02 * tree.typical_distance).mean(axis=0)
        slope = np.polyfit(np.log(np.arange(20) + 0.55), logs, 1)[0]
        return cls(tree, counts, float(slope), float(np.quantile(distances[:, 0], 0.99)))

    def region(self, first_bucket: int, counts: Integers) -> "Region":
        span = slice(first_bucket, first_bucket + counts.shape[1])
        both = np.vstack([self.counts[span], counts]).astype(np.float32)
        return Region(self, self.tree.centres[span], float(self.tree.spreads[span].mean()), both)

    def arrays(self) -> Arrays:
        return {"counts": self.counts, "fit": np.array([self.slope, self.unusual])}

    @classmethod
    def from_arrays(cls, tree: Tree, arrays: Arrays) -> "Estimator":
        return cls(tree, np.asarray(arrays["counts"]), *arrays["fit"].tolist())


@dataclass(frozen=True)
class Region:
    estimator: Estimator
    centres: Floats
    spread: float
    counts: Floats

    def distances(self, positions: Floats, k: int, own: Floats) -> Floats:
        """Patients by other sites by k, ascending, and infinite past a site's people."""
        squares = np.vecdot(self.centres, self.centres) - 2 * positions @ self.centres.T
        weights = np.exp((squares.min(axis=1, keepdims=True) - squares) / (0.3 * self.spread))
        near = weights @ self.counts.T / weights.sum(axis=1, keepdims=True) + 0.3
        slope, known = self.estimator.slope, np.isfinite(own)
        scales = np.where(known, own, 0) / ((np.arange(own.shape[1]) + 0.55) / near[:, :1]) ** slope
        scale = (scales.sum(axis=1) + 0.01 * math.sqrt(self.spread)) / (known.sum(axis=1) + 0.01)
        found = scale[:, None, None] * ((np.arange(k) + 0.55) / near[:, 1:, None]) ** slope
        return np.where(np.arange(k) < self.counts[1:].sum(axis=1)[:, None], found, np.inf)


def coarse(distances: Floats) -> Floats:
    """Distances in steps of 2%, as an exact search gives them to other sites."""
    rounded: Floats = np.where(distances < 1e-20, 0, np.exp(_steps(distances) * _STEP))
    return rounded


def best(own: Floats, others: Floats, k: int, tie_seed: int) -> tuple[Integers, Integers, Floats]:
    """The k closest of this site's distances (patients by any) and the others' (patients by sites by k).

    Returns owners, ranks and distances, each patients by k. Owner 0 is this site, 1 + i the i-th other, and
    -1 is nobody. A rank counts from 0 within its site. All are compared in steps of 2%, so that rounding
    favours neither side, and ties are dealt out to the sites in turn, from one that the seed picks.
    """
    patients, sites = len(own), 1 + others.shape[1]
    distances = np.full((patients, sites, k), np.inf)
    distances[:, 0, : own.shape[1]], distances[:, 1:, : others.shape[2]] = own[:, :k], others[:, :, :k]
    each = np.arange(patients)[:, None]
    turns = (np.arange(sites) + each + tie_seed % sites) % sites
    keys = _steps(distances) * (sites * k) + (turns[:, :, None] + np.arange(0, sites * k, sites))
    chosen = keys.reshape(patients, sites * k).argsort(axis=1)[:, :k]
    distances = distances.reshape(patients, sites * k)[each, chosen]
    order = each, distances.argsort(axis=1, kind="stable")
    (owners, ranks), distances = np.divmod(chosen[order], k), distances[order]
    owners[distances == np.inf] = -1
    return owners, ranks, distances


def _steps(distances: Floats) -> Floats:
    steps: Floats = np.rint(np.log(np.maximum(distances, 1e-20, dtype=np.float64)) / _STEP)
    return steps
