"""The model of a study with [columns]: how it is built, stored and asked."""

import math
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol.study import Study
from platform_node.maths import clusters
from platform_node.maths.cells import Arrays, Cells, Floats, dense
from platform_node.maths.clusters import MeasuredCells
from platform_node.maths.columns import covariance, curves, profiles
from platform_node.maths.columns.calibration import RECORDS, Calibration
from platform_node.maths.columns.coordinates import Coordinates
from platform_node.maths.columns.embedding import Embedding
from platform_node.maths.columns.gaussian import Gaussian
from platform_node.maths.columns.layout import Layout
from platform_node.maths.columns.notes import notes_on
from platform_node.maths.columns.predictor import Predictor
from platform_node.maths.columns.sampling import sample
from platform_node.maths.columns.scale import Scale, measure
from platform_node.maths.columns.shared import SharedEstimator
from platform_node.maths.columns.tails import measure_tails
from platform_node.maths.model import Prediction
from platform_node.maths.private_sum import Budget, Rounds, Sum
from platform_node.maths.randomness import Stream

ENOUGH = 100_000  # records over all sites, beyond which a sample does as well. More, if noise is strong.
_CALIBRATION_FORM = 3  # raise this whenever a stored calibration would be read differently
_UNSOUND = 0.6  # from this blur on, the shared model is no better than a site's few records
_RECORDS_PER_ENTRY = 28


def fit(study: Study, cells: Floats, budget: Budget, key: bytes) -> Rounds["ColumnModel"]:
    layout = Layout(study)
    # A record adds 1.
    total = yield Sum("records", np.array([float(len(cells))]), 1.0, 0.005)
    population = max(float(total[0]), 1.0)
    noise = budget.noise(1.0, 1.0)
    rate = min(ENOUGH * max(1, noise * max(1, layout.width / 32) ** 1.5) / population, 1)
    # A count that is lost in noise must not be taken for a small one, or it would magnify later noise.
    everyone = cells
    cells, sampled = sample(cells, rate, key), max(population * rate, 2 * budget.noise(1.0, 0.005))
    cells = layout.within_range(cells)

    scaling = 0.1 if sampled > 500 * noise * math.sqrt(len(layout.columns)) else 0.18
    scale, spent = yield from measure(layout, cells, sampled, budget, scaling)
    coordinates = Coordinates(layout, scale)
    clustering = 0.12
    # In a small study, more for the clusters or the covariance would show who is in it, so some is unspent.
    left = 0.995 - spent - (clustering if sampled > 3000 * noise else 0.3)
    deviations, on_tails = yield from measure_tails(coordinates, everyone, rate, budget, 0.6 * left)
    left -= on_tails
    haze = covariance.blur(coordinates, sampled, budget, left)
    if noise:
        # With few records for each entry, a covariance shows who is in it. So some budget stays unspent.
        left *= min(max(sampled / (_RECORDS_PER_ENTRY * math.comb(coordinates.width + 1, 2)), 0.2), 1)
    # Curves are worth their share only once the covariance is well known.
    rough = covariance.blur(coordinates, sampled, budget, left)
    bending = left * (0.5 if rough < 0.03 else 0.25 if rough < 0.07 else 0)
    bending *= curves.can_learn(coordinates) and sampled >= 1000
    gaussian = yield from covariance.learn(coordinates, cells, sampled, budget, left - bending)
    shared = SharedEstimator(coordinates, gaussian)
    if bending:
        shared.curves = yield from curves.learn(shared, cells, sampled, budget, bending, key)

    embedding = Embedding.choose(coordinates, gaussian, key, deviations)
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
    return ColumnModel(population, haze, scale, coordinates, gaussian, shared.curves, embedding, found)


@dataclass(frozen=True)
class ColumnModel:
    """The shared model of a study with [columns]. `Model` says what each method gives."""

    population: float
    blur: float  # see `covariance.blur`
    scale: Scale
    coordinates: Coordinates
    gaussian: Gaussian
    curves: Floats | None  # see `SharedEstimator`
    embedding: Embedding
    cluster_cells: MeasuredCells
    _latest: list[tuple[Arrays, Predictor]] = field(default_factory=list, repr=False, compare=False)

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
        cells = _some(dense(cells), RECORDS)
        cells, arrays = cells[~np.isnan(cells).all(axis=1)], {"form": np.array([_CALIBRATION_FORM])}
        if len(cells):
            sound = 1.0 * (self.coordinates.measured & (self.blur < _UNSOUND))
            arrays |= _stored("site", Calibration.fit(self._shared, cells, sound))
        return arrays

    def calibration_is_current(self, calibration: Arrays) -> bool:
        return "form" in calibration and int(calibration["form"][0]) == _CALIBRATION_FORM

    def estimate(self, cells: Cells, calibration: Arrays) -> Floats:
        return self._predictor(calibration).estimate(dense(cells))

    def predict(self, cells: Cells, columns: NDArray[np.bool_], calibration: Arrays) -> Prediction:
        return self._predictor(calibration).predict(dense(cells), columns)

    def drift(self, cells: Cells) -> Floats:
        at = self.coordinates
        points = at.encode(_some(dense(cells), RECORDS))
        means = np.nansum(points, axis=0) / np.maximum(np.count_nonzero(~np.isnan(points), axis=0), 1)
        distances: Floats = np.sqrt(np.add.reduceat(means**2, at.starts[:-1]))
        return distances

    @cached_property
    def _shared(self) -> SharedEstimator:
        return SharedEstimator(self.coordinates, self.gaussian, self.curves)

    def _predictor(self, calibration: Arrays) -> Predictor:
        """A node passes the same calibration with each query, so the latest is kept ready."""
        for known, predictor in self._latest[:]:
            if known is calibration:
                return predictor
        own = _restored("site", Calibration, calibration) if calibration.keys() - {"form"} else None
        predictor = Predictor(self._shared, self.blur, own)
        if own:
            self._latest[:] = [(calibration, predictor)]
        return predictor

    def arrays(self) -> Arrays:
        return {
            "population": np.array([self.population]),
            "blur": np.array([self.blur]),
            **_stored("scale", self.scale),
            "gaussian_mean": self.gaussian.mean,
            "gaussian_covariance": self.gaussian.covariance,
            **({} if self.curves is None else {"curves": self.curves}),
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
            arrays.get("curves"),
            Embedding(coordinates, gaussian, arrays["projection"]),
            MeasuredCells.from_arrays(arrays),
        )


def _stored(name: str, part: Any) -> Arrays:
    """A dataclass of arrays, or of such dataclasses, with an array under each path of field names."""
    if not is_dataclass(part):
        return {name: part}
    inner = (_stored(f"{name}_{each.name}", getattr(part, each.name)) for each in fields(part))
    return {path: array for arrays in inner for path, array in arrays.items()}


def _restored(name: str, kind: Any, arrays: Arrays) -> Any:
    if not (isinstance(kind, type) and is_dataclass(kind)):
        return np.asarray(arrays[name])  # np.memmap slows small sums
    return kind(*(_restored(f"{name}_{each.name}", each.type, arrays) for each in fields(kind)))


def _some(cells: Floats, most: int) -> Floats:
    """Up to `most` records from all over a table, in a random order that is always the same."""
    count = min(len(cells), most)
    steps, shuffle = Stream(bytes(32), "some records").uniform(2, count)
    edges = np.arange(count + 1) * len(cells) // max(count, 1)
    rows = edges[:-1] + (steps * np.diff(edges)).astype(np.intp)
    return np.asarray(cells[rows[np.argsort(shuffle)]])
