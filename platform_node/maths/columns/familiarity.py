"""Whether a record is like those that a site has seen. Outside them, the site's adjustment gives way."""

import math
from dataclasses import dataclass

import numpy as np

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.coordinates import Coordinates
from platform_node.maths.columns.entries import Entries
from platform_node.maths.columns.layout import between

_FEWEST = 5  # values, to say what a site has seen
_RARE = 3.0  # federation's deviations. Beyond this it has next to nobody either, and so knows no better.
_FADE = 0.7  # the adjustment fades over this many of the site's deviations
_SURELY = 7  # a level is foreign if a site like the others would have had this many records with it
_FAR = 1e30


@dataclass(frozen=True)
class Familiarity:
    """A record is foreign if one of its values lies outside the site's, or if they are unusual together."""

    measured: Integers  # two rows: the numbers and ordinals that have an extent, and their coordinates
    extents: Floats  # three rows: the lowest and highest seen, and the width of the fade
    unseen: Integers  # two rows: the columns and codes of levels that the site should have seen but has not
    excess: Floats  # by column: how much more unusual for the site than for the federation a record may be

    @classmethod
    def fit(
        cls, at: Coordinates, entries: Entries, cells: Floats, excess: Floats, sound: Floats
    ) -> "Familiarity":
        """`excess` is by entry: the site's squared Mahalanobis distance less the federation's."""
        layout, points, allowed = at.layout, at.encode(cells, np.inf), np.full(cells.shape[1], _FAR)
        measured, extents, unseen = [], [], []
        for column, own, width in entries.by_column():
            seen, span = ~np.isnan(cells[:, column]), layout.span(column)
            if seen.sum() < _FEWEST or not sound[span].any():
                continue
            apart = excess[own][::width]
            rank = len(apart) - 1 - len(apart) // 100
            allowed[column] = max(np.partition(apart, rank)[rank], 4)
            if layout.is_probability[span.start]:
                odds = at.centres[span] if width > 1 else np.r_[1 - at.centres[span], at.centres[span]]
                counts = np.bincount(cells[seen, column].astype(np.intp), minlength=len(odds))
                unseen += [
                    (column, code) for code in np.flatnonzero(~(counts > 0) & (odds * seen.sum() > _SURELY))
                ]
            elif extent := _extent(points[seen, at.starts[column]]):
                measured.append((column, at.starts[column]))
                extents.append(extent)
        places, levels = (np.array(pairs, np.intp).reshape(-1, 2).T for pairs in (measured, unseen))
        return cls(places, np.reshape(extents, (-1, 3)).T, levels, allowed)

    def foreign(self, entries: Entries, excess: Floats) -> tuple[Floats, Floats]:
        """For each entry, from 0 to 1: how foreign the record's other columns are, and how far they may be.

        The second rises sooner, as it only widens an interval.
        """
        (low, high, fade), values = self.extents, entries.points.take(self.measured[1], axis=1)
        strain = excess / self.excess[entries.columns]
        foreign = np.maximum(strain - 1, 0)
        beyond = np.maximum(low - values, values - high) / fade
        unseen = entries.cells.take(self.unseen[0], axis=1) == self.unseen[1]
        for columns, outside in (self.measured[0], beyond), (self.unseen[0], unseen):
            if (outside > 0).any():
                rows, places = (outside > 0).nonzero()
                by_column = np.zeros(entries.cells.shape)
                by_column[rows, columns[places]] = np.minimum(outside[rows, places], 1)
                foreign += by_column.sum(axis=1)[entries.rows] - entries.from_columns(by_column)
        return np.minimum(foreign, 1), between(3 * (strain + foreign) - 1, 0, 1)


def _extent(values: Floats) -> tuple[float, float, float] | None:
    """A stray value in a thousand does not count. Few values leave room for more to come."""
    strays = len(values) // 1000
    low, high = np.sort(values)[[strays, -1 - strays]]
    deviation = max(float(values.std()), 0.05)
    room = deviation * (0.1 + 6 / math.sqrt(len(values)))
    low, high = low - room if low - room > -_RARE else -_FAR, high + room if high + room < _RARE else _FAR
    return (low, high, _FADE * deviation) if high - low < 2 * _FAR else None
