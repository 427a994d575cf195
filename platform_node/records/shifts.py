"""Tests of whether one column has changed between two exports. Gaps are taken out before they get here."""

import math

import numpy as np

from kinhash_protocol.study import Column
from platform_node.maths.cells import Floats

SURE = 5.0  # standard errors: a nightly refresh of a hundred columns passes it by chance once in decades
_FEWEST = 5
# Between the usual units of weight, length, pressure, temperature, time and laboratory values.
_FACTORS = np.log(
    [1.611, 2.2046, 2.54, 2.66, 2.8, 3.281, 4.008, 6.0, 7.0, 7.5, 10, 12, 17.1, 18.016, 24, 28.35, 30.44,
     38.67, 52.18, 60, 88.42, 100, 365.25, 453.6, 1000]
)  # fmt: skip


def known_factor(factor: float, tolerance: float) -> bool:
    """Whether a factor or its inverse converts between two usual units, to within this share."""
    return bool((np.abs(_FACTORS - abs(math.log(factor))) < tolerance).any())


def paired_factor(was: Floats, now: Floats) -> tuple[float, int]:
    """The factor that most changed values share, and how many do. The count is 0 if there is none."""
    changed = (was != now) & (np.sign(was) * np.sign(now) > 0)
    ratios = np.log(np.abs(now[changed])) - np.log(np.abs(was[changed]))
    if len(ratios) < 3:
        return 1.0, 0
    middle, spread = _centre(ratios)
    near = np.abs(ratios - middle) < abs(middle) / 3
    # Converted values agree to their rounding. Values that were also measured again agree only roughly.
    converted = spread < abs(middle) / 30 and abs(middle) > math.log(1.15)
    measured = spread < abs(middle) / 4 and abs(middle) > math.log(1.5) and len(ratios) >= 10
    measured &= known_factor(math.exp(min(abs(middle), 50)), 0.08)
    # A count that goes from 1 to 2 has doubled too, but from one value only.
    varied = len(np.unique(was[changed][near])) >= 3
    if (converted or measured) and varied and near.sum() >= min(10, len(was) / 2):
        return math.exp(np.clip(middle, -50, 50)), int(near.sum())
    factor = unpaired_factor(was[changed], now[changed]) if changed.mean() > 0.5 else None
    return (factor, len(ratios)) if factor and max(factor, 1 / factor) > 8 else (1.0, 0)


def unpaired_factor(before: Floats, after: Floats) -> float | None:
    """The factor between two groups' values, if it looks like a change of unit: that keeps their shape."""
    before, after = np.log(before[before > 0]), np.log(after[after > 0])
    if min(len(before), len(after)) < _FEWEST or len(np.unique(before)) < _FEWEST:
        return None
    (was, spread), (now, new_spread) = _centre(before), _centre(after)
    spread, new_spread = spread or float(before.std()), new_spread or float(after.std())
    shift, share = abs(now - was), math.sqrt(1 / len(before) + 1 / len(after))
    error = 1.25 * max(spread, new_spread) * share  # of a difference between medians
    alike = new_spread > 0 and abs(math.log(new_spread / spread)) < 0.3 + 3 * share
    # Children widen the spread of weights, but no adult in kilograms is among the heaviest in pounds.
    lower, higher = (before, after) if now > was else (after, before)
    apart = shift > 1.5 * spread or (len(lower) >= 20 and np.mean(higher > np.quantile(lower, 0.99)) > 1 / 3)
    if not (alike and apart) or shift < max(SURE * error, math.log(1.5)):
        return None
    factor = math.exp(np.clip(now - was, -50, 50))
    return factor if known_factor(factor, 0.06 + 3 * error) or shift > 4 * spread else None


def levels_moved(was: Floats, now: Floats, count: int) -> dict[int, int]:
    """The levels that nearly all their patients have left, each for one other level."""
    table = np.bincount((was * count + now).astype(np.intp), minlength=count**2).reshape(count, count)
    sizes, target = table.sum(axis=1), table.argmax(axis=1)
    moved = (target != np.arange(count)) & (table.max(axis=1) >= 0.85 * sizes) & (sizes > 0)
    if sizes[moved].max(initial=0) < 4 or sizes[moved].sum() < (6 if moved.sum() > 1 else 10):
        return {}
    return {int(level): int(target[level]) for level in np.flatnonzero(moved)}


def has_moved(column: Column, before: Floats, after: Floats) -> bool:
    """Whether two groups differ by more than chance, and by enough to matter."""
    if min(len(before), len(after)) < _FEWEST:
        return False
    share = math.sqrt(1 / len(before) + 1 / len(after))
    if column.range:
        # The chance that a new value is above an old one, which no outlier sways.
        ordered = np.sort(before)
        above = np.mean(np.searchsorted(ordered, after) + np.searchsorted(ordered, after, "right"))
        chance = abs(above / (2 * len(before)) - 0.5)
        apart = chance == 0.5 and math.comb(len(before) + min(len(after), 30), min(len(after), 30)) > 10**4
        return bool(apart or chance > max(0.14, SURE * share / math.sqrt(12)))
    was, now = (np.arcsin(np.sqrt(_shares(cells, len(column.choices)))) for cells in (before, after))
    return bool(2 * np.abs(now - was).max() > max(0.5, (SURE + 0.5) * share))


def mirrored_shares(before: Floats, after: Floats, count: int) -> bool:
    """Whether the same shares are now held by other levels, as 90% no is after yes and no change places."""
    was, now = _shares(before, count), _shares(after, count)
    noise = math.sqrt(1 / len(before) + 1 / len(after))
    same_shares = np.abs(np.sort(was) - np.sort(now)).max() < 0.03 + noise
    return bool(len(after) >= 20 and same_shares and np.abs(was - now).max() > 0.45)


def reversed_levels(columns: list[Column], before: Floats, after: Floats) -> list[int]:
    """Columns of levels whose strongest tie to a number has changed sign, as when women become the taller.

    This finds a swap of two equally common levels. `before` and `after` are records by columns, with gaps.
    """
    numbers = [place for place, column in enumerate(columns) if column.range]
    ordered = [p for p, c in enumerate(columns) if c.type == "ordinal" or len(c.choices) == 2]
    if not numbers or not ordered or min(len(before), len(after)) < 20:
        return []
    (was, had), (now, has) = (_ties(cells[:, ordered], cells[:, numbers]) for cells in (before, after))
    strongest = (np.arange(len(ordered)), np.abs(was * np.sqrt(had)).argmax(axis=1))
    was, had, now, has = was[strongest], had[strongest], now[strongest], has[strongest]
    flipped = (np.abs(was) > np.maximum(0.25, SURE / np.sqrt(had))) & (now * was < -0.5 * was**2)
    return [ordered[place] for place in np.flatnonzero(flipped & (np.abs(now) > 3 / np.sqrt(has)))]


def _ties(levels: Floats, numbers: Floats) -> tuple[Floats, Floats]:
    """Correlations, levels by numbers, and how many records each rests on."""
    counts = np.maximum((~np.isnan(levels)).T.astype(float) @ ~np.isnan(numbers), 1)
    return _standard(levels).T @ _standard(numbers) / counts, counts


def _standard(cells: Floats) -> Floats:
    seen = ~np.isnan(cells)
    count = np.maximum(seen.sum(axis=0), 1)
    centred = np.where(seen, cells, 0).clip(-1e100, 1e100)
    centred = np.where(seen, centred - centred.sum(axis=0) / count, 0)
    deviations = np.sqrt((centred**2).sum(axis=0) / count)
    return np.asarray(centred / np.where(deviations > 0, deviations, 1))


def _shares(cells: Floats, count: int) -> Floats:
    return np.bincount(cells.astype(np.intp), minlength=count) / len(cells)


def _centre(values: Floats) -> tuple[float, float]:
    """The median, and a standard deviation that outliers do not sway."""
    first, middle, third = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
    return middle, (third - first) / 1.349
