"""What a Gaussian expects of each column of a record, given the record's other columns."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.gaussian import EXACT_GAPS, Gaussian, Group
from platform_node.maths.columns.layout import WIDE


class HeldOut(NamedTuple):
    """Each column of some records, as seen from their other columns."""

    expected: Floats  # records by coordinates
    variances: Floats  # records by columns
    distances: Floats  # records by columns: the squared Mahalanobis length of the other columns


class Conditionals:
    """A Gaussian in which column i has the coordinates from starts[i] to starts[i + 1]."""

    def __init__(
        self, gaussian: Gaussian, starts: Integers, outcomes: NDArray[np.bool_] | bool = False
    ) -> None:
        self._outcomes = np.broadcast_to(outcomes, len(starts) - 1)  # columns that are never predictors
        self.gaussian, self._starts, self._widths = gaussian, starts, np.diff(starts)
        self._diagonal = np.diag(gaussian.precision)
        self._category_widths = [width for width in np.unique(self._widths) if width > 1]
        self._widest = int(self._widths.argmax()) if self._widths.max(initial=0) >= WIDE else None

    def hold_out(self, points: Floats, columns: NDArray[np.bool_], *, exact: bool = True) -> HeldOut:
        """Every gap, and the observed cells of the `columns` marked. Other entries are unspecified.

        Unless `exact`, a record with very many gaps gets approximate variances, and only for its gaps.
        """
        if self._widest is None:
            return self._solve(points, columns, exact)
        # The widest category is regressed on the rest, which have a Gaussian of their own.
        wide, (rest, marginal, slopes, variance) = self._widest, self._without_widest
        span, others = slice(*self._starts[wide : wide + 2]), np.delete(np.arange(len(columns)), wide)
        lacks, mean = np.isnan(points[:, span.start]), self.gaussian.mean
        rows = np.flatnonzero(lacks | columns[wide])
        known = points[rows][:, rest]
        part = marginal.hold_out(known, columns[others], exact=exact)
        narrower = columns & (np.arange(len(columns)) != wide)
        found = HeldOut(np.zeros(points.shape), *np.ones((2, len(points), len(columns))))
        for whole, own, places in zip(found, part, (rest, others, others), strict=True):
            whole[rows[:, None], places] = own
        for whole, own in zip(found, self._solve(points[~lacks], narrower, exact), strict=True):
            whole[~lacks] = own
        centred = np.where(np.isnan(known), part.expected, known) - mean[rest]
        found.expected[rows, span] = mean[span] + centred @ slopes
        found.variances[:, wide] = variance
        found.distances[rows, wide] = np.vecdot(centred, centred @ marginal.gaussian.precision)
        return found

    def losses(self, variances: Floats, columns: Integers) -> tuple[Floats, Floats]:
        """For cells of these columns: the share of the column's variance that is left, and what gaps cost.

        The cost runs from 0, for a record with all its predictors, to 1 where they would have told much and
        it has none.
        """
        unexplained = np.minimum(variances / self.whole[columns], 1)
        least = self._least[columns]
        return unexplained, ((np.log(unexplained) - least) / np.maximum(-least, 0.4)).clip(0, 1)

    @cached_property
    def whole(self) -> Floats:
        """Each column's variance."""
        return np.add.reduceat(np.diag(self.gaussian.covariance), self._starts[:-1])

    @cached_property
    def _least(self) -> Floats:
        complete = np.repeat(np.where(self._outcomes, np.nan, 0), self._widths)[None]
        least: Floats = np.log(
            self.hold_out(complete, np.ones(len(self.whole), bool)).variances[0] / self.whole
        )
        return least

    @cached_property
    def _without_widest(self) -> tuple[Integers, "Conditionals", Floats, float]:
        """The other coordinates and their Gaussian; the category's slopes on them and its variance then."""
        assert self._widest is not None
        span, covariance = slice(*self._starts[self._widest : self._widest + 2]), self.gaussian.covariance
        rest = np.delete(np.arange(len(covariance)), span)
        marginal = Gaussian.of(self.gaussian.mean[rest], covariance[rest][:, rest])
        slopes = marginal.precision @ covariance[rest, span]
        variance = float(np.trace(covariance[span, span] - covariance[span, rest] @ slopes))
        starts = np.r_[0, np.cumsum(np.delete(self._widths, self._widest))]
        return rest, Conditionals(marginal, starts), slopes, variance

    def _solve(self, points: Floats, columns: NDArray[np.bool_], exact: bool) -> HeldOut:
        gaussian, gaps = self.gaussian, np.isnan(points)
        centred = np.where(gaps, 0, points - gaussian.mean)
        if not points.size:
            return HeldOut(centred, *np.ones((2, len(points), len(columns))))
        pull, observed = centred @ gaussian.precision, columns.any()
        residuals = np.zeros(points.shape) if observed else None
        variances = np.ones((len(points), len(columns)))
        room = max(points.shape[1], int(np.square(self._widths[columns]).sum())) if observed else 0
        most = points.shape[1] if exact else EXACT_GAPS
        for group in gaussian.groups(gaps, 0 if observed else 1, most, room):
            rows, pattern, places, among = group
            doubt, own = np.linalg.inv(among), (rows[:, None], places[pattern])
            centred[own] = -np.einsum("ijk,ik->ij", doubt[pattern], pull[own])
            if residuals is None:
                spread: Floats = np.ones((len(places), points.shape[1]))
            else:
                scores = centred[rows] @ gaussian.precision
                scores[np.arange(len(rows))[:, None], own[1]] = 0
                residuals[rows], spread = self._residuals(group, doubt, scores, columns, gaps)
            spread[np.arange(len(places))[:, None], places] = doubt.diagonal(axis1=1, axis2=2)
            variances[rows] = self._by_column(spread)[pattern]
        if not exact and len(rows := gaussian.iterate(centred, gaps, pull)):
            # Each other gap is allowed for singly.
            links = gaussian.precision**2 / self._diagonal[:, None] - np.diag(self._diagonal)
            sharpness = np.maximum(self._diagonal - gaps[rows] @ links, 1 / np.diag(gaussian.covariance))
            variances[rows] = self._by_column(1 / sharpness)
        scores = centred @ gaussian.precision
        distances = np.broadcast_to(np.einsum("ij,ij->i", centred, scores)[:, None], variances.shape)
        if residuals is not None:
            centred -= residuals
            distances = distances - self._by_column(residuals * scores)
        centred += gaussian.mean
        return HeldOut(centred, variances, distances)

    def _residuals(
        self, group: Group, doubt: Floats, scores: Floats, columns: NDArray[np.bool_], gaps: NDArray[np.bool_]
    ) -> tuple[Floats, Floats]:
        """Each record's held-out residuals, and each pattern's variances, for the observed coordinates.

        With K the precision of the observed coordinates alone, a column's residual is K_jj^-1 (K x)_j.
        """
        precision = self.gaussian.precision
        across = precision[group.places]
        through = doubt @ across
        variances = 1 / np.maximum(self._diagonal - np.einsum("ijk,ijk->ik", across, through), 1e-12)
        residuals = scores * variances[group.pattern]
        for width in self._category_widths:
            own = self._starts[:-1][columns & (self._widths == width), None] + np.arange(width)
            if len(own):
                left, right = (part[:, :, own].transpose(0, 2, 3, 1) for part in (across, through))
                blocks = precision[own[:, :, None], own[:, None, :]] - left @ right.mT
                rows = group.rows[np.searchsorted(group.pattern, np.arange(len(across)))]
                blocks[gaps[rows[:, None], own[:, 0]]] = np.eye(width)
                inverses = np.linalg.inv(blocks)
                residuals[:, own] = np.einsum("icjk,ick->icj", inverses[group.pattern], scores[:, own])
                variances[:, own] = inverses.diagonal(axis1=2, axis2=3)
        return residuals, variances

    def _by_column(self, values: Floats) -> Floats:
        if values.shape[1] == len(self._widths):
            return values
        return np.add.reduceat(values, self._starts[:-1], axis=1)
