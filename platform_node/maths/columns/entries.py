"""The cells that are being estimated, laid end to end, so that no work is spent on the others."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol.packing import spread
from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.coordinates import Coordinates


class Entries:
    """One entry for each feature of each marked cell, in order of column, then record, then level."""

    def __init__(
        self, at: Coordinates, cells: Floats, marked: NDArray[np.bool_], *, exact: bool = True
    ) -> None:
        layout, self._at = at.layout, at
        # What the estimates may rest on, which is never an outcome.
        self.cells = np.where(layout.is_outcome, np.nan, cells) if layout.is_outcome.any() else cells
        self.gaps, self.points = np.isnan(self.cells), at.encode(self.cells, np.inf)
        self.observed, self.exact = (
            np.asarray((marked & ~self.gaps).any(axis=0)),
            exact,
        )  # see `Conditionals.hold_out`

        self.columns, self.rows = np.divmod(np.flatnonzero(marked.T), max(len(marked), 1))
        self.features: Integers = self.columns
        if layout.width > len(layout.columns):
            widths = layout.widths[self.columns]
            self.features = spread(layout.starts[self.columns], widths)
            self.columns, self.rows = self.columns.repeat(widths), self.rows.repeat(widths)
        self._edges = self.columns.searchsorted(np.arange(len(layout.columns) + 1))
        self._cell_places = self.rows * len(layout.columns) + self.columns
        self._point_places = self.rows * at.width + at.starts[self.columns]
        self.categories = [found for found in self.by_column() if found[2] > 1]
        self.low, self.high = at.low[self.features], at.high[self.features]

    def by_column(self) -> Iterator[tuple[int, slice, int]]:
        """Each column that has entries, where they lie, and how many make a cell."""
        edges, widths = self._edges, self._at.layout.widths
        for column in np.flatnonzero(edges[1:] > edges[:-1]).tolist():
            yield column, slice(edges[column], edges[column + 1]), int(widths[column])

    def from_columns(self, table: Floats) -> Floats:
        """Each entry's value in a table of records by columns."""
        values: Floats = table.take(self._cell_places)
        return values

    def from_points(self, points: Floats) -> Floats:
        """Each entry's standard feature, from a table of records by coordinates."""
        values: Floats = points.take(self._point_places)
        for column, own, width in self.categories:
            span, basis = self._at.contrasts[column]
            values[own] = (points[self.rows[own][::width], span] @ basis).ravel()
        return values

    def bounded(self, values: Floats, before: Floats, share: Floats | float, deviations: Floats) -> Floats:
        """Standard features that level off over the last `share` of the way from `before` to a range's end.

        A straight line runs past the ends of a range, where a mean or a risk only approaches them.
        """
        values, widest = values.copy(), 0.4 * deviations
        for end, side in (self.low, 1), (self.high, -1):
            inside = values - end if side > 0 else end - values
            if len(near := np.flatnonzero(inside < widest)):
                end, part = end[near], share[near] if isinstance(share, np.ndarray) else share
                margin = np.maximum(np.minimum(part * side * (before[near] - end), widest[near]), 1e-12)
                eased = margin / (2 - np.minimum(inside[near] / margin, 1))
                values[near] = end + side * np.maximum(inside[near], eased * (inside[near] < margin))
        return values
