"""A site's values as arrays.

A cell holds a number in the study's unit, or the position of a level in `Column.choices`.
A study with [columns] has dense cells, records by columns, where NaN is a gap.
A study with [items] has sparse cells, which hold only what was observed.
A number may lie outside its column's range. What no cell can hold is kept beside the cells, as `Verbatim`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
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
Words: TypeAlias = tuple[Integers, Integers | int, Integers, Sequence[str]]  # a part of a `Verbatim`


@dataclass(frozen=True)
class Verbatim:
    """What an export says where a cell cannot hold it. No estimate may take the place of an entry.

    The cell of an unlisted level is a gap. The cell of a result such as <5 is a number on that side of the
    limit. An entry with no text is "not applicable", and its cell is a gap.
    """

    rows: Integers  # ascending
    columns: Integers
    places: Integers  # of each entry's text in `texts`
    texts: NDArray[np.bytes_]  # UTF-8

    def __len__(self) -> int:
        return len(self.rows)

    @classmethod
    def of(cls, parts: Sequence[Words] = ()) -> "Verbatim":
        entries: list[Integers] = [np.zeros((3, 0), np.int32)]
        texts: list[bytes] = []
        for rows, columns, places, own in parts:
            used, places = np.unique(places, return_inverse=True)
            entries.append(np.stack([rows, np.broadcast_to(columns, len(rows)), places + len(texts)]))
            texts += [own[place].encode(errors="replace") for place in used.tolist()]
        joined = np.concatenate(entries, axis=1).astype(np.int32)
        rows, columns, places = joined[:, np.argsort(joined[0], kind="stable")]
        return cls(rows, columns, places, np.array(texts, np.bytes_))

    def mask(self, start: int, shape: tuple[int, ...]) -> NDArray[np.bool_]:
        """Which cells have an entry, in a block of records by columns that begins at record `start`."""
        first, last = np.searchsorted(self.rows, [start, start + shape[0]])
        held = np.zeros(shape, np.bool_)
        held[self.rows[first:last] - start, self.columns[first:last]] = True
        return held

    def of_record(self, row: int) -> dict[int, str]:
        """One record's texts, by the position of their column."""
        entries = range(*np.searchsorted(self.rows, [row, row + 1]))
        return {int(self.columns[entry]): self.texts[self.places[entry]].decode() for entry in entries}

    def arrays(self) -> Arrays:
        return {f"verbatim_{name}": array for name, array in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Verbatim":
        if "verbatim_rows" not in arrays:
            return cls.of()
        return cls(*(arrays[f"verbatim_{name}"] for name in ("rows", "columns", "places", "texts")))


@dataclass(frozen=True)
class Records:
    """A site's checked data: one unique id (UTF-8) for each row of cells."""

    ids: NDArray[np.bytes_]
    cells: Cells
    verbatim: Verbatim = field(default_factory=Verbatim.of)
    # Version 0.1 stored a gap wherever out_of_range = "missing" applied. Only the export has those values.
    may_have_lost_values: bool = False

    def __len__(self) -> int:
        return len(self.ids)

    def arrays(self) -> Arrays:
        verbatim = {} if self.may_have_lost_values else self.verbatim.arrays()
        return {"ids": self.ids, **cells_to_arrays(self.cells), **verbatim}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Records":
        verbatim = Verbatim.from_arrays(arrays)
        return cls(arrays["ids"], cells_from_arrays(arrays), verbatim, "verbatim_rows" not in arrays)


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
