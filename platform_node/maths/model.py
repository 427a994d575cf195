"""What a node needs from a model, whether the study has columns or items.

Everything in a model comes from the manifest, the study key and private totals, so it is the same at
every site and can be shown to any member. A calibration comes from a site's own records and stays there.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from platform_node.maths.cells import Arrays, Cells, Floats


@dataclass(frozen=True)
class Prediction:
    """Estimates as records by features, NaN where none was asked for or none can be given."""

    expected: Floats  # adjusted to this site
    low: Floats  # the ends of a 90% interval: for the value itself, or for a probability
    high: Floats
    federation: Floats  # the shared model's estimate, before the site's adjustment


@dataclass(frozen=True)
class ClusterCells:
    """Small regions of the embedding, from which k clusters are put together."""

    sizes: Floats  # people per cell, with noise
    centres: Floats  # cells by embedding dimensions
    profiles: Floats  # cells by features: the mean of each feature
    scatter: float  # the mean squared distance of an embedded record from the origin


class Model(Protocol):
    @property
    def population(self) -> float:
        """How many records the build saw, with noise."""

    @property
    def dimensions(self) -> int:
        """The width of the embedding: at most 64."""

    @property
    def notes(self) -> list[str]:
        """Plain statements for users, such as that noise has shrunk the estimates."""

    @property
    def means(self) -> Floats:
        """The population's mean of each feature."""

    @property
    def deviations(self) -> Floats:
        """The population's standard deviation of each feature."""

    @property
    def coverage(self) -> Floats:
        """Roughly what share of the records have a value of each feature."""

    @property
    def cluster_cells(self) -> ClusterCells: ...

    def features_at(self, places: Floats) -> Floats:
        """Places by features: what the shared model expects of people at these places of the embedding."""

    def embed(self, cells: Cells) -> Floats:
        """Records by dimensions, in standard deviations. Columns of weight 0 have no effect on it."""

    def calibrate(self, cells: Cells) -> Arrays:
        """What this site adds to the shared model, such as its own mean residuals."""

    def calibration_is_current(self, calibration: Arrays) -> bool:
        """False for a calibration that an earlier version stored, which the site must compute again."""

    def estimate(self, cells: Cells, calibration: Arrays) -> Floats:
        """Records by features: the expected value of each gap. Entries for observed cells are unspecified.

        No estimate rests on an outcome. An empty calibration gives the shared model alone.
        """

    def predict(self, cells: Cells, columns: NDArray[np.bool_], calibration: Arrays) -> Prediction:
        """Estimate the cells that `columns` marks (records by columns), each with its own value set aside."""

    def drift(self, cells: Cells) -> Floats:
        """By column: how far these records' mean is from the model's, in the model's standard deviations."""

    def arrays(self) -> Arrays:
        """The model in the form in which it is stored."""
