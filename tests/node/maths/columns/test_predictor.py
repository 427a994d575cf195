"""Estimates, risks and intervals for the gaps and the patients that a hospital really meets."""

import numpy as np
import pytest

from tests.node.maths.dense_data import build, factors, number, numbers, predicted, study_of

pytestmark = pytest.mark.filterwarnings("error")
BODIES = study_of(
    {"age": number(0, 100), "height": number(50, 230), "weight": number(2, 300), "bmi": number(5, 90)}
)
GENERAL, CHILDREN = 1, 2  # hospitals, as places in `people`


def bodies(count, seed):
    random = np.random.default_rng(seed)
    age = 2 + 75 * random.random(count) ** 1.5
    grown = np.minimum(age / 17, 1)
    height = (80 + 90 * grown) * random.lognormal(0, 0.05, count)
    bmi = (15 + 13 * grown**3) * random.lognormal(0, 0.08 + 0.12 * grown)
    return np.column_stack([age, height, bmi * (height / 100) ** 2, bmi])


@pytest.fixture(scope="module")
def people():
    cells = bodies(8000, 0)
    model = build(BODIES, cells)
    return model, model.calibrate(cells[:2500]), model.calibrate(cells[cells[:, 0] < 12])


@pytest.mark.parametrize(
    ("site", "gaps"),
    [(GENERAL, [2]), (GENERAL, [2, 3]), (GENERAL, [1, 2, 3]), (CHILDREN, [2]), (CHILDREN, [2, 3])],
)
def test_an_adult_s_weight_is_right_whatever_is_missing_with_it(people, site, gaps):
    truth = bodies(3000, 1)
    truth = truth[truth[:, 0] > 30]
    asked = truth.copy()
    asked[:, gaps] = np.nan
    found = predicted(people[0], asked, people[site], [2])
    assert found.expected[:, 2].mean() == pytest.approx(truth[:, 2].mean(), rel=0.04)
    assert 0.86 < ((found.low <= truth) & (truth <= found.high))[:, 2].mean() < 0.94


def test_a_site_adjusts_its_own_kind_of_patient_and_no_other(people):
    model, _, children = people
    asked = np.array([[6, 112, np.nan, np.nan], [45, 175, np.nan, np.nan]])
    found = predicted(model, asked, children, [2])
    assert found.expected[0, 2] == pytest.approx(19.6, abs=1)
    assert found.expected[1, 2] == pytest.approx(found.federation[1, 2])
    np.testing.assert_allclose(found.federation[:, 2], model.estimate(asked, {})[:, 2])


def trial(count, seed):
    """Six baseline columns, early and late death and days survived; and the true risk of an early death."""
    random = np.random.default_rng(seed)
    baseline = random.normal(size=(count, 6))
    harm = baseline @ [0.9, 0.6, 0.4, 0.2, 0, 0]
    late = harm + random.logistic(size=count)
    days = np.where(late > 2.7, 7, np.where(late > 1.4, random.uniform(15, 180, count), 180))
    return np.column_stack([baseline, late > 2.7, late > 1.4, days]), 1 / (1 + np.exp(2.7 - harm))


@pytest.mark.parametrize("kind", [{"role": "outcome"}, {"weight": 0}], ids=["roles", "no roles"])
def test_a_newcomer_s_risk_is_right_with_all_outcomes_missing(kind):
    boolean = {"type": "boolean", **kind}
    outcomes = {"early": boolean, "late": boolean, "days": number(0, 180, **kind)}
    cells, (newcomers, risks) = trial(8000, 0)[0], trial(3000, 1)
    model = build(study_of(numbers(6).as_mapping()["columns"] | outcomes), cells)
    calibration, asked = model.calibrate(cells[:2000]), np.where(np.arange(9) < 6, newcomers, np.nan)
    found = predicted(model, asked, calibration, [6])
    for estimates in found.expected[:, 6], found.federation[:, 6]:
        assert estimates.mean() == pytest.approx(cells[:, 6].mean(), rel=0.1)
        assert np.abs(estimates - risks).mean() < 0.03
    assert ((found.low[:, 6] <= risks) & (risks <= found.high[:, 6])).mean() > 0.8
    assert (found.high - found.low)[:, 6].mean() < 0.12

    # With roles, knowing the other outcomes changes nothing, for an outcome or for a baseline column.
    told, untold = (
        predicted(model, own, calibration, [0, 6]).expected[:, [0, 6]] for own in (newcomers, asked)
    )
    assert np.allclose(told, untold) == ("role" in kind)


def test_long_tails_are_estimated_nearly_as_well_as_by_their_logarithms():
    logs = factors(5000, 6)
    cells, asked = np.exp(0.8 * logs), np.exp(0.8 * logs[3000:])
    model = build(numbers(6, low=0, high=1000), cells[:3000])
    found = predicted(model, asked, model.calibrate(cells[:750])).expected
    precision = np.linalg.inv(np.cov(logs.T))
    variances = 1 / np.diag(precision)
    best = np.exp(0.8 * (logs - logs @ precision * variances)[3000:] + 0.32 * variances)
    assert np.linalg.norm(found - asked) < 1.04 * np.linalg.norm(best - asked)


def test_a_fitted_record_s_own_value_does_not_show_in_its_prediction():
    random = np.random.default_rng(0)
    truth = random.normal(size=(400, 8)) @ random.normal(size=(8, 24)) / 3 + random.normal(0, 0.1, (400, 24))
    model, site = build(numbers(24), truth), truth[:50]
    calibration = model.calibrate(site)

    def expected(records):
        return predicted(model, np.array(records), calibration).expected

    # A fit of 24 columns to 50 records would halve their errors.
    own, others = (np.std(expected(records) - records) for records in (site, truth[50:100]))
    assert own == pytest.approx(others, rel=0.15)
    for value in (np.nan, 5.0):
        assert expected([np.r_[value, site[0, 1:]]])[0, 0] == pytest.approx(expected(site[:1])[0, 0])


def test_a_category_of_many_levels_predicts_and_is_predicted():
    random = np.random.default_rng(0)
    codes, effects = random.integers(40, size=6000), np.linspace(-2, 2, 40)
    truth = np.column_stack([effects[codes, None] + random.normal(0, 0.5, (6000, 2)), codes])
    study = study_of({"a": number(), "b": number(), "ward": {"type": "category", "levels": list(range(40))}})
    model = build(study, truth[:5000])
    calibration, truth = model.calibrate(truth[:1500]), truth[5000:]
    found = predicted(model, truth, calibration).expected
    assert np.std(found[:, 0] - truth[:, 0]) < 0.56  # the other number alone leaves 0.68
    assert found[:, 2:].sum(axis=1) == pytest.approx(1)
    assert np.corrcoef(found[:, 2:] @ effects, effects[truth[:, 2].astype(int)])[0, 1] > 0.85
