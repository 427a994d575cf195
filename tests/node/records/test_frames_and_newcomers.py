"""DataFrames, and a newcomer's values, go through the same casting as a file."""

import csv
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinhash_protocol.errors import DataError, StudyError
from platform_node.records.newcomers import parse_frame, read_newcomers
from platform_node.records.values import parse_record
from tests.node.records.kit import CLEAN, COLUMNS, RECORDS, STUDY, quick, study_of

X = study_of(x=None)
FRAME = pd.read_csv(io.StringIO(CLEAN), dtype={"patient_id": str}, keep_default_na=False, na_values=[""])
SMOKER = pd.array([True, False, None], "boolean")
FORMS = {
    "plain": FRAME,
    "objects": FRAME.astype(object),
    "nullable": FRAME.assign(smoker=SMOKER).convert_dtypes(),
    "arrow": FRAME.assign(smoker=SMOKER).convert_dtypes(dtype_backend="pyarrow"),
    "categoricals": FRAME.astype("category"),
    "an unused category": FRAME.assign(sex=pd.Categorical(FRAME["sex"], ["other", "male", "female"])),
    "mixed categories": FRAME.assign(smoker=pd.Categorical(["yes", 0, None])),
    "mixed objects": FRAME.assign(weight=[Decimal("72.5"), "101,25", pd.NaT], smoker=[True, 0.0, pd.NA]),
    "sparse": FRAME.astype({"weight": pd.SparseDtype(float)}),
    "id as index": FRAME.set_index("patient_id"),
    "id as index and column": FRAME.set_index("patient_id", drop=False),
    "id in an index of two levels": FRAME.set_index(["sex", "patient_id"]),
    "id as an index with no name": FRAME.set_index("patient_id").rename_axis(None),
    "a slice": pd.concat([FRAME.assign(patient_id="gone"), FRAME]).iloc[3:],
    "other columns": FRAME.assign(seen=pd.NaT, notes=[[1], {}, object()]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_dataframe_gives_the_records_of_its_file(desk, form):
    before = FORMS[form].copy()
    assert desk.read(FORMS[form]) == RECORDS
    pd.testing.assert_frame_equal(FORMS[form], before)


@pytest.mark.parametrize("dtype", ["int64", "uint8", "Int64", "float64", "float32", "category", object])
def test_numbers_as_ids_become_plain_text(desk, dtype):
    frame = pd.DataFrame({"patient_id": pd.Series([7, 120]).astype(dtype), "x": np.float32([2.3, 1.234])})
    assert desk.read(frame, X) == {"7": [2.3], "120": [1.234]}


@pytest.mark.parametrize(
    ("ids", "x", "message"),
    [
        ([1.0, np.nan], [1, 2], "row 2 (1 row): there is no id"),
        ([1.0, 1.2345678901234568e17], [1, 2], "has lost digits"),
        ([1, "1"], [1, 2], "the id '1' is repeated"),
        ([1, 2], [1, np.inf], "inf is not a number"),
        ([1, 2], [1.5, True], "'True' is not a number"),
        (
            [1, 2],
            pd.to_datetime(["2024-01-31", None]),
            "row 1 (1 row): '2024-01-31 00:00:00' is not a number",
        ),
        ([1, 2], pd.to_timedelta([1, 2], "D"), "is not a number"),
    ],
)
def test_a_dataframe_is_refused_as_a_file_is(desk, ids, x, message):
    assert message in desk.problems(pd.DataFrame({"patient_id": ids, "x": x}), X)


def test_every_cell_of_a_wide_table_keeps_its_place(desk):
    frame = pd.DataFrame(np.arange(3 * 21).reshape(3, 21), ["a", "b", "c"]).add_prefix("x")
    records = desk.check(frame.iloc[:, ::-1], study_of(**dict.fromkeys(frame))).checked()
    np.testing.assert_array_equal(records.cells, frame)


def test_row_numbers_are_not_ids(desk):
    assert "column patient_id: the export has no such column" in desk.problems(pd.DataFrame({"x": [1]}), X)


def test_the_latest_row_by_a_column_of_times(desk):
    seen = pd.to_datetime(["2024-02-01", "2024-01-01", None], utc=True)
    frame = pd.DataFrame({"patient_id": [1, 1, 2], "x": [5, 6, 7], "seen": seen})
    assert desk.read(frame, X, 'keep_latest_by = "seen"') == {"1": [5], "2": [7]}


@quick
@given(st.lists(st.from_regex(r"[aé]{0,17}[12]", fullmatch=True), min_size=1, max_size=6))
def test_ids_are_kept_exactly_and_any_repeat_is_found(desk, ids):
    frame = pd.DataFrame({"patient_id": ["spare", *ids], "x": 1}).iloc[1:]
    if len(set(ids)) == len(ids):
        assert list(desk.read(frame, X)) == ids
    else:
        assert "is repeated" in desk.problems(frame, X)


def test_a_newcomer_may_be_a_row_of_a_dataframe_or_typed_text():
    for values in (
        FORMS["nullable"].iloc[2].to_dict(),
        {" AGE": "29 years", "pain": "sévère", "sex": "Female", "weight": "NA"},
        {"age": np.int8(29), "pain": "Sévère", "sex": "female", "weight": pd.NaT, "smoker": None},
    ):
        np.testing.assert_array_equal(parse_record(STUDY, values), [[29, np.nan, 2, 0, np.nan]])


def test_a_newcomer_s_mistakes_are_all_named():
    with pytest.raises(DataError, match=r"(?s)age: 5 is outside.*weight: '1,234' could.*sex: 'x' is not"):
        parse_record(STUDY, {"age": 5, "weight": "1,234", "sex": "x"})
    with pytest.raises(StudyError, match="Did you mean 'weight'"):
        parse_record(STUDY, {"wieght": 70})


@quick
@given(
    st.sampled_from(list(COLUMNS)),
    st.sampled_from(["None", "na", " MILD", "t", "1", "0.0", "1,234", "1.234", "1e2", "1_0", "0x20", "inf"])
    | st.text("0123456789., -e", max_size=6),
)
def test_a_value_means_the_same_in_a_file_a_dataframe_and_a_query(desk, name, value):
    study = study_of(**{name: COLUMNS[name]}, other=None)
    row = {"patient_id": "p1", name: value, "other": "1"}
    csv.writer(text := io.StringIO()).writerows([row, row.values()])
    reports = [desk.check(data, study) for data in (text.getvalue(), pd.DataFrame([row]))]
    try:
        cells = parse_record(study, row)
    except DataError:
        assert all(report.problems for report in reports)
        with pytest.raises(DataError, match=name):
            parse_frame(study, pd.DataFrame([row]))
    else:
        np.testing.assert_array_equal(parse_frame(study, pd.DataFrame([row])), cells)
        for report in reports:
            np.testing.assert_array_equal(report.checked().cells, cells)


def test_many_newcomers_need_no_id_and_have_their_mistakes_named(desk):
    frame = pd.DataFrame({"Age": [29, None, 40], "sex": ["male", None, "Female"]})
    expected = np.concatenate([parse_record(STUDY, row) for row in frame.to_dict("records")])
    np.testing.assert_array_equal(parse_frame(STUDY, frame), expected)
    found = read_newcomers(STUDY, desk.save(frame.assign(ward="east").to_csv(index=False)))
    np.testing.assert_array_equal(found.cells, expected)
    assert (found.ids, found.unused) == (["1", "2", "3"], ["ward"])
    with pytest.raises(DataError, match=r"age: 5 is outside.*Row 2, and 1 other row"):
        parse_frame(STUDY, frame.assign(Age=[29, 5, 6]))
    with pytest.raises(StudyError, match="Did you mean 'weight'"):
        parse_frame(STUDY, frame.assign(wieght=70))
    with pytest.raises(StudyError, match="Did you mean 'weight'"):
        read_newcomers(STUDY, desk.save("age,wieght\n30,70\n"))
