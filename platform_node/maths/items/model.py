"""The model of a study with [items]: how it is built, stored and asked."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol.study import Study
from platform_node.maths import clusters
from platform_node.maths.cells import Arrays, Cells, Floats, Integers, SparseCells
from platform_node.maths.clusters import MeasuredCells, Profiles
from platform_node.maths.columns.layout import Layout
from platform_node.maths.items.calibration import Calibration
from platform_node.maths.items.factors import Factors
from platform_node.maths.items.rounds import Plan, fit_factors
from platform_node.maths.items.symmetric import power
from platform_node.maths.items.units import CENSUS_SHARE, Units, find_units, take_census
from platform_node.maths.model import Prediction
from platform_node.maths.private_sum import Budget, Rounds, Sum

_SCATTER_SHARE = 0.005
_CLUSTER_SHARE = 0.07
_FURTHEST = 32.0  # in the embedding: eight deviations of a factor that carries all the variance


def fit(study: Study, cells: SparseCells, budget: Budget, key: bytes) -> Rounds["ItemModel"]:
    census = yield from take_census(cells)
    units, spent = yield from find_units(Layout(study), cells, census, budget)
    values = units.standardise(cells)
    plan = Plan.choose(
        census, cells.width, budget, 1 - spent - CENSUS_SHARE - _SCATTER_SHARE - _CLUSTER_SHARE
    )
    factors, counts = yield from fit_factors(values, plan, budget, key)

    own = factors.positions(values)[:, 1:]
    projection = yield from _projection(factors, counts, own, census.population, budget)
    positions = own @ projection
    found = yield from clusters.cluster_cells(
        positions,
        partial(_profiles, units, factors, projection),
        population=census.population,
        scatter=float(factors.rank),
        budget=budget,
        share=0.85 * _CLUSTER_SHARE,
        key=key,
        covariance=projection.T @ projection,
    )
    found = yield from clusters.count_members(
        found, positions[np.diff(cells.starts) > 0], study.privacy.min_group, budget, 0.15 * _CLUSTER_SHARE
    )
    influence = float(np.average(factors.influence, weights=counts))
    depth = census.active * census.cells / cells.width
    # Clipping has shrunk the counts, so they only divide up the cells that the census found.
    coverage = np.minimum(counts / counts.sum() * census.cells * census.active / census.population, 1)
    return ItemModel(census.population, influence, depth, coverage, units, factors, projection, found)


@dataclass(frozen=True)
class ItemModel:
    population: float
    influence: float  # the share of its weight that noise left a typical cell
    depth: float  # roughly how many records have an average item
    coverage: Floats
    units: Units
    factors: Factors
    projection: Floats  # from a record's factors to its embedding
    cluster_cells: MeasuredCells

    @property
    def dimensions(self) -> int:
        return self.factors.rank

    @property
    def notes(self) -> list[str]:
        if self.influence < 0.3:  # noise alone can pass for a fifth
            return [
                "This study has too few records for so many items at this epsilon: noise hides most of what "
                "the sites could tell each other. Estimates are shrunk towards averages and rest mainly on "
                "each site's own records, and matches and clusters are rough. More records, fewer items or "
                "a larger epsilon would help."
            ]
        if self.influence < 0.5:
            return [
                "Noise has shrunk the estimates for rare items towards the average of all items. Matches "
                "and clusters follow only the broadest differences between records, so they are rough."
            ]
        if self.depth < 5:
            return [
                "Most items have very few records, so estimates are shrunk towards the average of all items."
            ]
        return []

    @property
    def means(self) -> Floats:
        return self._description[0]

    @property
    def deviations(self) -> Floats:
        return self._description[1]

    def embed(self, cells: Cells) -> Floats:
        positions = self.factors.positions(self.units.standardise(cells))
        return np.clip(positions[:, 1:] @ self.projection, -_FURTHEST, _FURTHEST).astype(np.float32)

    def features_at(self, places: Floats) -> Floats:
        return _features_at(self.units, self.factors, self.projection, places)

    def calibrate(self, cells: Cells) -> Arrays:
        values = self.units.standardise(cells)
        return Calibration.of(self.factors, values, noisy=self.influence < 0.9).arrays()

    def calibration_is_current(self, calibration: Arrays) -> bool:
        return "weights" in calibration

    def estimate(self, cells: Cells, calibration: Arrays) -> Floats:
        """On a log scale, the estimate is the median."""
        expected = self._adjusted(calibration).estimate(self.units.standardise(cells))
        return self.units.layout.valid(self.units.restore(expected))

    def predict(self, cells: Cells, columns: NDArray[np.bool_], calibration: Arrays) -> Prediction:
        values, layout = self.units.standardise(cells), self.units.layout
        rows, items = np.nonzero(columns)
        asked = SparseCells.from_entries(rows, items, np.zeros(len(rows)), (len(values), values.width))
        own = self.units.restore(self._adjusted(calibration).predict(values, asked))
        federation = self.units.restore(self._adjusted({}).predict(values, asked)[0])
        expected, found = layout.valid(own[0], items), np.full((4, *columns.shape), np.nan)
        found[:, rows, items] = (
            expected,
            *layout.interval(items, expected, *own[1:]),
            layout.valid(federation, items),
        )
        return Prediction(*found)

    def drift(self, cells: Cells) -> Floats:
        values, loadings = self.units.standardise(cells), self.factors.loadings
        sums = np.bincount(values.items, values.values - loadings[values.items, 0], values.width)
        means = sums / np.maximum(np.bincount(values.items, minlength=values.width), 1)
        distances: Floats = np.abs(means) / np.sqrt(
            self.factors.variances + (loadings[:, 1:] ** 2).sum(axis=1)
        )
        return distances

    def _adjusted(self, calibration: Arrays) -> Calibration:
        return Calibration.from_arrays(calibration) if calibration else Calibration.none(self.factors)

    def arrays(self) -> Arrays:
        numbers = {
            "population": self.population,
            "typical_influence": self.influence,
            "depth": self.depth,
            "centre": self.units.centre,
            "spread": self.units.spread,
        }
        return {
            **{name: np.array([number]) for name, number in numbers.items()},
            **self.factors.arrays(),
            "coverage": self.coverage,
            "projection": self.projection,
            **self.cluster_cells.arrays(),
        }

    @classmethod
    def from_arrays(cls, study: Study, arrays: Arrays) -> Self:
        names = "population", "typical_influence", "depth", "centre", "spread"
        population, influence, depth, centre, spread = (float(arrays[name][0]) for name in names)
        units, found = Units(Layout(study), centre, spread), MeasuredCells.from_arrays(arrays)
        factors = Factors.from_arrays(arrays)
        coverage = arrays.get("coverage", np.ones(len(factors.loadings)))  # version 0.1.0 stored none
        return cls(population, influence, depth, coverage, units, factors, arrays["projection"], found)

    @cached_property
    def _description(self) -> tuple[Floats, Floats]:
        loadings = self.factors.loadings
        means, deviations = self.units.describe(
            loadings[:, 0], self.factors.variances + (loadings[:, 1:] ** 2).sum(axis=1)
        )
        # A bell curve misses a far group, but people differ at least as much as their cells do.
        cells = self.cluster_cells
        between = np.average((cells.profiles - means) ** 2, axis=0, weights=cells.sizes)
        return means, np.maximum(deviations, np.sqrt(between))


def _projection(
    factors: Factors, counts: Floats, own: Floats, population: float, budget: Budget
) -> Rounds[Floats]:
    """Distances after this are distances between estimates, over the items that records really have."""
    loadings = factors.loadings[:, 1:]
    gram = loadings.T @ (loadings * (counts / counts.sum())[:, None]) + 1e-12 * np.eye(factors.rank)
    projection = power(gram / np.trace(gram), 0.5, 1e-4)
    # A record's squared length is 1 on average, or less if it has few cells. It is cut to 5.
    squares = np.minimum(((own @ projection) ** 2).sum(axis=1), 5)
    total = yield Sum("scatter", np.array([squares.sum()]), 5.0, _SCATTER_SHARE)
    doubt = (3 * budget.noise(5.0, _SCATTER_SHARE)) ** 2
    scatter = np.clip((total[0] * population + 0.7 * doubt) / (population**2 + doubt), 0.02, 2)
    return projection * math.sqrt(factors.rank / scatter)


def _features_at(units: Units, factors: Factors, projection: Floats, places: Floats) -> Floats:
    expected = factors.loadings[:, 0] + np.linalg.solve(projection, places.T).T @ factors.loadings[:, 1:].T
    return units.describe(expected, factors.variances)[0]


def _profiles(
    units: Units, factors: Factors, projection: Floats, _members: Integers, sizes: Floats, centres: Floats
) -> Rounds[Profiles]:
    """What the model expects at each cell's centre. This asks for no sum."""
    yield from ()
    means = _features_at(units, factors, projection, centres).astype(np.float32)
    layout = units.layout
    return Profiles(means, sizes[:, None], layout.low, layout.high, layout.category)
