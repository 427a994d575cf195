"""One regression of a site's remaining errors: for one column, among records with like gaps."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.blend import PRIOR_RECORDS, beyond_chance
from platform_node.maths.columns.smoother import Smoother, kernel

NORMAL = 1.645  # half the width of a normal 90% interval
_FEWEST = 30  # records, to fit more than a mean
_OTHERS, _LEVELS, _CENTRES = 20, 3, 96  # at most
_INPUTS = _OTHERS + _LEVELS + 1


class Cases(NamedTuple):
    """Some records, as one column's regression sees them."""

    others: Floats  # the site's own points with 0 for a gap, then 1 for each column that is a gap
    expected: Floats  # records by levels: the estimate so far
    loss: Floats  # what each record's gaps cost


class Errors(NamedTuple):
    """Those of some cases, as records by levels."""

    values: Floats
    deviations: Floats  # the size that each is expected to have
    foreseen: Floats  # by level: the mean that they are expected to have


class Target(NamedTuple):
    """The column that a regression is for."""

    relevance: Floats  # of each of `Cases.others`
    gap_flags: slice  # which of those say that a column is a gap
    is_probability: bool
    outputs: int  # the most that any column has, so that all regressions can be stored in one array


@dataclass
class Regression:
    """Its outputs are the size of the error, as a square root, and then a change for each level."""

    others: Integers  # which of `Cases.others` are inputs
    levels: Integers  # and which of `Cases.expected`
    shifts: Floats  # the means of those levels
    factors: Floats  # how much each input counts
    centres: Floats
    weights: Floats  # centres by outputs
    constants: Floats
    reaches: Floats  # of a 90% interval, below and above, in units of the error's size
    size: int = 0  # how many centres are in use
    leverage: float = 0.0  # the variance of an estimate over that of an error
    lift: float = 1.0  # on a log scale: the way from median to mean, over what the variance implies

    @classmethod
    def none(cls, outputs: int) -> "Regression":
        """No change, and a normal interval."""
        return cls(
            others=np.zeros(_OTHERS, np.intp),
            levels=np.zeros(_LEVELS, np.intp),
            shifts=np.zeros(_LEVELS),
            factors=np.zeros(_INPUTS, np.float32),
            centres=np.zeros((_INPUTS + 2, _CENTRES), np.float32),
            weights=np.zeros((_CENTRES, outputs), np.float32),
            constants=np.eye(outputs)[0],
            reaches=np.full(2, NORMAL),
        )

    @classmethod
    def fit(cls, target: Target, cases: Cases, errors: Errors, real: int) -> tuple["Regression", Floats]:
        """The regression, and each record's change, in deviations, had it been left out.

        `real` of the records have only their real gaps.
        """
        (count, width), found, smoother = errors.values.shape, cls.none(target.outputs), None
        own, scaled = slice(1, width + 1), errors.values / errors.deviations
        changes = np.zeros(scaled.shape)
        # Copies mix patterns of gaps, and a risk's curve for one pattern is noise for another.
        if count >= _FEWEST and not (target.is_probability and real < 0.02 * count):
            size = min(max(round(2 * math.sqrt(real)), min(real, 64), 24), count, _CENTRES)
            centred = scaled - scaled.mean(axis=0)
            smoother = Smoother(found._choose_inputs(target, cases, centred), size)
            found.centres[:, :size] = smoother.centres
            changes += found._add(smoother, centred, own)

        # The constant sets the mean error: to 0, or as far as chance explains it, to what was foreseen.
        shifts, deviation = changes * errors.deviations, errors.deviations.mean()
        # A rare event that a small site has not met yet must not look like certainty.
        unmet = target.is_probability * PRIOR_RECORDS / width / count * deviation**2
        chance = ((errors.values - shifts).var(axis=0) + unmet) / count
        surprise = beyond_chance(errors.values.mean(axis=0) - errors.foreseen, chance)
        constants = (errors.foreseen + surprise - shifts.mean(axis=0)) / deviation
        found.constants[own] += constants
        found.leverage += float(surprise.any()) / count
        changes += constants
        if not target.is_probability:
            found._fit_interval(smoother, scaled - changes)
        return found, changes

    def outputs(self, cases: Cases) -> Floats:
        """Records by outputs."""
        own = slice(cases.expected.shape[1] + 1)
        nearness = kernel(self._inputs(cases) * self.factors, self.centres[:, : self.size])
        return nearness @ self.weights[: self.size, own] + self.constants[own]

    def _add(self, smoother: Smoother, values: Floats, outputs: slice) -> Floats | float:
        """Fit some outputs, and give their left-out values."""
        if not (fit := smoother.fit(values)):
            return 0.0
        self.size = len(fit.weights)
        self.weights[: self.size, outputs] = fit.weights
        self.constants[outputs] += fit.constant
        self.leverage += fit.leverage
        return fit.left_out

    def _fit_interval(self, smoother: Smoother | None, errors: Floats) -> None:
        if smoother:
            # The square root of an error's size is about normal, so a few large errors do not rule its fit.
            roots = np.sqrt(np.abs(errors))
            roots = roots / (roots.mean() + 1e-300) - roots.any()
            errors = errors / error_size(1 + np.asarray(self._add(smoother, roots, slice(1))))
        count = len(errors)
        ranks = np.array([0.05, 0.95]) * (count + 1) - 1
        reaches = np.interp(ranks, np.arange(count), np.sort(errors[:, 0])) * [-1, 1]
        # A few errors say more about their size than about their tails.
        usual = NORMAL * math.sqrt(np.square(errors).mean() * (1 + 3 / count))
        self.reaches = np.maximum(reaches + (usual - reaches) / (1 + (count / 16) ** 2), 0)

    def _choose_inputs(self, target: Target, cases: Cases, errors: Floats) -> Floats:
        """Take the inputs that bear most on the column, weighed by how much. Returns their values."""
        count, flags, relevance = len(errors), target.gap_flags, target.relevance.copy()
        # That a column is missing can itself be telling, as when a test is not done on children.
        errors = errors / (np.linalg.norm(errors) + 1e-300)
        sums = np.c_[np.ones(count), errors].astype(np.float32).T @ cases.others[:, flags]
        variances = sums[0] / count * (1 - sums[0] / count)
        told = np.square(sums[1:]).sum(axis=0) / (variances + 1e-3)  # 1 by chance
        relevance[flags] = 0.1 * relevance[flags] * (variances > 0.02) + 4 * np.maximum(told - 4, 0) / count
        relevance[target.relevance == 0] = 0

        spreads = cases.expected.var(axis=0)
        others, levels = np.argsort(-relevance)[:_OTHERS], np.argsort(-spreads)[:_LEVELS]
        self.others[: len(others)], self.levels[: len(levels)] = others, levels
        self.shifts = cases.expected.mean(axis=0)[self.levels]
        values = self._inputs(cases)
        means, weights = np.ones(count, np.float32) @ values / count, np.zeros(_INPUTS)
        # Two thirds of the distance between records comes from their columns, and a third from estimates.
        weights[: len(others)] = relevance[others] ** 0.8 * np.where(others < flags.start, 1, 4)
        variances = np.maximum(np.einsum("ij,ij->j", values, values) / count - means**2, 1e-3)
        weights *= 0.7 / (weights @ variances + 1e-30)
        weights[_OTHERS : _OTHERS + len(levels)] = 0.35 / (spreads[levels].sum() + 1e-12)
        weights[-1] = 2
        self.factors = np.sqrt(weights, dtype=np.float32)
        return values * self.factors

    def _inputs(self, cases: Cases) -> Floats:
        values = np.empty((len(cases.loss), _INPUTS), np.float32)
        values[:, :_OTHERS] = cases.others.take(self.others, axis=1)
        values[:, _OTHERS:-1] = cases.expected.take(self.levels, axis=1) - self.shifts
        values[:, -1] = cases.loss
        return values


def error_size(roots: Floats) -> Floats:
    return np.square(np.maximum(roots, 0.3))
