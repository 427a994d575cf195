"""Cluster cells, and the clusters that are put together from them."""

import math
from dataclasses import replace

import numpy as np
import pytest

from kinhash_protocol import limits
from platform_node.maths.clusters import MeasuredCells, group
from tests.node.maths.dense_data import MIXED, build, factors, hidden, mixed, numbers


def cells_at(places, sizes, noise=0.0):
    centres, sizes = np.array(places, float)[:, None], np.array(sizes, float)
    scatter = float(np.average(centres[:, 0] ** 2, weights=sizes))
    ends = np.array([[-100.0], [100.0]])
    return MeasuredCells(sizes, centres, centres, scatter, sizes[:, None], *ends, np.array([-1]), noise)


@pytest.mark.parametrize("epsilon", [8.0, math.inf])
def test_planted_groups_are_found_largest_first(epsilon):
    random = np.random.default_rng(0)
    planted = random.choice(5, 6000, p=[0.35, 0.25, 0.2, 0.12, 0.08])
    centres = 8 * np.eye(5, 6)
    cells = centres[planted] + random.normal(size=(6000, 6))
    model = build(numbers(6), cells, epsilon)
    clusters = group(model.cluster_cells, 5, 10)
    assert (clusters.assign(model.embed(cells)) == planted).mean() > 0.99
    assert clusters.sizes == pytest.approx(np.bincount(planted), abs=150)
    np.testing.assert_allclose(clusters.profiles, centres, atol=1.0 if epsilon == 8 else 0.15)
    standard = (cells - centres[planted]) / cells.std(axis=0)
    assert clusters.explained == pytest.approx(1 - (standard**2).mean(), abs=0.06)


@pytest.mark.parametrize(("count", "epsilon"), [(150, 8.0), (1500, 8.0), (150, math.inf)])
def test_every_k_gives_valid_clusters_of_at_least_min_group(count, epsilon):
    cells = build(MIXED, hidden(mixed(count)), epsilon).cluster_cells
    for k in (1, 2, 5, limits.CLUSTERS):
        clusters = group(cells, k, 10)
        assert 1 <= len(clusters.sizes) <= k
        assert (clusters.sizes >= 10).all()
        assert (np.diff(clusters.sizes) <= 0).all()
        assert not ((clusters.profiles < cells.low) | (clusters.profiles > cells.high)).any()
        assert clusters.profiles[:, 7:11].sum(axis=1) == pytest.approx(1)
        assert 0 <= clusters.explained <= (1 if k > 1 else 1e-9)


def test_a_small_noisy_study_s_profiles_stay_near_its_members():
    cells, errors = factors(900, 20), []
    for seed in range(4):
        model = build(numbers(20), cells, seed=seed)
        clusters = group(model.cluster_cells, 5, 10)
        members = clusters.assign(model.embed(cells))
        errors.append(clusters.profiles - [cells[members == number].mean(axis=0) for number in range(5)])
    assert np.std(errors) < 0.15  # the profiles' own sum has 0.2 of noise


def test_sizes_are_within_their_stated_noise_of_the_members():
    cells, errors = factors(2500, 12), []
    cells[:200] = np.nan  # these belong to no cluster
    for seed in range(3):
        model = build(numbers(12), cells, seed=seed)
        for k in (2, 3, 5, 7, 12):
            clusters = group(model.cluster_cells, k, 10)
            counts = np.bincount(clusters.assign(model.embed(cells[200:])), minlength=len(clusters.sizes))
            errors += [*(clusters.sizes - counts) / clusters.noise]
            assert clusters.noise.max() < (20 if k < 8 else 40)
    assert 0.7 < np.std(errors) < 1.2 and np.abs(errors).max() < 3.5


def test_the_sizes_of_a_sampled_study_state_the_sampling_error(monkeypatch):
    monkeypatch.setattr("platform_node.maths.columns.model.ENOUGH", 2000)
    cells = factors(10_000, 3)
    model = build(numbers(3), cells, math.inf)
    clusters = group(model.cluster_cells, 8, 10)
    errors = (clusters.sizes - np.bincount(clusters.assign(model.embed(cells)))) / clusters.noise
    assert 0.4 < np.std(errors) < 1.6


@pytest.mark.parametrize("epsilon", [8.0, math.inf])
def test_a_profile_leaves_out_a_column_that_its_members_lack(epsilon):
    cells = factors(4000, 5)
    cells[:1500, :3] += 8
    cells[:1500, 4] = np.nan
    model = build(numbers(5), cells, epsilon)
    profiles = group(model.cluster_cells, 2, 10).profiles
    assert np.argwhere(np.isnan(profiles)).tolist() == [[1, 4]]


def test_cells_stored_by_version_0_1_still_give_clusters():
    names = ["sizes", "centres", "profiles", "scatter", "counts", "low", "high", "category", "noise"]
    arrays = cells_at([-4, 0, 9], [100, 60, 30], 2.0).arrays()
    stored = MeasuredCells.from_arrays({f"cluster_{name}": arrays[f"cluster_{name}"] for name in names})
    clusters = group(stored, 2, 10)
    assert clusters.sizes.tolist() == [160, 30] and np.isnan(clusters.noise).all()


def test_a_small_group_joins_its_neighbour_and_noise_raises_the_bar():
    cells = cells_at([-4, 0, 9], [100, 60, 12])
    assert group(cells, 3, 10).sizes.tolist() == [100, 60, 12]
    assert group(cells, 3, 13).sizes.tolist() == [100, 72]
    assert group(replace(cells, noise=2.0), 3, 10).sizes.tolist() == [100, 72]


def test_far_outliers_do_not_cost_the_other_clusters():
    cells = cells_at([-2, -1, 0, 1, 2, 80, -90], [100, 90, 80, 70, 60, 2, 3])
    assert group(cells, 5, 10).sizes.tolist() == [103, 90, 80, 70, 62]


def test_too_few_people_give_no_clusters():
    clusters = group(cells_at([0, 1], [4, 5]), 2, 10)
    assert clusters.profiles.shape == (0, 1)
    assert clusters.assign(np.zeros((3, 1))).tolist() == [-1] * 3


def test_identical_cells_make_one_cluster():
    assert group(cells_at([1, 1, 1], [20, 20, 20]), 3, 10).sizes.tolist() == [60]


def test_ties_fall_the_same_way_after_a_last_bit_changes():
    cells = cells_at([-1, 0, 1], [50, 50, 50])
    for nudge in (1e-15, -1e-15):
        other = replace(cells, centres=cells.centres + np.array([[0], [nudge], [0]]))
        np.testing.assert_array_equal(group(other, 2, 10).centres, group(cells, 2, 10).centres)
