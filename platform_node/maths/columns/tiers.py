"""A site's regressions of the errors that remain: one for each column and tier of gaps.

How a column's estimate errs, and by how much, depends on whether the record has the columns that say most
about it. So records are sorted into tiers by what their gaps cost, and each tier learns its own correction
and its own interval.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.blend import PRIOR_RECORDS
from platform_node.maths.columns.coordinates import Coordinates
from platform_node.maths.columns.entries import Entries
from platform_node.maths.columns.regression import Cases, Errors, Regression, Target, error_size

_TIERS, _BINS = 3, 25
_SPLIT = 1.0  # the variance of the loss, in squared bins, that a further tier must remove
_FEWEST = 12  # records, for a tier to learn anything
_PRACTISED = 1200  # a tier is topped up to this many records with copies that have extra gaps


class Evidence(NamedTuple):
    """What is known before the regressions."""

    others: Floats  # by record: see `Cases`
    expected: Floats  # this and the rest are by entry
    deviations: Floats  # the size of the error, as the Gaussians expect it
    loss: Floats

    def cases(self, entries: Entries, own: Integers) -> Cases:
        """For entries given as cells by levels."""
        first = own[:, 0]
        return Cases(self.others.take(entries.rows[first], axis=0), self.expected[own], self.loss[first])


class Adjusted(NamedTuple):
    """Standard features, by entry."""

    expected: Floats
    below: Floats  # the reach of a 90% interval for the value
    above: Floats
    variances: Floats  # on a log scale, what takes the median to the mean
    leverages: Floats  # see `Regression`


@dataclass(frozen=True)
class Tiers:
    """Regression 0 changes nothing, and stands in for tiers that had too few records."""

    edges: Floats  # by column: the two losses that divide its tiers
    numbers: Integers  # columns by tiers: which regression
    regressions: Regression  # each field has a row for each regression

    @classmethod
    def fit(
        cls, at: Coordinates, entries: Entries, evidence: Evidence, actual: Floats, moved: Floats,
        records: Integers, relevance: Floats,
    ) -> tuple["Tiers", Floats]:  # fmt: skip
        """The tiers, and each entry's estimate had its record been left out.

        `moved` is what the evidence is off by on average for its gaps alone, as far as that is known.
        `records` says which record each row copies; the records themselves come first, in a random order.
        `relevance` is columns by `Cases.others`.
        """
        layout, edges = at.layout, _edges(entries, evidence.loss, len(relevance))
        outputs, tiers = 1 + layout.widths[~layout.is_wide].max(initial=1), _tiers(entries, evidence, edges)
        numbers, found = np.zeros((len(edges), _TIERS), np.intp), [Regression.none(outputs)]
        left_out = evidence.expected.copy()
        for column, tier, own, real in _training_sets(at, entries, tiers, records):
            feature = layout.starts[column]
            target = Target(relevance[column], slice(at.width, None), layout.is_probability[feature], outputs)
            foreseen = -moved[own].mean(axis=0) * (1 - real / len(own))
            errors = Errors(actual[own] - evidence.expected[own], evidence.deviations[own], foreseen)
            regression, changes = Regression.fit(target, evidence.cases(entries, own), errors, real)
            left_out[own] += changes * evidence.deviations[own]
            if layout.is_log[feature]:
                parts = actual, left_out, evidence.deviations
                regression.lift = _lift(*(part[own] * at.units[feature] for part in parts))
            numbers[column, tier] = len(found)
            found.append(regression)
        stacked = {
            each.name: np.array([getattr(one, each.name) for one in found]) for each in fields(found[0])
        }
        return cls(edges, numbers, Regression(**stacked)), left_out  # type: ignore[arg-type]

    def answer(self, entries: Entries, evidence: Evidence) -> Adjusted:
        numbers = self.numbers.take(_TIERS * entries.columns + _tiers(entries, evidence, self.edges))
        levels, all_ = np.zeros(len(numbers), np.intp), self.regressions
        for _, span, width in entries.categories:
            levels[span] = np.arange(span.stop - span.start) % width * (numbers[span] > 0)
        roots, changes = all_.constants[numbers, 0], all_.constants[numbers, 1 + levels]
        for _, span, width in entries.by_column():
            of_cells = numbers[span][::width]
            for number in np.bincount(of_cells).nonzero()[0].tolist():
                if (regression := self._each[number]).size:
                    own = span.start + width * (of_cells == number).nonzero()[0][:, None] + np.arange(width)
                    outputs = regression.outputs(evidence.cases(entries, own))
                    roots[own], changes[own] = outputs[:, :1], outputs[:, 1:]
        below, above = all_.reaches.T.take(numbers, axis=1) * (error_size(roots) * evidence.deviations)
        return Adjusted(
            evidence.expected + evidence.deviations * changes,
            below,
            above,
            np.take(all_.lift, numbers) * evidence.deviations**2,
            np.take(all_.leverage, numbers),
        )

    @cached_property
    def _each(self) -> list[Regression]:
        arrays = (getattr(self.regressions, each.name) for each in fields(Regression))
        return [Regression(*rows) for rows in zip(*arrays, strict=True)]


def _edges(entries: Entries, loss: Floats, columns: int) -> Floats:
    """For each column, the cuts that leave the losses within each tier most alike."""
    bins = entries.columns * _BINS + np.minimum(loss * _BINS, _BINS - 1).astype(np.intp)
    weights = np.sqrt(np.bincount(bins, minlength=columns * _BINS)).reshape(columns, _BINS)
    running = np.zeros((2, columns, _BINS + 1))
    running[..., 1:] = np.cumsum([weights, weights * np.arange(_BINS)], axis=2)
    lower, upper = np.triu_indices(_BINS + 1)
    cuts = np.array([0 * lower, lower, upper, 0 * upper + _BINS])
    counts, sums = np.diff(running[..., cuts], axis=2)
    fit = (sums**2 / (counts + 1e-9)).sum(axis=1) - _SPLIT * counts.sum(axis=1) * (counts > 0).sum(axis=1)
    edges: Floats = cuts[1:3, fit.argmax(axis=1)].T / _BINS
    return edges


def _tiers(entries: Entries, evidence: Evidence, edges: Floats) -> Integers:
    tiers: Integers = (evidence.loss >= edges.T.take(entries.columns, axis=1)).sum(axis=0)
    return tiers


def _training_sets(
    at: Coordinates, entries: Entries, tiers: Integers, records: Integers
) -> Iterator[tuple[int, int, Integers, int]]:
    """Each column and tier, its entries as cells by levels, and how many cells have only their real gaps."""
    for column, span, width in entries.by_column():
        for tier in range(0 if at.layout.is_wide[column] else _TIERS):
            places = span.start + width * np.flatnonzero(tiers[span][::width] == tier)
            # A record serves once in a tier, or it would not be left out when it should be.
            firsts = np.full(len(records), len(tiers))
            np.minimum.at(firsts, records[entries.rows[places]], places)
            places = firsts[firsts < len(tiers)]
            real = records[entries.rows[places]] == entries.rows[places]
            count = int(np.count_nonzero(real))
            places = places[real | (np.cumsum(~real) <= max(_PRACTISED - count, count // 5))]
            if len(places) >= _FEWEST:
                yield column, tier, places[:, None] + np.arange(width), count


def _lift(actual: Floats, expected: Floats, deviations: Floats) -> float:
    """`Regression.lift`, from logarithms."""
    truths, medians = (np.exp(part.clip(-100, 100)).sum() for part in (actual, expected))
    implied = float(np.minimum(deviations**2, 4).mean()) / 2
    return 1 + (math.log(truths / medians) / implied - 1) * len(actual) / (len(actual) + PRIOR_RECORDS)
