"""Multiple imputation: valid values, and estimates that Rubin's rules can pool."""

import numpy as np
import pytest

from kinhash_protocol.errors import StudyError
from kinhash_protocol.study import Study
from platform_node.maths.cells import SparseCells
from platform_node.maths.draws import draw
from tests.node.maths.dense_data import MIXED, build, hidden, mixed, number, numbers, study_of

BOOLEAN = {"type": "boolean"}


@pytest.fixture(scope="module")
def model():
    return build(MIXED, mixed(8000))


def drawn(study, model, cells, count=10, seed=0):
    return np.array(list(draw(study, model, cells, count, seed)))


def pooled_slope(copies, outcome, covariate):
    """Rubin's estimate and standard error of a simple regression's slope."""
    fits = [np.polyfit(copy[:, covariate], copy[:, outcome], 1, cov=True) for copy in copies]
    slopes, variances = np.array([(slope, covariance[0, 0]) for (slope, _), covariance in fits]).T
    return slopes.mean(), np.sqrt(variances.mean() + (1 + 1 / len(fits)) * slopes.var(ddof=1))


def test_draws_are_valid_and_leave_observed_values_alone(model):
    cells = hidden(mixed(600, 1), 0.25)
    cells[:3, 1] = [-500, 500, 21]
    cells.flags.writeable = False
    copies, gaps = drawn(MIXED, model, cells, 4), np.isnan(cells)
    for copy in copies:
        assert np.array_equal(copy[~gaps], cells[~gaps])
        assert np.array_equal(np.isnan(copy[:, 8]), copy[:, 5] == 1)
        for position, column in enumerate(list(MIXED.columns.values())[:8]):
            values = copy[gaps[:, position], position]
            if column.range:
                assert ((column.range[0] <= values) & (values <= column.range[1])).all()
            else:
                assert np.isin(values, range(len(column.choices))).all()
    assert not np.array_equal(copies[0], copies[1], equal_nan=True)
    assert np.array_equal(copies, drawn(MIXED, model, cells, 4), equal_nan=True)


def test_a_recorded_dependant_does_not_tilt_the_column_it_depends_on(model):
    truth = mixed(3000, 2)
    cells = truth.copy()
    cells[:1200, 5] = np.nan
    assert drawn(MIXED, model, cells)[:, :1200, 5].mean() == pytest.approx(truth[:1200, 5].mean(), abs=0.02)


def test_conditions_on_numbers_hold_along_a_chain():
    study = study_of(
        {
            "age": number(0, 100, whole=True),
            "smoked": BOOLEAN | {"applies_if": {"age": {"min": 17.5}}},
            "packs": number(0, 9, applies_if={"smoked": True}),
        }
    )
    random = np.random.default_rng(0)
    age = random.integers(0, 22, 500)
    smoked = np.where(age >= 18, random.random(500) < 0.5, np.nan)
    cells = hidden(np.column_stack([age, smoked, np.where(smoked == 1, random.random(500), np.nan)]), 0.4)
    for age, smoked, packs in drawn(study, None, cells, 4).mT:
        assert np.array_equal(age, np.rint(age))
        assert np.array_equal(~np.isnan(smoked), age >= 18)
        assert np.array_equal(~np.isnan(packs), smoked == 1)


def test_zeros_and_rare_levels_keep_their_shares():
    columns = {f"x{at}": number() for at in range(12)}
    study = study_of(columns | {"dose": number(0, 900), "kind": {"type": "category", "levels": list("abc")}})
    random = np.random.default_rng(3)
    others = random.normal(size=(3000, 12))
    dose = np.exp(others[:, 0] + random.normal(size=3000)) * (others[:, 1] + random.normal(size=3000) > 0.5)
    cells = np.column_stack([others, dose, random.choice(3, 3000, p=[0.7, 0.294, 0.006])])
    cells[:1200, 12:] = np.nan
    copies = drawn(study, None, cells, 20)[:, :1200]
    assert (copies[..., 12] == 0).mean() == pytest.approx((dose[:1200] == 0).mean(), abs=0.03)
    assert (copies[..., 13] == 2).mean() == pytest.approx((cells[1200:, 13] == 2).mean(), rel=0.25)


def test_intervals_cover_when_the_outcome_decides_what_is_missing():
    results = []
    for seed in range(60):
        random = np.random.default_rng(seed)
        x, noise = random.normal(size=(2, 400))
        cells = np.column_stack([x, x + noise])
        cells[random.random(400) < 1 / (1 + np.exp(0.5 - cells[:, 1])), 0] = np.nan
        results.append(pooled_slope(drawn(numbers(2), None, cells, 10, seed), 1, 0))
    slopes, errors = np.array(results).T
    assert slopes.mean() == pytest.approx(1, abs=0.03)
    assert 0.8 < errors.mean() / slopes.std() < 1.3


def test_columns_that_are_missing_together_are_drawn_afresh():
    random = np.random.default_rng(0)
    cells = random.normal(size=(1000, 1)) + 0.1 * random.normal(size=(1000, 2))
    cells[:300] = np.nan
    copies = drawn(numbers(2), None, cells)[:, :300]
    assert np.corrcoef(copies.reshape(-1, 2).T)[0, 1] > 0.98
    assert abs(np.corrcoef(copies[1:, :, 0].ravel(), copies[:-1, :, 0].ravel())[0, 1]) < 0.1


def test_a_column_that_the_site_lacks_comes_from_the_shared_model_with_wide_intervals(model):
    truth = mixed(3000, 4)
    cells = truth.copy()
    cells[:, [0, 7]] = np.nan
    copies = drawn(MIXED, model, cells, 20)
    assert copies[..., 7].mean() == pytest.approx(truth[:, 7].mean(), abs=0.03)
    for lacking in (0, 7):
        slope, error = pooled_slope(copies, 1, lacking)
        actual, complete = pooled_slope([truth, truth], 1, lacking)
        assert slope == pytest.approx(actual, rel=0.1)
        assert error > 2 * complete
    assert np.isnan(drawn(MIXED, None, cells, 1)[0, :, 0]).all()


def test_a_small_site_unlike_the_others_keeps_its_own_level(model):
    truth = mixed(40, 5)
    truth[:, 0] -= 60
    cells = truth.copy()
    cells[:20, 0] = np.nan
    assert drawn(MIXED, model, cells, 20)[:, :20, 0].mean() == pytest.approx(truth[:20, 0].mean(), abs=7)


def test_a_time_to_an_event_informs_the_draws():
    outcome = {"role": "outcome"}
    study = study_of(
        {"exposed": BOOLEAN, "dead": BOOLEAN | outcome, "days": number(0, 1e6, event="dead", **outcome)}
    )
    random = np.random.default_rng(0)
    exposed = random.random(6000) < 0.5
    hazard, followed = random.exponential(size=6000) / np.where(exposed, 3, 1), random.uniform(0, 3, 6000)
    exposure = np.minimum(hazard, followed)
    # The hazard falls steeply with time, so the time itself is a poor predictor.
    cells = np.column_stack([exposed, hazard < followed, exposure**5])
    cells[:3000, 0] = np.nan
    ratios = [
        np.divide(*(cells[group, 1].sum() / exposure[group].sum() for group in (copy == 1, copy == 0)))
        for copy in drawn(study, None, cells)[..., 0]
    ]
    assert np.mean(ratios) == pytest.approx(3, rel=0.07)


@pytest.mark.parametrize("count", [0, 1, 2, 5, 35])
@pytest.mark.parametrize("shared", [True, False])
def test_tiny_and_constant_sites_get_valid_draws(model, count, shared):
    for truth in (mixed(count, 6), np.repeat(mixed(1, 6), count, axis=0)):
        cells = hidden(truth, 0.1)
        copies = drawn(MIXED, model if shared else None, cells, 2)
        known = np.flatnonzero(shared | ~np.isnan(cells[:, :8]).all(axis=0))
        assert copies.shape == (2, count, 9) and np.isfinite(copies[..., known]).all()


def test_items_are_refused_at_once():
    items = number(item="item", value="value", names=["a", "b"])
    study = Study.from_mapping({"name": "test", "id": "id", "items": items}, "test")
    with pytest.raises(StudyError, match=r"\[columns\]"):
        draw(study, None, SparseCells.from_dense(np.eye(2)), 2, 0)


ODD_COLUMNS = [
    (number(0, 1e6, scale="log"), lambda base: np.exp(4 * base).clip(0, 2e6) * (base > -0.5)),
    (number(0.5, 9.5, whole=True), lambda base: np.rint(5 + 4 * base)),
    (number(0, 10), lambda base: 0 * base),
    (number(-1e12, 1e12), lambda base: 1e9 + base * np.where(base > 2, 1e9, 1e-3)),
    (BOOLEAN, lambda base: base > 2),
    (BOOLEAN, lambda base: base > 0),
    ({"type": "category", "levels": list(range(9))}, lambda base: np.abs(3 * base).astype(int) % 7),
    ({"type": "ordinal", "levels": [0, 1, 100]}, lambda base: np.digitize(base, [0, 1.5])),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(12))
def test_odd_and_collinear_columns_get_valid_draws(seed):
    random = np.random.default_rng(seed)
    chosen = [ODD_COLUMNS[at] for at in random.integers(len(ODD_COLUMNS), size=random.integers(1, 9))]
    study = study_of({f"c{at}": column for at, (column, _) in enumerate(chosen)})
    base = random.normal(size=random.choice([8, 50, 400]))
    cells = np.column_stack([values(base) for _, values in chosen]).astype(float)
    cells[1:][random.random(cells[1:].shape) < random.choice([0.05, 0.4, 0.95], len(chosen))] = np.nan
    copies = drawn(study, build(study, cells) if seed % 2 else None, cells, 2)
    for at, column in enumerate(study.columns.values()):
        values = copies[:, np.isnan(cells[:, at]), at]
        low, high = column.range or (0, len(column.choices) - 1)
        assert ((low <= values) & (values <= high)).all()
        assert (column.range and not column.whole) or (values % 1 == 0).all()
