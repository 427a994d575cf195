"""One column's regression on the others. Each `refit` draws new parameters, which makes the draws proper."""

import math
from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.draws.design import Design
from platform_node.maths.draws.prior import Prior

_RIDGE = 0.04  # the precision of a weak prior on each slope: a standard deviation of 5
_ROUNDING = 1e-5  # more ridge, as a share of the diagonal, which covers sums in single precision
_FEWEST_DONORS = 30
_ANALYSED = 4  # about so many terms are in the later analysis too, where their errors do not weaken it


class Regression(Protocol):
    def refit(self, random: np.random.Generator) -> None:
        """Fit to the design as it now stands, and draw parameters from their posterior."""

    def sample(self, rows: Integers, random: np.random.Generator) -> Floats:
        """Cells for these records, under the parameters drawn last."""


class Linear:
    """A number or an ordinal: its estimate, plus the residual of a donor with a similar estimate.

    Donors keep a column's skew, zeros and rounding. Unlike plain predictive mean matching, adding their
    residuals also reaches patients who lie beyond every donor.
    """

    def __init__(self, design: Design, position: int, prior: Prior) -> None:
        self.design, self.position, self.prior = design, position, prior
        self.column = column = design.layout.columns[position]
        self.term = design.layout.starts[position]
        self.seen = design.observed[position].astype(np.float32)
        self.pseudo = _pseudo_weights(design, position, prior)
        self.rows, self.gaps = np.flatnonzero(self.seen), np.flatnonzero(design.gaps[position])
        cells = design.cells[self.rows, position]
        self.actual = design.standard(position, cells)
        low, high = column.range or (0, len(column.levels) - 1)
        self.low: float = math.ceil(low) if column.whole else low
        self.high: float = math.floor(high) if column.whole else high
        self.has_donors = len(cells) >= _FEWEST_DONORS
        self.is_zero = (cells == 0) & (column.type == "number") & (self.low <= 0 <= self.high)
        self.has_zeros = self.has_donors and self.is_zero.any() and (cells >= 0).all()
        kinds = [design.layout.columns[at] for at in design.column_of[prior.predictors[:-1]]]
        numeric = [kind.role == "outcome" and kind.type == "number" and not kind.event for kind in kinds]
        self.outcome = numeric.index(True) if any(numeric) else -1
        # The values to which draws are rounded: an ordinal's levels, or what has been measured here.
        self.grid = np.arange(len(column.levels), dtype=np.float64)
        if column.type == "number" and self.has_donors:
            self.grid = np.unique(cells[~(self.is_zero & self.has_zeros)].clip(self.low, self.high))
        steps = design.standard(position, self.grid)
        self.edges = (steps[1:] + steps[:-1]) / 2

    def refit(self, random: np.random.Generator) -> None:
        prior, terms = self.prior, self.design.matrix[self.prior.predictors]
        actual, weights = self.design.matrix[self.term], self.seen + self.pseudo
        shared = prior.coefficients[0] @ terms
        # What is fitted is the departure from the shared regression, so the ridge too leans towards that.
        departures = self.seen * (actual - shared)
        root = _inverse_root((terms * weights) @ terms.T)
        fit = root @ (terms @ departures)
        squares = max(float(departures @ departures - fit @ fit), 0) + prior.records * prior.variance
        self.deviation = math.sqrt(squares / random.chisquare(max(len(self.rows) + prior.records, 3)))
        fitted = shared + (fit @ root).astype(np.float32) @ terms
        change = (self.deviation * random.standard_normal(len(fit)) @ root).astype(np.float32) @ terms
        if self.has_donors:
            # A skewed column is flat at one end of its estimates and steep at the other, so one more term
            # lets them bend. If an outcome is a number, the bend lies along what only that outcome tells.
            along = (root[:, self.outcome] @ root).astype(np.float32) @ terms if self.outcome >= 0 else fitted
            squares = (along - along.sum() / len(along)) ** 2
            bend = np.sqrt(1 + squares * (len(along) / (squares.sum() + 1e-20)))
            bend -= (root @ (terms @ (weights * bend)) @ root).astype(np.float32) @ terms  # spares a refit
            spread = math.sqrt(_variance(fitted)) + 1e-6
            information = float(self.seen @ bend**2) + (self.deviation / spread) ** 2 + 1e-6
            slope = float((self.seen * bend) @ (actual - fitted)) / information
            fitted += min(max(slope, -spread), spread) * bend  # any more would turn one end around
            change += self.deviation * random.standard_normal() / math.sqrt(information) * bend
            self._choose_donors(fitted[self.rows], random)
            # Errors in the fitted and in the drawn slopes both spread the draws, which would weaken the
            # column's coefficient in an analysis. The residuals shrink by as much.
            excess = 2 * _variance(change[self.gaps]) - _variance(change[self.rows])
            excess *= max(1 - _ANALYSED / len(terms), 0)
            self.residuals *= math.sqrt(min(max(1 - excess / (_variance(self.residuals) + 1e-12), 0.5), 1))
        self.expected = fitted + change

    def _choose_donors(self, estimates: Floats, random: np.random.Generator) -> None:
        """Resampling adds the uncertainty about the residuals. That of their mean is in the intercept."""
        residuals = self.actual - estimates
        donors = random.integers(len(estimates), size=len(estimates))
        self.donors = donors = donors[np.argsort(estimates[donors])]
        self.estimates = estimates[donors]
        self.residuals = residuals[donors] + (residuals.sum() - residuals[donors].sum()) / len(donors)

    def sample(self, rows: Integers, random: np.random.Generator) -> Floats:
        expected = self.expected[rows]
        if not self.has_donors:
            return self._valid(expected + self.deviation * random.standard_normal(len(rows)))
        count = len(self.donors)
        reach = max(int(math.sqrt(count) / 2), 5)
        places = np.minimum(np.maximum(self.estimates.searchsorted(expected), reach), count - reach)
        places += random.integers(-reach, reach, len(rows))
        cells = self._valid(expected + self.residuals[places])
        if self.has_zeros:
            # A donor's zero is copied, except by a patient whose estimate lies well above the donor's.
            near = expected - self.estimates[places] < self.deviation / 2
            cells[self.is_zero[self.donors[places]] & near] = 0
        return cells

    def _valid(self, standard: Floats) -> Floats:
        if self.column.type == "ordinal":
            return self.grid[np.searchsorted(self.edges, standard)]
        cells = self.design.numbers(self.position, standard)
        if len(self.grid):
            first, last = self.grid[[0, -1]]
            # A draw may pass the site's extremes, but not the range, nor zero if no measurement does.
            floor = max(self.low, 0) if first >= 0 else self.low
            beyond = ((floor < cells) & (cells < first)) | ((last < cells) & (cells < self.high))
            cells = np.where(beyond, cells, self.grid[np.searchsorted(self.edges, standard)])
        valid: Floats = (np.rint(cells) if self.column.whole else cells).clip(self.low, self.high)
        return valid


class Logistic:
    """A boolean or a category: its levels are halved repeatedly, with a logistic regression each time."""

    def __init__(self, design: Design, position: int, prior: Prior) -> None:
        self.design, self.prior = design, prior
        self.centres = design.centres[design.layout.span(position)].astype(np.float32)
        self.pseudo = _pseudo_weights(design, position, prior)
        self.applies = self.pseudo / self.pseudo.sum()
        self.codes = design.cells[:, position]
        self.levels = len(design.layout.columns[position].choices)
        self.splits = {bounds: _Split(len(prior.predictors)) for bounds in _halvings(0, self.levels)}

    def refit(self, random: np.random.Generator) -> None:
        self.terms = terms = self.design.matrix[self.prior.predictors]
        # The shared model's shares are linear, and may pass 0 or 1 for a record. They are left so, since a
        # logistic fit reads only their sums with each term. Only their means must be possible.
        shares = self.prior.coefficients.copy()
        shares[:, -1] += self.centres
        if len(shares) == 1:
            shares = np.vstack([-shares, shares])
            shares[0, -1] += 1
        means = shares @ (terms @ self.applies)
        possible = np.maximum(means, 1e-3 / self.levels)
        shares[:, -1] += possible / possible.sum() - means
        for (first, middle, end), split in self.splits.items():
            upper = self.pseudo * (shares[middle:end].sum(axis=0) @ terms)
            both = np.maximum(self.pseudo * (shares[first:end].sum(axis=0) @ terms), 0)
            upper += (middle <= self.codes) & (self.codes < end)
            both += (first <= self.codes) & (self.codes < end)
            split.refit(terms, upper, both, random)

    def sample(self, rows: Integers, random: np.random.Generator) -> Floats:
        codes = np.zeros(len(rows))
        for (first, middle, _), split in self.splits.items():
            here = np.flatnonzero(codes == first)
            logits = split.drawn @ self.terms.take(rows[here], axis=1)
            codes[here[random.random(len(here)) < _expit(logits)]] = middle
        return codes


class _Split:
    """A logistic regression that starts from its last fit, so that one Newton step is usually enough."""

    def __init__(self, size: int) -> None:
        self.fitted = self.drawn = np.zeros(size, np.float32)
        self.ridge = np.r_[np.full(size - 1, _RIDGE), 0]

    def refit(self, terms: Floats, successes: Floats, trials: Floats, random: np.random.Generator) -> None:
        total = float(trials.sum())
        wanted = min(max(float(successes.sum()), 1e-6 * total), (1 - 1e-6) * total)
        tolerance = len(terms)
        if not self.fitted.any():
            self.fitted[-1], tolerance = math.log(wanted / (total - wanted)), 0
        for _ in range(25):
            chances = _expit(self.fitted @ terms)
            expected = trials * chances
            root = _inverse_root((terms * (expected * (1 - chances))) @ terms.T)
            score = root @ (terms @ (successes - expected) - self.ridge * self.fitted)
            step = (score @ root).astype(np.float32)
            largest = float(np.abs(step @ terms).max())
            self.fitted = self.fitted + step / max(largest / 4, 1)
            if score @ score < tolerance + 0.1 and largest < 4:
                break
        change = (random.standard_normal(len(root)) @ root).astype(np.float32)
        # Averaged over draws, uncertain slopes flatten the curve. It is made steeper by as much.
        variances = chances * (1 - chances)
        flattening = float(trials @ variances**2 / (trials @ variances)) * _variance(change @ terms)
        self.drawn = self.fitted * (1 + min(flattening, 0.3)) + change
        # Uncertain slopes would make a rare level commoner. So the intercept is fitted again to the drawn
        # slopes, and then given its own uncertainty.
        logits, shift = self.drawn @ terms, 0.0
        for _ in range(25):
            chances = _expit(logits + shift)
            expected = trials * chances
            information = float(expected @ (1 - chances)) + 1e-9
            move = (wanted - float(expected.sum())) / information
            shift += min(max(move, -2), 2)
            if abs(move) < 0.2:
                break
        # The logit of a beta variable, which is normal for a common level and keeps the mean of a rare one.
        share = wanted / total
        records = information / (share * (1 - share))
        upper, lower = random.gamma([records * share, records * (1 - share)]) + 1e-30
        self.drawn[-1] += shift + math.log(upper / lower * (1 - share) / share)


def _halvings(first: int, end: int) -> list[tuple[int, int, int]]:
    if end - first < 2:
        return []
    middle = (first + end) // 2
    return [(first, middle, end), *_halvings(first, middle), *_halvings(middle, end)]


def _pseudo_weights(design: Design, position: int, prior: Prior) -> Floats:
    applies = design.observed[position] | design.gaps[position]
    weights: Floats = applies * np.float32(prior.records / applies.sum())
    return weights


def _inverse_root(information: Floats) -> Floats:
    """R such that R'R is the posterior covariance, once the ridge is added. The constant has next to none."""
    precision = information.astype(np.float64)
    diagonal = precision.reshape(-1)[:: len(precision) + 1]
    diagonal += _ROUNDING * diagonal + _RIDGE
    diagonal[-1] -= 0.999 * _RIDGE
    root: Floats = lapack.dtrtri(np.linalg.cholesky(precision), lower=True)[0]
    return root


def _variance(values: Floats) -> float:
    """A third of the time of NumPy's own, which counts in a chain of thousands of small steps."""
    centred = values - values.sum() / len(values)
    return float(centred @ centred) / len(values)


def _expit(logits: Floats) -> Floats:
    chances: Floats = 1 / (1 + np.exp(-np.minimum(np.maximum(logits, -15), 15)))
    return chances
