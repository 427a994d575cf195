"""Coordinates: cells in standard deviations, which is where the Gaussian lives.

A column has one coordinate, except that a category of k levels has k - 1, with variance 1 between them.
These keep the distances between one-hot features and drop the direction in which those never vary.
"""

import numpy as np

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.layout import Layout, between
from platform_node.maths.columns.scale import Scale
from platform_node.maths.features import scores

CLIP = 8.0  # standard deviations


class Coordinates:
    def __init__(self, layout: Layout, scale: Scale) -> None:
        self.layout = layout
        # Each feature's centre and unit, on the log scale where the study asks for it.
        source = np.arange(layout.width)
        source[layout.logs] = layout.width + np.arange(len(layout.logs))
        self.centres, self.units = scale.means[source], scale.deviations[source]
        self.errors = scale.errors[source]
        self.contrasts: dict[int, tuple[slice, Floats]] = {}  # by category: its coordinates, and their basis
        self._first_feature = np.flatnonzero(
            (layout.category < 0) | (np.diff(layout.column_of, append=-1) == 0)
        )
        self.column_of = layout.column_of[self._first_feature]
        self.width = len(self.column_of)
        self.starts = np.searchsorted(self.column_of, np.arange(len(layout.columns) + 1))
        self.counts = scale.counts[self._first_feature]
        lookups: list[Floats] = []
        for position, column in enumerate(layout.columns):
            span = layout.span(position)
            if column.type == "category":
                self.units[span] = np.sqrt((self.units[span] ** 2).sum())
                basis = _contrasts(len(column.levels))
                self.contrasts[position] = slice(*self.starts[position : position + 2]), basis
                lookups.extend(
                    (basis - (basis * self.centres[span]).sum(1)[:, None]) / self.units[span.start]
                )
            elif column.choices:
                lookups.append((scores(column) - self.centres[span]) / self.units[span])
        self.is_number = layout.is_number[self._first_feature]
        self._coded = np.flatnonzero(~self.is_number)
        # One flat table for all coded columns. Each stretch starts with the NaN that a gap looks up.
        self._lookup = np.concatenate([[], *(np.r_[np.nan, lookup] for lookup in lookups)])
        self._stretches = np.cumsum([1, *(len(lookup) + 1 for lookup in lookups)])[:-1]
        self._logs = np.searchsorted(self._first_feature, layout.logs)
        self._shift, self._unit = self.centres[self._first_feature], self.units[self._first_feature]
        self.known = scale.known[source] > 0
        # Whether the scale stands out from its noise. A rare level's deviation is too strict a test.
        self.measured = self.known & (
            self.errors < np.maximum(0.15 * self.units, 0.03 * layout.is_probability)
        )
        self._clips = np.where(self.is_number, CLIP, np.inf)
        # The range of each standard feature.
        ends = np.array([layout.low, layout.high])
        ends[:, layout.logs] = layout.logarithms(ends[:, layout.logs])
        self.low, self.high = (ends - self.centres) / self.units

    def encode(self, cells: Floats, clip: float = CLIP) -> Floats:
        """Records by coordinates, with NaN for gaps."""
        points = self.layout.within_range(cells).take(self.column_of, axis=1).astype(np.float64, copy=False)
        codes = np.fmax(points.take(self._coded, axis=1), -1).astype(np.intp)
        if len(self._logs):
            points[:, self._logs] = self.layout.logarithms(points[:, self._logs])
        points -= self._shift
        points /= self._unit
        if clip < np.inf:
            points.clip(-clip, clip, out=points)
        points[:, self._coded] = self._lookup.take(codes + self._stretches)
        return points

    def clipped(self, points: Floats) -> Floats:
        """Points that were encoded with no clip, as if with the usual one."""
        return between(points, -self._clips, self._clips)

    def standard(self, points: Floats) -> Floats:
        """Records by features, in `units` from `centres`."""
        standard = np.empty((len(points), self.layout.width), points.dtype)
        standard[:, self._first_feature] = points
        for column, (own, basis) in self.contrasts.items():
            standard[:, self.layout.span(column)] = points[:, own] @ basis
        return standard

    def features(self, standard: Floats) -> Floats:
        """Standard features in the study's units."""
        features = standard * self.units + self.centres
        if len(logs := self.layout.logs):
            features[:, logs] = np.exp(np.minimum(features[:, logs], 300)) - self.layout.offsets
        return features

    def values(self, standard: Floats, features: Integers) -> Floats:
        """The same for a list of values, each of the feature given."""
        values: Floats = standard * self.units[features] + self.centres[features]
        if len(logs := self.layout.logs):
            own = np.flatnonzero(self.layout.is_log[features])
            offsets = self.layout.offsets[np.searchsorted(logs, features[own])]
            values[own] = np.exp(np.minimum(values[own], 300)) - offsets
        return values

    def independent(self) -> Floats:
        """The covariance that the coordinates would have if the columns were unrelated."""
        covariance = np.eye(self.width)
        for column, (own, basis) in self.contrasts.items():
            span = self.layout.span(column)
            odds = self.centres[span]
            covariance[own, own] = basis @ (np.diag(odds) - np.outer(odds, odds)) @ basis.T
            covariance[own, own] /= self.units[span.start] ** 2
        return covariance


def _contrasts(levels: int) -> Floats:
    """Helmert's: levels - 1 orthonormal rows that each add up to zero."""
    rank = np.arange(1, levels)[:, None]
    rows: Floats = np.tri(levels - 1, levels) - rank * np.eye(levels - 1, levels, 1)
    rows /= np.sqrt(rank * (rank + 1))
    return rows
