"""The shape of a release: its groups, its bands and their noise.

Invariants:
- All of it follows from the study, the shared model, the tree and the number of sites. No record, site's
  size or calibration plays a part, so it is the same at every member.
- A part is at most `limits.GROUP_PART_BYTES` long.

An area is a branch of the tree with thousands of people: a smallest region, or several if those are small.
A region's part holds its area's groups and then its area's bands.
"""

import math
from functools import cached_property

import numpy as np

from kinhash_protocol import limits
from kinhash_protocol.study import Study
from platform_node.maths.accounting import cost_of
from platform_node.maths.budget import shares_of
from platform_node.maths.cells import Floats, Integers
from platform_node.maths.features import Features
from platform_node.maths.groups.bands import Bands
from platform_node.maths.groups.tallies import Tallies, noisiness
from platform_node.maths.groups.totals import Totals, length_of, units_of
from platform_node.maths.hashing.population import draw_people
from platform_node.maths.hashing.tree import Tree
from platform_node.maths.model import Model
from platform_node.maths.randomness import Stream

ENTRY = np.dtype("<f4")
_AREA_PEOPLE = 4_000
_AREAS = 2_048  # bounds the release, whatever population the model claims
_GROUPS = 512  # in an area, which bounds the work for one patient
_GROUP_PEOPLE = 25
_GROUP_NOISE = 0.35  # in standard deviations: the most that is planned for in a group's mean
_BAND_PEOPLE = 150
_BAND_NOISE = 0.025  # the most that is planned for in a band's rate
_MOST_BAND_NOISE = 0.04  # the same in a small study
_PROFILE = 0.25  # of the outcomes' share: what a band's count and its baseline columns take
_ITEMS = 2_000
_DRAWS = 1_024  # made-up people to an area, to whom its bands are fitted
_FEWEST_DRAWS = 16


class Plan:
    """What every site releases, and how an asker reads it."""

    def __init__(self, study: Study, model: Model, tree: Tree, sites: int) -> None:
        self.study, self.model, self.tree, self.features = study, model, tree, Features(study)
        shares, cost = shares_of(study), cost_of(study.epsilon)
        clipped, population = math.isfinite(cost), max(round(model.population), 1)
        self.area_size = max(
            tree.region_size, tree.size >> _halvings(min(population / _AREA_PEOPLE, _AREAS))
        )  # in buckets
        self.areas = tree.size // self.area_size
        people = population / self.areas
        room = limits.GROUP_PART_BYTES // ENTRY.itemsize

        # Each of the three blocks has sensitivity 1, and one site's noise is enough for its share.
        self.group_noise = 1 / math.sqrt(shares.groups * cost)
        self.profile_noise = self.tally_noise = 0.0
        self.bands = self.band_width = 0
        self._bands: dict[int, Bands] = {}
        self.tallies = Tallies(self.features, model, clipped)
        if shares.outcomes:
            self.profile_noise = 1 / math.sqrt(_PROFILE * shares.outcomes * cost)
            self.tally_noise = 1 / math.sqrt((1 - _PROFILE) * shares.outcomes * cost)
            baseline = np.flatnonzero([column.role == "baseline" for column in self.features.columns])
            self.profile = Totals(self.features, model, baseline, clipped)
            self.band_width = self.profile.width + self.tallies.width
            nobody, noise = np.zeros((1, self.tallies.width)), self.tally_noise * math.sqrt(sites)
            noise = max(
                self.tallies.overall(column, nobody, noise)[1] * noisiness(tables[0].outcome)
                for column, tables in self.tallies.tables.items()
            )
            # Under eight bands, coarse bands cost a rate more than further noise does.
            fewest = min(max(people / 15, noise / _MOST_BAND_NOISE), noise / _BAND_NOISE)
            self.band_people = max(_BAND_PEOPLE, fewest, self.min_group)
            self.bands = 1 << _halvings(min(people / self.band_people, room / 2 / self.band_width))

        noise = self.group_noise * math.sqrt(sites)
        columns = _popular_items(model, people, noise) if study.items else np.arange(len(study.columns))
        self.totals = Totals(self.features, model, columns, clipped)
        coverage = float(np.median(model.coverage[columns])) if study.items else 1.0
        fewest = max(_GROUP_PEOPLE, noise * self.totals.length / _GROUP_NOISE) / max(coverage, 1e-6)
        fitting = (room - self.bands * self.band_width) / self.totals.width
        self.groups = 1 << _halvings(min(people / fewest, fitting, self.area_size, _GROUPS))
        self.group_size = self.area_size // self.groups  # in buckets
        self.entries = self.groups * self.totals.width + self.bands * self.band_width  # in a part

    @property
    def min_group(self) -> int:
        return self.study.privacy.min_group

    def split(self, parts: Floats) -> tuple[Floats, Floats, Floats]:
        """The groups' totals, the bands' profiles and the bands' tallies, from parts along the last axis."""
        groups, bands = np.split(parts, [self.groups * self.totals.width], axis=-1)
        bands = bands.reshape(*parts.shape[:-1], self.bands, self.band_width)
        profiles, tallies = np.split(bands, [self.band_width - self.tallies.width], axis=-1)
        return groups.reshape(*parts.shape[:-1], self.groups, -1), profiles, tallies

    def group_centres(self, area: int) -> Floats:
        buckets = self.tree.centres[area * self.area_size :][: self.area_size]
        centres: Floats = buckets.reshape(self.groups, self.group_size, -1).mean(axis=1, dtype=np.float64)
        return centres

    def group_spread(self, area: int) -> float:
        """The mean squared distance of an area's people from their own group's centre, by the model."""
        buckets = slice(area * self.area_size, (area + 1) * self.area_size)
        centres = self.tree.centres[buckets].reshape(self.groups, self.group_size, -1)
        return float(self.tree.spreads[buckets].mean() + centres.var(axis=1).sum(axis=1).mean())

    def expected(self, places: Floats, totals: Totals) -> Floats:
        """What the shared model expects of the tallied features at these places."""
        features = self.features
        expected: Floats = np.clip(
            self.model.features_at(places), features.low, features.high, dtype=np.float64
        )
        levels = np.flatnonzero(np.diff(features.starts)[features.column_of] > 1)
        expected[:, levels] += 1e-9
        expected[:, levels] /= np.add.reduceat(expected, features.starts[:-1], axis=1)[
            :, features.column_of[levels]
        ]
        return expected[:, totals.tallied]

    def bands_of(self, area: int) -> Bands:
        if area not in self._bands:
            people, areas = self._made_up
            own = people[areas == area]
            # The tree's planes can leave an area with next to none.
            own = own if len(own) >= _FEWEST_DRAWS else people
            self._bands[area] = Bands.cut(own, self._slopes, self.bands.bit_length() - 1)
        return self._bands[area]

    @cached_property
    def _made_up(self) -> tuple[Floats, Integers]:
        """Positions drawn from the model, the same at every member, and their areas."""
        count = min(max(_DRAWS * self.areas, 8 * _DRAWS), 64 * _DRAWS)
        people = draw_people(self.model, Stream(bytes(32), "groups/bands"), count) * self.tree.step
        return people, self.tree.buckets(people) // self.area_size

    @cached_property
    def _slopes(self) -> Floats:
        """Dimensions by the outcomes' features, in their standard deviations."""
        steps = 0.25 * np.eye(self.model.dimensions)
        slopes = 2 * (self.model.features_at(steps) - self.model.features_at(-steps))
        outcomes = np.isin(self.features.column_of, list(self.tallies.tables))
        return (slopes / units_of(self.features, self.model))[:, outcomes]


def _popular_items(model: Model, people: float, noise: float) -> Integers:
    """As many of the commonest items as would each stand out from the noise in a quarter of an area."""
    coverage = model.coverage.astype(np.float32)
    order = np.argsort(-coverage, kind="stable")[:_ITEMS]
    lengths = np.array([length_of(1.5 * values) for values in np.cumsum(coverage[order], dtype=np.float64)])
    clear = coverage[order] * people / 4 * _GROUP_NOISE >= noise * lengths
    return np.sort(order[: max(int(clear.sum()), 1)])


def _halvings(parts: float) -> int:
    """How often something can be halved without giving more than this many parts."""
    return max(int(parts).bit_length() - 1, 0)
