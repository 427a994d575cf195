"""The tree of hyperplanes that puts each record in a bucket, and the regions that queries name.

Invariants:
- A tree follows from the study, the shared model and the hashing key alone, so it says nothing new about
  any record.
- It is the same at every member, bit for bit: see population.py for how the arithmetic is kept exact.
- Its size is bounded, whatever population the model claims.
"""

import math
from dataclasses import dataclass, fields

import numpy as np

from kinhash_protocol.study import Study
from platform_node.maths.accounting import cost_of
from platform_node.maths.budget import shares_of
from platform_node.maths.cells import Arrays, Floats, Integers
from platform_node.maths.hashing.population import bell, draw_people, grid_step, on_grid, typical_distance
from platform_node.maths.model import Model
from platform_node.maths.randomness import Stream

DEEPEST = 18  # which leaves 76 people to a bucket at the largest site allowed
_PEOPLE = 22  # a bucket holds from this many to twice as many of a typical site's people
_FITTED = 10  # levels at which each branch has a direction of its own
_DRAWS = 64  # made-up people for each branch below those levels
_UNIT = 2.0**12  # the length of a plane's normal
_TURNS = 4  # of a seeded plane towards the widest direction
_BLOCK = 2048  # records that stay in the cache on their way down


@dataclass(frozen=True)
class Tree:
    """Bucket numbers are a record's sides of the planes on its path, with the root's as the highest bit."""

    depth: int
    region_size: int  # buckets in a smallest region
    step: float  # of the grid that positions are rounded to
    noise: float  # the standard deviation of a released count
    typical_distance: float  # between two people picked at random: the root of the mean square
    normals: Floats  # by level, and then by branch or, below the fitted levels, by ancestor
    offsets: Floats  # by level, and then by branch
    centres: Floats  # buckets by dimensions: where the model expects a bucket's people
    spreads: Floats  # for each bucket, the mean squared distance of its people from its centre

    @property
    def size(self) -> int:
        return 1 << self.depth

    @classmethod
    def grow(cls, study: Study, model: Model, hashing_key: bytes, sites: int) -> "Tree":
        noise = float(np.float32(1 / math.sqrt(shares_of(study).index * cost_of(study.epsilon))))
        population = round(model.population)
        depth = study.hashing.bits or max(_halvings(population / sites, max(_PEOPLE, 5 * noise)), 1)
        depth = min(depth, DEEPEST)
        region_size = 1 << max(depth - _halvings(population, study.hashing.candidates), 0)

        stream, step = Stream(hashing_key, "hashing/tree"), grid_step(model)
        people = draw_people(model, stream, _DRAWS << min(max(depth, 7), _FITTED))
        normals, offsets, centres, spreads = _split(people, depth, stream)
        return cls(
            depth, region_size, step, noise, typical_distance(model), normals, offsets,
            (centres * step).astype(np.float32), (spreads * step**2).astype(np.float32),
        )  # fmt: skip

    def buckets(self, positions: Floats) -> Integers:
        """The bucket of each row of `model.embed(cells)`."""
        buckets = np.empty(len(positions), np.int64)
        if len(positions) == 1:  # plain integers are several times faster for one patient
            point, branch = on_grid(positions[0], self.step), 0
            for first_normal, shift, first_offset in _LEVELS[: self.depth]:
                height = self.normals[first_normal + (branch >> shift)].dot(point)
                branch += branch + int(height > self.offsets[first_offset + branch])
            buckets[0] = branch
            return buckets
        for start in range(0, len(positions), _BLOCK):
            points = on_grid(positions[start : start + _BLOCK], self.step)
            branches = np.zeros(len(points), np.int64)
            for first_normal, shift, first_offset in _LEVELS[: self.depth]:
                normals = self.normals[first_normal:].take(branches >> shift, axis=0)
                heights = np.einsum("ij,ij->i", normals, points)
                branches += branches + (heights > self.offsets[first_offset:].take(branches))
            buckets[start : start + _BLOCK] = branches
        return buckets

    def arrays(self) -> Arrays:
        return {field.name: np.atleast_1d(getattr(self, field.name)) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Tree":
        # Plain views, since NumPy's memmap subclass slows every lookup.
        stored = [(field.type, np.asarray(arrays[field.name])) for field in fields(cls)]
        return cls(*(array.item() if kind in (int, float) else array for kind, array in stored))  # type: ignore[arg-type]


# For each level: where its normals start, how many low bits they ignore, and where its offsets start.
_LEVELS = [
    (sum(1 << min(above, _FITTED) for above in range(level)), max(level - _FITTED, 0), (1 << level) - 1)
    for level in range(DEEPEST)
]


def regions(tree: Tree, own_released_counts: Integers, candidates: int, sites: int) -> Integers:
    """The edges of the regions that a site names, as buckets from 0 to `tree.size`.

    A member could forge a huge population, to make the smallest regions narrow. So a branch is split only if
    each half holds, beyond doubt from noise, half of what a typical site would have in a region. Both halves
    must pass, or naming the whole branch would place the patient in the sparse one.
    """
    before = np.r_[0, np.cumsum(own_released_counts)]
    edges, starts, width = [np.array([0, tree.size])], np.array([0]), tree.size
    while width > tree.region_size and len(starts):
        width //= 2
        enough = candidates / (2 * sites) + 3 * tree.noise * math.sqrt(width)
        halves = np.diff(before[starts[:, None] + [0, width, 2 * width]])
        starts = starts[halves.min(axis=1) >= enough]
        edges.append(starts + width)
        starts = np.r_[starts, starts + width]
    return np.sort(np.concatenate(edges))


def _halvings(people: float, fewest: float) -> int:
    """How often a population can be halved before a part has too few."""
    return max(int(people / fewest).bit_length() - 1, 0)


def _split(people: Floats, depth: int, stream: Stream) -> tuple[Floats, Floats, Floats, Floats]:
    """Normals, offsets, centres and spreads, in steps of the grid. `people` is used up.

    Each level cuts every group of people at its median, across its widest direction. Below the fitted levels
    there would be too few people to a branch. So there a group's halves are moved onto each other and stay
    one group, which stands for all the branches below one ancestor.
    """
    dimensions, people = people.shape[1], people[None]  # groups by people by dimensions
    centres = _means(people)  # groups by the branches that each stands for by dimensions
    people -= centres
    normals, offsets = [], []
    for level in range(depth):
        groups, count = people.shape[:2]
        normal = _widest(people, stream)
        heights = (people @ normal)[:, :, 0]
        order = np.argsort(heights, axis=1, kind="stable") + count * np.arange(groups)[:, None]
        median = heights.take(order[:, count // 2 - 1 : count // 2 + 1]).mean(axis=1, keepdims=True)
        normals.append(normal[:, :, 0])
        offsets.append((median + (centres @ normal)[:, :, 0]).ravel())

        rows = people.reshape(-1, dimensions)
        for start in range(0, dimensions, 8):  # in place, to spare memory
            rows[:, start : start + 8] = rows[order.ravel(), start : start + 8]
        people = rows.reshape(2 * groups, -1, dimensions)
        means = _means(people)
        people -= means
        centres = centres[:, :, None] + means.reshape(groups, 1, 2, dimensions)
        groups = 2 * groups if level < _FITTED else groups
        people, centres = people.reshape(groups, -1, dimensions), centres.reshape(groups, -1, dimensions)
    spreads = np.repeat(
        np.rint(np.einsum("gpd,gpd->g", people, people) / people.shape[1]) + 1, centres.shape[1]
    )
    return np.concatenate(normals), np.concatenate(offsets), centres.reshape(-1, dimensions), spreads


def _widest(people: Floats, stream: Stream) -> Floats:
    """For each centred group, a seeded direction after a few steps of power iteration, as a column."""
    normal = _unit(bell(stream, len(people), people.shape[2], 1))
    for _ in range(_TURNS):
        # The last direction is added so that a group of equal people keeps one.
        normal = _unit(people.mT @ np.rint(people @ normal / _UNIT) + np.sign(normal))
    return normal


def _unit(columns: Floats) -> Floats:
    small = np.rint(columns / np.maximum(np.abs(columns).max(axis=1, keepdims=True), 1) * 2**20)
    scaled: Floats = np.rint(small * _UNIT / np.maximum(np.sqrt(small.mT @ small), 1))
    return scaled


def _means(people: Floats) -> Floats:
    means: Floats = np.rint(np.ones((1, people.shape[1])) @ people / people.shape[1])
    return means
