"""The embedding: weighted coordinates, with gaps filled, cut to at most 64 dimensions."""

import math

import numpy as np

from platform_node.maths.cells import Floats
from platform_node.maths.clusters import leading_axes
from platform_node.maths.columns.coordinates import CLIP, Coordinates
from platform_node.maths.columns.gaussian import Gaussian
from platform_node.maths.columns.layout import blocks
from platform_node.maths.randomness import Stream

DIMENSIONS = 64
_FURTHEST = 100.0  # standard deviations. The far end of a long tail still tells patients apart.


class Embedding:
    def __init__(self, coordinates: Coordinates, gaussian: Gaussian, projection: Floats) -> None:
        self.coordinates, self.projection = coordinates, projection
        self._whole = gaussian
        self._used = np.flatnonzero(_weights(coordinates))
        # Columns of weight 0 are left out before gaps are filled, so they cannot show through.
        self._gaussian = Gaussian.of(
            gaussian.mean[self._used], gaussian.covariance[self._used][:, self._used]
        )

    @classmethod
    def choose(
        cls, coordinates: Coordinates, gaussian: Gaussian, key: bytes, deviations: Floats
    ) -> "Embedding":
        """`deviations` are the coordinates' true ones, from `measure_tails`."""
        weights = _weights(coordinates) / deviations
        used = np.flatnonzero(weights)
        weights = weights[used]
        if len(used) <= DIMENSIONS:
            return cls(coordinates, gaussian, np.diag(weights))
        covariance = gaussian.covariance[used][:, used] * np.outer(weights, weights)
        axes = leading_axes(covariance, DIMENSIONS, Stream(key, "embedding"))
        return cls(coordinates, gaussian, weights[:, None] * axes)

    @property
    def covariance(self) -> Floats:
        return self.projection.T @ self._gaussian.covariance @ self.projection

    @property
    def variance(self) -> float:
        """The total variance of positions: if possible from the weights, which noise does not touch."""
        if len(self._used) > DIMENSIONS:
            return float(np.trace(self.covariance))
        layout = self.coordinates.layout
        weights = np.array([column.weight for column in layout.columns])
        known = weights[self.coordinates.known[layout.starts[:-1]] & (weights > 0)]
        return math.fsum((known if len(known) else weights) ** 2)

    def features_at(self, places: Floats) -> Floats:
        """The features that the Gaussian expects at these places of the embedding."""
        across = self.projection.T @ self._whole.covariance[self._used]
        apart = places - self._gaussian.mean @ self.projection
        points = self._whole.mean + apart @ np.linalg.pinv(self.covariance, hermitian=True) @ across
        return self.coordinates.features(self.coordinates.standard(points))

    def of_cells(self, cells: Floats) -> Floats:
        embedded = np.empty((len(cells), self.projection.shape[1]), np.float32)
        for block in blocks(len(cells), self.coordinates.width):
            points = self.coordinates.encode(cells[block], _FURTHEST).take(self._used, axis=1)
            if (gaps := np.isnan(points)).any():
                # The Gaussian was fitted to clipped points, so it fills gaps from those.
                np.copyto(points, self._gaussian.fill(points.clip(-CLIP, CLIP)).clip(-CLIP, CLIP), where=gaps)
            embedded[block] = points @ self.projection
        return embedded


def _weights(coordinates: Coordinates) -> Floats:
    weights: Floats = np.array([column.weight for column in coordinates.layout.columns])[
        coordinates.column_of
    ]
    return weights
