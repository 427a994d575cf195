"""A federation's searches in one process, on the maths alone."""

import secrets

import numpy as np

from benchmarks import datasets
from kinhash.evaluation.nearness import NEAREST
from platform_node.maths import models
from platform_node.maths.budget import shares_of
from platform_node.maths.cells import SparseCells
from platform_node.maths.hashing.counts import noisy_counts
from platform_node.maths.hashing.estimates import EXTRA, Estimator, best, coarse
from platform_node.maths.hashing.own_search import OwnSearch
from platform_node.maths.hashing.similarity import similarity
from platform_node.maths.hashing.tree import Tree, regions
from platform_node.maths.private_sum import Budget
from tests.maths.rounds import run_rounds


def answers(pool, site_of: np.ndarray, asked: np.ndarray, search: str) -> tuple[np.ndarray, ...]:
    """For each patient asked about: the matches' rows, their similarities, and which of those are estimates."""
    study, table, sites, key = pool.study, pool.table, site_of.max() + 1, secrets.token_bytes(32)
    if items := study.items:
        columns, values = np.searchsorted(items.names, table[items.item]), table[items.value].to_numpy() - 1
        cells = SparseCells.from_entries(pool.person, columns, values, (len(site_of), len(items.names)))
    else:
        cells = datasets.cells_of(study, table)
    shares = shares_of(study)
    budget = Budget(study.epsilon, sites, shares.model)
    members = [np.flatnonzero(site_of == site) for site in range(sites)]
    model = run_rounds([models.fit(study, cells[own], budget, key) for own in members], budget)[0]
    tree, positions = Tree.grow(study, model, key, sites), model.embed(cells)
    buckets = tree.buckets(positions)
    counts = np.array(
        [
            noisy_counts(tree, buckets[own], study.epsilon, shares.index, secrets.token_bytes(32))
            for own in members
        ]
    )
    searches = [OwnSearch.of(tree, positions, site_of == site) for site in range(sites)]
    estimators = [Estimator.calibrate(tree, own) for own in searches]
    results = []
    for row in asked:
        order, position = np.roll(np.arange(sites), -site_of[row]), positions[[row]]
        rows, real = zip(
            *(searches[at].nearest(position, NEAREST + EXTRA, np.array([row])) for at in order), strict=True
        )
        others = coarse(np.stack(real[1:], axis=1))
        if search == "private":
            edges = regions(tree, counts[order[0]], study.hashing.candidates, sites)
            first, last = edges[edges.searchsorted(buckets[row], "right") - 1 :][:2]
            region = estimators[order[0]].region(first, counts[order[1:], first:last])
            others = region.distances(position, NEAREST, real[0])
        (owners,), (ranks,), (distances,) = best(real[0], others, NEAREST, int(row))
        results.append((np.vstack(rows)[owners, ranks], similarity(tree, distances), owners > 0))
    return tuple(map(np.array, zip(*results, strict=True)))
