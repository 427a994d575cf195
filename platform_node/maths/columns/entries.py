"""The cells that are being estimated, laid end to end, so that no work is spent on the others."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol.packing import spread
from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.layout import Layout


class Entries:
    """One entry for each feature of each marked cell, in order of column, then record, then level."""

    def __init__(self, layout: Layout, marked: NDArray[np.bool_]) -> None:
        self._widths, self._shape = layout.widths, (len(marked), layout.width)
        self.columns, self.rows = np.divmod(np.flatnonzero(marked.T), max(len(marked), 1))
        self.features: Integers = self.columns
        if layout.width > len(layout.columns):
            widths = layout.widths[self.columns]
            self.features = spread(layout.starts[self.columns], widths)
            self.columns, self.rows = np.repeat(self.columns, widths), np.repeat(self.rows, widths)
        self._feature_places = self.rows * layout.width + self.features
        self._column_places = self.rows * len(layout.columns) + self.columns

    def from_features(self, table: Floats) -> Floats:
        """Each entry's value in a table of records by features."""
        return table.take(self._feature_places)

    def from_columns(self, table: Floats) -> Floats:
        """Each entry's value in a table of records by columns."""
        return table.take(self._column_places)

    def table(self, values: Floats) -> Floats:
        """Records by features, with NaN where there is no entry."""
        table = np.full(self._shape, np.nan)
        table.reshape(-1)[self._feature_places] = values
        return table

    def by_column(self) -> Iterator[tuple[int, slice, int]]:
        """Each column that has entries, where they lie, and how many make a cell."""
        edges = np.searchsorted(self.columns, np.arange(len(self._widths) + 1))
        for column in np.flatnonzero(edges[1:] > edges[:-1]).tolist():
            yield column, slice(edges[column], edges[column + 1]), int(self._widths[column])
