"""Chained equations: each incomplete column in turn is drawn from its regression on the others."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol.errors import StudyError
from kinhash_protocol.study import Condition, Interval, Study
from platform_node.maths.cells import Cells, Floats, Integers, SparseCells
from platform_node.maths.columns.gaussian import Gaussian
from platform_node.maths.columns.layout import blocks
from platform_node.maths.columns.model import ColumnModel
from platform_node.maths.draws.design import Design
from platform_node.maths.draws.prior import SharedMoments
from platform_node.maths.draws.regressions import Linear, Logistic, Regression
from platform_node.maths.model import Model

_BURN_IN = 3  # draws that are thrown away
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


class _Chain:
    def __init__(
        self, study: Study, model: ColumnModel | None, cells: Floats, random: np.random.Generator
    ) -> None:
        self.random = random
        fallback = (model.coordinates.centres, model.coordinates.units) if model else None
        self.design = design = Design(study, cells, fallback)
        self.cells = cells.copy()
        self.needed = _needed(design)
        self.rows = [np.flatnonzero(gaps) for gaps in design.gaps]
        shared = SharedMoments(design, model)
        present = np.flatnonzero(design.observed.any(axis=1)).tolist()
        incomplete = sorted((at for at in present if len(self.rows[at])), key=lambda at: len(self.rows[at]))
        lacking = [
            at for at, rows in enumerate(self.rows) if len(rows) and at not in present and shared.worth[at]
        ]

        def regression(position: int, others: list[int]) -> Regression:
            kind = Logistic if design.layout.is_probability[design.terms[position][0]] else Linear
            return kind(design, position, shared.prior(position, others))

        for at in incomplete:
            design.write(at, self.rows[at], random.choice(cells[design.observed[at], at], len(self.rows[at])))
        self.chained = {at: regression(at, [other for other in present if other != at]) for at in incomplete}
        # A column that the site lacks says nothing about the others, so it is drawn once, after them.
        self.lacking = {at: regression(at, present + lacking[:done]) for done, at in enumerate(lacking)}
        self.terms = np.flatnonzero(np.isin(design.column_of[: design.drawn], present))
        self.together = np.flatnonzero(design.gaps[incomplete].sum(axis=0) > 1)
        # The more of a column is drawn together with others, the longer the chain remembers its last draw.
        worst = max(
            (design.gaps[at, self.together].sum() / design.observed[at].sum() for at in incomplete), default=0
        )
        self.cycles = int(min(1 + worst / 1.5, 4))

    def draws(self, count: int) -> Iterator[Floats]:
        is_chained = len(self.chained) > 1
        for number in range(-_BURN_IN if is_chained else 0, count):
            for _ in range(self.cycles):
                self._redraw_together()
                for _ in range(2 if is_chained else 1):
                    self._sweep(self.chained)
            if number >= 0:
                self._sweep(self.lacking)
                yield self._applicable()

    def _sweep(self, regressions: dict[int, Regression]) -> None:
        for position, regression in regressions.items():
            rows = self.rows[position]
            regression.refit(self.random)
            cells = regression.sample(rows, self.random)
            self._meet_conditions(position, regression, cells)
            self.cells[rows, position] = cells
            self.design.write(position, rows, cells)

    def _redraw_together(self) -> None:
        """Restart records with several gaps from one joint Gaussian draw.

        Weight and BMI, drawn in turns, would each hold the other where it was. The sweeps that follow make
        the values valid again.
        """
        design, terms = self.design, self.terms
        if not len(self.together) or len(self.cells) < 3 * len(terms):
            return
        matrix = design.matrix[terms]
        weights = self.random.standard_exponential(len(self.cells), np.float32)  # a Bayesian bootstrap
        weights /= weights.sum()
        mean = matrix @ weights
        matrix -= mean[:, None]
        covariance = ((matrix * weights) @ matrix.T).astype(np.float64)
        covariance += np.diag(1e-4 * np.diag(covariance) + 1e-6)
        gaussian, root = Gaussian.of(np.zeros(len(terms)), covariance), np.linalg.cholesky(covariance)
        for block in blocks(len(self.together), len(terms)):
            rows = self.together[block]
            gaps = design.gaps[:, rows][design.column_of[terms]].T
            # A free draw becomes a conditional one when it is moved to agree with the known values.
            free = self.random.standard_normal(gaps.shape) @ root.T
            moved = gaussian.fill(np.where(gaps, np.nan, matrix[:, rows].T - free))
            records, places = np.nonzero(gaps)
            design.matrix[terms[places], rows[records]] = (moved + free)[gaps] + mean[places]

    def _meet_conditions(self, position: int, regression: Regression, cells: Floats) -> None:
        """Redraw, in place, the cells that would make a recorded value of another column inapplicable."""
        rows = self.rows[position]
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


def _needed(design: Design) -> NDArray[np.bool_]:
    """Columns by records: the cells that must apply, since they or one that depends on them were recorded."""
    needed = design.observed.copy()
    while True:
        before = needed.sum()
        for dependant, other, _ in design.conditions:
            needed[other] |= needed[dependant]
        if needed.sum() == before:
            return needed
