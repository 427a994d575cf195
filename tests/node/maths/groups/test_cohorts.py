import numpy as np
import pytest

from benchmarks import releases
from benchmarks.cohorts import kaplan_meier
from platform_node.maths.groups import intervals
from platform_node.maths.groups.cohorts import cohort
from platform_node.maths.groups.neighbours import RegionGroups
from platform_node.maths.groups.tallies import Amount, Time
from tests.node.maths.dense_data import number, study_of
from tests.node.maths.groups.kit import NAMES, OUTCOME, TRIAL, case, dealt, noiseless


def patient(age, male=0):
    return np.array([[age, 0, 0, male, *[np.nan] * 8]])


def members(own, record):
    """The records in a patient's band."""
    _, positions, buckets, _ = own.placed(np.vstack([record, own.cells]))
    areas = buckets // own.plan.area_size
    bands = own.plan.bands_of(int(areas[0])).of(positions)
    return ((bands == bands[0]) & (areas == areas[0]))[1:]


def figure(found, outcome, treatment=None, level=None, category=None):
    wanted = outcome, treatment, level, category
    return next(
        row for row in found.outcomes if (row.outcome, row.treatment, row.level, row.category) == wanted
    )


def test_with_no_noise_every_figure_is_that_of_the_people_in_the_band():
    own, record = noiseless("trial"), patient(0.5)
    found, inside = cohort(own.build.groups(), record), members(own, record)
    people = dict(zip(NAMES, own.cells[inside].T, strict=True))
    sizes = [int(part.sum()) for part in dealt(inside)]
    assert found.people == inside.sum() and list(found.sites.values()) == [*sizes[:2], 0, 0]
    np.testing.assert_allclose(found.means[:4], own.cells[inside, :4].mean(axis=0), atol=1e-4)
    for row, values in [
        (figure(found, "dead"), people["dead"]),
        (figure(found, "dead", "drug", True), people["dead"][people["drug"] == 1]),
        (figure(found, "dead", "dose", "0"), people["dead"][people["dose"] == 0]),
        (figure(found, "stay", "drug", False), people["stay"][people["drug"] == 0]),
        (figure(found, "pain"), np.array([0, 1, 5])[people["pain"].astype(int)]),
        (figure(found, "left", category="care"), people["left"] == 1),
        (figure(found, "birth"), people["birth"]),
    ]:
        assert row.value == pytest.approx(np.nanmean(values), abs=2e-3) and row.low < row.value < row.high
        assert row.people == (~np.isnan(values)).sum()
    times, curve = np.array([(row.time, row.survival) for row in found.survival]).T
    assert len(times) > 5 and "days" not in {row.outcome for row in found.outcomes}
    gaps = np.abs(curve - kaplan_meier(people["days"], people["dead"], times))
    assert gaps[times < 100].max() < 1e-4 and gaps.max() < 0.06  # nobody is censored before day 100


def test_noisy_cohorts_follow_the_risk_and_show_the_treatments_effect():
    groups = case("trial").build.groups()
    young, old = (cohort(groups, patient(age)) for age in (-1.5, 1.5))
    assert figure(young, "dead").high < figure(old, "dead").low and young.means[0] < 0 < old.means[0]
    assert figure(old, "dead", "drug", True).value < figure(old, "dead", "drug", False).value
    assert old.sites["site3"] < 4 * old.site_noise < old.sites["site0"] < old.people
    assert np.all(np.diff([row.survival for row in old.survival]) <= 0)


def test_an_outcome_that_cannot_apply_to_the_patient_is_left_out():
    groups = case("trial").build.groups()
    shown = [{row.outcome for row in cohort(groups, patient(0, male)).outcomes} for male in (0, np.nan, 1)]
    assert ["birth" in names for names in shown] == [True, True, False]


def test_unrelated_outcomes_each_get_an_axis():
    x = np.random.default_rng(0).normal(size=(7000, 5))
    study = study_of({name: number() for name in "abc"} | {name: number(**OUTCOME) for name in "yz"})
    build = releases.build(study, dealt(np.c_[x[:, :3], x[:, :2] + 0.3 * x[:, 3:]]))
    found = cohort(build.groups(), np.array([[1.5, -1.5, 0, np.nan, np.nan]]))
    assert figure(found, "y").low > 0.3 and figure(found, "z").high < -0.3


def test_a_seldom_known_outcome_is_widened_and_an_unknown_one_is_hidden():
    own = noiseless("trial")
    cells = own.cells.copy()
    cells[np.arange(len(cells)) % 100 > 0, NAMES.index("pain")] = np.nan
    cells[:, [NAMES.index("stay"), NAMES.index("days")]] = np.nan
    found = cohort(releases.build(own.build.study, dealt(cells), 0, own.build.model).groups(), patient(0))
    assert "pain" in found.widened and "dead" not in found.widened and figure(found, "pain").people >= 10
    assert {"stay", "days"} <= set(found.hidden) and not found.survival
    assert not {"stay", "days"} & set(found.widened)
    assert np.isnan(figure(found, "stay").value) and not figure(found, "stay").people


def test_nothing_is_shown_where_noise_swamps_everything():
    found = cohort(case("trial").again(privacy={"epsilon": 0.002}).build.groups(), patient(0))
    assert (
        np.isnan(found.means).all() and not found.survival and not any(row.people for row in found.outcomes)
    )


@pytest.mark.parametrize("kind", ["mixed", "items"])
def test_a_study_without_roles_has_cohorts_without_outcomes(kind):
    own = case(kind)
    positions = own.build.model.embed(own.cells)
    groups, ends = own.build.groups(), (positions[:, 0].argmin(), positions[:, 0].argmax())
    first, last = (cohort(groups, own.cells[row : row + 1]) for row in ends)
    assert 100 <= first.people <= len(own.cells) * 0.6 and not first.outcomes and not first.survival
    assert np.nanmax(np.abs(first.means - last.means) / own.build.model.deviations) > 0.7


@pytest.mark.parametrize("scale", [1e-3, 30, 1e11])
def test_a_forged_part_gives_figures_within_range_or_none(scale):
    own, random = case("trial"), np.random.default_rng(0)
    for _ in range(10):
        parts = {"a": [(scale * random.uniform(-1, 2, own.plan.entries)).astype("<f4").tobytes()]}
        groups = RegionGroups.read(TRIAL, own.build.model, own.build.tree, 4, 0, parts)
        found = cohort(groups, patient(0))
        assert all(0 <= row.low <= row.value <= row.high <= 500 for row in found.outcomes if row.people)
        assert all(0 <= row.low <= row.survival <= row.high <= 1 for row in found.survival)
        assert not np.isinf(groups.neighbour_means(own.build.model.embed(patient(0)))).any()


@pytest.mark.parametrize("noise", [0, 15])
def test_intervals_cover_nine_times_in_ten(noise):
    random, held = np.random.default_rng(0), []
    amount, time = Amount(0, -5, 5, 1.0, None), Time(0, 1, np.array([0, 0.1, 0.3, 0.6, 1]))

    def noisy(tally):
        return random.normal(tally, noise)

    for _ in range(600):
        deaths, followed = random.exponential(size=500), random.uniform(0.5, 3, 500)
        times = time.terms(np.c_[np.minimum(deaths, followed), deaths < followed]).sum(axis=0)
        figures = [
            (0.1, intervals.rate(noisy(random.multinomial(500, [0.9, 0.1])), 1, noise)),
            (0.3, intervals.rate(noisy(random.multinomial(500, [0.3, 0.3, 0.2, 0.2])), 0, noise)),
            (
                0.5,
                intervals.mean(
                    noisy(amount.terms(random.normal(0.5, 0.8, (500, 1))).sum(axis=0)), amount, noise
                ),
            ),
            (np.exp(-0.6), intervals.survival(noisy(times), noise, 10)[2]),
        ]
        held.append([low <= truth <= high for truth, (_, low, high) in figures])
    np.testing.assert_allclose(np.mean(held, axis=0), 0.9, atol=0.04)


def test_a_study_too_small_to_cut_says_that_the_cohort_is_everyone():
    small = releases.build(TRIAL, dealt(case("trial").cells[:300]))
    assert cohort(small.groups(), patient(0)).whole_study
    assert not cohort(case("trial").build.groups(), patient(0)).whole_study
