"""Hides cells, has each arm estimate them and search, and hands what it saw to `results`."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kinhash.api.exports import Data
from kinhash.api.files import load_study
from kinhash.api.simulation import Federation
from kinhash.evaluation import results, scoring
from kinhash.evaluation.arms import ARMS, Arm, built
from kinhash.evaluation.arrivals import Arrivals
from kinhash.evaluation.blocks import blocks_of, outcomes_of
from kinhash.evaluation.hiding import Hidden, hide
from kinhash.evaluation.nearness import NEAREST, Nearness, standardised
from kinhash.evaluation.population import Population
from kinhash.evaluation.results import Evaluation
from kinhash_protocol.errors import DataError, StudyError
from kinhash_protocol.study import Study
from platform_node.maths.cells import Integers, SparseCells, dense
from platform_node.maths.columns.layout import Layout
from platform_node.records.spelling import listed
from platform_node.records.values import column_position

_ENOUGH = 300  # hidden cells per column; a smaller table gets more rounds
_MOST_ROUNDS = 3
_BLOCKS = 4  # a wide table is filled in at most this many blocks of columns; the others are not scored
_LUCK = (
    "In the paper scheme each build draws other hyperplanes, so part of any difference is luck. "
    "More rounds and more predictions lessen that."
)


def evaluate(
    study: str | Path | Mapping[str, Any] | Study,
    sites: Mapping[str, Data],
    *,
    share: float = 0.1,
    seed: int = 0,
    rounds: int | None = None,
    targets: str | Iterable[str] | None = None,
    searches: int = 40,
    predictions: int = 400,
    progress: Callable[[str], None] = lambda _: None,
) -> Evaluation:
    """Hide a `share` of the cells, and compare each site alone, the study as written, and pooled data.

    Each of the `rounds` hides other cells and builds anew; a small table gets up to three. `targets` are
    boolean columns (default: all), which are also predicted for newcomers that no build saw. Recall is
    measured on about `searches` records. Intervals, and the paper scheme's errors, are measured on about
    `predictions` records.
    """
    _check(share, rounds, seed=seed, searches=searches, predictions=predictions)
    if not isinstance(study, Study):
        study = load_study(study) if isinstance(study, str | Path) else Study.from_mapping(study, "the study")
    wanted = _targets(study, targets)
    progress("Reading the data")
    population = Population(study, sites)
    if rounds is None:
        per_column = max(population.observed.sum(), 1) * share / (len(study.columns) or 1)
        rounds = min(math.ceil(_ENOUGH / per_column), _MOST_ROUNDS, results.most_rounds(share))
    booleans = [column for columns in wanted.values() for column in columns]
    outcomes = outcomes_of(study, booleans if targets is not None else [])
    blocks = blocks_of(population, outcomes)
    trial = _Trial(population, seed, -(-predictions // rounds), searches)
    trial.notes |= dict.fromkeys(_hidden_together(population.names, blocks, outcomes))
    risks: list[pd.DataFrame] = []
    with Federation(list(population.nodes.values())) as federation:
        for turn in range(rounds):
            hidden = trial.choose(hide(population.layout, population.cells, share, seed, turn, blocks))
            arrivals = Arrivals.choose(population, booleans, outcomes, blocks, share, seed, turn)
            for name in ARMS:
                progress(f"Round {turn + 1} of {rounds}: {name}")
                with built(name, federation, population, hidden.shown, arrivals.rows) as arm:
                    if len(arrivals.rows):
                        risks.append(arrivals.risks(arm).assign(arm=name, round=turn))
                        arm.refresh(hidden.shown)
                    trial.estimate(name, arm)
                    if searches and turn == rounds - 1:
                        trial.search(name, arm)
    settings = {"study": study.name, "share": share, "seed": seed, "rounds": rounds}
    cells = pd.concat(map(pd.DataFrame, trial.cells), ignore_index=True)
    recall = [trial.recall(span) for span in (*population.spans.values(), slice(0, len(population.cells)))]
    return results.gather(population, cells, risks, recall, wanted, list(trial.notes), settings)


class _Trial:
    """Every arm gets the same hidden cells and the same sample of records."""

    def __init__(self, population: Population, seed: int, predictions: int, searches: int) -> None:
        self._population, self._predictions = population, predictions
        self._paper = population.study.hashing.scheme == "paper"
        self._random = np.random.default_rng([seed, 1])
        self._queried = population.sample(np.flatnonzero(population.matchable), searches, self._random)
        self._found: dict[str, dict[int, Integers]] = {}
        self._nearness: Nearness | None = None
        self.cells: list[dict[str, Any]] = []  # by round: arrays with an entry for each scored cell
        self.notes: dict[str, None] = dict.fromkeys([_LUCK] if self._paper else [])

    def choose(self, hidden: Hidden) -> Hidden:
        """Start a round: settle which cells are scored, and which are asked for one record at a time."""
        population, layout = self._population, self._population.layout
        most = _BLOCKS * population.room // len(population.cells)
        if population.study.items and most < layout.width and not self._paper:
            kept = self._random.permutation(layout.width)[:most]
            hidden = hidden.only(np.flatnonzero(np.isin(hidden.columns, kept)))
            self.notes[f"To save time, a random {most:,} of the {layout.width:,} items were scored."] = None
        ordered = np.array([column.type in ("number", "ordinal") for column in layout.columns])
        askable = ordered[hidden.columns] | self._paper
        rows = population.sample(np.unique(hidden.rows[askable]), self._predictions, self._random)
        self._asked = np.flatnonzero(np.isin(hidden.rows, rows) & askable)
        self._hidden = hidden = hidden.only(self._asked) if self._paper else hidden
        if not len(hidden.rows):
            raise DataError(
                "No cell can be hidden and scored. It takes records with two or more values: give more "
                "records, or hide a larger share"
                + (", and ask for some predictions." if self._paper else ".")
            )
        self._marking = scoring.Marking(layout, hidden)
        self.cells.append(
            {"round": len(self.cells), "row": hidden.rows, "column": hidden.columns, "value": hidden.values}
        )
        return hidden

    def estimate(self, name: str, arm: Arm) -> None:
        hidden, marking = self._hidden, self._marking
        inside = np.full(len(hidden.rows), np.nan, np.float32)
        if self._paper:
            estimates = arm.neighbour_means(hidden, marking)
        else:
            estimates = arm.fill(marking)
            inside[self._asked] = arm.covered(hidden.only(self._asked))
        answered = ~np.isnan(estimates[marking.starts[:-1]])
        arm.fall_back(estimates, hidden.shown, marking)
        self.cells[-1] |= {
            f"{name} error": marking.squared_errors(estimates),
            f"{name} estimate": estimates[marking.starts[:-1]],
            f"{name} inside": inside,
            f"{name} answered": answered,
        }
        if name == "federated":
            self.notes |= arm.notes

    def search(self, name: str, arm: Arm) -> None:
        arm.refresh(self._population.cells)
        self._found[name] = arm.search(self._queried, NEAREST)
        if name == "pooled":
            self._nearness = self._truth(arm)

    def recall(self, span: slice) -> dict[str, float]:
        """Of the searches for records in this span."""
        rows = [row for row in self._queried.tolist() if span.start <= row < span.stop]
        shares = dict.fromkeys(ARMS, math.nan)
        if nearness := self._nearness:
            shares = {arm: nearness.recall({row: self._found[arm][row] for row in rows}) for arm in ARMS}
        return {"searches": len(rows), **shares}

    def _truth(self, pooled: Arm) -> Nearness:
        population = self._population
        layout, cells, columns = population.layout, population.cells, np.arange(len(population.names))
        if isinstance(cells, SparseCells) and (items := population.study.items):
            columns = np.sort(
                np.argsort(-population.observed, kind="stable")[: population.room // len(cells)]
            )
            if len(columns) < layout.width:
                self.notes[f"True distances were taken over the {len(columns):,} commonest items."] = None
            names = {"names": [items.names[at] for at in columns]}
            layout = Layout(population.study.changed(items=population.study.as_mapping()["items"] | names))
            kept = np.isin(cells.items, columns)
            places = np.searchsorted(columns, cells.items[kept])
            cells = SparseCells.from_entries(
                cells.rows[kept], places, cells.values[kept], (len(cells), len(columns))
            )
        table = layout.encode_dense(dense(cells))
        filled = pooled.filled(columns) if np.isnan(table).any() and not self._paper else None
        return Nearness(standardised(layout, table, filled), population.matchable)


def _hidden_together(names: list[str], blocks: Integers, outcomes: list[int]) -> Iterator[str]:
    for first in np.flatnonzero(np.bincount(blocks) > 1):
        reason = "count as outcomes" if first in outcomes else "are missing together in the data"
        block = listed([names[at] for at in np.flatnonzero(blocks == first)])
        yield f"{block} {reason}, so they were hidden together."


def _check(share: float, rounds: int | None, **counts: int) -> None:
    if not isinstance(share, int | float) or not 0.001 <= share <= 0.5:
        raise StudyError(f"The share to hide must be from 0.001 to 0.5 (10% is 0.1), not {share!r}.")
    most = results.most_rounds(share)
    if rounds is not None and (not isinstance(rounds, int) or not 1 <= rounds <= most):
        raise StudyError(f"Each round hides other cells, so there can be 1 to {most}, not {rounds!r}.")
    for name, count in counts.items():
        if not isinstance(count, int | np.integer) or count < 0:
            raise StudyError(f"{name} must be a whole number, 0 or more, not {count!r}.")


def _targets(study: Study, named: str | Iterable[str] | None) -> dict[str, list[int]]:
    """Each target's columns. Boolean items make one target together, unless some are named."""
    names = list(study.variables)
    booleans = [at for at, column in enumerate(study.variables.values()) if column.type == "boolean"]
    if named is None and study.items:
        return {study.items.value: booleans} if booleans else {}
    chosen = booleans
    if named is not None:
        chosen = [column_position(study, name) for name in ([named] if isinstance(named, str) else named)]
    if wrong := [names[at] for at in chosen if at not in booleans]:
        known = f"Its booleans are {listed([names[at] for at in booleans])}." if booleans else "It has none."
        raise StudyError(f"A target must be a boolean column of the study, and {wrong[0]} is not. {known}")
    return {names[at]: [at] for at in chosen}
