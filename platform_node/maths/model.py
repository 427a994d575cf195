"""What a node needs from a model, whether the study has columns or items.

Everything in a model comes from the manifest, the study key and private totals, so it is the same at
every site and can be shown to any member. A calibration comes from a site's own records and stays there.
"""

from dataclasses import dataclass
from typing import Protocol

from platform_node.maths.cells import Arrays, Cells, Floats, Integers


@dataclass(frozen=True)
class Prediction:
    """Estimates for one record, with an entry per feature. `low` and `high` bound a 90% interval."""

    expected: Floats
    low: Floats
    high: Floats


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
    def cluster_cells(self) -> ClusterCells: ...

    def embed(self, cells: Cells) -> Floats:
        """Records by dimensions, in standard deviations. Columns of weight 0 have no effect on it."""

    def calibrate(self, cells: Cells) -> Arrays:
        """What this site adds to the shared model, such as its own mean residuals."""

    def estimate(self, cells: Cells, calibration: Arrays) -> Floats:
        """Records by features: the expected value of each gap. Entries for observed cells are unspecified."""

    def predict(self, record: Cells, columns: Integers, calibration: Arrays) -> Prediction:
        """Estimate these columns of one record, each with its own value set aside. Other entries are NaN."""

    def arrays(self) -> Arrays:
        """The model in the form in which it is stored."""
