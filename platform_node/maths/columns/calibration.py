"""What a site learns from its own residuals. It never leaves the site, so it needs no noise."""

from dataclasses import dataclass

import numpy as np

from platform_node.maths.cells import Floats
from platform_node.maths.columns.coordinates import Coordinates

_NORMAL = 1.645  # half the width of a normal 90% interval
_PRIOR_RECORDS = 8


@dataclass(frozen=True)
class Calibration:
    """In standard features, the site's estimate is slope x the shared estimate + offset."""

    slopes: Floats
    offsets: Floats
    below: Floats  # the reach of a 90% interval, in the Gaussian's standard deviations for the cell
    above: Floats
    smear: Floats  # for each log-scale column, the ratio of mean to median

    def adjust(self, expected: Floats) -> Floats:
        return expected * self.slopes + self.offsets


def calibrate(
    coordinates: Coordinates,
    gaussian_doubt: Floats,
    blur: float,
    actual: Floats,
    expected: Floats,
    spreads: Floats,
) -> Calibration:
    """From records by standard features: the truth, its held-out estimate and that estimate's spread."""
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
    offsets = (1 - slopes) * centre

    def residuals() -> Floats:
        estimates: Floats = np.clip(expected * slopes + offsets, coordinates.low, coordinates.high)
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

    logs = coordinates.layout.logs
    units, known = coordinates.units[logs], seen[:, logs]
    doubt = ((counts * mean(errors**2) + gaussian_doubt / (counts + 1)) / (counts + 1))[logs] * units**2
    truths, medians = (
        (np.exp(np.minimum(part[:, logs] * units, 100)) * known).sum(0) for part in (actual, actual - errors)
    )
    trust = counts[logs] / (counts[logs] + _PRIOR_RECORDS)
    smear = trust * truths / (medians + 1e-300) + (1 - trust) * np.exp(np.minimum(doubt, 4) / 2)
    return Calibration(slopes, offsets, below, above, smear)
