"""How far another site's closest patients are likely to be, from its noisy counts, and the best k of all.

Around a patient, the distance to a site's i-th closest record grows about as (i / density) ** slope. The
asker knows that curve for its own records exactly. The counts say how much denser or sparser another site is
there, which shifts the curve. All of this happens at the asker, and nothing of it is sent.
"""

import math
from dataclasses import dataclass

import numpy as np

from platform_node.maths.cells import Arrays, Floats, Integers
from platform_node.maths.hashing.own_search import OwnSearch
from platform_node.maths.hashing.tree import Tree
from platform_node.maths.randomness import Stream

EXTRA = 20  # how many own distances beyond k to look up, so that any k leaves enough for the curve

_CURVE = 20  # own distances that are read
_RANKS = np.log(np.arange(_CURVE) + 0.55)  # about the expected logarithm of the mass within each
_WEIGHTS = np.exp(-0.35 * _RANKS) / np.exp(-0.35 * _RANKS).sum()  # the closest say most
_MIDDLE = float(_WEIGHTS @ _RANKS)
_FEWEST, _TRIALS, _STAND_INS = 40, 400, 4_096  # records
_FLOOR = 0.001  # of the typical distance, where records are copies of each other
_ROOM = 2**18  # patients times buckets at once
_STEP = math.log(1.02)

# Fitted to public and generated tables, dealt out in many ways. benchmarks/search.py measures the result.
_REACH = 0.25  # how far from a patient buckets count, as a share of their spread
_LOCAL = 0.9  # the weight of the counts near the patient in a ratio of densities
_TREND = 0.75  # that of the trend over the whole region
_HIDDEN = 1.2  # sites that differ between buckets also differ within them, in the asker's favour
_DOUBT = 0.35  # the more sites differ, the less the asker's own distances say about the other's
_SPAN = 0.15  # and likewise the more their densities differ
_REMOTE = 1.7  # the power with which distances grow away from the buckets
_STEEPER = 0.6  # where records lie close, as on coded columns, the curve is steeper


@dataclass(frozen=True)
class Estimator:
    """What a site's own records teach it about distances in this study. It stays at the site."""

    tree: Tree
    counts: Floats  # of its own records in each bucket, without noise
    slope: float
    level: float  # the usual weighted mean of a patient's closest distances
    scale: float  # that level over what `_expected` gives
    unusual: float  # a best distance that 1% of its own patients exceed; infinite if it has too few to tell

    @classmethod
    def calibrate(cls, tree: Tree, own_search: OwnSearch) -> "Estimator":
        enough = np.count_nonzero(own_search.rows >= 0) >= _FEWEST
        search = own_search if enough else _stand_ins(tree)
        points = search.points.reshape(search.rows.size, -1)[:, :-1]
        slots = np.flatnonzero(search.rows >= 0)
        buckets = tree.buckets(points)[slots]
        counts = np.bincount(buckets, minlength=tree.size).astype(np.float32)

        trials = np.linspace(0, len(slots) - 1, min(len(slots), _TRIALS)).astype(np.intp)
        positions, firsts = points[slots[trials]], buckets[trials] // tree.region_size * tree.region_size
        _, distances = search.nearest(positions, _CURVE, search.rows.take(slots[trials]))
        floor = 10 * _FLOOR * tree.typical_distance
        slope = float(np.polyfit(_RANKS, np.log(distances + floor).mean(axis=0), 1)[0])
        expected = 0.0
        for first in np.unique(firsts):
            span = slice(first, first + tree.region_size)
            remoteness, nearby = _Buckets.of(tree, span, counts[None, span]).around(
                positions[firsts == first]
            )
            expected += float(_expected(remoteness, nearby, slope).sum()) / len(trials)
        level = float((distances @ _WEIGHTS).mean()) + _FLOOR * tree.typical_distance
        unusual = float(np.quantile(distances[:, 0], 0.99)) if enough else math.inf
        return cls(tree, counts, slope, level, level / expected, unusual)

    def region(self, first_bucket: int, counts: Integers) -> "Region":
        """`counts` is other sites by the region's buckets, as they were released."""
        span, noise = slice(first_bucket, first_bucket + counts.shape[1]), self.tree.noise
        both = np.vstack([self.counts[span], counts]) + 0.5 / counts.shape[1]
        sizes = both.sum(axis=1)
        differences, significance = _differences(both, noise)
        buckets = _Buckets.of(self.tree, span, both)
        trends, origins = _trends(self.tree.centres[span], buckets.spread, both, noise)
        hidden = _HIDDEN * differences * 2 * buckets.spread / self.tree.typical_distance**2
        # A ratio starts from the sites' sizes. Nearby counts move it as far as their differences beat chance.
        local = _LOCAL * significance
        ratios = (1 - local) * np.log(sizes[1:] / sizes[0]) - _TREND * origins - hidden
        ratios -= 4.0 * _only_noise(counts, noise)
        return Region(
            self, buckets, counts.sum(axis=1)[:, None], ratios, local,
            _TREND * trends, _DOUBT * np.tanh(2 * differences),
        )  # fmt: skip

    def arrays(self) -> Arrays:
        return {"counts": self.counts, "fit": np.array([self.slope, self.level, self.scale, self.unusual])}

    @classmethod
    def from_arrays(cls, tree: Tree, arrays: Arrays) -> "Estimator":
        return cls(tree, np.asarray(arrays["counts"]), *arrays["fit"].tolist())


@dataclass(frozen=True)
class _Buckets:
    """A region's buckets, arranged for weighing them by their distance from a patient."""

    pulls: Floats  # dimensions by buckets
    heights: Floats
    counts: Floats  # buckets by sites, and then a column of ones
    spread: float

    @classmethod
    def of(cls, tree: Tree, span: slice, counts: Floats) -> "_Buckets":
        centres, spread = tree.centres[span], float(tree.spreads[span].mean())
        counts = np.column_stack([counts.T, np.ones(len(centres))]).astype(np.float32)
        return cls(2 * centres.T.copy(), np.vecdot(centres, centres), counts, spread)

    def around(self, positions: Floats) -> tuple[Floats, Floats]:
        """How far each patient is from the closest bucket's people, and each site's log count near them."""
        closeness = positions @ self.pulls
        closeness -= self.heights
        closest = closeness.max(axis=1, keepdims=True)
        closeness -= closest
        closeness *= 1 / (_REACH * self.spread)
        # Without the floor, the weights of far buckets would be subnormal numbers, which are slow.
        totals = np.exp(np.maximum(closeness, -40, out=closeness), out=closeness) @ self.counts
        squares = np.maximum(np.vecdot(positions, positions)[:, None] - closest, 0)
        return np.sqrt(squares + self.spread), np.log(totals[:, :-1] / totals[:, -1:] + 0.5)


@dataclass(frozen=True)
class Region:
    """The other sites' people in one region, as the asker sees them. Arrays have an entry for each site."""

    estimator: Estimator
    buckets: _Buckets
    people: Integers
    ratios: Floats  # the part of the log ratio of densities, theirs over ours, that is the same for everyone
    local: Floats  # the weight of nearby counts in that ratio
    trends: Floats  # dimensions by sites: how the ratio changes with position
    doubts: Floats  # the weight of what the buckets suggest, against the asker's own distances

    def distances(self, positions: Floats, k: int, own: Floats) -> Floats:
        """Patients by other sites by k: ascending, and infinite past a site's people.

        `own` is the distances that `OwnSearch.nearest` gave for k + EXTRA.
        """
        step, fit = max(_ROOM // len(self.buckets.heights), 1), self.estimator
        if len(positions) > step:
            parts = [slice(start, start + step) for start in range(0, len(positions), step)]
            return np.concatenate([self.distances(positions[part], k, own[part]) for part in parts])
        remoteness, nearby = self.buckets.around(positions)
        ratios = self.ratios + self.local * (nearby[:, 1:] - nearby[:, :1]) + positions @ self.trends
        levels = expected = fit.scale * _expected(remoteness, nearby, fit.slope)
        if fit.unusual < math.inf:
            levels = own[:, :_CURVE] @ _WEIGHTS[:, None] + _FLOOR * fit.tree.typical_distance
        slopes = fit.slope * (levels / fit.level + 0.05) ** -_STEEPER
        doubts = self.doubts + _SPAN * np.tanh(np.abs(ratios) / 3)
        levels = levels ** (1 - doubts) * expected**doubts

        ranks = np.arange(k)
        shifts = np.log(ranks + 0.55) - (_MIDDLE + ratios.clip(-20, 20))[:, :, None]
        found: Floats = levels[:, :, None] * np.exp(slopes[:, :, None] * shifts)
        if not own[:, 5].all():
            # Where the asker has many copies of the patient, another site all but surely has some. They tie.
            copies = (own == 0).sum(axis=1, keepdims=True) * np.exp(np.minimum(ratios, 3))
            found[3 * (ranks + 2) <= copies[:, :, None]] = 0
        found[:, ranks >= self.people] = np.inf
        return found


def _expected(remoteness: Floats, nearby: Floats, slope: float) -> Floats:
    """Up to a factor, the level of a patient's own distances that the buckets alone suggest."""
    expected: Floats = remoteness**_REMOTE * np.exp(-slope * nearby[:, :1])
    return expected


def _differences(counts: Floats, noise: float) -> tuple[Floats, Floats]:
    """How unlike the first site's each other site's shares of the buckets are, beyond chance and noise.

    Returns a distance from 0 to about 1.4, and the part of the squared differences that is not chance.
    """
    sizes = counts.sum(axis=1, keepdims=True)
    shares, pooled = counts / sizes, (counts[0] + counts[1:]) / (sizes[0] + sizes[1:])
    squares = (shares[1:] - shares[0]) ** 2
    chance = pooled * (1 / sizes[0] + 1 / sizes[1:]) + (noise / sizes[1:]) ** 2
    beyond = ((squares - chance) / (shares[1:] + shares[0] + 1 / sizes[0])).sum(axis=1)
    return np.sqrt(beyond.clip(0, 2)), 1 - 1 / np.maximum((squares / chance).mean(axis=1), 1)


def _trends(centres: Floats, spread: float, counts: Floats, noise: float) -> tuple[Floats, Floats]:
    """Fisher's discriminant between the first site and each other, shrunk by the part that may be chance.

    Returns directions (dimensions by sites), and their products with the point midway between the two sites.
    """
    sizes, apart = counts.sum(axis=1), centres - centres.mean(axis=0, dtype=np.float64)
    means, between = counts @ centres / sizes[:, None], apart.T @ apart / len(apart)
    inverse = np.linalg.inv(between + np.eye(len(between)) * spread / (2 * len(between)))
    directions = (means[1:] - means[0]) @ inverse
    chance = np.vdot(inverse, between) * (
        1 / sizes[0] + 1 / sizes[1:] + len(apart) * (noise / sizes[1:]) ** 2
    )
    directions *= np.maximum(1 - chance / (np.vecdot(directions, means[1:] - means[0]) + 1e-12), 0)[:, None]
    return directions.T, np.vecdot(directions, means[1:] + means[0]) / 2


def _only_noise(counts: Integers, noise: float) -> Floats:
    """1 for each site at which no branch stands out from the noise. It may have nobody, so it comes last."""
    limit, real = (math.sqrt(2 * math.log(2 * counts.shape[1])) + 0.5) * noise, counts.sum(axis=1) < 0
    for width in 1 << np.arange(counts.shape[1].bit_length()):
        branches = np.add.reduceat(counts, np.arange(0, counts.shape[1], width), axis=1)
        real |= branches.max(axis=1) > limit * math.sqrt(width)
    return np.asarray(~real, float)


def _stand_ins(tree: Tree) -> OwnSearch:
    """Made-up people around the buckets' centres, for a site with too few records to learn from."""
    buckets, dimensions = np.arange(_STAND_INS) * tree.size // _STAND_INS, tree.centres.shape[1]
    scatter = Stream(bytes(32), "hashing/stand-ins").normal(_STAND_INS, dimensions)
    positions = tree.centres[buckets] + scatter * np.sqrt(tree.spreads[buckets, None] / dimensions)
    return OwnSearch.of(positions, np.ones(_STAND_INS, bool))


def coarse(distances: Floats) -> Floats:
    """Distances in steps of 2%, as an exact search gives them to other sites."""
    rounded: Floats = np.where(distances < 1e-20, 0, np.exp(_steps(distances) * _STEP))
    return rounded


def best(own: Floats, others: Floats, k: int, tie_seed: int) -> tuple[Integers, Integers, Floats]:
    """The k closest of this site's distances (patients by any) and the others' (patients by sites by k).

    Returns owners, ranks and distances, each patients by k. Owner 0 is this site, 1 + i the i-th other, and
    -1 is nobody. A rank counts from 0 within its site. All are compared in steps of 2%, so that rounding
    favours neither side, and ties are dealt out to the sites in turn, from one that the seed picks.
    """
    patients, sites = len(own), 1 + others.shape[1]
    distances = np.full((patients, sites, k), np.inf)
    distances[:, 0, : own.shape[1]], distances[:, 1:, : others.shape[2]] = own[:, :k], others[:, :, :k]
    each = np.arange(patients)[:, None]
    turns = (np.arange(sites) + each + tie_seed % sites) % sites
    keys = _steps(distances) * (sites * k) + (turns[:, :, None] + np.arange(0, sites * k, sites))
    chosen = keys.reshape(patients, sites * k).argsort(axis=1)[:, :k]
    distances = distances.reshape(patients, sites * k)[each, chosen]
    order = each, distances.argsort(axis=1, kind="stable")
    (owners, ranks), distances = np.divmod(chosen[order], k), distances[order]
    owners[distances == np.inf] = -1
    return owners, ranks, distances


def _steps(distances: Floats) -> Floats:
    steps: Floats = np.rint(np.log(np.maximum(distances, 1e-20, dtype=np.float64)) / _STEP)
    return steps
