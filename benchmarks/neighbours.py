"""Neighbour means from noisy groups beside the exact 100 nearest: `python -m benchmarks.neighbours [DATA]`.

Each column of held-out patients is hidden in turn and predicted. Both methods use the same embedding. The
exact one averages the 100 nearest of the pooled records that have the value.
"""

import argparse
import time
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks import datasets, releases
from kinhash.cli.printing import say
from kinhash_protocol.study import Study
from platform_node.maths.cells import SparseCells
from platform_node.maths.features import Features
from platform_node.maths.groups.release import release_groups
from platform_node.maths.hashing.tree import Tree

TABLES = ("heart", "bfi", "body", "cardio", "stroke")
PATIENTS = 400


def nearest_means(positions: np.ndarray, values: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """Equation 7 over the 100 nearest records that have the values."""
    known = ~np.isnan(values[:, 0])
    positions, values = positions[known], values[known]
    distances = (positions**2).sum(axis=1) - 2 * patients @ positions.T
    count = min(100, len(positions))
    return values[np.argpartition(distances, count - 1, axis=1)[:, :count]].mean(axis=1)


def table(name: str, seed: int = 0, sites_instead: int = 0) -> tuple[float, float]:
    """The error over that of the exact neighbours, averaged over the columns, and the share shown."""
    study, cells, sites = releases.load(name)
    if sites_instead:
        sites = np.random.default_rng(seed).permutation(len(cells)) % sites_instead
    held = np.random.default_rng(seed).permutation(len(cells)) < min(PATIENTS, len(cells) // 5)
    build = releases.build(study, releases.by_site(cells, sites, ~held), seed)
    groups, features = build.groups(), Features(study)
    positions, values = build.model.embed(cells[~held]), features.encode_dense(cells[~held])
    ratios, shown = [], []
    for column in range(cells.shape[1]):
        span, patients = features.span(column), cells[held & ~np.isnan(cells[:, column])]
        truth = features.encode_dense(patients)[:, span]
        patients[:, column] = np.nan
        places = build.model.embed(patients)
        ours, exact = (
            groups.neighbour_means(places)[0][:, span],
            nearest_means(positions, values[:, span], places),
        )
        shown.append(there := ~np.isnan(ours[:, 0]))
        if there.any():
            ratios.append(np.linalg.norm((ours - truth)[there]) / np.linalg.norm((exact - truth)[there]))
    return float(np.mean(ratios)), float(np.concatenate(shown).mean())


def movielens(seed: int = 0) -> tuple[float, float]:
    """The same two figures for a fifth of the ratings of held-out people."""
    study, frame = datasets.movielens()
    assert study.items
    person, people = pd.factorize(frame[study.id])
    item = pd.Index(study.items.names).get_indexer(frame[study.items.item])
    ratings = np.full((len(people), len(study.items.names)), np.nan, np.float32)
    ratings[person, item] = frame[study.items.value]
    random = np.random.default_rng(seed)
    order = random.permutation(len(people))
    held, cells = order < PATIENTS, SparseCells.from_dense(ratings - 1)
    build = releases.build(study, releases.by_site(cells, order % 4, ~held), seed)
    asked = (random.random(ratings[held].shape) < 0.2) & ~np.isnan(ratings[held])
    places = build.model.embed(SparseCells.from_dense(np.where(asked, np.nan, ratings[held] - 1)))
    ours, positions = build.groups().neighbour_means(places)[0], build.model.embed(cells)[~held]
    shown, exact = asked & ~np.isnan(ours), np.zeros(ours.shape)
    for column in np.flatnonzero(shown.any(axis=0)):
        exact[:, column] = nearest_means(positions, ratings[:, [column]][~held], places)[:, 0]
    errors = [np.linalg.norm((means - ratings[held])[shown]) for means in (ours, exact)]
    return float(errors[0] / errors[1]), float(shown.sum() / asked.sum())


def speed() -> str:
    """CPU time for one of four sites with a million generated records of 24 columns each."""
    random = np.random.default_rng(0)
    cells = random.normal(size=(10**6, 3)) @ random.normal(size=(3, 24)) + random.normal(size=(10**6, 24))
    columns = {f"x{at}": datasets.number(-30, 30) for at in range(24)}
    study = Study.from_mapping({"name": "speed", "id": "id", "columns": columns}, "speed")
    model = replace(releases.Transcript.run(study, np.split(cells[:40_000], 4), random).model, population=4e6)
    tree, positions = Tree.grow(study, model, bytes(32), 4), model.embed(cells)
    buckets, matchable, clock = tree.buckets(positions), np.ones(len(cells), bool), [time.process_time()]
    released = release_groups(study, model, tree, cells, positions, buckets, matchable, 4, bytes(32))
    clock.append(time.process_time())
    groups = releases.Build(study, model, tree, [released] * 4).groups()
    groups.neighbour_means(positions[:100_000])
    clock.append(time.process_time())
    for row in range(1_000):
        groups.neighbour_means(positions[row : row + 1])
    clock.append(time.process_time())
    return "a release {:.2f} s; means for 100,000 patients {:.2f} s, and for one {:.3f} ms".format(
        *np.diff(clock)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*TABLES, "movielens", "speed"])
    parser.add_argument("--builds", type=int, default=5)
    parser.add_argument("--sites", type=int, default=0, help="deal a table out to this many sites")
    arguments = parser.parse_args()
    for name in arguments.parts:
        if name == "speed":
            say(speed())
            continue
        errors, shown = np.transpose(
            [
                movielens(seed) if name == "movielens" else table(name, seed, arguments.sites)
                for seed in range(arguments.builds)
            ]
        )
        say(f"{name}: error {errors.mean():.3f} (at worst {errors.max():.3f}), {shown.mean():.1%} shown")


if __name__ == "__main__":
    main()
