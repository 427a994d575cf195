"""What a site learns from its own errors. It never leaves the site, so it needs no noise.

The site estimates its own known cells, each from its record's other columns, and again with extra gaps. From
the errors it learns, in turn: a Gaussian of its own (alone.py), how to weigh that against the federation
(blend.py), what is then left (tiers.py), and where all of this stops being valid (familiarity.py).
"""

from dataclasses import dataclass

import numpy as np

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.alone import Alone
from platform_node.maths.columns.blend import Blend, means_by_feature
from platform_node.maths.columns.coordinates import Coordinates
from platform_node.maths.columns.entries import Entries
from platform_node.maths.columns.familiarity import Familiarity
from platform_node.maths.columns.layout import WIDE
from platform_node.maths.columns.left_out import LeftOut
from platform_node.maths.columns.regression import NORMAL
from platform_node.maths.columns.shared import Estimates, SharedEstimator
from platform_node.maths.columns.tiers import Adjusted, Evidence, Tiers
from platform_node.maths.randomness import Stream

RECORDS = 8_000  # more would cost time and add next to nothing
_ALONE_RECORDS = 2_500
_COPIES = 3_000  # with extra gaps, and at most four of each record
_VALUES = 450_000  # records and copies, times features
_WORK = 2e9  # multiplications
_WIDE_ENTRIES = 60_000


def unadjusted(shared: Estimates) -> Adjusted:
    reach = NORMAL * shared.deviations
    return Adjusted(shared.expected, reach, reach, shared.deviations**2, np.zeros(len(reach)))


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
        at = shared.coordinates
        alone = Alone.fit(at, shared.gaussian, at.encode(cells[:_ALONE_RECORDS], np.inf))
        entries, records, count = _practice(shared, cells)
        # The truth is left unclipped, so that a site's own mean comes through even if noise spoilt the scale.
        truth = at.encode(cells[:count], np.inf)
        actual, straight = entries.from_points(truth[records]), shared.straight(entries)
        found = shared.estimate(entries, straight)
        points, fitted = alone.own_points(entries.points), alone.own_points(truth)
        fitted[_ALONE_RECORDS:] = np.nan
        held = alone.left_out(alone.conditionals.hold_out(points, entries.observed), fitted[records])
        own = shared.eased(entries, alone.estimates(entries, held))

        real = entries.rows < count
        estimates = found.expected[real], own.expected[real]
        blend = Blend.fit(
            at, entries.features[real], actual[real], *estimates, found.deviations[real] ** 2, sound
        )
        evidence = _evidence(at, blend, entries, found, own, points)
        # Bending moves the mean by more with some gaps than with others, where a straight line's stays put.
        moved = evidence.expected - straight.expected
        moved -= means_by_feature(at.layout.width, entries.features[real], moved[real])[entries.features]
        tiers, left_out = Tiers.fit(at, entries, evidence, actual, moved, records, alone.relevance())
        left_out = entries.bounded(left_out, evidence.expected, 0.4, evidence.deviations)
        return cls(
            alone,
            blend,
            tiers,
            Familiarity.fit(at, entries, cells[:count], own.distances - found.distances, sound),
            LeftOut.of(entries, count, real & ~at.layout.is_wide[entries.columns], left_out),
        )

    def adjust(self, shared: SharedEstimator, entries: Entries, found: Estimates) -> Adjusted:
        """The site's answers, given those `found` by the federation."""
        points = self.alone.own_points(entries.points)
        held = self.alone.conditionals.hold_out(points, entries.observed, exact=entries.exact)
        own = shared.eased(entries, self.alone.estimates(entries, held))
        evidence = _evidence(shared.coordinates, self.blend, entries, found, own, points)
        adjusted = self.tiers.answer(entries, evidence)
        adjusted.expected[:] = entries.bounded(adjusted.expected, evidence.expected, 0.4, evidence.deviations)
        self.left_out.restore(entries, adjusted.expected)
        foreign, doubtful = self.familiarity.foreign(entries, own.distances - found.distances)
        if len(places := doubtful.nonzero()[0]):
            federation = Adjusted(*(part[places] for part in unadjusted(found)))
            for part, other in zip(adjusted, federation, strict=True):
                part[places] += foreign[places] * (other - part[places])
            # If the patient may be from elsewhere, the interval reaches out to take in the federation's.
            apart = federation.expected - adjusted.expected[places]
            for reach, wanted in (
                (adjusted.below, federation.below - apart),
                (adjusted.above, federation.above + apart),
            ):
                reach[places] += doubtful[places] * np.maximum(wanted - reach[places], 0)
        return adjusted


def _practice(shared: SharedEstimator, cells: Floats) -> tuple[Entries, Integers, int]:
    """The known cells of some records and of their copies; the record of each row; how many are no copies."""
    at, layout, patterns = shared.coordinates, shared.coordinates.layout, shared.gap_patterns
    gaps = np.square(np.isnan(cells[:1000]) @ np.minimum(layout.widths, WIDE)).mean() + 100
    rows = max(int(min(_VALUES / layout.width, _WORK / at.width / (at.width + gaps))), 200)
    count = min(len(cells), 3 * rows // 4)
    copies = min(4 * count, _COPIES, rows - count)
    records = np.arange(count + copies) % count
    shown = cells[records]
    known = ~np.isnan(shown)
    shown[count:][patterns[Stream(bytes(32), "copies").integers(len(patterns), copies)]] = np.nan
    for column in np.flatnonzero(layout.is_wide):
        known[min(count, _WIDE_ENTRIES // layout.widths[column]) :, column] = False
    return Entries(at, shown, known), records, count


def _evidence(
    at: Coordinates, blend: Blend, entries: Entries, found: Estimates, own: Estimates, points: Floats
) -> Evidence:
    features = entries.features
    part = blend.own_part[features]
    deviations = found.deviations * (own.deviations / found.deviations) ** part
    before = found.expected + part * (own.expected - found.expected)
    changes = blend.of(features, found.expected, own.expected) - before
    # A probability's error, and the site's change to it, are the smaller the nearer it is to 0 or 1.
    risks = at.layout.is_binary[features].nonzero()[0]
    low, high = entries.low[risks], entries.high[risks]

    def spread(risk: Floats | float) -> Floats:
        variances: Floats = np.maximum((risk - low) * (high - risk), 0) + 0.005 * (high - low) ** 2
        return np.sqrt(variances)

    changes[risks] *= np.minimum(spread(before[risks]) / spread(0), 1)
    expected = entries.bounded(before + changes, before, 0.5, deviations)
    deviations[risks] = np.hypot(spread(expected[risks]), 0.12 * (high - low))
    others = np.concatenate([points, entries.gaps], axis=1, dtype=np.float32)
    np.copyto(others, 0, where=np.isnan(others))
    return Evidence(others, expected, deviations, found.loss + part * (own.loss - found.loss))
