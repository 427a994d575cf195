"""A build's releases in one process, with real noise, for the benchmarks of groups."""

from dataclasses import dataclass

import numpy as np

from benchmarks import datasets
from kinhash_protocol.study import Study
from platform_node.maths import models
from platform_node.maths.budget import shares_of
from platform_node.maths.cells import Arrays, Cells
from platform_node.maths.features import Features
from platform_node.maths.groups.neighbours import RegionGroups
from platform_node.maths.groups.release import region_bytes, release_groups
from platform_node.maths.hashing.tree import Tree
from platform_node.maths.model import Model
from platform_node.maths.private_sum import Budget, Sum


@dataclass(frozen=True)
class Build:
    """The shared model and tree, and what each site froze."""

    study: Study
    model: Model
    tree: Tree
    releases: list[Arrays]

    def groups(self) -> RegionGroups:
        """Every region, as an asker reads it."""
        regions = range(self.tree.size // self.tree.region_size)
        parts = {
            f"site{number}": [region_bytes(released, region) for region in regions]
            for number, released in enumerate(self.releases)
        }
        return RegionGroups.read(self.study, self.model, self.tree, len(parts), 0, parts)


@dataclass(frozen=True)
class Transcript:
    """A build's private sums, with seeded noise of the size that the sites' own adds up to."""

    study: Study
    budget: Budget
    key: bytes
    totals: list[np.ndarray]
    seen: list[np.ndarray]  # each total less one member's own noise
    model: Model

    @classmethod
    def run(cls, study: Study, sites: list[Cells], random: np.random.Generator) -> "Transcript":
        budget, key = Budget(study.epsilon, len(sites), shares_of(study).model), random.bytes(32)
        rounds = [models.fit(study, cells, budget, key) for cells in sites]
        parts, totals, seen = [next(own) for own in rounds], [], []
        while True:
            noise = budget.site_noise(parts[0].sensitivity, parts[0].share)
            seen.append(random.normal(sum(part.values for part in parts), noise * (len(sites) - 1) ** 0.5))
            totals.append(random.normal(seen[-1], noise))
            try:
                parts = [own.send(totals[-1].copy()) for own in rounds]
            except StopIteration as done:
                return cls(study, budget, key, totals, seen, done.value)

    def replay(self, cells: Cells) -> list[Sum]:
        """What a site with these records would have added to each sum."""
        rounds = models.fit(self.study, cells, self.budget, self.key)
        return [next(rounds), *(rounds.send(total.copy()) for total in self.totals[:-1])]


def build(study: Study, sites: list[Cells], seed: int = 0, model: Model | None = None) -> Build:
    random = np.random.default_rng([seed, 1])
    model = model or Transcript.run(study, sites, random).model
    tree = Tree.grow(study, model, random.bytes(32), len(sites))
    releases = []
    for cells in sites:
        positions, matchable = model.embed(cells), Features(study).matchable(cells)
        buckets, secret = tree.buckets(positions), random.bytes(32)
        releases.append(
            release_groups(study, model, tree, cells, positions, buckets, matchable, len(sites), secret)
        )
    return Build(study, model, tree, releases)


def load(name: str) -> tuple[Study, np.ndarray, np.ndarray]:
    """A table's study, its cells, and each record's site: its real one, or one of four."""
    study, table = (datasets.TABLES | datasets.OTHERS | {"stroke": datasets.stroke})[name]()
    if "site" in table:
        sites = np.unique(table["site"], return_inverse=True)[1]
    else:
        sites = np.random.default_rng(0).permutation(len(table)) % 4
    return study, datasets.cells_of(study, table), sites


def by_site(cells: Cells, sites: np.ndarray, chosen: np.ndarray) -> list[Cells]:
    return [cells[np.flatnonzero(chosen & (sites == site))] for site in range(sites.max() + 1)]
