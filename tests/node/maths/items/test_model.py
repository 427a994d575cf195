"""The model for [items] studies: what it estimates, and how it copes with little or odd data."""

import math
import re
from functools import cache

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from kinhash_protocol import limits
from platform_node.maths import clusters
from platform_node.maths.cells import SparseCells, dense
from platform_node.maths.features import Features
from platform_node.maths.items import sums
from platform_node.maths.items.model import ItemModel, fit
from platform_node.maths.items.rounds import Plan
from platform_node.maths.items.units import Census
from platform_node.maths.items.update import Prior
from platform_node.maths.private_sum import Budget
from tests.node.maths.rounds import run_rounds
from tests.node.maths.sparse_data import KEY, build, generate, own_means, study_of


@cache
def built(kind="number", epsilon=math.inf, sizes=(250, 250), width=60, density=0.4):
    study, sites = generate(kind, sizes, width, density)
    model, _ = build(study, [site.cells for site in sites], epsilon)
    return study, sites, model, model.calibrate(sites[0].cells)


def error(estimates, site):
    return np.sqrt(np.nanmean((estimates - site.hidden) ** 2))


def assert_in_range(study, *arrays):
    features = Features(study)
    for array in arrays:
        assert np.all((features.low <= array) & (array <= features.high))


@pytest.mark.parametrize(
    ("kind", "epsilon"),
    [("number", math.inf), ("log", math.inf), ("ordinal", math.inf), ("boolean", math.inf), ("loose", 8.0)],
)
def test_estimates_beat_means_and_intervals_cover(kind, epsilon):
    study, (site, _), model, calibration = built(kind, epsilon)
    estimates = model.estimate(site.cells, calibration)
    assert_in_range(study, estimates, model.means, model.cluster_cells.profiles)
    assert error(estimates, site) < 0.93 * error(own_means(study, site.cells), site)

    asked = ~np.isnan(site.hidden)
    found = model.predict(site.cells, asked, calibration)
    assert np.array_equal(~np.isnan(found.expected), asked)
    assert np.allclose(found.expected[asked], estimates[asked])
    assert np.allclose(found.federation[asked], model.estimate(site.cells, {})[asked])
    assert 0.87 <= ((found.low <= site.hidden) & (site.hidden <= found.high))[asked].mean() <= 0.93


@pytest.mark.parametrize("kind", ["number", "log", "boolean"])
def test_means_and_deviations_are_the_populations(kind):
    _, sites, model, _ = built(kind, math.inf)
    truth = np.vstack([site.truth for site in sites])
    assert model.population == pytest.approx(500)
    assert model.notes == []
    assert np.mean(np.abs(model.means - truth.mean(axis=0)) / truth.std(axis=0)) < 0.1
    assert np.median(model.deviations / truth.std(axis=0)) == pytest.approx(1, abs=0.1)


def test_a_small_site_gains_from_a_private_build():
    study, (small, *_), model, calibration = built("number", 8.0, (5, 600, 600))
    assert error(model.estimate(small.cells, calibration), small) < 0.7 * error(
        own_means(study, small.cells), small
    )


def test_a_site_that_differs_corrects_the_shared_means():
    _, _, model, others = built("number", math.inf)
    _, (site,) = generate("number", (100,), 60, 0.4, shift=0.6)
    estimates = model.estimate(site.cells, model.calibrate(site.cells))
    assert error(estimates, site) < 0.75 * error(model.estimate(site.cells, others), site)


@pytest.mark.parametrize("epsilon", [0.01, 4.0])
def test_too_wide_for_its_epsilon_is_said_and_does_no_harm(epsilon):
    study, (site, *_), model, calibration = built("number", epsilon, (40, 40), width=500, density=0.1)
    assert "too few records" in model.notes[0]
    assert error(model.estimate(site.cells, calibration), site) <= error(own_means(study, site.cells), site)
    assert model.means.std() < site.truth.mean(axis=0).std()


def test_a_prediction_sets_its_own_cell_aside():
    _, (site, _), model, calibration = built("number", math.inf)
    record = dense(site.cells[:1])
    item = site.cells.items[:1]
    changed, removed = record.copy(), record.copy()
    changed[0, item], removed[0, item] = 200, np.nan
    first, second, third = (
        model.predict(SparseCells.from_dense(cells), np.ones(cells.shape, bool), calibration).expected[
            0, item
        ]
        for cells in (record, changed, removed)
    )
    assert first == pytest.approx(second)
    assert first == pytest.approx(third, abs=0.2)


def test_near_records_in_the_embedding_have_similar_values():
    _, (site, _), model, _ = built("number", math.inf)
    embedding = model.embed(site.cells)
    assert (embedding.dtype, embedding.shape) == (np.float32, (250, model.dimensions))
    assert embedding.var(axis=0).mean() == pytest.approx(1, abs=0.2)
    assert np.corrcoef(pdist(embedding), pdist(site.truth))[0, 1] > 0.85


def test_cluster_profiles_describe_their_members():
    _, sites, model, _ = built("number", math.inf)
    found = clusters.group(model.cluster_cells, 3, 10)
    labels = np.concatenate([found.assign(model.embed(site.cells)) for site in sites])
    truth = np.vstack([site.truth for site in sites])
    actual = np.array([truth[labels == label].mean(axis=0) for label in range(3)])
    assert np.std(found.profiles - actual) < 0.35 * np.std(actual - truth.mean(axis=0))


def test_a_stored_model_answers_alike(tmp_path):
    study, (site, _), model, calibration = built("loose", 8.0)

    def stored(arrays, name):
        for key, array in arrays.items():
            assert re.fullmatch("[a-z_]+", key)
            np.save(tmp_path / f"{name}-{key}.npy", array, allow_pickle=False)
        return {key: np.load(tmp_path / f"{name}-{key}.npy", mmap_mode="r") for key in arrays}

    again, own = ItemModel.from_arrays(study, stored(model.arrays(), "model")), stored(calibration, "own")
    assert again.notes == model.notes
    assert np.array_equal(again.embed(site.cells), model.embed(site.cells))
    assert np.array_equal(again.estimate(site.cells, own), model.estimate(site.cells, calibration))
    assert np.array_equal(again.calibrate(site.cells)["weights"], calibration["weights"])
    record, items = site.cells[:1], np.ones((1, 60), bool)
    assert np.array_equal(
        again.predict(record, items, own).low, model.predict(record, items, calibration).low
    )


@pytest.mark.parametrize("epsilon", [math.inf, 8.0])
@pytest.mark.parametrize("kind", ["log", "boolean"])
@pytest.mark.parametrize(
    "table",
    [np.empty((0, 4)), np.full((3, 4), np.nan), np.ones((1, 1)), np.tile([1, 1, 1, np.nan], (40, 1))],
    ids=["no records", "empty records", "one cell", "constant, and an item nobody has"],
)
@pytest.mark.filterwarnings("error")
def test_next_to_no_data_gives_valid_answers(table, kind, epsilon):
    width = table.shape[1]
    study, cells = study_of(kind, width), SparseCells.from_dense(table)
    model, _ = build(study, [cells, cells[:0]], epsilon)
    calibration = model.calibrate(cells)
    asked = SparseCells.from_dense(np.array([[np.nan] * width, [0.0] * width]))
    estimates, found = (
        model.estimate(asked, calibration),
        model.predict(asked[1:], np.ones((1, width), bool), calibration),
    )
    assert_in_range(study, estimates, found.low, found.expected, found.high, model.means)
    assert np.isfinite(model.embed(asked)).all()
    assert np.isfinite(model.deviations).all()
    assert model.embed(cells[:0]).shape == (0, model.dimensions)
    if len(table) == 40:
        assert estimates[0] == pytest.approx(1, abs=0.02)
    else:
        assert model.notes


def test_sites_agree_over_real_masks_and_noise():
    study, sites = generate("ordinal", (150, 150, 0), 20, 0.5)
    budget = Budget(8.0, 3)
    first, *others = run_rounds([fit(study, site.cells, budget, KEY) for site in sites], budget)
    for other in others:
        np.testing.assert_equal(other.arrays(), first.arrays())


@pytest.mark.parametrize("epsilon", [math.inf, 8.0])
def test_last_bits_do_not_change_the_model(epsilon):
    study, sites = generate("number", (200, 200), 40, 0.4)
    model, totals = build(study, [site.cells for site in sites], epsilon)
    random = np.random.default_rng(0)
    rounds = fit(study, sites[0].cells, Budget(epsilon, 2), KEY)
    next(rounds)
    with pytest.raises(StopIteration) as done:
        for total in totals:
            # Small totals feed no matrix arithmetic, so they are read alike everywhere.
            rounds.send(total * (1 + 1e-14 * random.normal(size=total.shape) * (len(total) in (40, 41))))
    assert np.allclose(done.value.value.embed(sites[0].cells), model.embed(sites[0].cells), atol=1e-5)


def test_the_widest_study_keeps_its_sums_small():
    plan = Plan.choose(Census(1e7, 1e7, 500), limits.ITEMS, Budget(math.inf, 4), 0.9)
    size = plan.rank + 1
    factors = Prior(np.zeros(size), np.eye(size)).factors(limits.ITEMS)
    nobody = SparseCells.from_dense(np.empty((0, limits.ITEMS)))
    assert sums.evidence(nobody, factors, sums.Clipping(size, plan.cells, plan.slack)).size <= 4_000_000
