"""What a site learns from its own residuals. It never leaves the site, so it needs no noise."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.coordinates import Coordinates

_NORMAL = 1.645  # half the width of a normal 90% interval
_PRIOR_RECORDS = 8


@dataclass(frozen=True)
class Calibration:
    """In standard features, an estimate is slope x the shared one + blend x the site's own + offset."""

    slopes: Floats
    blend: Floats
    offsets: Floats
    below: Floats  # the reach of a 90% interval, in the Gaussian's standard deviations for the cell
    above: Floats
    smear: Floats  # for each log-scale column, the ratio of mean to median
    blank: Integers  # features of which neither the build nor this site knows anything

    def adjust(self, expected: Floats, alone: Floats | float) -> Floats:
        return expected * self.slopes + alone * self.blend + self.offsets


def calibrate(
    coordinates: Coordinates,
    gaussian_doubt: Floats,
    blur: float,
    actual: Floats,
    expected: Floats,
    spreads: Floats,
    alone: Floats,
) -> Calibration:
    """From records by standard features: the truth, its held-out estimate and that estimate's spread.

    `alone` has the held-out estimates of the site's own Gaussian, and zeros for features that it leaves out.
    """
    seen = ~np.isnan(actual)
    actual, counts = np.where(seen, actual, 0), seen.sum(axis=0)

    def mean(values: Floats) -> Floats:
        means: Floats = np.einsum("ij,ij->j", values, seen) / np.maximum(counts, 1)
        return means

    # The slope falls below 1 where the shared model does not hold here, and 0 leaves the site's own mean.
    centre = mean(expected)
    x, y = expected - centre, actual - mean(actual)
    xx, xy, yy = mean(x * x), mean(x * y), mean(y * y)
    # Where the shared model is sound, it counts as a few records, so that a tiny site does not trust chance.
    sound = coordinates.measured & (blur < 0.6)
    borrowed = _PRIOR_RECORDS * sound
    freedom = np.maximum(counts - 1 + borrowed, 1)
    variance = (counts * np.minimum(yy, yy - 2 * xy + xx) + borrowed * gaussian_doubt) / freedom + 1e-12
    information = counts * (counts > 2) / variance
    room = (0.1 + min(blur, 1)) ** -2
    votes = np.minimum(information, counts / (xx + 1e-12))  # no one column decides for all
    common = np.clip((room / max(blur, 1) ** 2 + votes @ xy) / (room + votes @ xx), 0, 1)
    slopes = np.clip((room * common + information * xy) / (room + information * xx), 0, 1.1)
    # Estimates that vary more than what they estimate are noise.
    slopes = np.where(sound | (counts == 0), slopes, np.minimum(slopes, np.sqrt(yy / (xx + 1e-30))))
    layout = coordinates.layout
    whole = np.add.reduceat(yy, layout.starts[:-1])[layout.column_of]  # a level that is absent here has none
    blend = _blend(y - slopes * x, alone - mean(alone) - slopes * x, seen & alone.any(axis=0), whole)
    offsets, slopes = (1 - blend) * (1 - slopes) * centre, (1 - blend) * slopes
    blended = expected * slopes + alone * blend

    def residuals() -> Floats:
        estimates: Floats = np.clip(blended + offsets, coordinates.low, coordinates.high)
        return actual - estimates

    # The mean residual is shrunk unless sites differ, in this column or in most, or noise moved the mean.
    bias, chance = mean(residuals()), variance / np.maximum(counts, 1)
    usual = np.median((bias**2 / chance)[counts > 0]) / 0.45 - 1 if counts.any() else 0
    noise = (coordinates.errors / coordinates.units) ** 2
    real = np.maximum(np.maximum(bias**2 - 3 * chance, usual * chance), noise)
    left = bias * chance / (real + chance)
    offsets = offsets + bias - left
    for _ in range(4):  # part of each move is lost at the ends of the range
        offsets = offsets + mean(residuals()) - left

    errors = residuals()
    reach = np.zeros((2, len(counts)))
    for at in np.flatnonzero(counts):
        own = errors[seen[:, at], at] / spreads[seen[:, at], at]
        reach[:, at] = np.maximum(np.quantile(own, [0.05, 0.95], method="weibull") * [-1, 1], 0)
    below, above = reach + (_NORMAL - reach) / (1 + (counts / (2 * _PRIOR_RECORDS)) ** 2)

    logs = layout.logs
    units, known = coordinates.units[logs], seen[:, logs]
    doubt = ((counts * mean(errors**2) + gaussian_doubt / (counts + 1)) / (counts + 1))[logs] * units**2
    truths, medians = (
        (np.exp(np.minimum(part[:, logs] * units, 100)) * known).sum(0) for part in (actual, actual - errors)
    )
    trust = counts[logs] / (counts[logs] + _PRIOR_RECORDS)
    smear = trust * truths / (medians + 1e-300) + (1 - trust) * np.exp(np.minimum(doubt, 4) / 2)

    # Where the build cannot vouch for a probability, a site's few values are joined by one at even odds.
    kept = 1 - (layout.is_probability & ~coordinates.measured) / (counts + 1)
    even = 1 / np.maximum(np.diff(layout.starts), 2)[layout.column_of]
    offsets = kept * offsets + (1 - kept) * (even - coordinates.centres) / coordinates.units
    blank = np.flatnonzero(~coordinates.known & (counts == 0))
    return Calibration(kept * slopes, kept * blend, offsets, below, above, smear, blank)


def _blend(errors: Floats, changes: Floats, seen: NDArray[np.bool_], variances: Floats) -> Floats:
    """How much of each change to make: each feature's least-squares answer, drawn towards the common one."""
    errors, changes = errors * seen, changes * seen
    cross, size = (errors * changes).sum(axis=0), (changes**2).sum(axis=0)
    votes = 1 / (variances + 1e-30)
    common = np.clip(votes @ cross / (votes @ size + 1e-30), 0, 1)
    chance = ((errors - common * changes) ** 2).sum(axis=0) / np.maximum(seen.sum(axis=0), 1) / 0.2**2
    blend: Floats = np.clip((cross + common * chance) / (size + chance + 1e-30), 0, 1)
    # A gain within chance is not worth doubling the work of every estimate.
    gain, before = (votes @ part for part in (blend * (2 * cross - blend * size), (errors**2).sum(axis=0)))
    return blend if gain > 0.003 * before else np.zeros(len(blend))
