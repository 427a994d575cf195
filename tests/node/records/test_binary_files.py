"""Excel, Parquet, SPSS, Stata and SAS transport."""

import io
import re
import zipfile
from datetime import date
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter

from kinhash_protocol.errors import DataError
from tests.node.records.kit import CLEAN, HEADER, RECORDS, said, study_of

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


def rewritten(path, change):
    """The workbook with its sheets as another program would write them."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, change(text) if "worksheets/" in name else text)
    return path


@pytest.mark.parametrize(
    "change",
    [
        lambda xml: re.sub(r' r="\w+"', "", xml),
        lambda xml: re.sub(r'<c (r="\w+") ([^>/]*)', r"<c \2 \1", xml),
        lambda xml: re.sub(r"<(/?)(?=\w)", r"<\1x:", xml).replace("xmlns=", "xmlns:x="),
        lambda xml: xml.replace('"', "'").replace("><", ">\n<"),
    ],
    ids=["no addresses", "another order", "a prefix", "single quotes and line breaks"],
)
def test_formats_and_formulas_are_seen_however_the_sheet_is_written(desk, change):
    rows = [["patient_id", "x", "y"], [7, 0.21, "=1+1"], [8, 3, 4]]
    path = rewritten(workbook(desk, {"A2": "000", "B2": "0.0%"}, Data=rows), change)
    assert desk.read(path, study_of(x=None)) == {"007": [21], "8": [3]}
    assert "row 2 (1 row): '#FORMULA" in desk.problems(path, study_of(y=None))


def test_zeros_in_place_of_results_are_refused_and_real_ones_are_not(desk):
    with xlsxwriter.Workbook(path := desk.folder / "export.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["patient_id", "x", "y"])
        for row in (1, 2):
            sheet.write_row(row, 0, [f"p{row}", "=3+5"])
            sheet.write_formula(row, 2, f"={row}-1", None, row - 1)
    assert "rows 2, 3 (2 rows): '#FORMULA WITHOUT" in desk.problems(path, study_of(x=None))
    assert desk.read(path, study_of(y=None)) == {"p1": [0], "p2": [1]}


def test_a_merged_cell_holds_for_its_rows_but_not_for_other_columns(desk):
    rows = [["patient_id", "Lab"], [None, "visit", "x", "y"], [7, 1, 5, 3], [None, 2, 6], [8, 1, 4]]
    book = openpyxl.load_workbook(path := workbook(desk, {"A3": "000"}, Data=rows))
    for cells in ("A1:A2", "B1:D1", "A3:A4", "D3:D4", "C5:D5"):
        book["Data"].merge_cells(cells)
    book.save(path)
    found = desk.read(path, study_of(x=None, y=None), 'keep_latest_by = "visit"')
    assert found == {"007": [6, 3], "8": [4, None]}


def test_a_value_far_from_the_table_is_named_before_it_fills_the_memory(desk):
    book = openpyxl.load_workbook(path := workbook(desk, {"XFD1048576": "0%"}, Data=ROWS))
    assert desk.read(path) == RECORDS
    book["Data"]["XFD1048576"] = 1
    book.save(path)
    with pytest.raises(DataError, match="reaches to column XFD and row 1,048,576"):
        desk.check(path)


def test_an_id_that_pandas_keeps_as_the_index_of_a_parquet_file(desk):
    path, frame = desk.folder / "export.parquet", pd.DataFrame({"x": [1, 2]})
    frame.set_axis(["a", "b"]).to_parquet(path)
    assert desk.read(path, study_of(x=None)) == {"a": [1], "b": [2]}
    frame.set_axis(pd.RangeIndex(101, 105, 2, name="patient_id")).to_parquet(path)
    assert desk.read(path, study_of(x=None)) == {"101": [1], "103": [2]}
    pq.write_table(pq.read_table(path)[1:], path)
    assert "patient_id: the export has no such column" in desk.problems(path, study_of(x=None))


def test_a_code_for_missing_is_not_the_latest_visit_nor_an_id(desk):
    frame = pd.DataFrame({"patient_id": [1, 1, 9], "visit": [2, 99, 99], "x": [70, 60, 50]})
    pyreadstat.write_sav(frame, path := desk.folder / "export.sav", missing_ranges={"visit": [99]})
    assert desk.read(path, study_of(x=None), 'keep_latest_by = "visit"') == {"1": [70], "9": [50]}
    pyreadstat.write_sav(frame[1:], path, missing_ranges={"patient_id": [9]})
    assert "there is no id" in desk.problems(path, study_of(x=None))


def test_sas_transport_that_is_not_in_utf8(desk):
    frame = pd.DataFrame({"patient_id": ["Zo~"], "x": [1.0]})
    pyreadstat.write_xport(frame, path := desk.folder / "export.xpt", column_labels={"x": "Iron (~g/dL)"})
    path.write_bytes(path.read_bytes().replace(b"(~g", b"(\xb5g").replace(b"Zo~", b"Zo\xe8"))
    assert desk.read(path, study_of(x=None)) == {"Zoè": [1]}
    assert desk.read(path, study_of(x=None), 'encoding = "latin2"') == {"Zoč": [1]}
    with pytest.raises(DataError, match="the right `encoding`"):
        desk.check(path, study_of(x=None), 'encoding = "utf-8"')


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
