"""Tallies of outcomes: what one record adds to its band's tables.

A table has a row for each arm of a treatment. A record spreads a weight of at most 1 over one row, so it
moves the table by at most 1. Each table is multiplied by the root of its share, and the shares add up to 1,
so a record moves all the tables together by at most 1.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from kinhash_protocol.study import Column
from platform_node.maths.cells import Floats, Integers
from platform_node.maths.features import Features, scores
from platform_node.maths.model import Model

_ENTRIES = 12_000  # in the tables by treatment of one band, which must fit a region's part
_TIMES = 8  # more points on a survival curve would each add noise
_REACH = 4  # standard deviations from the mean at which a number is clipped
_LONG_REACH = 9  # the same along a long tail

Level: TypeAlias = bool | int | float | str


@dataclass(frozen=True)
class Treatment:
    """Its arms are its levels, and a last one for records without a value."""

    column: int
    levels: tuple[Level, ...]
    edges: Floats | None  # a number, such as a dose, is cut into ranges

    def arms(self, cells: Floats) -> Integers:
        values = cells[:, self.column]
        codes = values if self.edges is None else np.searchsorted(self.edges, values)
        return np.where(np.isnan(values), len(self.levels), codes).astype(np.intp)


@dataclass(frozen=True)
class Levels:
    """A boolean or a category: a record counts once, at its level."""

    column: int
    width: int

    def terms(self, cells: Floats) -> Floats:
        terms: Floats = (cells[:, self.column, None] == np.arange(self.width)).astype(np.float64)
        return terms


@dataclass(frozen=True)
class Amount:
    """A number or an ordinal, scaled to t from 0 to 1. A record adds (1 - t)², 2 t (1 - t) and t².

    These add up to 1, and their sums give the count, the mean and the variance.
    """

    column: int
    low: float
    high: float
    deviation: float  # in the population
    scores: Floats | None
    width = 3

    def terms(self, cells: Floats) -> Floats:
        values = cells[:, self.column]
        if self.scores is not None:
            values = np.interp(values, np.arange(len(self.scores)), self.scores)
        t = (np.clip(values, self.low, self.high) - self.low) / (self.high - self.low)
        terms: Floats = np.nan_to_num(np.column_stack([(1 - t) ** 2, 2 * t * (1 - t), t**2]))
        return terms


@dataclass(frozen=True)
class Time:
    """A time to an event: the events in each period, and then those last seen at each period's start.

    A record that was censored within a period is shared between its two ends, so it is at risk there for
    just the part that it was followed. The last entry is for those who outlast every period.
    """

    column: int
    event: int
    edges: Floats

    @property
    def width(self) -> int:
        return 2 * len(self.edges) - 1

    def terms(self, cells: Floats) -> Floats:
        times, events, periods = cells[:, self.column], cells[:, self.event], len(self.edges) - 1
        period = np.searchsorted(self.edges[1:], times)
        happened = (events == 1) & (period < periods)
        censored = ~(happened | np.isnan(times) | np.isnan(events))
        place = np.interp(np.nan_to_num(times), self.edges, np.arange(periods + 1))
        last_seen = np.maximum(1 - np.abs(place[:, None] - np.arange(periods + 1)), 0) * censored[:, None]
        return np.hstack([(period[:, None] == np.arange(periods)) & happened[:, None], last_seen])


Outcome: TypeAlias = Levels | Amount | Time


@dataclass(frozen=True)
class Table:
    """One outcome by one treatment, or by none, and where it lies among a band's entries."""

    outcome: Outcome
    treatment: Treatment | None
    weight: float
    span: slice

    def read(self, entries: Floats) -> Floats:
        """Bands by arms by the outcome's entries, in people."""
        return entries[:, self.span].reshape(len(entries), -1, self.outcome.width) / self.weight


class Tallies:
    """All the tables of one band."""

    def __init__(self, features: Features, model: Model, clipped: bool) -> None:
        columns = list(enumerate(features.columns))
        outcomes = [_outcome(features, model, at, clipped) for at, own in columns if own.role == "outcome"]
        treatments = [_treatment(features, model, at) for at, own in columns if own.role == "treatment"]
        row = sum(outcome.width for outcome in outcomes if not isinstance(outcome, Time))
        fitting = int((row * np.cumsum([len(own.levels) + 1 for own in treatments]) <= _ENTRIES).sum())
        self.left_out = [treatment.column for treatment in treatments[fitting:]]
        self.tables: dict[int, list[Table]] = {}  # by the outcome's column
        self.width = 0
        for outcome in outcomes:
            splits = [None] if isinstance(outcome, Time) or not fitting else list(treatments[:fitting])
            weight = math.sqrt(_share(outcome) / sum(map(_share, outcomes)) / len(splits))
            for split in splits:
                start = self.width
                self.width += outcome.width * (len(split.levels) + 1 if split else 1)
                table = Table(outcome, split, weight, slice(start, self.width))
                self.tables.setdefault(outcome.column, []).append(table)

    def terms(self, cells: Floats) -> Floats:
        """Records by entries."""
        terms, rows = np.zeros((len(cells), self.width)), np.arange(len(cells))[:, None]
        for tables in self.tables.values():
            own = tables[0].outcome.terms(cells)
            for table in tables:
                arms = table.treatment.arms(cells)[:, None] if table.treatment else 0
                places = table.span.start + arms * own.shape[1] + np.arange(own.shape[1])
                terms[rows, places] = table.weight * own
        return terms

    def overall(self, column: int, entries: Floats, noise: float) -> tuple[Floats, float]:
        """Bands by an outcome's entries over all arms, and the noise in each, given that in `entries`.

        Each of the outcome's tables gives these sums, so they are averaged. The arm for records without a
        treatment is mostly empty. Where the whole area's total cannot tell it from empty, it would only add
        noise, and is left out.
        """
        sums, precisions = [], []
        for table in self.tables[column]:
            arms = table.read(entries)
            if table.treatment and arms[:, -1].sum() < 2 * noise / table.weight * math.sqrt(arms[:, -1].size):
                arms = arms[:, :-1]
            sums.append(arms.sum(axis=1))
            precisions.append(table.weight**2 / arms.shape[1])
        return np.average(sums, axis=0, weights=precisions), noise / math.sqrt(sum(precisions))


def noisiness(outcome: Outcome) -> float:
    """How many times a rate's people an outcome needs: a mean's noise grows with the span of its values."""
    if not isinstance(outcome, Amount):
        return 1.0
    return min(max((outcome.high - outcome.low) / outcome.deviation / 4, 1), 3)


def _share(outcome: Outcome) -> float:
    """A survival curve is not split by treatment, so it needs less."""
    return 0.6 if isinstance(outcome, Time) else 1.0


def _outcome(features: Features, model: Model, at: int, clipped: bool) -> Outcome:
    column = features.columns[at]
    if column.type in ("boolean", "category"):
        return Levels(at, len(column.choices))
    low, high, mean, deviation = _scale(features, model, at)
    if column.event:
        # Events come thickest at the start, so the early periods are short.
        last = min(mean + 2.5 * deviation, high)
        edges = _round(low + (last - low) * (np.arange(1, _TIMES + 1) / _TIMES) ** 1.5, last - low, column)
        edges = np.unique(np.r_[low, np.clip(edges, low, high)])
        event = list(features.study.columns).index(column.event)
        return Time(at, event, edges if len(edges) > 1 else np.array([low, high]))
    if column.type == "ordinal":
        return Amount(at, low, high, deviation, scores(column))
    if not clipped:
        return Amount(at, low, high, deviation, None)
    # A mean that lies close to one end of the range is the sign of a long tail towards the other.
    down = _LONG_REACH if high - mean < 2 * deviation else _REACH
    up = _LONG_REACH if mean - low < 2 * deviation or column.scale == "log" else _REACH
    return Amount(at, max(mean - down * deviation, low), min(mean + up * deviation, high), deviation, None)


def _treatment(features: Features, model: Model, at: int) -> Treatment:
    column = features.columns[at]
    if column.choices:
        return Treatment(at, column.choices, None)
    low, high, mean, deviation = _scale(features, model, at)
    # Thirds of a bell curve. A dose of nothing is an arm of its own.
    cuts = _round(mean + 0.43 * deviation * np.array([-1, 1]), 10 * deviation, column)
    cuts = cuts[(low < cuts) & (cuts < high)]
    edges = np.unique(np.r_[cuts, [0.0] if low == 0 else [] if len(cuts) else [(low + high) / 2]])
    names = [f"{edge:.12g}" for edge in edges]
    between = (f"over {lower}, up to {upper}" for lower, upper in pairwise(names))
    first = "0" if low == 0 else f"up to {names[0]}"
    return Treatment(at, (first, *between, f"over {names[-1]}"), edges)


def _scale(features: Features, model: Model, at: int) -> tuple[float, float, float, float]:
    """A column's lowest and highest value, its mean and its standard deviation."""
    feature = features.starts[at]
    low, high, mean = (float(own[feature]) for own in (features.low, features.high, model.means))
    return low, high, mean, max(float(model.deviations[feature]), 1e-9 * max(abs(low), abs(high)))


def _round(values: Floats, span: float, column: Column) -> Floats:
    """Numbers that read well: to about a hundredth of `span`."""
    digits = 1 - math.floor(math.log10(0.3 * span))
    return np.round(values, min(digits, 0) if column.whole else digits)
