"""A refresh stops on a changed unit or coding, tells of a changed population, and lets honest growth pass."""

import numpy as np
import pytest

from kinhash_protocol.study import Study
from platform_node.maths.cells import Records, SparseCells
from platform_node.maths.features import Features
from platform_node.records.drift import compare, compare_with_model
from tests.node.records.kit import study_of

STUDY = study_of(
    age=None,
    height=None,
    weight=None,
    crp=None,
    sex={"type": "category", "levels": ["female", "male"]},
    smoker={"type": "boolean"},
    visits=None,
)
AGE, HEIGHT, WEIGHT, CRP, SEX, SMOKER, VISITS = range(7)


def people(count, seed=0):
    random = np.random.default_rng(seed)
    sex = random.integers(0, 2, count)
    height = (164 + 13 * sex + random.normal(0, 7, count)).round()
    weight = ((height / 100) ** 2 * random.lognormal(3.25, 0.15, count)).round(1)
    columns = [random.integers(20, 85, count), height, weight, random.lognormal(1, 1.1, count).round(1), sex]
    cells = np.column_stack([*columns, random.random(count) < 0.15, random.poisson(1.5, count)]).astype(float)
    return np.where(random.random(cells.shape) < 0.05, np.nan, cells)


def records(cells, first=0):
    return Records(np.array([f"p{first + row}".encode() for row in range(len(cells))]), cells)


def changed(cells, column, change):
    cells = cells.copy()
    cells[:, column] = change(cells[:, column])
    return cells


def found(old, new, first=0, study=STUDY):
    changes = compare(study, records(old), records(new, first))
    return [(change.kind, change.stops, *change.columns) for change in changes]


@pytest.mark.parametrize("count", [8, 40, 3_000])
@pytest.mark.parametrize(
    ("column", "change", "kind"),
    [
        (WEIGHT, lambda kg: (kg * 2.2046).round(), "unit"),
        (HEIGHT, lambda cm: cm / 100, "unit"),
        (CRP, lambda mg: mg / 10, "unit"),
        (SEX, lambda sex: 1 - sex, "levels"),
    ],
)
def test_the_same_patients_in_another_unit_or_coding_stop_a_refresh(count, column, change, kind):
    old = people(count)
    assert found(old, changed(old, column, change)) == [(kind, True, list(STUDY.columns)[column])]


def test_so_do_patients_who_were_also_weighed_again():
    old, noise = people(60), np.random.default_rng(1).normal(1, 0.04, 60)
    assert found(old, changed(old, WEIGHT, lambda kg: kg * noise * 2.2046)) == [("unit", True, "weight")]
    assert not found(old, changed(old, WEIGHT, lambda kg: kg * noise))


@pytest.mark.parametrize(
    ("column", "change", "expected"),
    [
        (WEIGHT, lambda kg: kg * 2.2046, ("unit", True, "weight")),
        (SMOKER, lambda smoker: 1 - smoker, ("levels", True, "smoker")),
        (SEX, lambda sex: 1 - sex, ("levels", True, "sex")),
        (AGE, lambda age: 70 + age / 4, ("population", False, "age")),
    ],
)
def test_new_patients_are_compared_as_a_group(column, change, expected):
    old, new = people(500), changed(people(60, 1), column, change)
    assert found(old, np.vstack([old, new])) == [expected]
    assert expected in found(old, changed(people(500, 2), column, change), first=1_000)  # no id persists


def test_another_population_s_export_stops_a_refresh():
    children = people(300, 1)
    children[:, [AGE, HEIGHT, WEIGHT]] = children[:, [AGE]] * [0.2, 1.2, 0.7] + [0, 70, 0]
    assert ("population", True, "age", "height", "weight") in found(people(300), children, first=1_000)


def test_honest_change_passes_in_silence_at_any_size():
    for seed in range(150):
        random = np.random.default_rng(seed)
        count, more = random.choice([5, 12, 30, 100, 1_000]), random.choice([1, 3, 10, 50, 500])
        everyone = people(count + more, seed)
        later, again = everyone.copy(), random.random(count + more) < random.random()
        later[:, AGE] += 1
        later[again, WEIGHT] *= random.normal(1, 0.04, again.sum())
        later[again, CRP] *= random.lognormal(0, 0.7, again.sum())
        later[again, VISITS] += 1
        assert not any(stops for _, stops, *_ in found(everyone[:count], later)), seed
        assert not found(everyone[:count], everyone), seed


def test_an_export_that_was_cut_short_stops_a_refresh():
    old = people(100)
    assert found(old, old[:70]) == [("shorter", True)]
    assert found(old, changed(old, CRP, lambda crp: crp * np.nan)) == [("shorter", True)]
    assert not found(old, old[:80])


def test_numbered_rows_that_have_moved_stop_a_refresh():
    old, study = people(100), STUDY.changed(number_rows=True)
    assert ("ids", True) in found(old, old[1:], study=study)
    assert not found(old, np.vstack([old, people(5, 1)]), study=study)


def test_items_are_compared_entry_by_entry():
    items = {"item": "test", "value": "ms", "names": list(range(7)), "type": "number", "range": [0, 1e6]}
    study = Study.from_mapping({"name": "s", "id": "id", "items": items}, "test")
    old = people(50)
    assert not found(SparseCells.from_dense(old[:40]), SparseCells.from_dense(old), study=study)
    assert found(*map(SparseCells.from_dense, (old, old * 1000)), study=study) == [("unit", True, "ms")]


def test_a_site_is_told_how_it_differs_from_the_model():
    everyone = Features(STUDY).encode(people(5_000))
    model = np.nanmean(everyone, axis=0), np.nanstd(everyone, axis=0)
    assert not compare_with_model(STUDY, records(people(15, 1)), *model)
    pounds = records(changed(people(50, 1), WEIGHT, lambda kg: kg * 2.2046))
    (change,) = compare_with_model(STUDY, pounds, *model)
    assert (change.kind, change.stops, change.columns) == ("unit", False, ("weight",))
    assert not compare_with_model(STUDY, pounds, *model, old=pounds)
