"""A site's records as the matrix that the imputation's regressions read and write."""

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol.study import Interval, Study
from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.layout import Layout
from platform_node.maths.features import scores

_CLIP = 8.0  # standard deviations, so that one slip of the keyboard cannot steer a regression


class Design:
    """`matrix` is terms by records, and holds the latest draw of each gap.

    The terms are, in order: the study's features; the cumulative hazard of each time to an event; for each
    column with `applies_if`, whether it was recorded; and a constant. Each is centred on this site's mean.
    """

    def __init__(self, study: Study, cells: Floats, fallback: tuple[Floats, Floats] | None) -> None:
        """`fallback` has a centre and a unit for each feature, for those that do not vary at this site."""
        self.layout = layout = Layout(study)
        self.cells = cells
        self.observed = ~np.isnan(cells.T)
        names = list(study.columns)
        self.conditions = [
            (position, names.index(other), wanted)
            for position, column in enumerate(layout.columns)
            for other, wanted in column.applies_if.items()
        ]
        self.gaps = self._gaps()
        self._hazards = {
            position: _nelson_aalen(cells[:, position], cells[:, names.index(column.event)])
            for position, column in enumerate(layout.columns)
            if column.event
        }
        self.conditional = sorted({position for position, _, _ in self.conditions})
        self.column_of = np.array([*layout.column_of, *self._hazards, *self.conditional, -1])
        self.drawn = layout.width + len(self._hazards)  # the terms before this one change with each draw
        self.terms = [np.flatnonzero(self.column_of[: self.drawn] == at) for at in range(len(names))]
        self.centres, self.units = np.zeros(self.drawn), np.ones(self.drawn)
        self.matrix = np.zeros((len(self.column_of), len(cells)), np.float32)
        self.matrix[self.drawn : -1] = self.observed[self.conditional]
        self.matrix[-1] = 1
        for position, terms in enumerate(self.terms):
            rows = np.flatnonzero(self.observed[position])
            values = self._expand(position, cells[rows, position])
            if fallback:
                span = layout.span(position)
                self.centres[span], self.units[span] = (part[span] for part in fallback)
            if len(rows):
                self.centres[terms] = values.mean(axis=1)
                varies = np.ptp(values, axis=1) > 0
                self.units[terms[varies]] = values.std(axis=1)[varies]
            if layout.is_probability[terms[0]]:
                self.units[terms] = 1
            self.write(position, rows, cells[rows, position])

    def write(self, position: int, rows: Integers, cells: Floats) -> None:
        for term, values in zip(self.terms[position], self._expand(position, cells), strict=True):
            self.matrix[term, rows] = ((values - self.centres[term]) / self.units[term]).clip(-_CLIP, _CLIP)

    def standard(self, position: int, cells: Floats) -> Floats:
        """A number's or an ordinal's cells on the scale of its first term."""
        term = self.layout.starts[position]
        standard: Floats = (self._expand(position, cells)[0] - self.centres[term]) / self.units[term]
        return standard

    def numbers(self, position: int, standard: Floats) -> Floats:
        """The way back from `standard`, for a number."""
        term = self.layout.starts[position]
        values: Floats = standard * self.units[term] + self.centres[term]
        if self.layout.columns[position].scale == "log":
            return np.asarray(np.exp(np.minimum(values, 300)) - self._offset(position))
        return values

    def meets(self, position: int, wanted: Interval | tuple[object, ...], cells: Floats) -> NDArray[np.bool_]:
        """Which of this column's cells satisfy another column's condition on it."""
        if isinstance(wanted, Interval):
            return (wanted.ends[0] <= cells) & (cells <= wanted.ends[1])
        choices = self.layout.columns[position].choices
        return np.isin(cells, [code for code, choice in enumerate(choices) if choice in wanted])

    def _gaps(self) -> NDArray[np.bool_]:
        """Columns by records: the empty cells that may apply, depending on what is drawn for others."""
        gaps = ~self.observed
        for _ in self.conditions:  # once for each link of the longest possible chain
            before = gaps.sum()
            for position, other, wanted in self.conditions:
                gaps[position] &= gaps[other] | self.meets(other, wanted, self.cells[:, other])
            if gaps.sum() == before:
                break
        return gaps

    def _expand(self, position: int, cells: Floats) -> Floats:
        """The column's terms by these cells, before centring."""
        column = self.layout.columns[position]
        if column.type == "category":
            return np.asarray(cells == np.arange(len(column.levels))[:, None], np.float32)
        values = cells
        if column.type == "ordinal":
            values = scores(column)[cells.astype(np.intp)]
        elif column.scale == "log":
            low = self.layout.low[self.layout.starts[position]]
            values = np.log(np.maximum(cells, low) + self._offset(position))
        if position in self._hazards:
            times, hazard = self._hazards[position]
            return np.array([values, hazard[np.searchsorted(times, cells, side="right")]])
        return values[None]

    def _offset(self, position: int) -> float:
        return float(self.layout.offsets[np.searchsorted(self.layout.logs, self.layout.starts[position])])


def _nelson_aalen(times: Floats, events: Floats) -> tuple[Floats, Floats]:
    """The distinct times, and the cumulative hazard before the first and at each.

    With the event itself, this is the predictor that suits a later Cox model (White and Royston, 2009).
    """
    known = ~np.isnan(times + events)
    distinct, places, leaving = np.unique(times[known], return_inverse=True, return_counts=True)
    at_risk = np.cumsum(leaving[::-1])[::-1]
    return distinct, np.r_[0, np.cumsum(np.bincount(places, events[known], len(distinct)) / at_risk)]
