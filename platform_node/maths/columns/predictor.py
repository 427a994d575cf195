"""Turns the federation's estimates and a site's adjustment into answers, in the study's units."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.calibration import Adjusted, Calibration
from platform_node.maths.columns.entries import Entries
from platform_node.maths.columns.layout import blocks
from platform_node.maths.columns.shared import Estimates, SharedEstimator
from platform_node.maths.columns.tiers import NORMAL
from platform_node.maths.model import Prediction


class Predictor:
    """The shared model with one site's calibration, or with none."""

    def __init__(self, shared: SharedEstimator, blur: float, calibration: Calibration | None) -> None:
        self._shared, self._blur, self._calibration = shared, blur, calibration
        self._at, self._layout = shared.coordinates, shared.coordinates.layout
        # A column is left blank if neither the build nor this site knows anything of it.
        self._known = self._at.known[self._layout.starts[:-1]]
        if calibration:
            self._own = calibration.alone.conditionals(self._at)
            self._known |= calibration.alone.counts > 0

    def estimate(self, cells: Floats) -> Floats:
        estimates = np.full((len(cells), self._layout.width), np.nan)
        for rows, entries, _, own in self._answers(cells, np.isnan(cells), exact=False):
            estimates[rows] = self._means(entries, own)
        return estimates

    def predict(self, cells: Floats, asked: NDArray[np.bool_]) -> Prediction:
        layout, found = self._layout, np.full((4, len(cells), self._layout.width), np.nan)
        for rows, entries, shared, own in self._answers(cells, asked, exact=True):
            expected, features = self._means(entries, own), entries.features
            low, high = (self._at.values(own.expected + reach, features) for reach in (-own.below, own.above))
            if len(risks := np.flatnonzero(layout.is_probability[features])):
                doubts = self._doubts(entries, shared, own)[risks]
                low[risks], high[risks] = _wilson(entries.from_features(expected)[risks], doubts)
            found[0, rows] = expected
            found[1, rows], found[2, rows] = layout.interval(
                expected, entries.table(low), entries.table(high)
            )
            found[3, rows] = self._means(entries, Adjusted.none(shared))
        return Prediction(*found)

    def _answers(
        self, cells: Floats, asked: NDArray[np.bool_], *, exact: bool
    ) -> Iterator[tuple[Integers, Entries, Estimates, Adjusted]]:
        asked = asked & self._known
        wanted = np.flatnonzero(asked.any(axis=1))
        for block in blocks(len(wanted), self._layout.width):
            rows = wanted[block]
            part, entries = (
                np.where(self._layout.is_outcome, np.nan, cells[rows]),
                Entries(self._layout, asked[rows]),
            )
            observed = (asked[rows] & ~np.isnan(part)).any(axis=0)
            shared = self._shared.estimate(self._at.encode(part), entries, observed, exact=exact)
            if self._calibration:
                own = self._calibration.adjust(
                    self._shared, self._own, part, entries, shared, observed, exact=exact
                )
            else:
                own = Adjusted.none(shared)
            yield rows, entries, shared, own

    def _means(self, entries: Entries, own: Adjusted) -> Floats:
        """Records by features. On a log scale, the mean lies above the median by about half the variance."""
        expected, features = own.expected, entries.features
        if len(self._layout.logs):
            units = self._at.units[features]
            lifts = np.minimum(own.variances * units**2, 4) / 2 / units
            expected = expected + lifts * self._layout.is_log[features]
        return self._layout.valid(entries.table(self._at.values(expected, features)))

    def _doubts(self, entries: Entries, shared: Estimates, own: Adjusted) -> Floats:
        """The variance of each estimate over that of one outcome: 1 over the records that it is worth.

        As in a regression, it grows with the record's distance from the centre.
        """
        at = self._at
        chance = 1 / np.maximum(at.counts[at.starts[:-1]], 1) + self._blur**2 / (2 * at.width)
        doubts: Floats = (1 + shared.distances) * chance[entries.columns] + own.leverages + _MISFIT
        return doubts


_MISFIT = 1 / 400  # no model of a risk is exactly right, however many records it has


def _wilson(risks: Floats, doubts: Floats) -> tuple[Floats, Floats]:
    """Wilson's 90% interval for a rate among 1 / doubt people."""
    pull = NORMAL**2 * doubts
    centre, half = risks + pull / 2, np.sqrt(pull * risks * (1 - risks) + pull**2 / 4)
    return (centre - half) / (1 + pull), (centre + half) / (1 + pull)
