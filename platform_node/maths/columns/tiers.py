"""A site's regressions of the errors that remain: one for each column and tier of gaps.

How a column's estimate errs, and by how much, depends on whether the record has the columns that say most
about it. So records are sorted into tiers by what their gaps cost, and each tier learns its own correction
and its own interval.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.blend import PRIOR_RECORDS, beyond_chance
from platform_node.maths.columns.conditionals import WIDE
from platform_node.maths.columns.coordinates import Coordinates
from platform_node.maths.columns.entries import Entries
from platform_node.maths.columns.smoother import Smoother, kernel

NORMAL = 1.645  # half the width of a normal 90% interval
_TIERS, _BINS = 3, 25
_SPLIT = 1.0  # the variance, in squared bins, that a further tier must remove
_FEWEST = 12  # records, for a tier to learn anything
_FEWEST_FOR_KERNEL = 30
_PRACTISED = 1500  # a tier is topped up to this many records with copies that have extra gaps
_INPUTS, _LEVELS, _CENTRES = 20, 3, 96


class Evidence(NamedTuple):
    """What is known before the regressions."""

    others: Floats  # records by possible inputs: the site's own points, then 1 for each column that is a gap
    expected: Floats  # this and the rest are by entry
    deviations: Floats  # the size of the error, as the Gaussians expect it
    loss: Floats


class Answers(NamedTuple):
    """By entry. Where a tier has learnt nothing, these leave the federation's interval as it is."""

    expected: Floats
    below: Floats  # the reach of a 90% interval, in `Evidence.deviations`
    above: Floats
    tier: Integers  # -1 for none


@dataclass(frozen=True)
class Tiers:
    """Arrays are by tier unless they say otherwise."""

    edges: Floats  # by column: the two values of `Estimates.loss` that divide its tiers
    numbers: Integers  # columns by tiers: which tier this is, or -1 if it had too few records
    inputs: Integers  # its choice of `Evidence.others`
    levels: Integers  # its choice of the column's own estimates
    shifts: Floats  # with `factors`, these standardise all of those and the loss
    factors: Floats
    sizes: Integers  # how many centres it has
    centres: Floats
    firsts: Integers  # its first output. It has one for each feature, and then one for the size of the error.
    weights: Floats  # outputs by centres
    constants: Floats  # by output
    reaches: Floats  # below and above
    lifts: Floats  # on a log scale: the way from median to mean, over what the federation's variance implies
    leverages: Floats  # the variance of an estimate over that of an error, for a usual record

    def answer(self, entries: Entries, evidence: Evidence) -> Answers:
        tiers = self.numbers.take(_TIERS * entries.columns + _ranks(entries, evidence.loss, self.edges))
        changes, sizes = np.zeros(len(tiers)), np.ones(len(tiers))
        for column, own, width in entries.by_column():
            for tier in self.numbers[column].tolist():
                if tier < 0 or not len(cells := np.flatnonzero(tiers[own][::width] == tier)):
                    continue
                places = own.start + width * cells
                outputs, size = slice(self.firsts[tier], self.firsts[tier] + width + 1), self.sizes[tier]
                found = self.constants[None, outputs]
                if size:
                    inputs = _inputs(entries, evidence, places, self.inputs[tier], self.levels[tier])
                    inputs = (inputs - self.shifts[tier]) * self.factors[tier]
                    found = (
                        found + kernel(inputs, self.centres[tier, :, :size]) @ self.weights[outputs, :size].T
                    )
                places = places[:, None] + np.arange(width)
                changes[places], sizes[places] = found[:, :-1], found[:, -1:]
        below, above = np.vstack([self.reaches, [NORMAL, NORMAL]]).T.take(tiers, axis=1) * _size(sizes)
        return Answers(evidence.expected + evidence.deviations * changes, below, above, tiers)

    @classmethod
    def fit(
        cls, at: Coordinates, entries: Entries, evidence: Evidence, actual: Floats, records: Integers,
        relevance: Floats,
    ) -> tuple["Tiers", Floats]:  # fmt: skip
        """The tiers, and each entry's estimate had its record been left out.

        `records` says which record each row copies; the records themselves come first, in a random order.
        `relevance` is columns by the site's own points, and 0 for a column's own.
        """
        edges = _edges(entries, evidence.loss, len(at.layout.columns))
        numbers = np.full((len(edges), _TIERS), -1)
        left_out, found = evidence.expected.copy(), []
        for column, tier, places, real in _training_sets(
            entries, _ranks(entries, evidence.loss, edges), records
        ):
            numbers[column, tier] = len(found)
            own = places[:, None] + np.arange(at.layout.widths[column])
            learnt, left_out[own] = _learn(at, entries, evidence, own, actual[own], real, relevance[column])
            found.append(learnt)
        found = found or [_Tier.empty(1)]
        stacked = {name: np.array([getattr(tier, name) for tier in found]) for name in _Tier.STACKED}
        weights, constants = (
            np.concatenate([getattr(tier, name) for tier in found]) for name in _Tier.JOINED
        )
        firsts = np.cumsum([0, *(len(tier.constants) for tier in found)])[:-1]
        return cls(edges, numbers, firsts=firsts, weights=weights, constants=constants, **stacked), left_out


@dataclass
class _Tier:
    """One tier's part of each array of `Tiers`."""

    inputs: Integers
    levels: Integers
    shifts: Floats
    factors: Floats
    centres: Floats
    weights: Floats
    constants: Floats
    reaches: Floats
    sizes: int = 0
    lifts: float = 1.0
    leverages: float = 0.0

    STACKED = "inputs", "levels", "shifts", "factors", "sizes", "centres", "reaches", "lifts", "leverages"
    JOINED = "weights", "constants"

    @classmethod
    def empty(cls, width: int) -> "_Tier":
        length = _INPUTS + _LEVELS + 1
        return cls(
            np.zeros(_INPUTS, np.intp), np.zeros(_LEVELS, np.intp), np.zeros(length), np.zeros(length),
            np.zeros((length + 2, _CENTRES), np.float32), np.zeros((width + 1, _CENTRES), np.float32),
            np.r_[np.zeros(width), 1], np.full(2, NORMAL),
        )  # fmt: skip


def _edges(entries: Entries, loss: Floats, columns: int) -> Floats:
    """For each column, the cuts that leave the losses within each tier most alike."""
    bins = entries.columns * _BINS + np.minimum(loss * _BINS, _BINS - 1).astype(np.intp)
    weights = np.sqrt(np.bincount(bins, minlength=columns * _BINS)).reshape(columns, _BINS)
    counts, sums = (
        np.cumsum(np.pad(part, [(0, 0), (1, 0)]), axis=1) for part in (weights, weights * np.arange(_BINS))
    )
    lower, upper = np.triu_indices(_BINS + 1)
    cuts = np.array([0 * lower, lower, upper, 0 * upper + _BINS])
    counts, sums = (np.diff(part[:, cuts], axis=1) for part in (counts, sums))
    # A further tier must be worth its work.
    fit = (sums**2 / (counts + 1e-9)).sum(axis=1) - _SPLIT * counts.sum(axis=1) * (counts > 0).sum(axis=1)
    best = (fit >= fit.max(axis=1, keepdims=True) - 1e-6).argmax(axis=1)
    edges: Floats = cuts[1:3, best].T / _BINS
    return edges


def _ranks(entries: Entries, loss: Floats, edges: Floats) -> Integers:
    ranks: Integers = (loss >= edges[:, 0][entries.columns]).astype(np.intp) + (
        loss >= edges[:, 1][entries.columns]
    )
    return ranks


def _training_sets(
    entries: Entries, tiers: Integers, records: Integers
) -> Iterator[tuple[int, int, Integers, int]]:
    """Each column and tier, the first entry of each of its cells, and how many have only their real gaps."""
    for column, own, width in entries.by_column():
        for tier in range(_TIERS):
            places = own.start + width * np.flatnonzero(tiers[own][::width] == tier)
            # A record serves once in a tier, or it would not be left out when it should be.
            rows = entries.rows[places]
            firsts = np.unique(records[rows], return_index=True)[1]
            real = records[rows[firsts]] == rows[firsts]
            kept = real | (np.cumsum(~real) <= max(_PRACTISED - real.sum(), real.sum() // 5))
            if kept.sum() >= _FEWEST:
                yield column, tier, places[firsts[kept]], int(real.sum())


def _learn(
    at: Coordinates, entries: Entries, evidence: Evidence, own: Integers, actual: Floats, real: int,
    relevance: Floats,
) -> tuple[_Tier, Floats]:  # fmt: skip
    """One tier, from its entries as cells by levels, and their left-out estimates."""
    (count, width), places, feature = own.shape, own[:, 0], entries.features[own[0, 0]]
    tier, scales, expected = _Tier.empty(width), evidence.deviations[places, None], evidence.expected[own]
    errors = (actual - expected) / scales
    means = errors.mean(axis=0)
    # A rare event that a small site has not met yet must not look like certainty.
    chance = (errors.var(axis=0) + at.layout.is_probability[feature] * PRIOR_RECORDS / count / width) / count
    tier.constants[:-1] = beyond_chance(means, chance)
    changes, smoother = np.broadcast_to(tier.constants[:-1], errors.shape), None
    tier.leverages = float((tier.constants[:-1] / (means + 1e-300)).max()) / count
    if count >= _FEWEST_FOR_KERNEL and width <= WIDE + 1:
        inputs = _choose_inputs(tier, entries, evidence, own, errors, relevance, at.starts)
        size = min(max(round(2 * math.sqrt(real)), min(real, 64), 24), count, _CENTRES)
        smoother = Smoother(inputs, size)
        fit = smoother.fit(errors - means)
        changes = changes + fit.left_out
        tier.centres[:, :size], tier.weights[:-1, :size] = smoother.centres, fit.weights.T
        tier.constants[:-1] += fit.constant
        tier.leverages += fit.leverage
    left_out = expected + scales * changes

    if not at.layout.is_probability[feature]:
        # The square root of an error's size is about normal, so a few large errors do not rule its fit.
        errors = errors - changes
        roots = np.sqrt(np.abs(errors))
        roots /= roots.mean() + 1e-300
        if smoother:
            fit = smoother.fit(roots - 1)
            tier.weights[-1, : len(fit.weights)] = fit.weights[:, 0]
            tier.constants[-1] += fit.constant[0]
            errors = errors / _size(1 + fit.left_out)
        ranks = np.clip(np.array([0.05, 0.95]) * (count + 1) - 1, 0, count - 1)
        reaches = np.interp(ranks, np.arange(count), np.sort(errors[:, 0])) * [-1, 1]
        # A few errors say more about their size than about their tails.
        usual = NORMAL * math.sqrt(np.square(errors).mean() * (1 + 3 / count))
        tier.reaches = np.maximum(reaches + (usual - reaches) / (1 + (count / 16) ** 2), 0)
    if feature in at.layout.logs:
        unit = at.units[feature]
        truths, medians = (np.exp(np.minimum(part * unit, 100)).sum() for part in (actual, left_out))
        implied = float(np.minimum(np.square(scales * unit), 4).mean()) / 2
        tier.lifts += (math.log(truths / medians) / implied - 1) * count / (count + PRIOR_RECORDS)
    tier.sizes = len(smoother.centres.T) if smoother and tier.weights.any() else 0
    return tier, left_out


def _choose_inputs(
    tier: _Tier,
    entries: Entries,
    evidence: Evidence,
    own: Integers,
    errors: Floats,
    relevance: Floats,
    starts: Integers,
) -> Floats:
    """Give the tier the inputs that bear most on its column, weighed by how much. Returns their values."""
    places, expected = own[:, 0], evidence.expected[own]
    # That a column is missing can itself be telling, as when a test is not done on children.
    gaps = evidence.others[entries.rows[places], len(relevance) :]
    rates, errors = gaps.mean(axis=0), (errors - errors.mean(axis=0)).astype(np.float32)
    told = (
        np.square(gaps.T @ errors).sum(axis=1)
        / (rates * (1 - rates) + 1e-3)
        / (np.square(errors).sum() + 1e-30)
    )
    told = np.maximum(told - 4, 0) / len(places)
    told += 0.25 * np.add.reduceat(relevance, starts[:-1]) * (rates * (1 - rates) > 0.02)
    told[entries.columns[places[0]]] = 0
    importance = np.r_[relevance, 4 * told] ** 0.8
    inputs, variances = np.argsort(-importance)[:_INPUTS], expected.var(axis=0)
    levels = np.argsort(-variances)[:_LEVELS]
    tier.inputs[: len(inputs)], tier.levels[: len(levels)] = inputs, levels
    weights = np.zeros(len(tier.factors))
    weights[: len(inputs)] = importance[inputs] * np.where(inputs < len(relevance), 1, 4)
    values = _inputs(entries, evidence, places, tier.inputs, tier.levels)
    tier.shifts = values.mean(axis=0)
    values -= tier.shifts
    spreads = np.einsum("ij,ij->j", values, values) / len(values)
    weights *= 0.7 / (weights @ spreads + 1e-3 * weights.sum() + 1e-30)
    weights[_INPUTS : _INPUTS + len(levels)] = 0.35 / (variances[levels].sum() + 1e-12)
    weights[-1] = 2
    tier.factors = np.sqrt(weights)
    return values * tier.factors


def _inputs(
    entries: Entries, evidence: Evidence, places: Integers, inputs: Integers, levels: Integers
) -> Floats:
    values = np.empty((len(places), _INPUTS + _LEVELS + 1))
    values[:, :_INPUTS] = evidence.others.take(entries.rows[places], axis=0).take(inputs, axis=1)
    values[:, _INPUTS:-1] = evidence.expected[places[:, None] + levels]
    values[:, -1] = evidence.loss[places]
    return values


def _size(roots: Floats) -> Floats:
    return np.square(np.maximum(roots, 0.3))
