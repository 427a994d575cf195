"""The model of a study with [columns]: how it is built, stored and asked."""

import math
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol.study import Study
from platform_node.maths import clusters
from platform_node.maths.cells import Arrays, Cells, Floats, Integers, dense
from platform_node.maths.clusters import MeasuredCells
from platform_node.maths.columns import corrections, covariance, profiles
from platform_node.maths.columns.alone import Alone, differs
from platform_node.maths.columns.calibration import Calibration, calibrate
from platform_node.maths.columns.coordinates import Coordinates
from platform_node.maths.columns.corrections import Corrections
from platform_node.maths.columns.embedding import Embedding
from platform_node.maths.columns.gaussian import Gaussian
from platform_node.maths.columns.layout import Layout
from platform_node.maths.columns.notes import notes_on
from platform_node.maths.columns.sampling import sample
from platform_node.maths.columns.scale import Scale, measure
from platform_node.maths.model import Prediction
from platform_node.maths.private_sum import Budget, Rounds, Sum

ENOUGH = 100_000  # records over all sites, beyond which a sample does as well. More, if noise is strong.
_CALIBRATION_RECORDS = 10_000
_CALIBRATION_WORK = 1e9  # multiplications
_BLURRED = 0.02  # from this blur on, every site fits a Gaussian of its own as well
_ALONE_RECORDS = 4_000
_RECORDS_PER_ENTRY = 28
_Part = TypeVar("_Part", Scale, Corrections, Calibration, Alone)


def fit(study: Study, cells: Floats, budget: Budget, key: bytes) -> Rounds["ColumnModel"]:
    layout = Layout(study)
    # A record adds 1.
    total = yield Sum("records", np.array([float(len(cells))]), 1.0, 0.005)
    population = max(float(total[0]), 1.0)
    noise = budget.noise(1.0, 1.0)
    rate = min(ENOUGH * max(1, noise * max(1, layout.width / 32) ** 1.5) / population, 1)
    # A count that is lost in noise must not be taken for a small one, or it would magnify later noise.
    cells, sampled = sample(cells, rate, key), max(population * rate, 2 * budget.noise(1.0, 0.005))

    scaling = 0.1 if sampled > 500 * noise * math.sqrt(len(layout.columns)) else 0.18
    scale, spent = yield from measure(layout, cells, sampled, budget, scaling)
    coordinates = Coordinates(layout, scale)
    clustering = 0.12 if sampled > 3000 * noise else 0.3
    left = 0.995 - spent - clustering
    haze = covariance.blur(coordinates, sampled, budget, left)
    if noise:
        # With few records for each entry, a covariance shows who is in it. So some budget stays unspent.
        left *= min(max(sampled / (_RECORDS_PER_ENTRY * math.comb(coordinates.width + 1, 2)), 0.2), 1)
    # Corrections are worth their share only once the covariance is well known.
    rough = covariance.blur(coordinates, sampled, budget, left)
    correctable = len(layout.columns) > 1 and layout.width <= corrections.WIDEST and sampled >= 100
    correcting = left * (0.6 if rough < 0.04 else 0.3 if rough < 0.1 else 0) * correctable
    gaussian = yield from covariance.learn(coordinates, cells, sampled, budget, left - correcting)
    corrected = Corrections.none(layout.width)
    if correcting:
        corrected = yield from corrections.learn(
            coordinates, gaussian, cells, sampled, budget, correcting, key
        )

    embedding = Embedding.choose(coordinates, gaussian, key)
    positions = embedding.of_cells(cells)
    found = yield from clusters.cluster_cells(
        positions,
        partial(profiles.describe, embedding, scale, cells, budget, 0.25 * clustering),
        population=sampled,
        scatter=float(np.float32(np.trace(embedding.covariance))),
        budget=budget,
        share=0.6 * clustering,
        key=key,
        covariance=embedding.covariance,
    )
    found = yield from clusters.count_members(
        found, positions[layout.matchable(cells)], study.privacy.min_group, budget, 0.15 * clustering, rate
    )
    return ColumnModel(population, haze, scale, coordinates, gaussian, corrected, embedding, found)


@dataclass(frozen=True)
class ColumnModel:
    population: float
    blur: float  # see `covariance.blur`
    scale: Scale
    coordinates: Coordinates
    gaussian: Gaussian
    corrections: Corrections
    embedding: Embedding
    cluster_cells: MeasuredCells

    @property
    def dimensions(self) -> int:
        return int(self.embedding.projection.shape[1])

    @property
    def means(self) -> Floats:
        layout = self.coordinates.layout
        return np.clip(self.scale.means[: layout.width], layout.low, layout.high)

    @property
    def deviations(self) -> Floats:
        return self.scale.deviations[: self.coordinates.layout.width]

    @property
    def coverage(self) -> Floats:
        # The counts are those of a sample in a large study, so the fullest column stands for all records.
        counts = self.scale.counts[: self.coordinates.layout.width]
        return counts / max(float(counts.max()), 1)

    @cached_property
    def notes(self) -> list[str]:
        return notes_on(self.coordinates, self.scale, self.population, self.blur)

    def embed(self, cells: Cells) -> Floats:
        return self.embedding.of_cells(dense(cells))

    def features_at(self, places: Floats) -> Floats:
        return self.embedding.features_at(places)

    def calibrate(self, cells: Cells) -> Arrays:
        at, cells = self.coordinates, dense(cells)
        blurred = self.blur > _BLURRED
        cells = cells[_spaced(len(cells), _ALONE_RECORDS if blurred else _CALIBRATION_RECORDS)]
        # The truth is left unclipped, so that a site's own mean comes through even if noise spoilt the scale.
        points = at.encode(cells, math.inf)
        gaps = (np.isnan(points).sum(axis=1) ** 2.0).sum() / max(len(points), 1)
        work = at.width * (at.width + gaps) + (np.diff(at.starts) ** 3).sum()
        rows = _spaced(len(points), max(int(_CALIBRATION_WORK / work), 100))
        actual, (expected, spreads) = at.standard(points[rows]), self._hold_out(at.encode(cells[rows]))
        alone = Alone.none()
        if blurred or differs(at.layout.column_of, actual, expected):
            judges = min(500, max(int(_CALIBRATION_WORK / work) // 4, 25))
            alone = Alone.fit(at, self.gaussian, points, _spaced(len(points), judges))
        doubt = at.per_feature(1 / np.diag(self.gaussian.precision))
        found = calibrate(
            at, doubt, self.blur, actual, expected, spreads, at.standard(alone.left_out(points[rows]))
        )
        return _stored("site", found) | _stored("alone", alone if found.blend.any() else Alone.none())

    def calibration_is_current(self, calibration: Arrays) -> bool:
        return "site_slopes" in calibration

    def estimate(self, cells: Cells, calibration: Arrays) -> Floats:
        cells = dense(cells)
        return self.predict(cells, np.isnan(cells), calibration).expected

    def predict(self, cells: Cells, columns: NDArray[np.bool_], calibration: Arrays) -> Prediction:
        at, layout = self.coordinates, self.coordinates.layout
        cells = np.where(layout.is_outcome, np.nan, dense(cells))
        calibration = calibration or self.calibrate(cells[:0])
        own, alone = _restored("site", Calibration, calibration), _restored("alone", Alone, calibration)
        shared, spreads = self._hold_out(at.encode(cells))
        local = at.standard(alone.hold_out(at.encode(cells, math.inf))) if own.blend.any() else 0
        standard = own.adjust(shared, local)
        expected = layout.valid(at.features(standard, own.smear))
        centre = np.clip(standard, at.low, at.high)
        ends = at.features(centre - spreads * own.below), at.features(centre + spreads * own.above)
        asked = columns[:, layout.column_of]
        asked[:, own.blank] = False
        parts = expected, *layout.interval(expected, *ends), layout.valid(at.features(shared))
        return Prediction(*(np.where(asked, part, np.nan) for part in parts))

    def drift(self, cells: Cells) -> Floats:
        at, cells = self.coordinates, dense(cells)
        points = at.encode(cells[_spaced(len(cells), ENOUGH)])
        means = np.nansum(points, axis=0) / np.maximum(np.count_nonzero(~np.isnan(points), axis=0), 1)
        distances: Floats = np.sqrt(np.add.reduceat(means**2, at.starts[:-1]))
        return distances

    def _hold_out(self, points: Floats) -> tuple[Floats, Floats]:
        """The shared estimate of each standard feature from the record's other columns, and its spread."""
        at = self.coordinates
        expected, variances = self.gaussian.hold_out(points, at.starts)
        return self.corrections.apply(at.standard(expected), points), np.sqrt(at.per_feature(variances))

    def arrays(self) -> Arrays:
        return {
            "population": np.array([self.population]),
            "blur": np.array([self.blur]),
            **_stored("scale", self.scale),
            "gaussian_mean": self.gaussian.mean,
            "gaussian_covariance": self.gaussian.covariance,
            **_stored("correction", self.corrections),
            "projection": self.embedding.projection,
            **self.cluster_cells.arrays(),
        }

    @classmethod
    def from_arrays(cls, study: Study, arrays: Arrays) -> "ColumnModel":
        arrays = {name: np.asarray(array) for name, array in arrays.items()}  # np.memmap slows small sums
        scale = _restored("scale", Scale, arrays)
        coordinates = Coordinates(Layout(study), scale)
        gaussian = Gaussian.of(arrays["gaussian_mean"], arrays["gaussian_covariance"])
        return cls(
            float(arrays["population"][0]),
            float(arrays["blur"][0]),
            scale,
            coordinates,
            gaussian,
            _restored("correction", Corrections, arrays),
            Embedding(coordinates, gaussian, arrays["projection"]),
            MeasuredCells.from_arrays(arrays),
        )


def _stored(prefix: str, part: Any) -> Arrays:
    return {f"{prefix}_{field.name}": getattr(part, field.name) for field in fields(part)}


def _restored(prefix: str, kind: type[_Part], arrays: Arrays) -> _Part:
    return kind(*(np.asarray(arrays[f"{prefix}_{field.name}"]) for field in fields(kind)))


def _spaced(count: int, most: int) -> Integers:
    """Up to `most` rows from all over a table, at uneven steps in case the table has a rhythm."""
    if count <= most:
        return np.arange(count)
    steps = np.arange(most)
    return np.unique(((steps + steps * math.sqrt(2) % 1) * (count / most)).astype(np.intp))
