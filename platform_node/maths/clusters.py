"""Clusters: private cells of the embedding, and k clusters put together from them.

`cluster_cells` and `count_members` spend privacy once, in the build. `group` is arithmetic on their result.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import partial
from statistics import NormalDist
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol import limits
from platform_node.maths.cells import Arrays, Floats, Integers
from platform_node.maths.k_means import k_means, nearest, snap
from platform_node.maths.model import ClusterCells
from platform_node.maths.private_sum import Budget, Rounds, Sum
from platform_node.maths.randomness import Stream

_RESTARTS = 12
_MARGIN = 3.0  # a cluster's size must pass min_group by this many standard deviations of its noise
_USUAL_K = 8  # more clusters than this are seldom asked for, so they get fewer restarts and more noise
_empty: Callable[[], Any] = partial(np.empty, 0)


@dataclass(frozen=True)
class Profiles:
    """What the people in each cell are like."""

    means: Floats  # cells by features. Noise may leave them out of range, so that it cancels between cells.
    counts: Floats  # cells by features: how many people each mean stands for
    low: Floats  # the valid range of each feature
    high: Floats
    category: Integers  # features with the same number add up to 1; -1 for the others
    presence: Floats = field(default_factory=_empty)  # see `MeasuredCells`


@dataclass(frozen=True)
class MeasuredCells(ClusterCells):
    """Cells with what it takes to merge them well. Builds of version 0.1 lack the fields with defaults."""

    counts: Floats  # this and the next three are those of `Profiles`
    low: Floats
    high: Floats
    category: Integers
    noise: float  # the standard deviation of each size
    # Three tables of cells by features: the noisy count of those with a value, the variance of that noise,
    # and what the count would be if gaps fell evenly.
    presence: Floats = field(default_factory=_empty)
    partitions: Integers = field(default_factory=_empty)  # a row for each k: each cell's cluster
    members: Floats = field(default_factory=_empty)  # for each k in turn, the noisy count of each cluster
    member_noise: Floats = field(default_factory=_empty)  # the standard deviation of each of those
    member_centres: Floats = field(default_factory=_empty)

    def arrays(self) -> Arrays:
        return {f"cluster_{part.name}": np.atleast_1d(getattr(self, part.name)) for part in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "MeasuredCells":
        stored: dict[str, Any] = {
            part.name: float(arrays[name][0]) if part.type is float else arrays[name]
            for part in fields(cls)
            if (name := f"cluster_{part.name}") in arrays
        }
        return cls(**stored)


# Given each of this site's records' cell, and the cells' noisy sizes and centres. It spends its own share.
Profiler: TypeAlias = Callable[[Integers, Floats, Floats], Rounds[Profiles]]


@dataclass(frozen=True)
class Clustering:
    """Largest cluster first."""

    sizes: Floats
    noise: Floats  # the standard deviation of each size; NaN in a build of version 0.1, whose sizes are rough
    centres: Floats
    profiles: Floats  # clusters by features; NaN where a cluster may have nobody with a value
    explained: float  # the share of the scatter that lies between clusters

    def assign(self, embedding: Floats) -> Integers:
        """Each record's cluster, or -1 if there are none."""
        return nearest(embedding, self.centres) if len(self.sizes) else np.full(len(embedding), -1)


def cluster_cells(
    embedding: Floats,
    profiler: Profiler,
    *,
    population: float,
    scatter: float,
    budget: Budget,
    share: float,
    key: bytes,
    covariance: Floats,
) -> Rounds[MeasuredCells]:
    """Four sums, which spend `share`, and then the profiler's.

    `population` (records over all sites), `scatter` (their expected squared length) and the embedding's
    `covariance` must come from the manifest or earlier totals, and the first two be identical at every site.
    """
    dimensions = embedding.shape[1]
    shares = [part * share for part in (0.15, 0.15, 0.2, 0.5)]
    noise = budget.noise(1.0, shares[-1])
    # More cells follow the data more closely, until noise blurs their centres.
    variances, axes = np.linalg.eigh(covariance)
    variances = np.maximum(variances, 1e-9 * scatter)
    # The root of the number of dimensions that matter. Rounded, so that every BLAS gives the same cells.
    breadth = round(float(variances.sum() / np.linalg.norm(variances)), 3)
    affordable = population / max(5 * noise * breadth, 4)
    between = 0.7 * variances * np.sqrt(variances / variances.max())  # roughly, the variance of the centres
    bits = sum(affordable >= 2**bit for bit in range(1, 9))
    radius = math.sqrt(scatter) * (min(max(population / (1000 * noise), 1.15), 3) if noise else 20)
    lengths = np.sqrt(np.einsum("ij,ij->i", embedding, embedding, dtype=np.float64))
    reach = math.sqrt(scatter) * (2.5 if noise else 40)  # where a length is clipped
    kept = radius / np.maximum(lengths, radius)

    members, count = _first_buckets(embedding, covariance, max(bits, 2), key), 2 ** max(bits, 2)
    for number, part in enumerate(shares, 1):
        # A record adds to one cell: a count, its point clipped to `radius`, and its squared length.
        squares = np.minimum(lengths / reach, 1) ** 2
        columns = [np.full(len(kept), 0.4), 0.4 * squares]
        sums = [np.bincount(members, column, count) for column in columns]
        sums += [np.bincount(members, column * kept / radius, count) for column in embedding.T]
        sensitivity = math.sqrt(1 + 2 * 0.4**2)
        total = yield Sum(f"cluster cells, round {number}", np.column_stack(sums), sensitivity, part)
        blur = budget.noise(sensitivity, part)
        sizes = total[:, 0] / 0.4
        full = sizes > max(2 * blur / 0.4, 0.5)
        full[np.argmax(sizes)] = True
        sizes = np.maximum(sizes[full], 1)
        # Cells differ little along a thin axis, so most of what shows there is noise.
        trust = between / (between + (radius * blur / sizes[:, None]) ** 2)
        centres = snap((total[full, 2:] @ axes * trust) @ axes.T * (radius / sizes)[:, None], scatter)
        if number < len(shares):
            members, count = nearest(embedding, centres), len(centres)
    # The expected scatter is good to about a fifth, and the measured one corrects it as far as noise allows.
    unit = reach**2 / 0.4 / math.fsum(sizes)
    doubt = len(total) * (unit * blur / (0.2 * scatter)) ** 2
    scatter = max(scatter + (math.fsum(total[:, 1]) * unit - scatter) / (1 + doubt), 1e-12)
    # Records of cells that were too small to keep go to a spare cell, which is left out.
    members = np.where(full, np.cumsum(full) - 1, len(sizes))[members]
    found = yield from profiler(members, np.append(sizes, 0), np.vstack([centres, np.zeros(dimensions)]))
    return MeasuredCells(
        sizes, centres, found.means[:-1], scatter, found.counts[:-1], found.low, found.high, found.category,
        blur / 0.4, found.presence[:, :-1] if found.presence.size else found.presence,
    )  # fmt: skip


def leading_axes(covariance: Floats, count: int, stream: Stream) -> Floats:
    """Orthonormal columns near the directions of most variance.

    Subspace iteration from a shared start moves little when its input does, unlike eigenvectors.
    """
    covariance = covariance / np.trace(covariance) + 1e-6 * np.eye(len(covariance))
    axes = stream.normal(len(covariance), count)
    for _ in range(12):
        axes, triangle = np.linalg.qr(covariance @ axes)
        axes *= np.sign(np.diag(triangle))
    return axes


def count_members(
    cells: MeasuredCells, embedding: Floats, min_group: int, budget: Budget, share: float, rate: float = 1.0
) -> Rounds[MeasuredCells]:
    """Fix the clusters for every k, and count their members with one more sum.

    A record belongs to the nearest cluster, which need not be the one that its cell went into, so the cells'
    sizes would mislead. `embedding` has this site's matchable records, of a sample taken at this `rate`.
    """
    if rate < 1:
        presence = cells.presence / np.reshape([rate, rate**2, rate], (3, 1, 1))
        noise = math.hypot(cells.noise, 1) / rate
        cells = replace(cells, sizes=cells.sizes / rate, noise=noise, presence=presence)
    partitions = list(_partitions(cells, limits.CLUSTERS, min_group))
    if not partitions:
        return cells
    centres = [_centres(cells, member) for member in partitions]
    ks = np.array([len(member) for member in partitions])
    weights = np.where(ks > _USUAL_K, 0.5, 1.0)
    counts = np.concatenate([np.bincount(nearest(embedding, own), minlength=len(own)) for own in centres])
    # A record adds each k's weight to one of that k's counts.
    sensitivity, each = math.sqrt(weights @ weights), np.repeat(weights, ks)
    total = (yield Sum("cluster sizes", counts * each, sensitivity, share)) / each
    # Every k counts the same people, so together they know the total better than any one does.
    totals = np.add.reduceat(total, np.cumsum(ks) - ks)
    total += np.repeat((np.average(totals, weights=weights**2 / ks) - totals) / ks, ks)
    variances = (budget.noise(sensitivity, share) / each) ** 2 + np.maximum(total, 0) * (1 - rate)
    return replace(
        cells,
        partitions=np.array([member.argmax(axis=0) for member in partitions]),
        members=np.rint(total / rate),
        member_noise=np.sqrt(variances) / rate,
        member_centres=np.vstack(centres),
    )


def group(cells: ClusterCells, k: int, min_group: int) -> Clustering:
    """Up to k clusters of at least `min_group` people."""
    weights = np.maximum(np.rint(cells.sizes), 1)
    for member, sizes, noise, centres in _candidates(cells, k, min_group):
        # The cells have already passed the margin, so the members' count needs less of one.
        if len(member) <= k and (sizes - np.nan_to_num(noise) * (len(member) > 1) >= min_group).all():
            order = np.argsort(-sizes, kind="stable")
            middle = (_centres(cells, np.ones((1, len(weights)))) ** 2).sum()
            between = np.average((centres**2).sum(axis=1), weights=member @ weights)
            explained = float(np.clip((between - middle) / max(cells.scatter - middle, 1e-12), 0, 1))
            profiles = _profiles(cells, member[order], min_group)
            return Clustering(sizes[order], noise[order], centres[order], profiles, explained)
    return Clustering(weights[:0], weights[:0], cells.centres[:0], cells.profiles[:0], 0.0)


def _candidates(
    cells: ClusterCells, k: int, min_group: int
) -> Iterator[tuple[Floats, Floats, Floats, Floats]]:
    """From most clusters to fewest: clusters by cells, their sizes, the noise in those, and their centres."""
    if isinstance(cells, MeasuredCells) and len(cells.partitions):
        start = 0
        for labels in cells.partitions:
            member = (labels == np.unique(labels)[:, None]).astype(np.float64)
            own = slice(start, start := start + len(member))
            yield member, cells.members[own], cells.member_noise[own], cells.member_centres[own]
    else:
        for member in _partitions(cells, k, min_group):
            sizes = member @ np.maximum(np.rint(cells.sizes), 1)
            yield member, sizes, np.full(len(member), np.nan), _centres(cells, member)


def _partitions(cells: ClusterCells, k: int, min_group: int) -> Iterator[Floats]:
    """Weighted k-means of the cells, from k clusters down to one. Each result is clusters by cells."""
    noise = cells.noise if isinstance(cells, MeasuredCells) else 0.0
    points = snap(cells.centres, cells.scatter)
    weights = np.maximum(np.rint(cells.sizes), 1)

    count = min(k, len(points), int(weights.sum() // min_group))
    while count > 0:
        draws = Stream(bytes(32), "k-means").uniform(
            _RESTARTS if count <= _USUAL_K else _RESTARTS // 3, count
        )
        pull, best, most = np.tile(weights, (len(draws), 1)), None, -1.0
        for _ in range(3):
            member, centres = k_means(points, pull, draws, cells.scatter)
            sizes = member @ weights
            small = (sizes > 0) & (sizes - _MARGIN * noise * np.sqrt(member.sum(axis=2)) < min_group)
            failed = small.any(axis=1)
            for run in np.flatnonzero(~failed):
                if (between := math.fsum(sizes[run] * (centres[run] ** 2).sum(axis=1))) > most:
                    best, most = member[run, sizes[run] > 0], between
            if not failed.any():
                break
            # Outliers that took a cluster for themselves lose their pull, and so join the nearest.
            pull, draws = (
                np.where((small[..., None] * member).any(axis=1), 2.0**-20, pull)[failed],
                draws[failed],
            )
        if best is not None:
            yield best
        count = (count if best is None else len(best)) - 1


def _centres(cells: ClusterCells, member: Floats) -> Floats:
    weights = member * np.maximum(np.rint(cells.sizes), 1)
    return snap(weights @ snap(cells.centres, cells.scatter) / weights.sum(axis=1)[:, None], cells.scatter)


def _first_buckets(embedding: Floats, covariance: Floats, bits: int, key: bytes) -> Integers:
    """A hash table whose planes cross the leading axes. Each bit halves the slices of the widest axis."""
    axes = leading_axes(covariance, min(bits, len(covariance)), Stream(key, "cluster planes"))
    spreads = np.sqrt(np.maximum((axes * (covariance @ axes)).sum(axis=0), 0))
    slices = np.ones(len(spreads), np.intp)
    for _ in range(bits):
        slices[np.argmax(spreads / slices * 0.999 ** np.arange(len(spreads)))] *= 2  # ties go to the first
    buckets = np.zeros(len(embedding), np.intp)
    for place, spread, count in zip((embedding @ axes).T, spreads, slices, strict=True):
        planes = [spread * NormalDist().inv_cdf(step / count) for step in range(1, count)]
        buckets = buckets * count + np.searchsorted(planes, place)
    return buckets


def _profiles(cells: ClusterCells, member: Floats, min_group: int) -> Floats:
    counts = cells.counts if isinstance(cells, MeasuredCells) else cells.sizes[:, None]
    counts = np.maximum(counts, 1e-9)
    means: Floats = np.array(
        [(counts * cells.profiles)[row].sum(0) / counts[row].sum(0) for row in member > 0]
    )
    if isinstance(cells, MeasuredCells):
        means = np.clip(means, cells.low, cells.high)
        for number in np.unique(cells.category[cells.category >= 0]):
            levels = means[:, cells.category == number] + 1e-12
            means[:, cells.category == number] = levels / levels.sum(axis=1, keepdims=True)
        if cells.presence.size:
            means[_may_lack(cells, member, min_group)] = np.nan
    return means


def _may_lack(cells: MeasuredCells, member: Floats, min_group: int) -> NDArray[np.bool_]:
    """Clusters by features: where there is a real chance that next to nobody has a value."""
    sizes, (counts, variances, even) = member @ cells.sizes, member @ cells.presence
    rates = np.clip(even / sizes[:, None], 1e-9, 1)
    few = np.maximum(0.05 * even, min(min_group, sizes.min() / 2))
    # The odds of "next to nobody" against "some share of the cluster", first from how common gaps are.
    spread = variances + (0.5 * sizes[:, None]) ** 2 * rates * (1 - rates) + 1e-9
    odds = np.log(2 * (1 - rates) ** 2 + 1e-12) + np.log(spread / (variances + 1e-9)) / 2
    odds += (counts - even) ** 2 / spread / 2 - np.maximum(counts - few, 0) ** 2 / (variances + 1e-9) / 2
    # A cluster cannot lack a column if it is much larger than the number of gaps in all, beyond noise.
    gaps = sizes.sum() - even.sum(axis=0) - _MARGIN * cells.noise * math.sqrt(len(cells.sizes))
    possible = gaps > sizes[:, None] / 2
    return np.asarray(possible & (odds > math.log(0.25)))
