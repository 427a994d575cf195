"""How far a site follows the federation's estimate, how far its own Gaussian's, and what it adds to both."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.coordinates import Coordinates

PRIOR_RECORDS = 8  # what a sound shared model counts as, so that a tiny site does not trust chance
_COMMON, _OWN = 0.3, 0.15  # how far slopes are expected to stray: all columns' together, and each from those


@dataclass(frozen=True)
class Blend:
    """By standard feature, an estimate is `shared x the federation's + own x the site's + offset`."""

    shared: Floats
    own: Floats
    offsets: Floats

    @cached_property
    def own_part(self) -> Floats:
        """From 0 to 1: how far the site's Gaussian, and not the federation, says how large an error is."""
        spare = 0.05 * (self.shared < 1)  # where neither counts, the site's is the safer
        part: Floats = (self.own + spare) / (self.own + self.shared + spare)
        return part

    def of(self, features: Integers, shared: Floats, own: Floats) -> Floats:
        return self.shared[features] * shared + self.own[features] * own + self.offsets[features]

    @classmethod
    def fit(
        cls, at: Coordinates, features: Integers, actual: Floats, shared: Floats, own: Floats,
        variances: Floats, sound: Floats,
    ) -> "Blend":  # fmt: skip
        """From entries with their truth and two held-out estimates, and the federation's error variance.

        `sound` is 1 for a feature that the build measured well, and otherwise 0.
        """
        layout = at.layout
        counts = np.bincount(features, minlength=layout.width)

        def mean(values: Floats) -> Floats:
            return means_by_feature(layout.width, features, values)

        means = np.array([mean(values) for values in (shared, own, actual)])
        centred = [values - row[features] for values, row in zip((shared, own, actual), means, strict=True)]
        products = np.zeros((len(layout.columns), 3, 3))
        for a, b in zip(*np.triu_indices(3), strict=True):
            by_feature = counts * mean(centred[a] * centred[b])
            products[:, a, b] = products[:, b, a] = np.add.reduceat(by_feature, layout.starts[:-1])
        gram, cross, total = products[:, :2, :2], products[:, :2, 2], products[:, 2, 2]

        first = layout.starts[:-1]
        records, borrowed = counts[first], PRIOR_RECORDS * sound[first]
        # The error of whichever does best: the site's mean, or either estimate.
        least = np.minimum(total, (total[:, None] - 2 * cross + gram.diagonal(axis1=1, axis2=2)).min(axis=1))
        variance = (least + borrowed * mean(variances)[first]) / np.maximum(records - 1 + borrowed, 1) + 1e-14
        information = (records > 2) / variance
        votes = np.minimum(
            information, 3 * records / (gram[:, 0, 0] + gram[:, 1, 1] + 1e-14)
        )  # none decides alone
        prior = np.array([1.0, 0]) if sound.mean() > 0.5 else np.array([0, 1.0])
        common = _slopes(np.tensordot(votes, gram, 1)[None], (votes @ cross)[None], prior[None], _COMMON)
        # With few values in a column, the site's Gaussian knows less of it than a sound federation does.
        lean = (borrowed / np.maximum(records + borrowed, 1) + (records == 0))[:, None].clip(0, 1) ** 2
        priors = lean * [1, 0] + (1 - lean) * common * (records > 2)[:, None]
        slopes = _slopes(gram * information[:, None, None], cross * information[:, None], priors, _OWN)
        # A steeper line may suit complete records, but would overstate what one with gaps says.
        on_shared, on_own = (slopes / np.maximum(slopes.sum(axis=1, keepdims=True), 1))[layout.column_of].T

        centre = (1 - on_own) * means[0] + on_own * means[1]
        # Where the build cannot vouch for a probability, a site's few values are joined by one at even odds.
        even = (1 / np.maximum(layout.widths, 2)[layout.column_of] - at.centres) / at.units
        joined = layout.is_probability * (1 - sound) * (counts > 0) / (counts + 1)
        bias = means[2] + joined * (even - means[2]) - centre
        # A level's chance is its own part of the category's, which for a rare level is small.
        parts = np.where(layout.category < 0, 1, mean(centred[2] ** 2) + 1e-14)
        parts /= np.add.reduceat(parts, first)[layout.column_of]
        chance = sound * parts * variance[layout.column_of] / np.maximum(counts, 1)
        offsets = centre + beyond_chance(bias, chance) - on_shared * means[0] - on_own * means[1]
        return cls(on_shared, on_own, offsets)


def means_by_feature(width: int, features: Integers, values: Floats) -> Floats:
    return np.bincount(features, values, width) / np.maximum(np.bincount(features, minlength=width), 1)


def beyond_chance(means: Floats, chance: Floats) -> Floats:
    """Means of errors, shrunk as far as chance explains them. `chance` is the variance of each."""
    real = np.maximum(means**2 - 1.5 * chance, 0)
    shrunk: Floats = means * real / (real + chance + 1e-300)
    return shrunk


def _slopes(gram: Floats, cross: Floats, priors: Floats, room: float) -> Floats:
    """Pairs of least-squares slopes, drawn towards `priors` and never negative."""
    gram, cross = gram + np.eye(2) / room**2, cross + priors / room**2
    gram = gram * (1 + 1e-9 * np.eye(2))  # two estimates can be the same
    both = np.linalg.solve(gram, cross[..., None])[..., 0]
    singly = (cross / gram.diagonal(axis1=1, axis2=2)).clip(0) * (both > 0)
    return np.where((both > 0).all(axis=1, keepdims=True), both, singly)
