"""Chained equations: each incomplete column in turn is drawn from its regression on the others."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol.errors import StudyError
from kinhash_protocol.study import Condition, Interval, Study
from platform_node.maths.cells import Cells, Floats, Integers, SparseCells
from platform_node.maths.columns.model import ColumnModel
from platform_node.maths.draws.design import Design
from platform_node.maths.draws.prior import SharedMoments
from platform_node.maths.draws.regressions import Linear, Logistic, Regression
from platform_node.maths.model import Model

_BURN_IN = 5  # rounds that are thrown away
_NESTED = 0.7  # of a column's gaps, the share that must lie within a nest's for it to join
_RETRIES = 20


def draw(study: Study, model: Model | None, cells: Cells, count: int, seed: int) -> Iterator[Floats]:
    """`count` completed copies of the cells. With no model, as in the paper scheme, the site is alone.

    A cell stays empty where its column does not apply, or neither the site nor the model knows the column.
    """
    if isinstance(cells, SparseCells) or study.items:
        raise StudyError(
            "Multiple imputation is for a study with [columns]. To analyse a few items, make them the "
            "columns of another study."
        )
    if not len(cells):
        return (cells.copy() for _ in range(count))
    shared = model if isinstance(model, ColumnModel) else None
    return _Chain(study, shared, np.asarray(cells), np.random.default_rng(seed)).draws(count)


class _Step(NamedTuple):
    position: int
    rows: Integers
    regression: Regression


class _Chain:
    def __init__(
        self, study: Study, model: ColumnModel | None, cells: Floats, random: np.random.Generator
    ) -> None:
        self.random = random
        fallback = (model.coordinates.centres, model.coordinates.units) if model else None
        self.design = design = Design(study, cells, fallback)
        self.cells = cells.copy()
        self.needed = _needed(design)
        shared = SharedMoments(design, model)
        present = np.flatnonzero(design.observed.any(axis=1)).tolist()
        gaps = {at: np.flatnonzero(own) for at, own in enumerate(design.gaps) if own.any()}
        incomplete = [at for at in gaps if at in present]
        lacking = [at for at in gaps if at not in present and shared.worth[at]]

        def step(position: int, rows: Integers, known: list[int], unknown: list[int]) -> _Step:
            kind = Logistic if design.layout.is_probability[design.terms[position][0]] else Linear
            prior = shared.prior(position, [at for at in known if at != position and at not in unknown])
            return _Step(position, rows, kind(design, position, prior))

        for at in incomplete:
            design.write(at, gaps[at], random.choice(cells[design.observed[at], at], len(gaps[at])))
        self.steps = []
        for nest in reversed(list(_nests(design.gaps, incomplete))):
            columns = list(nest)
            # Where a record lacks only part of a nest, the rest of it helps.
            self.steps += [
                step(at, np.setdiff1d(gaps[at], rows, assume_unique=True), present, [])
                for at, rows in nest.items()
                if len(rows) < len(gaps[at])
            ]
            self.steps += [
                step(at, nest[at], present, columns[: columns.index(at)]) for at in reversed(columns)
            ]
        # A column that the site lacks says nothing about the others, so it is drawn once, after them.
        self.last_steps = [
            step(at, gaps[at], present + lacking[:done], []) for done, at in enumerate(lacking)
        ]

    def draws(self, count: int) -> Iterator[Floats]:
        for _ in range(_BURN_IN if len(self.steps) > 1 else 0):
            self._take(self.steps)
        for _ in range(count):
            self._take(self.steps + self.last_steps)
            yield self._applicable()

    def _take(self, steps: list[_Step]) -> None:
        for step in steps:
            step.regression.refit(self.random)
            cells = step.regression.sample(step.rows, self.random)
            self._meet_conditions(step, cells)
            self.cells[step.rows, step.position] = cells
            self.design.write(step.position, step.rows, cells)

    def _meet_conditions(self, step: _Step, cells: Floats) -> None:
        """Redraw, in place, the cells that would make a recorded value of another column inapplicable."""
        position, rows, regression = step
        conditions = [
            (self.needed[dependant, rows], wanted)
            for dependant, other, wanted in self.design.conditions
            if other == position
        ]

        def broken(places: Integers) -> Integers:
            wrong = np.zeros(len(places), bool)
            for needed, wanted in conditions:
                wrong |= needed[places] & ~self.design.meets(position, wanted, cells[places])
            return places[wrong]

        if not conditions:
            return
        places = broken(np.arange(len(rows)))
        for _ in range(_RETRIES):
            if not len(places):
                return
            cells[places] = regression.sample(rows[places], self.random)
            places = broken(places)
        for _, wanted in conditions:
            for value in self._examples(position, wanted):
                cells[places] = value
                places = broken(places)

    def _examples(self, position: int, wanted: Condition) -> Floats:
        """Valid cells at the edges of a condition, for a record in which the regression never meets it."""
        column = self.design.layout.columns[position]
        if not isinstance(wanted, Interval) or not column.range:
            return self.random.permutation(len(column.choices)).astype(np.float64)
        low, high = np.clip(wanted.ends, *column.range)
        ends = np.array([np.ceil(low), np.floor(high)] if column.whole else [low, high])
        return ends if wanted.min is not None else ends[::-1]

    def _applicable(self) -> Floats:
        """A copy of the cells without the draws that, given the other draws, do not apply."""
        cells, drawn = self.cells.copy(), self.design.gaps.T
        while self.design.conditions:
            wrong = drawn & ~np.isnan(cells) & ~self.design.layout.applicable(cells)
            if not wrong.any():
                break
            cells[wrong] = np.nan
        return cells


def _nests(gaps: NDArray[np.bool_], columns: list[int]) -> Iterator[dict[int, Integers]]:
    """Columns that go missing together, most gaps first. Each has the records that lack it and all before it.

    Weight and BMI, each drawn from the other, would hold each other where they started. So in those records
    a nest is drawn from its last column to its first, each without the ones that are still to come.
    """
    counts = gaps.sum(axis=1)
    left = sorted(columns, key=lambda at: -counts[at])
    while left:
        first = left.pop(0)
        nest: dict[int, Integers] = {first: (rows := np.flatnonzero(gaps[first]))}
        while left:
            shared = gaps[np.ix_(np.array(left), rows)].sum(axis=1)
            shared[shared < _NESTED * counts[left]] = 0
            if not shared.any():
                break
            joining = left.pop(int(shared.argmax()))
            nest[joining] = rows = rows[gaps[joining, rows]]
        yield nest


def _needed(design: Design) -> NDArray[np.bool_]:
    """Columns by records: the cells that must apply, since they or one that depends on them were recorded."""
    needed = design.observed.copy()
    while True:
        before = needed.sum()
        for dependant, other, _ in design.conditions:
            needed[other] |= needed[dependant]
        if needed.sum() == before:
            return needed
