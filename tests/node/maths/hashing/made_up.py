"""A model that is given, not fitted, so that tests of the index depend on nothing else."""

import math
from dataclasses import dataclass

import numpy as np

from platform_node.maths.hashing.tree import Tree
from platform_node.maths.model import ClusterCells
from platform_node.maths.randomness import Stream
from tests.node.maths.dense_data import KEY, numbers


@dataclass
class GivenModel:
    population: float
    projection: np.ndarray  # people are standard normal numbers times this
    cluster_cells: ClusterCells

    def arrays(self):
        return {"projection": self.projection}

    def people(self, count, seed=0):
        normal = np.random.default_rng(seed).normal(size=(count, len(self.projection)))
        return (normal @ self.projection).astype(np.float32)


def given_model(population, dimensions, jitter=0.0):
    """`jitter` moves every float by up to that share, as another machine's arithmetic would."""
    stream, random = Stream(KEY, "made up"), np.random.default_rng(0)

    def moved(values):
        return values * (1 + jitter * random.uniform(-1, 1, np.shape(values)))

    projection = stream.uniform(dimensions, dimensions) - 0.4 + np.eye(dimensions)
    centres, scatter = stream.uniform(4, dimensions) - 0.5, math.fsum(projection.ravel() ** 2)
    cells = ClusterCells(moved(np.full(4, population / 4)), moved(centres), centres, float(moved(scatter)))
    return GivenModel(float(moved(population)), moved(projection), cells)


def grown(model, sites=4, key=KEY, privacy=None, **hashing):
    return Tree.grow(numbers(1).changed(hashing=hashing, privacy=privacy or {}), model, key, sites)
