"""Features: cells in a form that can be averaged.

A number is itself. An ordinal is its score: the level, where levels are ascending numbers, and otherwise
1 to Z, as in PPCP. A boolean is 0 or 1. A category has one 0-or-1 feature per level. Estimates, neighbour
means and cluster profiles are all features, and `decode` turns them back into cells.
"""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol.study import Column, Interval, Study
from platform_node.maths.cells import Cells, Floats, SparseCells


def scores(column: Column) -> Floats:
    """The feature value of each choice of an ordinal or boolean."""
    numbers = [choice for choice in column.choices if not isinstance(choice, str)]
    if len(numbers) == len(column.choices) and all(a < b for a, b in pairwise(numbers)):
        return np.array(numbers, dtype=np.float64)
    return np.arange(1.0, len(column.choices) + 1)


def bounds(column: Column) -> tuple[float, float]:
    """The lowest and highest value that a feature of this column can take."""
    if column.range:
        return column.range
    return (0.0, 1.0) if column.type == "category" else (float(scores(column)[0]), float(scores(column)[-1]))


class Features:
    """Where each column's features lie, and the way there and back."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.columns = list(study.variables.values())
        widths = [len(column.levels) if column.type == "category" else 1 for column in self.columns]
        self.starts = np.r_[0, np.cumsum(widths)]
        self.width = int(self.starts[-1])
        self.column_of = np.repeat(np.arange(len(widths)), widths)
        self._weighted = np.array([column.weight > 0 for column in self.columns])
        self.is_outcome = np.array([column.role == "outcome" for column in self.columns])
        kinds = [study.items] if study.items else self.columns
        self.low, self.high = np.array([bounds(kind) for kind in kinds])[self.column_of % len(kinds)].T

    def span(self, column: int) -> slice:
        return slice(int(self.starts[column]), int(self.starts[column + 1]))

    def encode(self, cells: Cells) -> Cells:
        """Features of the same layout as `cells`: dense with NaN for gaps, or sparse."""
        if isinstance(cells, SparseCells):
            return replace(cells, values=_score(self.columns[0], cells.values))
        return self.encode_dense(cells)

    def encode_dense(self, cells: Floats) -> Floats:
        if self.study.items:
            return _score(self.study.items, cells)
        features = np.take(cells, self.column_of, axis=1)
        for position, column in enumerate(self.columns):
            if column.type == "category":
                codes = cells[:, position, None]
                features[:, self.span(position)] = np.where(
                    np.isnan(codes), np.nan, codes == np.arange(len(column.levels))
                )
            elif column.type == "ordinal":
                features[:, self.starts[position]] = _score(column, cells[:, position])
        return features

    def decode(self, features: Floats) -> Floats:
        """The nearest valid cells: in range, whole where they must be, the closest or likeliest level."""
        if self.study.items:
            return _nearest(self.study.items, features)
        cells = np.empty((len(features), len(self.columns)))
        for position, column in enumerate(self.columns):
            part = features[:, self.span(position)]
            if column.type == "category":
                cells[:, position] = np.where(np.isnan(part[:, 0]), np.nan, part.argmax(axis=1))
            else:
                cells[:, position] = _nearest(column, part[:, 0])
        return cells

    def matchable(self, cells: Cells) -> NDArray[np.bool_]:
        """Which records have a value in a weighted column."""
        if isinstance(cells, SparseCells):
            return np.diff(cells.starts) > 0
        found: NDArray[np.bool_] = ~np.isnan(cells) @ self._weighted
        return found

    def applicable(self, cells: Floats) -> NDArray[np.bool_]:
        """Which cells may be estimated: those whose `applies_if` is known to hold."""
        allowed = np.ones(cells.shape, dtype=bool)
        names = list(self.study.columns)
        for position, column in enumerate(self.study.columns.values()):
            for other, wanted in column.applies_if.items():
                values = cells[:, names.index(other)]
                if isinstance(wanted, Interval):
                    allowed[:, position] &= (wanted.ends[0] <= values) & (values <= wanted.ends[1])
                else:
                    codes = [self.study.columns[other].choices.index(choice) for choice in wanted]
                    allowed[:, position] &= np.isin(values, codes)
        return allowed


def _score(column: Column, codes: Floats) -> Floats:
    if column.type != "ordinal":
        return codes
    return np.append(scores(column), np.nan)[np.where(np.isnan(codes), -1, codes).astype(np.intp)]


def _nearest(column: Column, values: Floats) -> Floats:
    if column.range:
        low, high = column.range
        if column.whole:
            values, low, high = np.rint(values) + 0.0, math.ceil(low), math.floor(high)  # never -0.0
        return np.clip(values, low, high)
    steps = scores(column)
    return np.where(np.isnan(values), np.nan, np.searchsorted((steps[1:] + steps[:-1]) / 2, values))
