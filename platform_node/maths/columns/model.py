"""The model of a study with [columns]: how it is built, stored and asked."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from kinhash_protocol.study import Study
from platform_node.maths import clusters
from platform_node.maths.cells import Arrays, Cells, Floats, Integers, dense
from platform_node.maths.clusters import MeasuredCells
from platform_node.maths.columns import covariance, profiles
from platform_node.maths.columns.coordinates import Coordinates
from platform_node.maths.columns.embedding import Embedding
from platform_node.maths.columns.gaussian import Gaussian
from platform_node.maths.columns.layout import Layout
from platform_node.maths.columns.scale import Scale, measure
from platform_node.maths.model import Prediction
from platform_node.maths.private_sum import Budget, Rounds, Sum


def fit(study: Study, cells: Floats, budget: Budget, key: bytes) -> Rounds["ColumnModel"]:
    layout = Layout(study)
    total = yield Sum("records", np.array([float(len(cells))]), 1.0, 0.005)
    population = max(float(total[0]), 1.0)
    scale, spent = yield from measure(layout, cells, budget, 0.09)
    coordinates = Coordinates(layout, scale)
    points = coordinates.encode(cells)
    gaussian = yield from covariance.learn(coordinates, points, population, budget, 0.87 - spent)
    embedding = Embedding.choose(coordinates, gaussian, key)
    filled = coordinates.features(coordinates.standard(gaussian.fill(points)))
    found = yield from clusters.cluster_cells(
        embedding.of_cells(cells),
        partial(profiles.describe, layout, scale, cells, filled, budget, 0.04),
        population=population,
        scatter=sum(column.weight**2 for column in layout.columns),
        budget=budget,
        share=0.08,
        key=key,
        covariance=embedding.covariance,
    )
    return ColumnModel(population, scale, coordinates, gaussian, embedding, found, [])


@dataclass(frozen=True)
class ColumnModel:
    population: float
    scale: Scale
    coordinates: Coordinates
    gaussian: Gaussian
    embedding: Embedding
    cluster_cells: MeasuredCells
    notes: list[str]

    @property
    def dimensions(self) -> int:
        return int(self.embedding.projection.shape[1])

    @property
    def means(self) -> Floats:
        return self.scale.means[: self.coordinates.layout.width]

    @property
    def deviations(self) -> Floats:
        return self.scale.deviations[: self.coordinates.layout.width]

    def embed(self, cells: Cells) -> Floats:
        return self.embedding.of_cells(dense(cells))

    def calibrate(self, cells: Cells) -> Arrays:
        return {"widths": 1.645 * self.deviations}

    def estimate(self, cells: Cells, calibration: Arrays) -> Floats:
        at = self.coordinates
        return at.layout.valid(at.features(at.standard(self.gaussian.fill(at.encode(dense(cells))))))

    def predict(self, record: Cells, columns: Integers, calibration: Arrays) -> Prediction:
        features = self.coordinates.layout.features
        copies = np.repeat(dense(record).reshape(1, -1), len(columns), axis=0)
        copies[np.arange(len(columns)), columns] = np.nan
        expected = np.full(features.width, np.nan)
        for row, column in zip(self.estimate(copies, calibration), columns, strict=True):
            expected[features.span(column)] = row[features.span(column)]
        low, high = np.clip(expected + np.outer([-1, 1], calibration["widths"]), features.low, features.high)
        return Prediction(expected, low, high)

    def arrays(self) -> Arrays:
        return {
            "population": np.array([self.population]),
            **{f"scale_{name}": array for name, array in vars(self.scale).items()},
            "gaussian_mean": self.gaussian.mean,
            "gaussian_covariance": self.gaussian.covariance,
            "projection": self.embedding.projection,
            **self.cluster_cells.arrays(),
        }

    @classmethod
    def from_arrays(cls, study: Study, arrays: Arrays) -> "ColumnModel":
        scale = Scale(**{name[6:]: array for name, array in arrays.items() if name.startswith("scale_")})
        coordinates = Coordinates(Layout(study), scale)
        gaussian = Gaussian(arrays["gaussian_mean"], arrays["gaussian_covariance"])
        embedding = Embedding(coordinates, gaussian, arrays["projection"])
        found = MeasuredCells.from_arrays(arrays)
        return cls(float(arrays["population"][0]), scale, coordinates, gaussian, embedding, found, [])
