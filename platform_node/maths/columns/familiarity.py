"""Whether a record is like those that a site has seen. Outside them, the site's adjustment gives way."""

import math
from dataclasses import dataclass

import numpy as np

from platform_node.maths.cells import Floats
from platform_node.maths.columns.coordinates import Coordinates
from platform_node.maths.columns.entries import Entries
from platform_node.maths.columns.shared import Estimates

_FEWEST = 5  # values, to say what a site has seen
_RARE = 3.0  # federation's deviations. Beyond this it has next to nobody either, and so knows no better.
_FADE = 0.7  # the adjustment fades over this many of the site's deviations
_FAR = 1e30


@dataclass(frozen=True)
class Familiarity:
    """A record is foreign if one of its values lies outside the site's, or if they are unusual together."""

    values: Floats  # by standard feature: the lowest and highest seen, and the width of the fade
    excess: Floats  # by column: how much more unusual for the site than for the federation a record may be

    @classmethod
    def fit(
        cls,
        at: Coordinates,
        entries: Entries,
        standard: Floats,
        shared: Estimates,
        own: Estimates,
        sound: Floats,
    ) -> "Familiarity":
        values, excess = (
            np.tile([[-_FAR], [_FAR], [1]], at.layout.width),
            np.full(len(at.layout.columns), _FAR),
        )
        for column, places, width in entries.by_column():
            apart = (own.distances[places] - shared.distances[places])[::width]
            if len(apart) >= _FEWEST and sound[at.layout.starts[column]]:
                rank = len(apart) - 1 - len(apart) // 100
                excess[column] = max(np.partition(apart, rank)[rank], 4)
            for feature in range(*at.layout.starts[column : column + 2]):
                seen = standard[~np.isnan(standard[:, feature]), feature]
                if len(seen) < _FEWEST or not sound[feature]:
                    continue
                if not at.layout.is_probability[feature]:
                    values[:, feature] = _extent(seen)
                elif np.ptp(seen) < 1e-6:
                    # A level is foreign only if the site would surely have had it, were it like the others.
                    present = seen[0] > 0
                    if len(seen) * abs(present - at.centres[feature]) > 7:
                        values[:, feature] = seen[0] - 1e-3, seen[0] + 1e-3, 0.1
        return cls(values, excess)

    def weights(
        self, at: Coordinates, entries: Entries, standard: Floats, shared: Estimates, own: Estimates
    ) -> Floats:
        """For each entry: 1 where the record's other columns are familiar, falling to 0."""
        bounded = np.flatnonzero((self.values[0] > -_FAR) | (self.values[1] < _FAR))
        outside = _outside(standard[:, bounded], self.values[:, bounded])
        foreign = np.maximum((own.distances - shared.distances) / self.excess[entries.columns] - 1, 0)
        if outside.any():
            by_column = np.zeros((len(standard), len(at.layout.columns)))
            rows, places = np.nonzero(outside)
            np.add.at(by_column, (rows, at.layout.column_of[bounded[places]]), outside[rows, places])
            foreign += by_column.sum(axis=1)[entries.rows] - entries.from_columns(by_column)
        weights: Floats = 1 - foreign.clip(0, 1)
        return weights


def _extent(values: Floats) -> tuple[float, float, float]:
    """A stray value in a thousand does not count. Few values leave room for more to come."""
    strays = len(values) // 1000
    low, high = np.partition(values, [strays, -1 - strays])[[strays, -1 - strays]]
    deviation = max(float(values.std()), 0.05)
    room = deviation * (0.1 + 6 / math.sqrt(len(values)))
    low, high = low - room, high + room
    return low if low > -_RARE else -_FAR, high if high < _RARE else _FAR, _FADE * deviation


def _outside(values: Floats, extent: Floats) -> Floats:
    """From 0 within the extent, and for a gap, to 1."""
    low, high, fade = extent
    outside: Floats = np.minimum(np.fmax(np.maximum(low - values, values - high), 0) / fade, 1)
    return outside
