import hashlib

import numpy as np
import pytest

from platform_node.maths.hashing.counts import noisy_counts
from platform_node.maths.hashing.tree import DEEPEST, Tree, regions
from platform_node.maths.randomness import Stream
from tests.node.maths import sparse_data
from tests.node.maths.dense_data import KEY, MIXED, build, frozen, mixed
from tests.node.maths.hashing.made_up import given_model, grown


def digest(tree):
    positions = 6 * Stream(KEY, "golden").uniform(500, tree.centres.shape[1]) - 3
    arrays = [*tree.arrays().values(), tree.buckets(positions)]
    return hashlib.sha256(b"".join((array + 0).astype("<f8").tobytes() for array in arrays)).hexdigest()[:16]


@pytest.mark.parametrize(
    ("population", "dimensions", "expected"),
    [(900, 64, "0071c5eebaa670a1"), (70_000, 1, "cde4f334796d6231"), (1_000_000, 5, "88890d5ed6e896fd")],
)
def test_golden_vectors_hold_though_models_differ_in_their_last_bits(population, dimensions, expected):
    """A change here means that nodes of two versions no longer agree on buckets."""
    for jitter in (0, 1e-13):
        assert digest(grown(given_model(population, dimensions, jitter))) == expected


def test_another_key_gives_another_tree():
    model = given_model(5_000, 6)
    assert digest(grown(model)) != digest(grown(model, key=bytes(32)))


def test_buckets_are_even_and_their_centres_true_below_the_fitted_levels_too():
    model = given_model(400_000, 4)
    tree, people = Tree.from_arrays(frozen(grown(model).arrays())), model.people(100_000)
    buckets = tree.buckets(people)
    assert tree.depth == 12
    low, high = np.quantile(np.bincount(buckets, minlength=tree.size), [0.1, 0.9])
    assert 12 <= low < high <= 40
    squares = ((people - tree.centres[buckets]) ** 2).sum(axis=1)
    assert squares.mean() == pytest.approx(tree.spreads.mean(), rel=0.3)
    assert squares.mean() < 0.04 * people.var(axis=0).sum()
    assert [tree.buckets(person[None])[0] for person in people[:200]] == buckets[:200].tolist()


def test_a_tree_fits_the_records_of_a_real_model():
    study, sites = sparse_data.generate("number", [600, 600], 40, 0.5)
    for own, model, cells in (
        (MIXED, build(MIXED, mixed(3_000)), mixed(3_000, seed=1)),
        (study, sparse_data.build(study, [site.cells for site in sites], 8.0)[0], sites[0].cells),
    ):
        tree, positions = Tree.grow(own, model, KEY, 2), model.embed(cells)
        buckets, variance = tree.buckets(positions), positions.var(axis=0).sum()
        assert np.bincount(buckets).max() < 5 * len(cells) / tree.size
        assert ((positions - tree.centres[buckets]) ** 2).sum(axis=1).mean() < 0.6 * variance
        assert tree.typical_distance == pytest.approx(np.sqrt(2 * variance), rel=0.2)


@pytest.mark.parametrize(
    ("population", "settings", "depth", "region_size"),
    [
        (1, {}, 1, 2),
        (15_000, {}, 7, 128),
        (70_000, {}, 9, 128),
        (70_000, {"bits": 4}, 4, 4),
        (70_000, {"candidates": 1_000}, 9, 8),
        (70_000, {"privacy": {"epsilon": 0.5}}, 7, 32),  # larger buckets, to stand out from the noise
        (70_000, {"bits": 48}, DEEPEST, 2 ** (DEEPEST - 2)),
        (1e18, {}, DEEPEST, 1),
    ],
)
def test_depth_and_regions_follow_the_settings_within_bounds(population, settings, depth, region_size):
    tree = grown(given_model(population, 2), **settings)
    assert (tree.depth, tree.region_size) == (depth, region_size)
    assert sum(array.nbytes for array in tree.arrays().values()) < 10e6


def test_a_branch_splits_only_if_both_halves_hold_enough_of_the_sites_own_people():
    tree, counts = grown(given_model(130_000, 2), bits=5), np.full(32, 1_000)
    assert regions(tree, counts, 16_000, 4).tolist() == list(range(0, 33, 4))
    counts[20:24] = 100
    assert regions(tree, counts, 16_000, 4).tolist() == [0, 4, 8, 12, 16, 24, 28, 32]
    counts[16:] = 100
    assert regions(tree, counts, 16_000, 4).tolist() == [0, 32]


def test_a_forged_population_cannot_narrow_a_region():
    model = given_model(1e12, 2)
    tree = grown(model)
    for records, seed in ((0, 0), (500, 1), (500, 2), (30_000, 3)):
        buckets = tree.buckets(model.people(records))
        edges = regions(tree, noisy_counts(tree, buckets, 8.0, 0.1, bytes([seed]) * 32), 16_000, 4)
        assert len(edges) == 2 if records < 4_000 else np.histogram(buckets, edges)[0].min() >= 2_000
