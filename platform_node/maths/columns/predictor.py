"""Turns the federation's estimates and a site's adjustment into answers, in the study's units."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.calibration import Calibration, unadjusted
from platform_node.maths.columns.entries import Entries
from platform_node.maths.columns.gaussian import by_pattern
from platform_node.maths.columns.layout import blocks
from platform_node.maths.columns.regression import NORMAL
from platform_node.maths.columns.shared import Estimates, SharedEstimator
from platform_node.maths.columns.tiers import Adjusted
from platform_node.maths.model import Prediction

# No model of a risk is exactly right. At best it is worth about 400 like patients, and fewer with gaps.
_MISFIT = 1 / 400


class Predictor:
    """The shared model with one site's calibration, or with none."""

    def __init__(self, shared: SharedEstimator, blur: float, calibration: Calibration | None) -> None:
        at = self._at = shared.coordinates
        self._shared, self._calibration, self._layout = shared, calibration, at.layout
        # A column is left blank if neither the build nor this site knows anything of it.
        self._known = at.known[at.layout.starts[:-1]]
        self._chance = 1 / np.maximum(at.counts[at.starts[:-1]], 1) + blur**2 / (2 * at.width)
        if calibration:
            self._known |= calibration.alone.counts > 0
            self._chance *= calibration.blend.shared[at.layout.starts[:-1]] ** 2
            self._chance += calibration.blend.own[at.layout.starts[:-1]] ** 2 / calibration.alone.depth

    def estimate(self, cells: Floats) -> Floats:
        estimates = np.full((len(cells), self._layout.width), np.nan)
        for places, entries, _, own in self._answers(cells, np.isnan(cells), exact=False):
            estimates.put(places, self._means(entries, own))
        return estimates

    def predict(self, cells: Floats, asked: NDArray[np.bool_]) -> Prediction:
        found = np.full((4, len(cells), self._layout.width), np.nan)
        for places, entries, shared, own in self._answers(cells, asked, exact=True):
            expected, features = self._means(entries, own), entries.features
            low, high = (self._at.values(own.expected + reach, features) for reach in (-own.below, own.above))
            if len(risks := self._layout.is_probability[features].nonzero()[0]):
                # As in a regression, the doubt grows with the record's distance from the centre.
                doubts = (1 + shared.distances) * self._chance[entries.columns] + own.leverages
                doubts += _MISFIT * (1 + 2 * shared.loss)
                low[risks], high[risks] = _wilson(expected[risks], doubts[risks])
            low, high = self._layout.interval(features, expected, low, high)
            federation = self._means(entries, unadjusted(shared))
            for table, values in zip(found, (expected, low, high, federation), strict=True):
                table.put(places, values)
        return Prediction(*found)

    def _answers(
        self, cells: Floats, asked: NDArray[np.bool_], *, exact: bool
    ) -> Iterator[tuple[Integers, Entries, Estimates, Adjusted]]:
        """Block by block, with each entry's place in a table of records by features."""
        asked, width = asked & self._known, self._layout.width
        wanted = asked.any(axis=1).nonzero()[0]
        if len(parts := list(blocks(len(wanted), 2 * min(width, 256)))) > 1:
            wanted = wanted[by_pattern(np.isnan(cells)[wanted])[0]]  # records with the same gaps share work
        for block in parts:
            rows = wanted[block]
            entries = Entries(self._at, cells[rows], asked[rows], exact=exact)
            shared = self._shared.estimate(entries, self._shared.straight(entries))
            own = self._calibration.adjust(self._shared, entries, shared) if self._calibration else None
            yield rows[entries.rows] * width + entries.features, entries, shared, own or unadjusted(shared)

    def _means(self, entries: Entries, own: Adjusted) -> Floats:
        expected, features = own.expected, entries.features
        if len(self._layout.logs):  # there, the mean lies above the median by about half the variance
            units = self._at.units[features]
            lifts = np.minimum(own.variances * units**2, 4) / 2 / units
            expected = expected + lifts * self._layout.is_log[features]
        means = self._layout.valid(self._at.values(expected, features), features)
        for _, span, width in entries.categories:
            levels = means[span].reshape(-1, width)
            levels /= (levels @ np.ones(width))[:, None]
        return means


def _wilson(risks: Floats, doubts: Floats) -> tuple[Floats, Floats]:
    """Wilson's 90% interval for a rate among 1 / doubt people."""
    pull = NORMAL**2 * doubts
    centre, half = risks + pull / 2, np.sqrt(pull * risks * (1 - risks) + pull**2 / 4)
    return (centre - half) / (1 + pull), (centre + half) / (1 + pull)
