"""Output files open correctly in Excel, and text in them cannot become a formula."""

import csv
import io
import stat

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinhash.api import output
from kinhash.api.output import write_table
from kinhash_protocol.errors import KinhashError
from tests.node.records.kit import quick, study_of

FORMULAS = [
    "=1+1",
    "+a1",
    "-2+3",
    "@sum(a1)",
    " =1",
    "a;=1",
    "\uff1d1",
    "{=1}",
    "<r>&</r>",
    "http://a.example",
]


@pytest.mark.parametrize("suffix", output.SUFFIXES)
def test_a_table_reads_back_as_it_was_written(desk, suffix):
    ids, levels = ["007", "=1+1", "12345678901234567890"], ["-", "@home", 'é, "b"']
    table = pd.DataFrame(
        {"=x": [-1.5, None, 1.234], "level": pd.Categorical(levels), "flag": pd.array([True, False, None])},
        pd.Index(ids, name="patient_id"),
    )
    write_table(table, path := desk.folder / f"out{suffix}")
    study = study_of(**{"=x": None}, level={"type": "category", "levels": levels}, flag={"type": "boolean"})
    assert desk.read(path, study) == dict(
        zip(ids, [[-1.5, 0, 1], [None, 1, 0], [1.234, 2, None]], strict=True)
    )
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_csv_has_the_mark_that_excel_needs_and_plain_numbers(desk):
    table = pd.DataFrame({"é": [-1.5, 12345678901.0], "mixed": [True, 2.0], "text": ["-3", "=1"]})
    write_table(table, path := desk.folder / "out.csv")
    assert path.read_bytes() == "é,mixed,text\r\n-1.5,true,-3\r\n12345678901,2,'=1\r\n".encode("utf-8-sig")


@quick
@given(st.lists(st.sampled_from(FORMULAS) | st.text("=+-@ ;,\t\r\n\"'a", max_size=5), min_size=1, max_size=4))
def test_no_cell_starts_a_formula_whichever_delimiter_excel_expects(desk, texts):
    write_table(pd.DataFrame({"n": 1, texts[0]: texts}), path := desk.folder / "out.csv")
    content = path.read_bytes().decode("utf-8-sig")
    assert len(list(csv.reader(io.StringIO(content, newline="")))) == len(texts) + 1
    for delimiter in ",;":
        for row in csv.reader(io.StringIO(content, newline=""), delimiter=delimiter):
            assert not any(cell.lstrip().startswith(tuple("=+-@\uff1d")) for cell in row)


def test_text_in_a_workbook_stays_text(desk):
    write_table(pd.DataFrame({"=a": FORMULAS}), path := desk.folder / "out.xlsx")
    cells = [row[0] for row in openpyxl.load_workbook(path).active.rows]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in ["=a", *FORMULAS]]


def test_a_refused_table_leaves_the_old_file(desk, monkeypatch):
    monkeypatch.setattr(output, "_SHEET_ROWS", 3)
    old, table = desk.save("old", "out.xlsx"), pd.DataFrame({"x": range(3)})
    for name, message in [
        ("out.xlsx", "Write a .csv"),
        ("out.doc", "end its name"),
        ("a/b.csv", "no folder"),
    ]:
        with pytest.raises(KinhashError, match=message):
            write_table(table, desk.folder / name)
    assert list(desk.folder.iterdir()) == [old]
    assert old.read_text() == "old"
