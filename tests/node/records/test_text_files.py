"""CSV and TSV as people save them: the clean file's records, or a message that names the cause."""

import csv
import gzip
import io
import re
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinhash_protocol.errors import DataError
from platform_node.records.sources import delimited
from tests.node.records.kit import CLEAN, HEADER, RECORDS, quick, said, study_of


@pytest.fixture(autouse=True, params=["as a small file", "as a large file"])
def either_parser(request, monkeypatch):
    """A large file's numbers are parsed directly, which must make no difference."""
    if "large" in request.param:
        monkeypatch.setattr(delimited, "_LARGE", 60)


def zipped(text):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("export.csv", text)
    return content.getvalue()


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode()),
    "zip": zipped(CLEAN),
    "title rows": "Ward 7, age and weight\nExported 2024-01-31\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,,,\n  \n"),
    "capitals": CLEAN.upper().replace("PATIENT_ID", "Patient ID"),
    "spaces": CLEAN.replace(",", " ,\u00a0"),
    "all quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "reordered": each_line(lambda line: ",".join(reversed(line.split(",")))),
    "extra column": each_line(lambda line: '"a, ""b""\nc",' + line),
    "spare delimiter": HEADER + CLEAN.removeprefix(HEADER).replace("\n", ",\n"),
    "ids guarded for Excel": CLEAN.replace("007", '="007"'),
    "units in cells": CLEAN.replace("63", "63 years"),
    "whole numbers with a point": CLEAN.replace("63", "63.0").replace("yes", "1.0"),
    **{f"gap {gap}": CLEAN.replace(",,", f",{gap},") for gap in ("NA", "n/a", "?", ".", "NULL", "#N/A")},
    **{
        f"{yes} and {no}": CLEAN.replace(",yes", f",{yes}").replace(",no", f",{no}")
        for yes, no in [("TRUE", "FALSE"), ("Y", "N"), ("1", "0"), ("Checked", "Unchecked"), ("ja", "nein")]
    },
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_records(desk, form):
    assert desk.read(SAVED[form]) == RECORDS


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("male,no", "male", r"row 3 \(1 row\): the row is too short: 5 fields .* Add the empty"),
        ("101.25", "101,25", r"row 3 \(1 row\): the row is too long.* Put quotes"),
        ("012", "007", r"patient_id, rows 2, 3 \(2 rows\): the id '007' is repeated.*keep_latest_by"),
        ("101.25", '"1,234"', r"weight, row 3 \(1 row\): '1,234' could hold a decimal mark.*decimal ="),
        ("Mild", "Bad", r"pain, row 3 \(1 row\): 'Bad' is not one of the levels 'None'.*codes ="),
        ("45", "450", r"age, row 3 \(1 row\): '?450'? is outside the range 18 to 100 years"),
        ("45", "~50", r"age, row 3 .*'~50' is not a number"),
        ("45", "inf", r"age, row 3 .*is not a number"),
        ("45", "45 months", r"age, row 3 .*is not a number"),
        (",no", ",2", r"smoker, row 3 .*is not yes or no"),
        ("012", "", r"patient_id, row 3 .*there is no id"),
        ("012", "1.23457E+15", r"row 3 .*has lost digits"),
        ("012", "Total", r"row 3 .*is a summary"),
        ("weight", "wieght", r"column weight: the export has no such column \(is it 'wieght'\?\).*from ="),
        ("sex", "Age", r"column age: 2 columns have this name"),
    ],
)
def test_what_is_ambiguous_is_refused_with_row_column_count_and_remedy(desk, old, new, message):
    assert re.search(message, desk.problems(CLEAN.replace(old, new)))


def test_one_pass_finds_every_problem_and_counts_rows_as_a_spreadsheet_does(desk):
    rows = [f"p{number},450,heavy,Mild,male,no\n" for number in range(7)]
    report = desk.check("Title\n" + HEADER + "\nq,1\n" + "".join(rows) + "r,20,70,Mild,other,no\n")
    found = [(problem.column, problem.count, problem.rows[0]) for problem in report.problems]
    assert found == [("", 1, 4), ("age", 7, 5), ("weight", 7, 5), ("sex", 1, 12)]
    assert [column.observed for column in report.coverage] == [1, 1, 8, 7, 8]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        (CLEAN.replace("Mild", '"Mild'), r'in row 3, a quote \("\) opens a field'),
        (CLEAN + '9,30,1,None,male,"y', r'in row 5, a quote \("\) opens a field'),
        (CLEAN.replace(",no", ',"no') + '9,30,1,None,male,"y"\n', r'in row 3, a quote \("\) opens a field'),
        (gzip.compress(CLEAN.encode())[:-12], "damaged, cut short"),
        (CLEAN.encode("utf-16-le").replace(b"\xe9", b"e").replace(b"\xe8", b"e"), 'encoding = "utf-16-le"'),
        (CLEAN.replace("007", "ü7").encode("cp850"), "the right `encoding`"),
    ],
    ids=[
        "empty",
        "open quote",
        "at the end",
        "closed by another",
        "cut short",
        "UTF-16 with no mark",
        "another encoding",
    ],
)
def test_a_broken_file_is_named_with_its_cause(desk, content, message):
    with pytest.raises(DataError, match=f"export.csv cannot be read: .*{message}"):
        desk.check(content)


@pytest.mark.parametrize(
    ("rows", "mapping", "expected"),
    [
        ("a,1.234\nb,5", None, 1.234),
        ("a;1,234\nb;2,5", None, 1.234),
        ("a;1.234\nb;2.5", None, 1.234),
        ("a;1.234,5\nb;2", None, 1234.5),
        ("a;1 234\nb;2", None, 1234),
        ("a;1.234\nb;2", 'decimal = ","', 1234),
        ("a;1,234\nb;2", 'decimal = "."', 1234),
        ("a;1,234\nb;2", 'decimal = ","', 1.234),
        ("a;1.234\nb;2", None, None),
        ("a;1,234\nb;2", None, None),
        ("a;1.234\nb;2,5", None, None),
        ("a\t1,234\nb\t2.5", None, None),
    ],
)
def test_a_mark_before_three_digits_is_read_only_where_its_meaning_is_known(desk, rows, mapping, expected):
    padding = "".join(f"\np{number}{rows[1]}1" for number in range(30))
    content, study = f"patient_id{rows[1]}x\n{rows}{padding}", study_of(x=None)
    if expected is None:
        assert "decimal mark or a thousands separator" in desk.problems(content, study)
    else:
        assert desk.read(content, study, mapping)["a"] == [expected]


def test_what_comes_late_in_a_file_is_read_as_what_comes_early(desk):
    rows = "patient_id,x\n" + "".join(f"{number},1\n" for number in range(3_000))
    found = desk.read(rows + '01,2.5\nx1,"3,5"\n', study_of(x=None))
    assert (found["1"], found["01"], found["x1"]) == ([1], [2.5], [3.5])


def test_a_level_is_never_taken_for_missing(desk):
    study = study_of(
        region={"type": "category", "levels": ["NA", "Unknown", "-"]},
        code={"type": "category", "levels": ["900000000000207008", "900000000000207009"]},
    )
    rows = "a,NA,900000000000207009\nb,unknown,NA\nc,-,900000000000207008\nd,n/a,900000000000207008\n"
    expected = {"a": [0, 1], "b": [1, None], "c": [2, 0], "d": [None, 0]}
    assert desk.read("patient_id,region,code\n" + rows, study) == expected


def test_ids_that_all_went_through_floats_are_whole_again(desk):
    assert list(desk.read("patient_id,x\n1.0,1\n20.0,2\n", study_of(x=None))) == ["1", "20"]
    assert list(desk.read("patient_id,x\n1.0,1\n1.1,2\n", study_of(x=None))) == ["1.0", "1.1"]


def test_out_of_range_may_be_kept_but_never_silently(desk):
    study = study_of(x={"type": "number", "range": [0, 9], "out_of_range": "missing", "missing": ["refused"]})
    report = desk.check("patient_id,x\na,1\nb,16020\nc,Refused\n", study)
    assert report.coverage[0].observed == 2
    assert re.match("column x, row 3 .*16020.*kept as it is", said(report.warnings))


def test_a_few_unlisted_levels_may_be_missing_but_not_another_coding(desk):
    study = study_of(x={"type": "category", "levels": ["a", "b"], "out_of_range": "missing"})
    rows = "patient_id,x\n" + "".join(f"p{number},a\n" for number in range(9))
    assert "'c' is not one of the levels" in said(desk.check(rows + "q,c\n", study).warnings)
    assert "is not one of the levels" in desk.problems(rows.replace(",a", ",1"), study)


@quick
@given(
    st.dictionaries(
        st.from_regex(r"[0-9a-zé][0-9a-z,;\" é-]{0,18}[1-9]", fullmatch=True),
        st.none() | st.decimals(-9_999, 9_999, places=2),
        min_size=1,
        max_size=12,
    ),
    st.sampled_from([",.", ";,", "\t.", "\t,", ";."]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_table_in_any_dialect_reads_back(desk, table, marks, encoding, quoting):
    writer = csv.writer(text := io.StringIO(), delimiter=marks[0], quoting=quoting)
    writer.writerow(["patient_id", "x", "y"])
    writer.writerows([own, "" if x is None else str(x).replace(".", marks[1]), 1] for own, x in table.items())
    expected = {own: [x if x is None else float(x), 1] for own, x in table.items()}
    assert desk.read(text.getvalue().encode(encoding), study_of(x=None, y=None)) == expected


@quick
@given(
    st.integers(0, len(CLEAN)),
    st.integers(0, 9),
    st.binary(max_size=4) | st.sampled_from([b'"', b"\r", b","]),
)
def test_any_damage_gives_records_or_a_message(desk, place, cut, junk):
    content = CLEAN.encode()
    with suppress(DataError):
        report = desk.check(content[:place] + junk + content[place + cut :])
        assert bool(report.problems) == (report.records is None)
