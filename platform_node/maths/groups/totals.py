"""A group's count and its total of each feature: what one record adds, and how the sums are read.

A value is added as its distance from what the shared model expects in its group, in standard deviations.
That keeps it small, so clipping seldom touches it. The asker adds the expected value back.
"""

import math

import numpy as np

from platform_node.maths.cells import Cells, Floats, Integers, SparseCells
from platform_node.maths.features import Features
from platform_node.maths.model import Model

_MARK = 0.7  # what a gap, or an item that is present, adds to its count
_LEAST_UNIT = 0.25  # of a probability, or a rare level alone would use up a record's room
_COUNT_ROOM = 0.2  # the count's squared weight, beside the room for values
_REAL = 3.5  # standard deviations of noise that a count must pass to be believed
_UNCLIPPED = 1e4  # times the usual length: where the noise is off, only nonsense is cut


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
        self._firsts = np.searchsorted(self._marks, np.arange(len(columns)))
        self.units = units_of(features, model)[self.tallied]
        self._coverage = model.coverage[self.tallied]
        self.width = 1 + len(columns) + len(self.tallied)
        values = (1 + _MARK**2) * self._coverage.sum() if features.study.items else len(columns)
        self.length = length_of(values)
        self._count_weight = math.sqrt(_COUNT_ROOM * squared_room(values))
        self._room = math.sqrt(squared_room(values)) * (1 if clipped else _UNCLIPPED)

    def terms(self, cells: Cells, expected: Floats) -> Floats:
        """Records by entries. `expected` has the tallied features of each record's group."""
        terms = np.empty((len(cells), self.width))
        terms[:, 0] = self._count_weight / self.length
        marks, offsets = np.split(terms[:, 1:], [len(self.columns)], axis=1)
        values = self._values(cells)
        # A cell may lie outside its range, and a huge one would overflow past the clipping below.
        values.clip(self.features.low[self.tallied], self.features.high[self.tallied], out=values)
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
            gaps = gaps[:, self._firsts]
            room = np.sqrt(self._room**2 - _MARK**2 * gaps.sum(axis=1))
            weights = room / np.maximum(np.sqrt(squares), room)
            np.multiply(gaps, _MARK / self.length, out=marks)
        np.multiply(values, (weights / self.length)[:, None], out=offsets)
        return terms

    def sizes(self, entries: Floats) -> Floats:
        sizes: Floats = np.rint(entries[..., 0] * (self.length / self._count_weight))
        return sizes

    def read(self, entries: Floats, noise: float) -> tuple[Floats, Floats]:
        """From all of an area's groups by entries, each with this noise: two arrays of groups by features.

        The first has the people with a value, and the second the sum of their distances from the expected
        value, in units. A feature has no people at all if noise alone could explain the area's.
        """
        sizes, marks = self.sizes(entries)[:, None], entries[:, 1 + self._marks] * (self.length / _MARK)
        people = np.rint(marks if self.features.study.items else sizes - marks)
        doubt = math.hypot(noise * self.length / _MARK, self.size_noise(noise))
        found, everyone = people.sum(axis=0) / math.sqrt(len(people)), sizes.sum() / math.sqrt(len(people))
        # Less is asked of a count where the area has people and the model says that many have the value.
        likely = (everyone > _REAL * self.size_noise(noise)) & (everyone * self._coverage > doubt)
        real = found > np.where(likely, 1, _REAL) * doubt
        people = real * np.maximum(_denoised(people, np.maximum(sizes, 0), doubt), 0)

        offsets = real * entries[:, 1 + len(self.columns) :] * self.length
        offsets = _denoised(offsets, people, noise * self.length)
        # A category's offsets add up to 0, so whatever they add up to is noise.
        widths = np.bincount(self._marks)
        surplus = np.add.reduceat(offsets, self._firsts, axis=1) * (widths > 1) / widths
        return people, offsets - surplus[:, self._marks]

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


def _denoised(totals: Floats, people: Floats, noise: float) -> Floats:
    """The likeliest true totals of groups, given the noisy ones (empirical Bayes). With no noise, the same.

    A group's mean is taken to be the area's plus a difference of its own. How large those differences may
    be is read from how much more the groups differ than noise alone would make them.
    """
    if not noise:
        return totals
    common = people * totals.sum(axis=0) / np.maximum(people.sum(axis=0), noise * math.sqrt(len(people)))
    excess = ((totals - common) ** 2).sum(axis=0) - (len(people) - 1) * noise**2
    # An excess of half its own standard error could well be hidden in the noise.
    excess = np.maximum(excess, math.sqrt(len(people) / 2) * noise**2)
    signal = people**2 * excess / np.maximum((people**2).sum(axis=0), 1)
    denoised: Floats = common + (totals - common) * signal / (signal + noise**2)
    return denoised
