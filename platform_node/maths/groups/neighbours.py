"""Neighbour means: PPCP's equation 7 over the released groups around a patient.

The nearest group counts in full, and others less with distance, so a mean does not jump at a group's edge.
Everything here uses released numbers and the shared model alone, so it costs no privacy.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError
from kinhash_protocol.study import Study
from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.layout import blocks
from platform_node.maths.groups.plan import ENTRY, Plan
from platform_node.maths.hashing.tree import Tree
from platform_node.maths.model import Model

SWAMPED = 0.5  # in standard deviations: a mean with more noise than this is not shown
_LARGEST = 1e12  # no honest entry comes near this, and sums of such entries cannot overflow
_SOFTNESS = 1.25  # the variance of the weights' bell, over that of a group's people along one dimension
_WIDENINGS = (1, 2, 5, 15)  # of that variance, for a feature that too few neighbours have
_FAINTEST = -30  # the logarithm of a weight; smaller ones would only slow the arithmetic


@dataclass(frozen=True)
class Area:
    """One area's groups, added up over the sites."""

    slopes: Floats  # dimensions by groups
    heights: Floats
    noise: float  # in one total, in units
    people: Floats  # groups by tallied features: those with a value
    totals: Floats  # groups by tallied features, in units from the population's mean

    @classmethod
    def read(cls, plan: Plan, area: int, parts: Floats) -> "Area":
        """`parts` is sites by entries."""
        noise, centres = plan.group_noise * math.sqrt(answering(parts)), plan.group_centres(area)
        people, offsets = plan.totals.read(plan.split(parts.sum(axis=0, dtype=np.float64))[0], noise)
        expected = plan.expected(centres, plan.totals) - plan.model.means[plan.totals.tallied]
        totals = people * expected / plan.totals.units + offsets
        variance = _SOFTNESS * plan.group_spread(area) / centres.shape[1]
        slopes, heights = centres.T / variance, (centres**2).sum(axis=1) / (2 * variance)
        return cls(
            np.ascontiguousarray(slopes, np.float32), heights.astype(np.float32), noise * plan.totals.length,
            people.astype(np.float32), totals.astype(np.float32),
        )  # fmt: skip

    def closeness(self, positions: Floats) -> Floats:
        """Patients by groups: the logarithm of each group's weight, which is 0 for the nearest."""
        closeness: Floats = positions.astype(np.float32, copy=False) @ self.slopes
        closeness -= self.heights
        closeness -= closeness.max(axis=1, keepdims=True)
        return closeness

    def means(self, positions: Floats, places: Integers, min_group: int) -> tuple[Floats, Floats]:
        """For these tallied features: the means in units, or NaN, and the people that they are over."""
        closeness, people, totals = self.closeness(positions), self.people[:, places], self.totals[:, places]

        def within(closeness: Floats, widening: int) -> tuple[Floats, Floats]:
            weights = np.exp(np.maximum(closeness / widening, _FAINTEST))
            counts = weights @ people
            fewest = min_group if widening == _WIDENINGS[-1] else max(min_group, limits.NEIGHBOURS / 2)
            noise = self.noise * np.sqrt(np.vecdot(weights, weights))[:, None]
            counts[counts < np.maximum(noise / SWAMPED, fewest)] = np.nan
            return weights @ totals / counts, counts

        means, counts = within(closeness, _WIDENINGS[0])
        for widening in _WIDENINGS[1:]:
            lacking = np.isnan(counts)
            if not lacking.any():
                break
            rows = np.flatnonzero(lacking.any(axis=1))
            wider = within(closeness[rows], widening)
            means[rows] = np.where(lacking[rows], wider[0], means[rows])
            counts[rows] = np.where(lacking[rows], wider[1], counts[rows])
        return means, np.rint(np.fmax(counts, 0))


class RegionGroups:
    """What the sites that answered have released for a run of regions."""

    def __init__(self, plan: Plan, sites: list[str], parts: dict[int, Floats]) -> None:
        """`parts` has, for each area, sites by entries."""
        self.plan, self.sites, self.parts = plan, sites, parts
        self._areas: dict[int, Area] = {}
        self._everything = np.arange(plan.features.width)
        self._places = np.full(plan.features.width, -1)
        self._places[plan.totals.tallied] = np.arange(len(plan.totals.tallied))
        self._scales = np.array(
            [plan.totals.units[self._places], plan.model.means, plan.features.low, plan.features.high]
        )

    @classmethod
    def read(
        cls, study: Study, model: Model, tree: Tree, sites: int, first_region: int,
        parts: Mapping[str, Sequence[bytes]],
    ) -> "RegionGroups":  # fmt: skip
        """`parts` has each site's bytes for the same consecutive smallest regions.

        A part of all zeros stands for a site that has nobody in the area.
        """
        plan = Plan(study, model, tree, sites)
        if len({len(own) for own in parts.values()}) > 1:
            raise RefusedError("The sites sent groups for different numbers of regions.")
        found = {}
        for region, own in enumerate(zip(*parts.values(), strict=True), first_region):
            entries = [_entries(plan, region, part) for part in own]
            found[region * tree.region_size // plan.area_size] = entries
        return cls(plan, list(parts), {area: np.array(entries) for area, entries in found.items()})

    def neighbour_means(self, positions: Floats, features: Integers | None = None) -> tuple[Floats, Floats]:
        """Each feature's mean among a patient's neighbours, and how many people that is over, with noise.

        Both are patients by features, or by `features` if those are given. Where noise would swamp a mean,
        or it is over too few people, it is NaN and has 0 people.
        """
        features = self._everything if features is None else features
        places = self._places[features]
        tallied = places >= 0
        means, people = np.zeros((2, len(positions), int(tallied.sum())), np.float32)
        means[:] = np.nan
        for area, rows in self._by_area(positions):
            for block in blocks(len(rows), 4 * max(self.plan.groups, means.shape[1])):
                own = rows[block]
                means[own], people[own] = area.means(positions[own], places[tallied], self.plan.min_group)
        if not tallied.all():
            columns = np.where(tallied, np.cumsum(tallied), 0)
            means = np.pad(means, ((0, 0), (1, 0)), constant_values=np.nan)[:, columns]
            people = np.pad(people, ((0, 0), (1, 0)))[:, columns]
        units, centres, low, high = self._scales[:, features]
        scaled = means * units
        scaled += centres
        return np.minimum(np.maximum(scaled, low, out=scaled), high, out=scaled), people

    def areas_of(self, positions: Floats) -> Integers:
        if self.plan.areas == 1:
            return np.zeros(len(positions), np.int64)
        return self.plan.tree.buckets(positions) // self.plan.area_size

    def area(self, area: int) -> Area:
        if area not in self._areas:
            self._areas[area] = Area.read(self.plan, area, self.parts[area])
        return self._areas[area]

    def _by_area(self, positions: Floats) -> list[tuple[Area, Integers]]:
        """The areas that were read, with the rows of the patients in each."""
        areas = self.areas_of(positions)
        present = self.parts.keys() & set(areas.tolist())
        return [(self.area(area), np.flatnonzero(areas == area)) for area in present]


def answering(parts: Floats) -> int:
    """How many of these sites' parts carry noise: one of all zeros is from a site that was not asked."""
    return int(parts.any(axis=1).sum())


def check_part(study: Study, model: Model, tree: Tree, sites: int, region: int, part: bytes) -> None:
    """Refuse a part that no honest site would have sent."""
    _entries(Plan(study, model, tree, sites), region, part)


def _entries(plan: Plan, region: int, part: bytes) -> Floats:
    if not 0 <= region < plan.tree.size // plan.tree.region_size:
        raise RefusedError("A site sent groups for a region that this build does not have.")
    if len(part) != plan.entries * ENTRY.itemsize:
        raise RefusedError("A site sent groups of the wrong size for this build.")
    entries: Floats = np.frombuffer(part, ENTRY)
    if not np.all(np.abs(entries) < _LARGEST):
        raise RefusedError("A site sent groups with impossible totals.")
    return entries
