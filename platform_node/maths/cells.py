"""A site's values as arrays.

A cell holds a number in the study's unit, or the position of a level in `Column.choices`.
A study with [columns] has dense cells, records by columns, where NaN is a gap.
A study with [items] has sparse cells, which hold only what was observed.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol.packing import spread

Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]
Arrays: TypeAlias = dict[str, NDArray[Any]]  # the form in which anything large is stored or handed over


@dataclass(frozen=True)
class SparseCells:
    """Compressed rows. SciPy's own type would lose the difference between a zero and a gap."""

    starts: Integers  # record i holds entries starts[i] to starts[i + 1]
    items: Integers  # ascending within a record
    values: Floats
    width: int

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, rows: slice | Integers) -> "SparseCells":
        first = self.starts[:-1][rows]
        counts = self.starts[1:][rows] - first
        entries = spread(first, counts)
        return SparseCells(np.r_[0, np.cumsum(counts)], self.items[entries], self.values[entries], self.width)

    @property
    def rows(self) -> Integers:
        """The record of each entry."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def holding(self, values: Floats) -> "SparseCells":
        """The same entries with other values. A NaN drops its entry."""
        kept = ~np.isnan(values)
        return SparseCells(np.r_[0, np.cumsum(kept)][self.starts], self.items[kept], values[kept], self.width)

    @classmethod
    def from_entries(
        cls, rows: Integers, items: Integers, values: Floats, shape: tuple[int, int]
    ) -> "SparseCells":
        order = np.argsort(rows.astype(np.int64) * shape[1] + items, kind="stable")
        starts = np.r_[0, np.cumsum(np.bincount(rows, minlength=shape[0]))]
        return cls(starts, items[order].astype(np.int32), values[order].astype(np.float64), shape[1])

    @classmethod
    def from_dense(cls, cells: Floats) -> "SparseCells":
        rows, items = np.nonzero(~np.isnan(cells))
        return cls.from_entries(rows, items, cells[rows, items], (len(cells), cells.shape[1]))


Cells: TypeAlias = Floats | SparseCells


@dataclass(frozen=True)
class Records:
    """A site's checked data: one unique id (UTF-8) for each row of cells."""

    ids: NDArray[np.bytes_]
    cells: Cells

    def __len__(self) -> int:
        return len(self.ids)

    def arrays(self) -> Arrays:
        return {"ids": self.ids, **cells_to_arrays(self.cells)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Records":
        return cls(arrays["ids"], cells_from_arrays(arrays))


def dense(cells: Cells) -> Floats:
    """Cells as records by columns. For sparse cells, call this on a few rows at a time."""
    if not isinstance(cells, SparseCells):
        return cells
    table = np.full((len(cells), cells.width), np.nan)
    table[cells.rows, cells.items] = cells.values
    return table


def cells_to_arrays(cells: Cells) -> Arrays:
    if isinstance(cells, SparseCells):
        return {
            "starts": cells.starts,
            "items": cells.items,
            "values": cells.values,
            "width": np.array([cells.width]),
        }
    return {"values": cells}


def cells_from_arrays(arrays: Arrays) -> Cells:
    if "items" in arrays:
        return SparseCells(arrays["starts"], arrays["items"], arrays["values"], int(arrays["width"][0]))
    return arrays["values"]
