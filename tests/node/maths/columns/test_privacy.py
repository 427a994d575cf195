"""No record moves any sum of the model for columns by more than its stated sensitivity."""

import math
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from platform_node.maths.columns import covariance, model
from platform_node.maths.columns.sampling import sample
from tests.node.maths.dense_data import KEY, MIXED, factors, hidden, mixed, numbers, replay, transcript

BUILDS = {
    "large": (MIXED, lambda: mixed(6000), 8.0),
    "small": (MIXED, lambda: mixed(300), 8.0),
    "no noise": (MIXED, lambda: mixed(1200), math.inf),
    "wide": (
        numbers(90),
        lambda: factors(2500, 90),
        30.0,
    ),  # a record can have too many gaps to solve exactly
}


@cache
def built(name):
    study, make, epsilon = BUILDS[name]
    cells = hidden(make())
    totals = transcript(study, cells, epsilon)[2]
    return study, cells[:20], epsilon, totals, replay(study, cells[:20], epsilon, totals)[1]


def moves(before, after):
    assert [(a.label, a.values.shape, a.sensitivity, a.share) for a in before] == [
        (b.label, b.values.shape, b.sensitivity, b.share) for b in after
    ]
    return [np.linalg.norm(a.values - b.values) / a.sensitivity for a, b in zip(before, after, strict=True)]


def adversary(study, seed, gaps, extremes):
    random = np.random.default_rng(seed)
    low, high = np.array(
        [column.range or (0, len(column.choices) - 1) for column in study.columns.values()]
    ).T
    usual = mixed(1, seed)[0] if study is MIXED else random.normal(size=len(low))
    record = np.where(
        random.random(len(low)) < extremes, random.choice([0, 1], len(low)) * (high - low) + low, usual
    )
    # A measured number may lie outside the study's range.
    beyond = [column.type == "number" for column in study.columns.values()] & (random.random(len(low)) < 0.3)
    record = np.where(beyond & (record == high), 1e200, np.where(beyond & (record == low), -1e200, record))
    return np.where(random.random(len(low)) < gaps, np.nan, record)


@pytest.mark.parametrize("name", BUILDS)
@settings(derandomize=True, max_examples=12, deadline=None)
@given(
    seed=st.integers(0, 10**6),
    gaps=st.sampled_from([0, 0.2, 0.5, 0.8, 0.97, 1]),
    extremes=st.sampled_from([1, 0.5, 0.1, 0]),
    place=st.integers(0, 20),
)
def test_one_record_stays_within_every_sensitivity(name, seed, gaps, extremes, place):
    study, cells, epsilon, totals, before = built(name)
    more = np.insert(cells, place, adversary(study, seed, gaps, extremes), axis=0)
    assert max(moves(before, replay(study, more, epsilon, totals)[1])) <= 1 + 1e-9


def test_those_builds_ask_for_every_kind_of_sum():
    labels = {part.label for name in BUILDS for part in built(name)[-1]}
    assert {"means and variances, round 2", "means and variances, round 3"} <= labels
    assert {label.partition(",")[0] for label in labels} == {
        "records", "histograms", "means and variances", "covariance", "errors along the curves",
        "long tails", "cluster cells", "cluster profiles", "cluster sizes",
    }  # fmt: skip


@pytest.mark.parametrize(("name", "gaps"), [("large", 0), ("large", 0.3), ("wide", 0.85)])
def test_an_extreme_record_reaches_the_covariance_bound_exactly(name, gaps):
    study, cells, epsilon, totals, before = built(name)
    after = replay(study, np.vstack([cells, adversary(study, 1, gaps, 1)]), epsilon, totals)[1]
    reached = [
        move for move, part in zip(moves(before, after), after, strict=True) if "covariance" in part.label
    ]
    assert reached
    assert reached == pytest.approx([0.9999] * len(reached), abs=1e-6)


def test_a_site_without_records_sends_zeros_of_the_same_shapes():
    study, cells, epsilon, totals, before = built("large")
    after = replay(study, cells[:0], epsilon, totals)[1]
    moves(before, after)
    assert not any(part.values.any() for part in after)
    assert len(after) <= 24


def test_sampled_and_split_sums_keep_their_sensitivity(monkeypatch):
    monkeypatch.setattr(model, "ENOUGH", 2000)
    monkeypatch.setattr(covariance, "_SUM_ENTRIES", 40)
    cells = hidden(mixed(6000))
    fitted, sums, totals = transcript(MIXED, cells)
    assert max(part.values.size for part in sums if "covariance" in part.label) <= 40
    assert fitted.scale.counts[0] == pytest.approx(0.9 * 2000, rel=0.1)
    assert fitted.cluster_cells.sizes.sum() == pytest.approx(6000, rel=0.15)
    before = replay(MIXED, cells[:200], 8.0, totals)[1]
    moved = []
    for seed in range(12):
        more = np.vstack([adversary(MIXED, seed, 0.2, 0.5), cells[:200]])
        moved.append(moves(before, replay(MIXED, more, 8.0, totals)[1])[1:])
    assert 0.9 < np.max(moved) <= 1 + 1e-9


@given(
    st.lists(st.tuples(*[st.sampled_from([0.0, -0.0, 1.0, math.nan])] * 2), min_size=1, max_size=60),
    st.data(),
)
@settings(derandomize=True, deadline=None, max_examples=60)
def test_adding_a_record_adds_at_most_one_to_the_sample(records, data):
    def rows(cells):
        return sorted(row.tobytes() for row in sample(cells, 0.4, KEY))

    cells, place = np.array(records), data.draw(st.integers(0, len(records) - 1))
    with_one = rows(cells)
    for row in rows(np.delete(cells, place, axis=0)):
        with_one.remove(row)
    assert with_one in ([], [cells[place].tobytes()])


def test_a_sample_of_identical_records_keeps_their_proportions():
    cells = (np.random.default_rng(0).random((20_000, 2)) < [0.1, 0.5]).astype(float)
    kept = sample(cells, 0.25, KEY)
    assert len(kept) == pytest.approx(5000, rel=0.01)
    assert kept.mean(axis=0) == pytest.approx(cells.mean(axis=0), abs=0.005)
