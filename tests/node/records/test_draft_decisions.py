"""An unedited draft reads an export for what it means, and names each guess that changes results."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from platform_node.records.drafting.exports import draft_study
from tests.node.records.kit import said
from tests.node.records.test_drafts import drafted
from tests.node.records.test_surveys import DICTIONARY

COUNT = 400


@pytest.fixture
def random():
    return np.random.default_rng(0)


def table(**columns):
    return pd.DataFrame({"id": range(COUNT), "age": np.arange(COUNT) % 60 + 20, **columns})


def few(rare, count, *common):
    return [rare] * count + [common[row % len(common)] for row in range(COUNT - count)]


def cells(draft, report, name):
    return report.checked().cells[:, list(draft.columns).index(name)]


def test_the_sickest_patient_stays_extreme_and_leaves_no_trace(desk, random):
    usual = table(creatinine=random.normal(1, 0.2, COUNT).round(2), ward=few("east", 1, "east", "west"))
    unusual = usual.copy()
    unusual.loc[0, ["creatinine", "ward"]] = 10.8, "intensive"
    draft, report = drafted(desk, unusual)
    assert draft.text() == drafted(desk, usual)[0].text()
    assert cells(draft, report, "creatinine")[0] == 10.8
    assert report.checked().verbatim.of_record(0) == {2: "intensive"}


def test_a_sick_group_is_within_the_range_but_entry_errors_are_not(desk, random):
    usual = random.normal(1, 0.2, COUNT - 16).round(2)
    draft, _ = drafted(
        desk, table(sick=[*usual, *np.linspace(1.8, 12, 16)], typed=[*usual, *usual[:16] * 100])
    )
    sick, typed = (draft.study().columns[name].range[1] for name in ("sick", "typed"))
    assert sick > 8 and typed < 4


@pytest.mark.parametrize(
    ("common", "rare", "choices"),
    [
        (["no"], "yes", (False, True)),
        (["N", "N", "N", "Refused"], "Y", (False, True)),
        ([0], 1, (False, True)),
        (["C", "N"], "Y", ("C", "N", "Y")),
        (["Negative"], "Positive", ("Negative", "Positive")),
        (["none", "mild", "moderate"], "severe", ("none", "mild", "moderate", "severe")),
    ],
)
def test_a_rare_answer_has_its_level_whether_or_not_this_site_has_one(desk, common, rare, choices):
    (draft, report), (without, _) = (drafted(desk, table(x=few(rare, count, *common))) for count in (2, 0))
    assert draft.text() == without.text() and draft.study().columns["x"].choices == choices
    assert cells(draft, report, "x")[0] == len(choices) - 1


def test_labelled_codes_keep_a_rare_answer_and_a_tick(desk):
    frame = table(hiv=few(1, 3, 2), kind=few(1, 3, 0), cancer=few(1, 50, np.nan))
    labels = {"hiv": {1: "Yes", 2: "No"}, "kind": {0: "Control", 1: "Kuru"}, "cancer": {1: "Yes"}}
    pyreadstat.write_sav(frame, path := desk.folder / "export.sav", variable_value_labels=labels)
    draft = draft_study(path, "id")
    rows = desk.read(path, draft.study())
    assert "Kuru" not in draft.text() and (rows["0"][1:], rows["399"][1:]) == ([1, 1, 1], [0, 0, 0])


def test_undetectable_is_below_every_detected_value_however_common(desk, random):
    load = np.where(random.random(COUNT) < 0.7, "undetectable", random.lognormal(8, 1, COUNT).round())
    draft, report = drafted(desk, table(load=load))
    found = cells(draft, report, "load")
    assert found[load == "undetectable"].max() < found[load != "undetectable"].min()
    assert "detection limit" in said(draft.decisions)


def test_only_what_cannot_be_a_value_is_taken_for_missing(desk, random):
    dose, scale = random.normal(75, 8, COUNT).round(), random.integers(1, 6, COUNT)
    every_tenth = np.arange(COUNT) % 10 == 0
    columns = {"dose": (0, dose), "score": (-9, scale), "pulse": (999, dose), "exercise": (7, scale)}
    draft, report = drafted(
        desk, table(**{name: np.where(every_tenth, *pair) for name, pair in columns.items()})
    )
    assert [draft.study().columns[name].missing for name in columns] == [(), (-9,), (999,), ()]
    assert cells(draft, report, "dose")[0] == 0 and report.checked().verbatim.of_record(0) == {4: "7"}
    assert {name for names in draft.decisions.values() for name in names} == set(columns)


def test_no_column_is_dropped_for_a_false_reason(desk, random):
    flags, counts = random.integers(0, 2, COUNT), random.poisson(3, COUNT)
    kept = {
        "ID14": flags,
        "sex_id": flags + 1,
        "doctor_visits": counts,
        "course_complete": flags,
        "drug_name": few("a", 0, "aspirin", "heparin"),
        "red_cells": random.integers(380, 560, COUNT) * 10_000,
        "bmi": np.where(random.random(COUNT) < 0.6, "#NAME?", random.normal(26, 4, COUNT).round(1)),
        "type_2_glucose": random.integers(70, 200, COUNT),
        "cost": [f"${100 + count}.50" for count in counts],
        "mass": [f"{60 + count} kg" for count in counts],
    }
    dropped = {"doctor_id": flags + 7, "household_id": random.integers(1, 300, COUNT), "hospital": counts}
    draft, report = drafted(desk, table(**kept, **dropped))
    assert list(draft.left_out) == list(dropped) and not report.problems
    assert draft.study().columns["doctor_visits"].whole and draft.study().columns["mass"].unit == "kg"


def test_tick_boxes_and_lists_of_choices(desk):
    lists = {
        "why": few("2,3", 40, "1", "2", "3", "1,3", "1,2"),
        "signs": few("Rash", 3, "Pain;Fever", "Pain", "Fever", "Fever;Pain"),
    }
    others = {"cancer": few("x", 30, ""), "origin": few("", 0, "White, urban", "Black, urban", "Other")}
    draft, report = drafted(desk, table(**lists, **others))
    names = ["why___1", "why___2", "why___3", "signs___fever", "signs___pain", "cancer", "origin"]
    assert list(draft.columns)[1:] == names
    assert report.checked().cells[0, 1:-1].tolist() == [0, 1, 1, 0, 0, 1]
    assert cells(draft, report, "cancer").sum() == 30 and cells(draft, report, "cancer")[-1] == 0


def test_roles_events_and_the_groups_that_a_column_applies_to(desk, random):
    dead, female = random.random(COUNT) < 0.3, random.random(COUNT) < 0.5
    early, age = dead & (random.random(COUNT) < 0.5), np.arange(COUNT) % 40
    flag = lambda: random.integers(0, 2, COUNT)  # noqa: E731
    trial = table(
        age=age,
        sex=np.where(female, "F", "M"),
        births=np.where(female & (age >= 15), random.poisson(2, COUNT), np.nan),
        sodium=np.where(random.random(COUNT) < 0.5, random.normal(140, 3, COUNT), np.nan),
        arm=flag(),
        leg=flag(),
        prior_aspirin=flag(),
        mother_dead=flag(),
        aspirin=flag(),
        ID14=early,
        dead_6m=dead,
        cause=np.where(dead, random.choice(["stroke", "heart"], COUNT), ""),
        days_followed=np.where(dead, random.integers(0, 180, COUNT), random.integers(170, 220, COUNT)),
    )
    draft, report = drafted(desk, trial)
    columns = draft.study().as_mapping()["columns"]
    roles = {name: column["role"] for name, column in columns.items() if column["role"] != "baseline"}
    assert roles == {"aspirin": "treatment"} | dict.fromkeys(
        ["ID14", "dead_6m", "cause", "days_followed"], "outcome"
    )
    assert {name: column["applies_if"] for name, column in columns.items() if column["applies_if"]} == {
        "births": {"sex": ["F"], "age": {"min": 15}},
        "cause": {"dead_6m": [True]},
    }
    assert columns["days_followed"]["event"] == "dead_6m" and not report.warnings
    assert draft.text().count("# DECIDE") == sum(map(len, draft.decisions.values())) == 8


@pytest.mark.parametrize(
    ("logic", "expected"),
    [
        ("[sex] <> '1' and [weight] >= 40", {"sex": [0], "weight": {"min": 40}}),
        ("[pain] = '2' or [pain] = '3'", {"pain": [2, 3]}),
        ("[drugs(B)] = '1'", {"drugs___b": [True]}),
        ("[sex] = '0' or [pain] = '3'", {}),
    ],
)
def test_a_form_s_branching_logic(desk, logic, expected):
    draft = draft_study(desk.save(DICTIONARY.replace("[sex] = '0'", logic)))
    assert draft.study().as_mapping()["columns"]["pregnant"]["applies_if"] == expected
    assert bool(draft.decisions) != bool(expected)
