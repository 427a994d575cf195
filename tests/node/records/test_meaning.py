"""A value is read for what it means, and nothing that an export holds becomes a gap to be filled."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

from platform_node.maths.cells import Records
from platform_node.records.reported import with_reported
from platform_node.records.spelling import GAPS
from tests.node.records.kit import quick, rows_of, said, study_of

YES_NO = {"type": "boolean"}


def export(values, name="x"):
    return f"patient_id,{name}\n" + "".join(f'p{row},"{value}"\n' for row, value in enumerate(values))


def column(report, place=0):
    return [cells[place] for cells in rows_of(report).values()]


def words(report):
    verbatim = Records.from_arrays(report.checked().arrays()).verbatim
    return {row: verbatim.of_record(row) for row in verbatim.rows.tolist()}


@pytest.mark.parametrize("setting", ["keep", "missing"])
def test_an_extreme_value_and_an_unlisted_level_come_back_as_they_were(desk, setting):
    study = study_of(
        creatinine={"type": "number", "range": [0, 5], "out_of_range": setting},
        ward={"type": "category", "levels": ["east", "west"], "out_of_range": setting},
        grade={"type": "ordinal", "levels": [1, 2], "out_of_range": setting},
        smoker=YES_NO | {"out_of_range": setting},
    )
    rows = "a,1,east,1,no\nb,10.8,Réa,7,pipe\nc,,,,\nd,2,West.,2,yes\n"
    report = desk.check("patient_id,creatinine,ward,grade,smoker\n" + rows, study)
    assert rows_of(report)["b"] == [10.8, None, None, None]
    assert rows_of(report)["d"] == [2, 1, 1, 1]
    verbatim = report.checked().verbatim
    assert verbatim.mask(1, (2, 4)).tolist() == [[False, True, True, True], [False] * 4]
    table = pd.DataFrame(
        {
            "ward": pd.Categorical(["east", None, "east", "west"] * 2),
            "grade": pd.array([1, None, 1, 2] * 2, "Int64"),
            "smoker": pd.array([False, None, False, True] * 2, "boolean"),
        }
    )
    restored = with_reported(table, study, verbatim, copies=2)
    assert restored.iloc[1].tolist() == restored.iloc[5].tolist() == ["Réa", 7, "pipe"]
    assert table.iloc[1].isna().all()


def test_keeping_extremes_does_not_let_another_unit_in(desk):
    study = study_of(height={"type": "number", "range": [100, 220], "out_of_range": "keep"})
    assert "factor = 100" in desk.problems(export([1.6, 1.7, 1.8, 1.75, 1.9], "height"), study)


def test_records_stored_by_the_first_release_still_load():
    records = Records.from_arrays({"ids": np.array([b"a"]), "values": np.ones((1, 2))})
    assert records.may_have_lost_values and not records.verbatim.mask(0, (1, 2)).any()
    assert Records.from_arrays(records.arrays()).may_have_lost_values
    assert not Records.from_arrays(Records(records.ids, records.cells).arrays()).may_have_lost_values


def test_a_result_beyond_a_detection_limit_is_low_or_high(desk):
    study = study_of(x={"type": "number", "range": [0, 200], "unit": "mg/L"})
    values = ["12.5", "<5", "≤ 0,5 mg/L", "<LOD", "Undetectable", "not detected", ">90", ">ULOQ", ""]
    report = desk.check(export(values), study, 'decimal = "."')
    assert column(report) == [12.5, 2.5, 0.25, 0, 0, 0, 99, 200, None]
    table = with_reported(pd.DataFrame({"x": column(report)}), study, report.checked().verbatim)
    assert table["x_reported"].tolist() == ["", *values[1:]]
    assert column(desk.check(export(["<5", "1"]), study, "columns.x.factor = 10")) == [25, 10]
    assert column(desk.check(export(["<5", "1"]), study, 'columns.x.codes = { "<5" = 4 }')) == [4, 1]
    assert "'ND' is not a number" in desk.problems(export(["ND", "1"]), study)


def test_not_applicable_is_no_gap_to_fill_unless_the_site_says_so(desk):
    pyreadstat.write_sav(
        pd.DataFrame({"patient_id": ["a", "b", "c"], "x": [2, 97, 99]}),
        path := desk.folder / "export.sav",
        variable_value_labels={"x": {97: "Not applicable", 99: "Don't know"}},
        missing_ranges={"x": [{"lo": 97, "hi": 99}]},
    )
    study = study_of(x=None)
    assert column(desk.check(path, study)) == [2, None, None]
    assert words(desk.check(path, study)) == {1: {0: ""}}
    assert not words(desk.check(path, study, "missing = [97]"))
    assert words(desk.check(export([1, "Does not apply", "NA"]), study)) == {1: {0: ""}}


def test_a_percentage_fits_a_fraction_or_a_percentage(desk):
    for top, expected in [(1, 0.21), (100, 21)]:
        assert column(desk.check(export(["21%"]), study_of(x={"type": "number", "range": [0, top]}))) == [
            expected
        ]


def test_a_column_of_only_ticks_never_makes_everybody_a_yes(desk):
    ticks = export(["TRUE", "", "", ""] * 10)
    assert 'codes = { "" = false }' in desk.problems(ticks, study_of(x=YES_NO))
    assert column(desk.check(ticks, study_of(x=YES_NO), 'columns.x.codes = { "" = false }'))[:2] == [1, 0]
    assert column(desk.check(ticks, study_of(x=YES_NO), 'columns.x.missing = [""]'))[:2] == [1, None]
    ticked = study_of(x=YES_NO | {"ticked": True})
    assert column(desk.check(export(["x", "", "unknown"]), ticked)) == [1, 0, None]
    assert column(desk.check(export(["yes", "", "no"]), ticked)) == [1, None, 0]  # this site writes its noes
    visits = "patient_id,visit,x\na,1,x\na,2,\nb,1,\nb,2,\n"
    assert desk.read(visits, ticked, 'keep_latest_by = "visit"') == {"a": [1], "b": [0]}


def test_a_list_of_choices_is_no_decimal(desk):
    answers = export(["5,7", "3", "", "1,5", "7", "5", "3,5"], "why")
    assert "lists of choices" in desk.problems(answers, study_of(why=None))
    report = desk.check(answers, study_of(why___5=YES_NO, why___7=YES_NO))
    assert column(report) == [1, 0, None, 1, 0, 1, 1] and column(report, 1) == [1, 0, None, 0, 1, 0, 0]
    assert column(desk.check(export(["5,7", "6,1", "7"]), study_of(x=None))) == [5.7, 6.1, 7]


def test_each_column_keeps_its_latest_value(desk):
    rows = "a,2024-03-02,,139\na,2024-03-01,14.0,error\na,2024-02-01,9,\nb,2024-01-01,12,\nb,2024-01-02,<5,\n"
    study = study_of(hb={"type": "number", "range": [0, 20]}, sodium=None)
    report = desk.check("patient_id,taken,hb,sodium\n" + rows, study, 'keep_latest_by = "taken"')
    assert rows_of(report) == {"a": [14, 139], "b": [2.5, None]} and words(report) == {1: {0: "<5"}}


def test_applies_if_on_a_number_and_whole_numbers_are_checked(desk):
    births = {"type": "number", "range": [0, 20], "whole": True, "applies_if": {"age": {"min": 12}}}
    report = desk.check("patient_id,age,births\na,30,1.5\nb,8,2\nc,9,0\n", study_of(age=None, births=births))
    assert column(report, 1) == [1.5, 2, 0]
    assert "1.5 is not a whole number" in said(report.warnings)
    assert "1 of the records have a value though age is not at least 12" in said(report.warnings)


def test_rows_are_numbered_only_when_that_is_asked_for(desk):
    study, rows = study_of(x=None), "x,y\n5,1\n,1\n7,1\n"
    assert "no such column" in desk.problems(rows, study)
    expected = {"1": [5], "2": [None], "3": [7]}
    assert desk.read(rows, study, "number_rows = true") == desk.read(rows, study.changed(number_rows=True))
    assert desk.read(rows, study, "number_rows = true") == expected


@quick
@given(
    st.lists(
        st.sampled_from(
            ["a", "b", "7", "99", "1e9", "-4", "<3", ">1e400", "<LOD", "< ", "not applicable", "NA", ""]
        )
        | st.text("ab01.<> ", max_size=4),
        min_size=1,
        max_size=6,
    ),
    st.sampled_from([{"type": "number", "range": [0, 9]}, {"type": "category", "levels": ["a", 7]}, YES_NO]),
    st.sampled_from(["error", "keep", "missing"]),
)
def test_only_a_spelling_of_missing_is_ever_left_to_be_filled(desk, values, kind, setting):
    report = desk.check(export(values), study_of(x=kind | {"out_of_range": setting}))
    if records := report.records:
        gaps = np.isnan(records.cells) & ~records.verbatim.mask(0, records.cells.shape)
        assert gaps[:, 0].tolist() == [value.strip().lower() in GAPS for value in values]
