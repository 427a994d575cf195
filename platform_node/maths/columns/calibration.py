"""What a site learns from its own errors. It never leaves the site, so it needs no noise.

The site estimates its own known cells, each from its record's other columns, and again with extra gaps. From
the errors it learns, in turn: a Gaussian of its own (alone.py), how to weigh that against the federation
(blend.py), what is then left (tiers.py), and where all of this stops being valid (familiarity.py).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from platform_node.maths.cells import Floats
from platform_node.maths.columns.alone import Alone
from platform_node.maths.columns.blend import Blend
from platform_node.maths.columns.conditionals import WIDE, Conditionals
from platform_node.maths.columns.entries import Entries
from platform_node.maths.columns.familiarity import Familiarity
from platform_node.maths.columns.sampling import cell_digests
from platform_node.maths.columns.shared import Estimates, SharedEstimator
from platform_node.maths.columns.tiers import NORMAL, Evidence, Tiers
from platform_node.maths.randomness import Stream

_RECORDS = 10_000
_COPIES = 4_000  # with extra gaps, and at most four of each record
_VALUES = 500_000  # records and copies, times features
_WORK = 2e9  # multiplications
_WIDE_ENTRIES = 60_000
_ALONE_RECORDS = 3_000


class Adjusted(NamedTuple):
    """Standard features, by entry."""

    expected: Floats
    below: Floats  # the reach of a 90% interval for the value
    above: Floats
    variances: Floats  # on a log scale, what takes the median to the mean
    leverages: Floats | float

    @classmethod
    def none(cls, shared: Estimates) -> "Adjusted":
        return cls(
            shared.expected, NORMAL * shared.deviations, NORMAL * shared.deviations, shared.deviations**2, 0.0
        )


@dataclass(frozen=True)
class LeftOut:
    """For the site's own known cells, the estimates that it would have given without their records.

    A fit has seen those cells, and `predict` promises to set a cell's own value aside.
    """

    factors: NDArray[np.uint64]
    keys: NDArray[np.uint64]  # ascending: a digest of the feature and the record's other columns
    estimates: Floats

    @classmethod
    def of(cls, cells: Floats, entries: Entries, estimates: Floats, kept: NDArray[np.bool_]) -> "LeftOut":
        factors = Stream(bytes(32), "left out").words(cells.shape[1])
        words = _others(cells, factors)
        # Where two records agree in all other columns, neither can be told from the other.
        order = np.argsort(words, axis=0)
        same = np.diff(np.take_along_axis(words, order, axis=0), axis=0) == 0
        single = np.empty(words.shape, bool)
        np.put_along_axis(
            single, order, ~(np.pad(same, [(0, 1), (0, 0)]) | np.pad(same, [(1, 0), (0, 0)])), 0
        )
        kept = kept.copy()
        rows, columns = entries.rows[kept], entries.columns[kept]
        keys = (words[rows, columns] + entries.features[kept].astype(np.uint64))[single[rows, columns]]
        order = np.argsort(keys)
        return cls(factors, keys[order], estimates[kept][single[rows, columns]][order])

    def restore(self, cells: Floats, entries: Entries, expected: Floats) -> None:
        """Put the left-out estimates in place of any that are for the site's own cells."""
        if len(self.keys):
            keys = _others(cells, self.factors)[entries.rows, entries.columns] + entries.features.astype(
                np.uint64
            )
            places = np.searchsorted(self.keys[:-1], keys)
            found = np.flatnonzero(self.keys[places] == keys)
            expected[found] = self.estimates[places[found]]


@dataclass(frozen=True)
class Calibration:
    """All that a site adds to the shared model."""

    alone: Alone
    blend: Blend
    tiers: Tiers
    familiarity: Familiarity
    left_out: LeftOut

    @classmethod
    def fit(cls, shared: SharedEstimator, cells: Floats, sound: Floats) -> "Calibration":
        """From at least one record, in a random order. `sound`: see `Blend.fit`."""
        at, layout = shared.coordinates, shared.coordinates.layout
        gaps = np.square(np.isnan(cells[:1000]) @ np.minimum(layout.widths, WIDE)).mean() + 100
        rows = max(int(min(_VALUES / layout.width, _WORK / at.width / (at.width + gaps))), 200)
        alone = Alone.fit(at, shared.gaussian, at.encode(cells[:_ALONE_RECORDS], np.inf))
        cells = cells[: min(_RECORDS, 3 * rows // 4)]
        count, patterns = len(cells), shared.gap_patterns
        records = np.arange(count + min(4 * count, _COPIES, rows - count)) % count
        shown = np.where(layout.is_outcome, np.nan, cells[records])
        shown[count:][patterns[Stream(bytes(32), "copies").integers(len(patterns), len(records) - count)]] = (
            np.nan
        )

        # The truth is left unclipped, so that a site's own mean comes through even if noise spoilt the scale.
        truth = at.encode(cells, np.inf)
        known = ~np.isnan(cells[records])
        for column in np.flatnonzero(layout.widths > WIDE + 1):
            known[min(count, _WIDE_ENTRIES // layout.widths[column]) :, column] = False
        entries, every = Entries(layout, known), np.ones(len(layout.columns), bool)
        standard = at.standard(truth)
        actual = standard[records[entries.rows], entries.features]
        found = shared.estimate(at.encode(shown), entries, every)
        points, whole = alone.own_points(at.encode(shown, np.inf)), alone.own_points(truth)[records]
        whole[records >= _ALONE_RECORDS] = np.nan
        conditionals = alone.conditionals(at)
        held = alone.left_out(conditionals.hold_out(points, every), whole)
        own = shared.eased(alone.estimates(at, entries, conditionals, held), entries.features)

        real = entries.rows < count
        parts = entries.features, actual, found.expected, own.expected, found.deviations**2
        blend = Blend.fit(at, *(part[real] for part in parts), sound)
        evidence = _evidence(shared, blend, entries, found, own, shown, points)
        tiers, left_out = Tiers.fit(at, entries, evidence, actual, records, alone.relevance())
        left_out = shared.bounded(left_out, evidence.expected, 0.4, evidence.deviations, entries.features)
        kept = real & (layout.widths[entries.columns] <= WIDE + 1)
        familiarity = Familiarity.fit(at, entries, standard, found, own, sound)
        return cls(alone, blend, tiers, familiarity, LeftOut.of(shown[:count], entries, left_out, kept))

    def adjust(
        self, shared: SharedEstimator, conditionals: Conditionals, cells: Floats, entries: Entries,
        found: Estimates, observed: NDArray[np.bool_], *, exact: bool,
    ) -> Adjusted:  # fmt: skip
        """The site's answers beside those `found` by the federation. `conditionals` are those of `alone`."""
        at = shared.coordinates
        unclipped = at.encode(cells, np.inf)
        points = self.alone.own_points(unclipped)
        held = conditionals.hold_out(points, observed, exact=exact)
        own = shared.eased(self.alone.estimates(at, entries, conditionals, held), entries.features)
        evidence = _evidence(shared, self.blend, entries, found, own, cells, points)
        expected, below, above, tiers = self.tiers.answer(entries, evidence)
        expected = shared.bounded(expected, evidence.expected, 0.4, evidence.deviations, entries.features)
        self.left_out.restore(cells, entries, expected)
        weights = self.familiarity.weights(at, entries, at.standard(unclipped), found, own)

        def mixed(own: Floats, federation: Floats | float) -> Floats:
            return federation + weights * (own - federation)

        return Adjusted(
            mixed(expected, found.expected),
            mixed(below * evidence.deviations, NORMAL * found.deviations),
            mixed(above * evidence.deviations, NORMAL * found.deviations),
            mixed(np.append(self.tiers.lifts, 1)[tiers] * evidence.deviations**2, found.deviations**2),
            weights * np.append(self.tiers.leverages, 0)[tiers],
        )


def _evidence(
    shared: SharedEstimator, blend: Blend, entries: Entries, found: Estimates, own: Estimates, cells: Floats,
    points: Floats,
) -> Evidence:  # fmt: skip
    at, features = shared.coordinates, entries.features
    part = ((blend.own + 0.05) / (blend.own + blend.shared + 0.05) * (blend.own + (blend.shared < 1) > 0))[
        features
    ]
    deviations = found.deviations * (own.deviations / found.deviations) ** part
    blended = blend.of(features, found.expected, own.expected)
    before = found.expected + part * (own.expected - found.expected)
    expected = shared.bounded(blended, before, 0.3, deviations, features)
    # The error of a probability is the smaller the nearer that is to 0 or 1.
    risks = np.flatnonzero(
        (at.layout.is_probability & (at.layout.widths[at.layout.column_of] <= 2))[features]
    )
    odds = at.values(expected[risks], features[risks]).clip(0, 1)
    deviations[risks] = np.sqrt(odds * (1 - odds) + 0.02) / at.units[features[risks]]
    others = np.empty((len(cells), at.width + cells.shape[1]), np.float32)
    others[:, : at.width], others[:, at.width :] = np.where(np.isnan(points), 0, points), np.isnan(cells)
    return Evidence(others, expected, deviations, found.loss + part * (own.loss - found.loss))


def _others(cells: Floats, factors: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """For each cell, a digest of its record's other cells."""
    words = cell_digests(np.where(np.isnan(cells), np.inf, cells + 0.0), factors)
    others: NDArray[np.uint64] = words.sum(axis=1, keepdims=True) - words
    return others
