"""Neighbour means: PPCP's equation 7 over the released groups around a patient.

Everything here uses released numbers and the shared model alone, so it costs no privacy.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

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
_WIDENINGS = (1, 2, 5, 15)
_SOFTNESS = 1.25


@dataclass(frozen=True)
class Area:
    """One area's groups, added up over the sites."""

    centres: Floats  # dimensions by groups
    lengths: Floats  # half the squared length of each centre
    softness: float
    people: Floats  # groups by tallied features: those with a value
    totals: Floats  # groups by tallied features, in units from the population's mean

    def closeness(self, positions: Floats) -> Floats:
        """Patients by groups: the logarithm of each group's weight, which is 0 for the nearest."""
        closeness: Floats = positions @ self.centres
        closeness -= self.lengths
        closeness -= closeness.max(axis=1, keepdims=True)
        closeness /= self.softness
        return closeness


@dataclass(frozen=True)
class RegionGroups:
    """What the sites that answered have released for a run of regions."""

    plan: Plan
    sites: list[str]
    parts: dict[int, Floats]  # by area: sites by entries
    _areas: dict[int, Area] = field(default_factory=dict)

    @classmethod
    def read(
        cls, study: Study, model: Model, tree: Tree, sites: int, first_region: int,
        parts: Mapping[str, Sequence[bytes]],
    ) -> "RegionGroups":  # fmt: skip
        """`parts` has each site's bytes for the same consecutive smallest regions."""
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
        plan = self.plan
        features = np.arange(plan.features.width) if features is None else np.asarray(features)
        places = np.minimum(np.searchsorted(plan.totals.tallied, features), len(plan.totals.tallied) - 1)
        tallied = plan.totals.tallied[places] == features
        means = np.full((len(positions), len(features)), np.nan)
        people = np.zeros(means.shape)
        areas = self.areas_of(positions)
        for area in self.parts.keys() & set(areas.tolist()):
            rows = np.flatnonzero(areas == area)
            for block in blocks(len(rows), 2 * max(plan.groups, len(features))):
                found, counts = self._means(self.area(area), positions[rows[block]], places)
                means[rows[block]] = np.where(tallied, found, np.nan)
                people[rows[block]] = counts * tallied
        means *= plan.totals.units[places]
        means += plan.model.means[features]
        return means.clip(plan.features.low[features], plan.features.high[features], out=means), people

    def areas_of(self, positions: Floats) -> Integers:
        if self.plan.areas == 1:
            return np.zeros(len(positions), np.int64)
        return self.plan.tree.buckets(positions) // self.plan.area_size

    @property
    def noise(self) -> float:
        """In a group's total over all the sites, in units."""
        return self.plan.group_noise * self.plan.totals.length * math.sqrt(len(self.sites))

    def area(self, area: int) -> Area:
        if area not in self._areas:
            plan = self.plan
            sums = plan.totals.read(plan.split(self.parts[area].sum(axis=0, dtype=np.float64))[0])
            centres = plan.group_centres(area)
            expected = plan.expected(centres, plan.totals) - plan.model.means[plan.totals.tallied]
            people = np.maximum(sums.people, 0)
            totals = people * expected / plan.totals.units + _denoised(sums.offsets, people, self.noise)
            spread = float(plan.tree.spreads[area * plan.area_size :][: plan.area_size].mean())
            self._areas[area] = Area(
                centres.T.astype(np.float32), (centres**2).sum(axis=1).astype(np.float32) / 2,
                _SOFTNESS * spread / centres.shape[1], people.astype(np.float32), totals.astype(np.float32),
            )  # fmt: skip
        return self._areas[area]

    def _means(self, area: Area, positions: Floats, places: Integers) -> tuple[Floats, Floats]:
        closeness = area.closeness(positions.astype(np.float32, copy=False))
        means = np.full((len(positions), len(places)), np.nan, np.float32)
        people = np.zeros_like(means)
        rows = np.arange(len(positions))
        for widening in _WIDENINGS:
            weights = np.exp(np.maximum(closeness[rows] / widening, -30))
            counts = weights @ area.people[:, places]
            noise = self.noise * np.sqrt(np.einsum("ij,ij->i", weights, weights))[:, None]
            fewest = limits.NEIGHBOURS / 2 if widening < _WIDENINGS[-1] else 0
            shown = counts >= np.maximum(noise / SWAMPED, max(self.plan.min_group, fewest))
            shown &= people[rows] == 0
            found = weights @ area.totals[:, places] / np.maximum(counts, 1)
            means[rows] = np.where(shown, found, means[rows])
            people[rows] += shown * counts
            rows = rows[(people[rows] == 0).any(axis=1)]
            if not len(rows):
                break
        return means, np.rint(people)


def _denoised(offsets: Floats, people: Floats, noise: float) -> Floats:
    """The likeliest true totals, given the noisy ones. With no noise, they are the same.

    A group's mean offset from the model is taken to be the area's, plus one of its own. How large those are
    is read from how much more the groups differ than noise would make them.
    """
    if not noise:
        return offsets
    common = people * offsets.sum(axis=0) / np.maximum(people.sum(axis=0), noise * math.sqrt(len(people)))
    excess = ((offsets - common) ** 2).sum(axis=0) - (len(people) - 1) * noise**2
    # Some of what may be hidden in the noise is allowed for, and so is the sampling of the group's people.
    excess = np.maximum(excess, 0.5 * math.sqrt(2 * len(people)) * noise**2)
    signal = people**2 * excess / np.maximum((people**2).sum(axis=0), 1)
    denoised: Floats = common + (offsets - common) * signal / (signal + noise**2)
    return denoised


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
