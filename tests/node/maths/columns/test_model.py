"""What the model for columns answers, on generated tables."""

import math
import re

import numpy as np
import pytest

from platform_node.maths.clusters import group
from platform_node.maths.columns.model import ColumnModel, fit
from platform_node.maths.features import Features
from platform_node.maths.private_sum import Budget
from tests.node.maths import dense_data
from tests.node.maths.dense_data import (
    MIXED,
    build,
    estimates,
    factors,
    hidden,
    mixed,
    number,
    numbers,
    predicted,
    study_of,
)
from tests.node.maths.rounds import run_rounds

pytestmark = pytest.mark.filterwarnings("error")
FEATURES = Features(MIXED)
EVERY = np.arange(len(MIXED.columns))
TRUTH = mixed(8000)
SHOWN = hidden(TRUTH)


@pytest.fixture(scope="module", params=[8.0, math.inf])
def model(request):
    return build(MIXED, SHOWN, request.param)


@pytest.fixture(scope="module")
def calibration(model):
    return dense_data.frozen(model.calibrate(SHOWN))


def error(estimated, truth, shown):
    return np.sqrt(np.nanmean(np.where(np.isnan(shown), estimated - truth, np.nan) ** 2, axis=0))


def test_scales_are_accurate_however_loose_the_range(model):
    features = FEATURES.encode_dense(SHOWN)
    deviations = np.nanstd(features, axis=0)
    assert (np.abs(model.means - np.nanmean(features, axis=0)) < 0.05 * deviations).all()
    assert np.delete(model.deviations / deviations, 3) == pytest.approx(1, abs=0.04)
    assert model.population == pytest.approx(8000, abs=60)
    assert not model.notes


def test_the_embedding_is_euclidean_on_standardised_weighted_columns():
    columns = MIXED.as_mapping()["columns"]
    columns["near"]["weight"] = 3
    embedded = build(study_of(columns), TRUTH, math.inf).embed(TRUTH)
    features = FEATURES.encode_dense(TRUTH)[:, :-2]
    features[:, 3] = np.log1p(features[:, 3])
    features /= np.sqrt(np.add.reduceat(features.var(axis=0), FEATURES.starts[:7]))[FEATURES.column_of[:-2]]
    features[:, 1] *= 3
    assert embedded.dtype == np.float32
    distances = [np.linalg.norm(np.diff(points, axis=0), axis=1) for points in (embedded, features)]
    np.testing.assert_allclose(*distances, rtol=1e-3)


def test_a_record_embeds_alone_as_in_a_batch_whatever_its_columns_of_weight_zero(model):
    changed = SHOWN[:60].copy()
    changed[:, 7], changed[:, 8] = 1 - changed[:, 7], np.nan
    alone = np.vstack([model.embed(record[None]) for record in changed])
    np.testing.assert_allclose(alone, model.embed(SHOWN)[:60], atol=1e-6)


def test_a_site_finds_what_no_straight_line_can(model, calibration):
    # The best line leaves the whole spread of "bent", which is a V in the other columns.
    errors = error(model.estimate(SHOWN, calibration), *map(FEATURES.encode_dense, (TRUTH, SHOWN)))
    assert errors[2] < 0.65 * TRUTH[:, 2].std()
    assert errors[1] < 0.45 * TRUTH[:, 1].std()


def test_estimates_are_valid_and_probabilities_calibrated(model, calibration):
    fresh = mixed(8000, seed=5)
    asked = fresh.copy()
    asked[:, [3, 6, 7]] = np.nan
    expected = model.estimate(asked, calibration)
    assert not ((expected < FEATURES.low) | (expected > FEATURES.high)).any()
    assert expected[:, FEATURES.span(6)].sum(axis=1) == pytest.approx(1)
    assert expected[:, 3].mean() == pytest.approx(fresh[:, 3].mean(), rel=0.06)
    odds = expected[:, FEATURES.starts[7]]
    for fifth in np.array_split(np.argsort(odds), 5):
        assert odds[fifth].mean() == pytest.approx(fresh[fifth, 7].mean(), abs=0.04)


def test_predict_sets_each_value_aside_and_agrees_with_estimate(model, calibration):
    for record in [*hidden(mixed(15, seed=4)), np.full(len(EVERY), np.nan)]:
        copies = np.where(np.eye(len(EVERY)), np.nan, record)
        expected = model.estimate(copies, calibration)[FEATURES.column_of, np.arange(FEATURES.width)]
        np.testing.assert_allclose(
            predicted(model, record[None], calibration).expected[0], expected, 1e-4, 1e-4
        )
    named = predicted(model, SHOWN[:1], calibration, [1, 6])
    for part in (named.expected, named.low, named.high):
        assert (~np.isnan(part) == np.isin(FEATURES.column_of, [1, 6])).all()


def test_intervals_cover_nine_in_ten(model, calibration):
    fresh = mixed(600, seed=6)
    found = predicted(model, hidden(fresh), calibration)
    covered = (found.low[:, :4] <= fresh[:, :4]) & (fresh[:, :4] <= found.high[:, :4])
    assert 0.87 < covered.mean() < 0.93
    assert covered.mean(axis=0).min() > 0.85


def test_a_site_keeps_its_own_base_rate(model):
    site = mixed(400, seed=7)
    site[:, 7] = np.maximum(site[:, 7], np.random.default_rng(0).random(400) < 0.85)
    asked = site.copy()
    asked[:, 7] = np.nan
    odds = model.estimate(asked, model.calibrate(site))[:, FEATURES.starts[7]]
    assert odds.mean() == pytest.approx(site[:, 7].mean(), abs=0.02)


def test_profiles_cover_columns_of_weight_zero_among_those_to_whom_they_apply():
    cells = TRUTH.copy()
    cells[cells[:, 5] == 1, 8] = 0  # as some sites record it for men
    model = build(MIXED, cells, math.inf)
    clusters = group(model.cluster_cells, 3, 10)
    members = clusters.assign(model.embed(cells))
    for cluster, profile in enumerate(clusters.profiles):
        own = FEATURES.encode_dense(cells[members == cluster])
        assert (np.abs(profile - own.mean(axis=0)) < 0.15 * model.deviations)[:-1].all()
    women = clusters.sizes * clusters.profiles[:, FEATURES.starts[5]]
    assert np.average(clusters.profiles[:, -1], weights=women) == pytest.approx(
        np.nanmean(TRUTH[:, 8]), abs=0.005
    )


def test_the_stored_form_is_plain(model, calibration):
    for name, array in (model.arrays() | calibration).items():
        assert re.fullmatch("[a-z_]+", name)
        assert array.dtype.kind in "fiub"
        assert array.ndim
        assert np.isfinite(array).all()


@pytest.mark.parametrize("epsilon", [8.0, math.inf])
@pytest.mark.parametrize("sizes", [(1500, 1500, 5, 0), (3000,), (5,), (0, 0)])
def test_awkward_sites_and_columns_through_real_private_sums(sizes, epsilon):
    study, budget = numbers(6), Budget(epsilon, len(sizes))
    truth = factors(sum(sizes), 6)
    truth[:, 0] = 7  # constant
    cells = hidden(truth)
    cells[:, 1] = np.nan  # nobody collects it
    cells[: sum(sizes) // 2, 2] = np.nan  # the first site does not
    cells[3::50] = np.nan
    parts = np.split(cells, np.cumsum(sizes)[:-1])
    models = run_rounds([fit(study, part, budget, dense_data.KEY) for part in parts], budget)
    for model, part in zip(models, parts, strict=True):
        np.testing.assert_equal(model.arrays(), models[0].arrays())
        calibration = model.calibrate(part)
        assert np.isfinite(model.embed(part)).all()
        answer = predicted(model, np.full((1, 6), np.nan), calibration)
        given = ~np.isnan(answer.expected[0])
        assert (np.abs(model.estimate(part, calibration)[np.isnan(part) & given]) <= 20).all()
        assert ((answer.low <= answer.expected) & (answer.expected <= answer.high))[0, given].all()
        assert model.notes
        if sum(sizes) > 1000:
            assert given.tolist() == [True, False, True, True, True, True]
            assert answer.expected[0, 0] == pytest.approx(7, abs=0.01)
        else:
            assert not len(group(model.cluster_cells, 5, 30).sizes)


@pytest.mark.parametrize(("count", "width", "epsilon"), [(200, 30, 1.0), (400, 120, 8.0), (2000, 6, 0.01)])
def test_too_small_or_wide_falls_back_on_the_sites_own_means_and_says_so(count, width, epsilon):
    truth = 100 + 15 * factors(count, width)
    cells = hidden(truth)
    model = build(numbers(width, low=0, high=20_000), cells, epsilon)
    own = np.repeat([np.nanmean(part, axis=0) for part in np.split(cells, 4)], count // 4, axis=0)
    gaps = np.isnan(cells)
    errors = [np.linalg.norm((guess - truth)[gaps]) for guess in (estimates(model, cells), own)]
    assert errors[0] < 1.01 * errors[1]
    assert "too few records" in model.notes[0]


@pytest.mark.parametrize("epsilon", [8.0, math.inf])
@pytest.mark.parametrize("width", [1, 2, 20])
def test_unrelated_columns_get_their_means_and_no_noise(width, epsilon):
    cells = hidden(np.random.default_rng(0).normal(size=(3000, width)))
    assert estimates(build(numbers(width), cells, epsilon), cells)[np.isnan(cells)].std() < 0.08


def test_a_wide_table_with_many_gaps_is_filled_and_cut_to_64_dimensions():
    truth = factors(2000, 150)
    cells = hidden(truth, 0.45)
    model = build(numbers(150, low=-5, high=5), cells, 20.0)
    assert error(estimates(model, cells, 1), truth, cells).mean() < 0.66  # 0.6 is the best possible
    batch = model.embed(cells[:30])
    assert batch.shape[1] == model.dimensions == 64
    np.testing.assert_allclose(np.vstack([model.embed(row[None]) for row in cells[:30]]), batch, atol=1e-4)


@pytest.mark.parametrize("independent", [False, True])
def test_rounding_differences_between_sites_stay_small(independent):
    # Independent columns are the hard case: every eigenvalue is the same.
    study = study_of({f"x{at}": number() for at in range(70)})
    cells = np.random.default_rng(0).normal(size=(3000, 70)) if independent else factors(3000, 70)
    model, _, totals = dense_data.transcript(study, cells)
    random = np.random.default_rng(1)
    nudged = [total * (1 + 1e-13 * random.normal(size=total.shape)) for total in totals]
    other = dense_data.replay(study, cells[:10], 8.0, nudged)[0]
    np.testing.assert_allclose(other.embed(cells[:50]), model.embed(cells[:50]), atol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_a_small_table_is_scaled_well_enough_to_weigh_its_columns_alike(seed):
    cells = factors(500, 10)
    assert build(numbers(10, low=-10, high=10), cells, seed=seed).deviations == pytest.approx(1, abs=0.2)


def test_a_thin_tail_beside_a_spike_counts_towards_the_scale():
    cells = 20 * np.maximum(factors(6000, 6) - 1.8, 0)
    found = [build(numbers(6, low=0, high=1000), cells, seed=seed).deviations for seed in range(6)]
    # Without its tail, a column has no spread at all. With it, noise and clipping leave the spread rough.
    assert np.sqrt(np.mean(np.log(found / cells.std(axis=0)) ** 2)) < math.log(1.5)


def test_a_range_too_loose_to_measure_is_named():
    cells = factors(3000, 2)
    model = build(study_of({"fine": number(-1e5, 1e5), "vast": number(-1e15, 1e15)}), cells)
    assert model.deviations[0] == pytest.approx(1, abs=0.1)
    assert ["values of vast vary" in note for note in model.notes] == [True]


def test_a_site_of_five_healthy_records_does_not_rule_out_illness(model):
    site = TRUTH[TRUTH[:, 7] == 0][:5]
    asked = TRUTH[TRUTH[:, 1] > 1.5]
    asked[:, 7] = np.nan
    assert model.estimate(asked, model.calibrate(site))[:, FEATURES.starts[7]].mean() > 0.6


def test_a_model_and_calibration_of_the_first_release_still_load(model):
    stored = {name: array for name, array in model.arrays().items() if name != "curves"}
    earlier = ColumnModel.from_arrays(MIXED, stored | {"correction_values": np.zeros((96, 32, 13))})
    assert not earlier.calibration_is_current({"site_slopes": np.ones(13), "alone_used": np.zeros(0)})
    calibration = earlier.calibrate(SHOWN[:1000])
    assert earlier.calibration_is_current(calibration)
    errors = error(earlier.estimate(SHOWN, calibration), *map(FEATURES.encode_dense, (TRUTH, SHOWN)))
    assert errors[1] < 0.45 * TRUTH[:, 1].std()


def test_a_value_beyond_the_range_counts_as_extreme_and_not_as_a_gap(model, calibration):
    records = np.tile([np.nan, 0.0, *[np.nan] * 7], (4, 1))
    records[:, 1] = np.nan, 20, 1e9, np.inf
    gap, end, *beyond = predicted(model, records, calibration, [0]).expected[:, 0]
    assert beyond == pytest.approx([end, end])
    assert end > gap + 15


def test_drift_is_each_column_s_shift_in_deviations(model):
    moved = TRUTH[:4000] + 7.5 * np.eye(9)[0]
    moved[:, 2] = np.nan
    assert model.drift(moved)[:6] == pytest.approx([0.5, 0, 0, 0, 0, 0], abs=0.06)
