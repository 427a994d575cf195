"""Excel, Parquet, SPSS, Stata and SAS transport."""

import io
from datetime import date
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from kinhash_protocol.errors import DataError
from tests.records.kit import CLEAN, HEADER, RECORDS, said, study_of

ROWS = [
    HEADER.strip().split(","),
    ["007", 63, 72.5, "None", "female", True],
    ["012", 45, "101,25", "Mild", "male", False],
    ["0130", 29, None, "Sévère", "female", None],
]
FRAME = pd.read_csv(io.StringIO(CLEAN), dtype={"patient_id": str}, keep_default_na=False, na_values=[""])
CODED = FRAME.assign(pain=[1, 2, 3], sex=[2, 1, 2], smoker=[1, 2, 9], weight=[72.5, 101.25, 999])
LABELS = {
    "pain": {1: "None", 2: "Mild", 3: "Sévère"},
    "sex": {1: "Male", 2: "Female"},
    "smoker": {1: "Yes", 2: "No", 9: "Refused"},
}


def workbook(desk, formats=None, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell, form in (formats or {}).items():
            sheet[cell].number_format = form
    book.save(path := desk.folder / "export.xlsx")
    return path


def test_the_sheet_and_the_header_are_found(desk):
    assert desk.read(workbook(desk, Notes=[["age is in years"]], Data=[["Title"], [], *ROWS, []])) == RECORDS
    path = workbook(desk, Old=ROWS[:2], New=ROWS)
    with pytest.raises(DataError, match="'Old', 'New' fit equally"):
        desk.check(path)
    assert desk.read(path, mapping='sheet = "new"') == RECORDS


def test_a_cell_means_what_its_sheet_shows(desk):
    path = workbook(desk, {"A2": "000", "B2": "0%"}, Data=[["patient_id", "x"], [7, 0.21], [8, 1.234]])
    assert desk.read(path, study_of(x=None)) == {"007": [21], "8": [1.234]}


@pytest.mark.parametrize("cell", [date(2024, 5, 1), "#DIV/0!", "=1+1"])
def test_a_cell_that_excel_spoilt_is_refused(desk, cell):
    path = workbook(desk, Data=[["patient_id", "x"], ["a", 1], [], ["b", cell]])
    assert "column x, row 4 (1 row)" in desk.problems(path, study_of(x=None))


def test_a_text_file_named_xls_is_read_as_what_it_is(desk):
    assert desk.read(desk.save(CLEAN.replace(",", "\t"), "export.xls")) == RECORDS


def test_parquet_with_its_own_types(desk):
    path = desk.folder / "export.parquet"
    FRAME.astype({"sex": "category", "weight": "float32"}).set_index("patient_id").to_parquet(path)
    assert desk.read(path) == RECORDS
    table = {"patient_id": [Decimal("12345678901234567891")], "x": [Decimal("1.234")], "list": [[1]]}
    pq.write_table(pa.table(table), path)
    assert desk.read(path, study_of(x=None)) == {"12345678901234567891": [1.234]}


def test_spss_value_labels_and_user_missing_codes(desk):
    path = desk.folder / "export.sav"
    missing = {"smoker": [9], "weight": [{"lo": 990, "hi": 999}]}
    pyreadstat.write_sav(CODED, path, variable_value_labels=LABELS, missing_ranges=missing, row_compress=True)
    assert desk.read(path) == RECORDS
    by_code = study_of(pain={"type": "ordinal", "levels": [3, 2, 1]})
    assert desk.read(path, by_code) == {"007": [2], "012": [1], "0130": [0]}


def test_stata_value_labels_and_lettered_gaps(desk):
    path, frame = desk.folder / "export.dta", CODED.assign(smoker=[1, 2, "a"], weight=[72.5, 101.25, "b"])
    labels = LABELS | {"smoker": {1: "Yes", 2: "No", "a": "Refused"}}
    missing = {"smoker": ["a"], "weight": ["b"]}
    pyreadstat.write_dta(frame, path, variable_value_labels=labels, missing_user_values=missing)
    assert desk.read(path) == RECORDS


def test_a_code_that_is_labelled_as_no_answer_is_never_silently_a_value(desk):
    path = desk.folder / "export.sav"
    labels = {"x": {98: "Patient refused it", 99: "Unknown"}, "flag": {0: "Not recorded", 1: "Yes", 2: "No"}}
    frame = pd.DataFrame({"patient_id": ["a", "b", "c"], "x": [40, 98, 99], "flag": [0, 1, 2]})
    pyreadstat.write_sav(frame, path, variable_value_labels=labels)
    study = study_of(x=None, flag={"type": "boolean"})
    assert desk.read(path, study) == {"a": [40, None], "b": [98, 1], "c": [None, 0]}
    assert "98 is read as a number, but the file labels it 'Patient refused it'" in said(
        desk.check(path, study).warnings
    )


def test_a_header_that_would_crash_the_spss_library_gets_a_message(desk):
    pyreadstat.write_sav(CODED, path := desk.folder / "export.sav", variable_value_labels=LABELS)
    content = bytearray(path.read_bytes())
    content[content.index(b"WEIGHT  ") + 13] = 21  # the next variable becomes text of an impossible width
    path.write_bytes(content)
    with pytest.raises(DataError, match="damaged"):
        desk.check(path)


def test_sas_transport(desk):
    path = desk.folder / "export.xpt"
    pyreadstat.write_xport(pd.DataFrame({"patient_id": [1.0, 2, 3], "x": [0, 2.3, None]}), path)
    assert desk.read(path, study_of(x=None)) == {"1": [0], "2": [2.3], "3": [None]}


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "sav", "dta", "xpt"])
def test_a_file_that_is_cut_short_is_refused(desk, suffix):
    path = desk.folder / f"export.{suffix}"
    frame = pd.DataFrame({"patient_id": range(300), "x": 1.5})
    writers = {"sav": pyreadstat.write_sav, "dta": pyreadstat.write_dta, "xpt": pyreadstat.write_xport}
    (writers | {"xlsx": pd.DataFrame.to_excel, "parquet": pd.DataFrame.to_parquet})[suffix](frame, path)
    assert len(desk.read(path, study_of(x=None))) == 300
    path.write_bytes(path.read_bytes()[:-1_001])
    with pytest.raises(DataError, match="damaged, cut short"):
        desk.check(path, study_of(x=None))
