"""How far estimates are from hidden cells. They are expected features, as `fill(rounded=False)` gives."""

import math

import numpy as np
from scipy import special

from kinhash.evaluation.hiding import Hidden
from kinhash_protocol.packing import spread
from platform_node.maths.cells import Cells, Floats, Integers, SparseCells
from platform_node.maths.features import Features, scores

_FEWEST_RECORDS = 30  # with fewer, a standard error is itself a guess


class Marking:
    """The true features of the hidden cells, end to end: one for a cell, or each level of a category."""

    def __init__(self, features: Features, hidden: Hidden) -> None:
        widths = np.diff(features.starts)[hidden.columns]
        self.starts = np.r_[0, np.cumsum(widths)]  # cell i has entries starts[i] to starts[i + 1]
        self.rows = np.repeat(hidden.rows, widths)
        self.features = spread(features.starts[hidden.columns], widths)
        self.actual = np.repeat(hidden.values, widths)
        if features.study.items:
            self.actual = features.encode_dense(self.actual)
        for position, column in enumerate(features.study.columns.values()):
            if column.levels:
                own = np.flatnonzero(features.column_of[self.features] == position)
                codes = self.actual[own].astype(np.intp)
                levels = self.features[own] - features.starts[position]
                self.actual[own] = codes == levels if column.type == "category" else scores(column)[codes]

    def squared_errors(self, estimates: Floats) -> Floats:
        """For each cell, from an estimate for each entry."""
        errors: Floats = np.add.reduceat((estimates - self.actual) ** 2, self.starts[:-1])
        return errors


def rmse(features: Features, truth: Cells, hidden: Hidden, table: Floats) -> float:
    """The error of a table of records by features, in standard deviations. A category counts once."""
    marking = Marking(features, hidden)
    errors = marking.squared_errors(table[marking.rows, marking.features])
    return math.sqrt(np.nanmean(errors / variances(features, truth)[hidden.columns]))


def variances(features: Features, cells: Cells) -> Floats:
    """Of each column; NaN for a constant one, which cannot be scored. Items share one variance."""
    encoded = features.encode(cells)
    if isinstance(encoded, SparseCells):
        return np.full(encoded.width, encoded.values.var() if np.ptp(encoded.values) else np.nan)
    by_feature = [np.nanvar(own) if np.fmax.reduce(own) > np.fmin.reduce(own) else 0 for own in encoded.T]
    totals = np.add.reduceat(by_feature, features.starts[:-1])
    return np.where(totals > 0, totals, np.nan)


def means(features: Features, cells: Cells) -> Floats:
    """Of each feature. Without values, an item gets all items' mean, and a column its range's middle."""
    encoded = features.encode(cells)
    middle = (features.low + features.high) / np.maximum(np.diff(features.starts), 2)[features.column_of]
    if isinstance(encoded, SparseCells):
        sums = np.bincount(encoded.items, encoded.values, encoded.width)
        counts = np.bincount(encoded.items, minlength=encoded.width)
        middle[:] = encoded.values.mean()
    else:
        sums, counts = np.nansum(encoded, axis=0), np.count_nonzero(~np.isnan(encoded), axis=0)
    return np.where(counts > 0, sums / np.maximum(counts, 1), middle)


def auc(outcomes: Floats, probabilities: Floats, rounds: Integers | None = None) -> float:
    """The chance that a true case ranks above a false one, with ties as half. NaN without both kinds.

    Only cases of the same round are compared. Hiding a rare outcome lowers that round's estimates of it, so
    pairs across rounds would make a small site look worse than chance.
    """
    rounds = np.zeros(len(outcomes), np.intp) if rounds is None else rounds
    wins, pairs = 0.0, 0
    for turn in np.unique(rounds):
        false, true = (np.sort(probabilities[(rounds == turn) & (outcomes == kind)]) for kind in (0, 1))
        wins += (np.searchsorted(false, true, "left") + np.searchsorted(false, true, "right")).sum() / 2
        pairs += len(true) * len(false)
    return float(wins / pairs) if pairs else math.nan


def calibration_slope(outcomes: Floats, probabilities: Floats) -> float:
    """The logistic regression of outcomes on their log odds: 1 is right, and less is too sure of itself."""
    terms = np.column_stack([special.logit(probabilities.clip(1e-6, 1 - 1e-6)), np.ones(len(outcomes))])
    slopes = np.zeros(2)
    for _ in range(25):
        expected = special.expit(terms @ slopes)
        information = (terms.T * expected * (1 - expected)) @ terms
        if np.linalg.cond(information) > 1e12:
            break
        slopes += (step := np.linalg.solve(information, (outcomes - expected) @ terms))
        if np.abs(step).max() < 1e-6:
            return float(slopes[0])
    return math.nan  # the probabilities are all alike, or part the outcomes perfectly


def is_clear(differences: Floats, rows: Integers) -> bool:
    """Whether a mean of paired differences passes twice its standard error. A record's cells go together."""
    record = np.unique(rows, return_inverse=True)[1]
    if record.max(initial=0) + 1 < _FEWEST_RECORDS:
        return False
    totals = np.bincount(record, differences - differences.mean())
    return bool(abs(differences.sum()) > 2 * math.sqrt(totals @ totals))
