"""A group's count and its total of each feature: what one record adds, and how the sums are read.

A value is added as its distance from what the shared model expects in its group, in standard deviations.
That keeps it small, so clipping seldom touches it. The asker adds the expected value back.
"""

import math
from dataclasses import dataclass

import numpy as np

from platform_node.maths.cells import Cells, Floats, Integers, SparseCells
from platform_node.maths.features import Features
from platform_node.maths.model import Model

_MARK = 0.7  # what a gap, or an item that is present, adds to its count
_LEAST_UNIT = 0.25  # of a probability, or a rare level alone would use up a record's room
_COUNT_ROOM = 0.2  # the count's squared weight, beside the room for values
_UNCLIPPED = 1e4  # times the usual length: where the noise is off, only nonsense is cut


@dataclass(frozen=True)
class Sums:
    """Totals as read. Each array has the groups' own axes first."""

    sizes: Floats  # people
    people: Floats  # for each tallied feature, the people with a value
    offsets: Floats  # for each tallied feature, the sum of their distances from the expected value, in units


def squared_room(values: float) -> float:
    """The squared length allowed to a record with this many values, which few records pass."""
    return 1.5 * values + 6


class Totals:
    """A group's entries are its count, a mark for each column or item, and a total for each feature.

    Sensitivity: a record adds `count_weight` to the count, and a vector no longer than `room` to the rest.
    All is divided by `length`, so what it adds is no longer than 1.
    """

    def __init__(self, features: Features, model: Model, columns: Integers, clipped: bool) -> None:
        self.features, self.columns = features, columns
        self.tallied = np.flatnonzero(np.isin(features.column_of, columns))
        self._marks = np.searchsorted(columns, features.column_of[self.tallied])
        self.units = units_of(features, model)[self.tallied]
        self.width = 1 + len(columns) + len(self.tallied)
        values = (1 + _MARK**2) * model.coverage[columns].sum() if features.study.items else len(columns)
        self.length = length_of(values)
        self._count_weight = math.sqrt(_COUNT_ROOM * squared_room(values))
        self._room = math.sqrt(squared_room(values)) * (1 if clipped else _UNCLIPPED)

    def terms(self, cells: Cells, expected: Floats) -> Floats:
        """Records by entries. `expected` has the tallied features of each record's group."""
        terms = np.empty((len(cells), self.width))
        terms[:, 0] = self._count_weight / self.length
        marks, offsets = np.split(terms[:, 1:], [len(self.columns)], axis=1)
        values = self._values(cells)
        values -= expected
        values /= self.units
        gaps = np.isnan(values)
        values[gaps] = 0
        squares = np.einsum("ij,ij->i", values, values)
        if isinstance(cells, SparseCells):
            # A long history is weighted down whole, marks and all, so that means stay unbiased.
            squares += _MARK**2 * (~gaps).sum(axis=1)
            weights = self._room / np.maximum(np.sqrt(squares), self._room)
            np.multiply(~gaps, (_MARK / self.length) * weights[:, None], out=marks)
        else:
            # Gaps are counted in full. They take less room than values do, so some is always left.
            gaps = gaps[:, np.searchsorted(self._marks, np.arange(len(self.columns)))]
            room = np.sqrt(self._room**2 - _MARK**2 * gaps.sum(axis=1))
            weights = room / np.maximum(np.sqrt(squares), room)
            np.multiply(gaps, _MARK / self.length, out=marks)
        np.multiply(values, (weights / self.length)[:, None], out=offsets)
        return terms

    def sizes(self, entries: Floats) -> Floats:
        return entries[..., 0] * (self.length / self._count_weight)

    def read(self, entries: Floats) -> Sums:
        sizes, marks = self.sizes(entries), entries[..., 1 + self._marks] * (self.length / _MARK)
        people = marks if self.features.study.items else sizes[..., None] - marks
        return Sums(sizes, people, entries[..., 1 + len(self.columns) :] * self.length)

    def size_noise(self, noise: float) -> float:
        """The noise in a size, given that in an entry."""
        return noise * self.length / self._count_weight

    def _values(self, cells: Cells) -> Floats:
        """The tallied features, with NaN for gaps."""
        if not isinstance(cells, SparseCells):
            return self.features.encode_dense(applying(self.features, cells)).take(self.tallied, axis=1)
        places = np.full(cells.width, -1)
        places[self.columns] = np.arange(len(self.columns))
        table = np.full((len(cells), len(self.columns) + 1), np.nan)  # the last column takes the other items
        table[cells.rows, places[cells.items]] = cells.values
        return self.features.encode_dense(table[:, :-1])


def length_of(values: float) -> float:
    """The longest that a record's count, marks and values can be together, in standard deviations."""
    return math.sqrt((1 + _COUNT_ROOM) * squared_room(values))


def units_of(features: Features, model: Model) -> Floats:
    """Each feature's standard deviation. A category's levels share one, so that it counts as one column."""
    spans = features.high - features.low
    relative = np.maximum(model.deviations / spans, 1e-9)
    relative = np.sqrt(np.add.reduceat(relative**2, features.starts[:-1]))
    coded = np.array([column.type != "number" for column in features.columns])
    two_valued = np.array([column.type in ("boolean", "category") for column in features.columns])
    least = np.where(two_valued, _LEAST_UNIT, 0.1 * coded)
    units: Floats = np.maximum(relative, least)[features.column_of] * spans
    return units


def applying(features: Features, cells: Floats) -> Floats:
    """Cells with a gap wherever a column is not known to apply."""
    if not any(column.applies_if for column in features.columns):
        return np.asarray(cells, np.float64)
    return np.where(features.applicable(cells), cells, np.nan)
