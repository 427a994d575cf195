"""The mapping file, key by key, and the warnings that tell a steward to write one."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest

from kinhash_protocol.errors import DataError, StudyError
from kinhash_protocol.study import Study
from platform_node.maths.cells import dense
from tests.node.records.kit import CLEAN, HEADER, RECORDS, said, study_of

CHOLESTEROL = {"type": "number", "range": [50, 700], "unit": "mg/dL"}
X = study_of(x=None)


def test_names_units_codes_and_absent_columns(desk):
    study = study_of(cholesterol=CHOLESTEROL, disease={"type": "boolean"}, thal=None, celsius=None)
    mapping = """
        id = "MRN"
        absent = ["thal"]
        missing = [-9]
        [columns.cholesterol]
        from = "CHOL_MMOL"
        factor = 40
        missing = [0]
        [columns.disease]
        from = "num"
        codes = { 0 = false, 1 = true, 2 = true, 3.5 = true }
        [columns.celsius]
        from = "kelvin"
        offset = -273
    """
    export = "MRN,CHOL_MMOL,num,kelvin\na,5.5,0,310\nb,0.0,2.0,-9\nc,4,3.5,\n"
    expected = {"a": [220, 0, None, 37], "b": [None, 1, None, None], "c": [160, 1, None, None]}
    assert desk.read(export, study, mapping) == expected
    assert "'3' is not among the mapping file's codes" in desk.problems(export + "d,5,3,\n", study, mapping)


def test_a_site_s_own_numbers_never_pass_for_the_study_s(desk):
    study = study_of(x={"type": "ordinal", "levels": [1, 2, 3]})
    mapping = "[columns.x]\ncodes = { 0 = 1, 1 = 2 }"
    assert desk.read("patient_id,x\na,0\nb,1\n", study, mapping) == {"a": [0], "b": [1]}
    assert "not among the mapping file's codes" in desk.problems("patient_id,x\na,2\n", study, mapping)


@pytest.mark.parametrize("name", ["va.csv", "va.csv.gz"])
def test_the_file_beside_an_export_is_found(desk, name):
    content = CLEAN.removeprefix(HEADER).encode("cp850")
    desk.save(f'encoding = "cp850"\nheader = {HEADER.strip().split(",")}', "va.map.toml")
    assert desk.read(desk.save(gzip.compress(content) if "gz" in name else content, name)) == RECORDS


def test_where_chooses_rows_before_they_are_checked(desk):
    export = "patient_id,x,ward\na,1,ICU\na,junk,day\nb,2,er\n"
    assert desk.read(export, X, 'where = { ward = ["icu", "ER"] }') == {"a": [1], "b": [2]}
    assert "column wart: the export has no such" in desk.problems(export, X, 'where = { wart = "icu" }')


@pytest.mark.parametrize(
    ("early", "late", "form"),
    [
        ("2023-12-31", "2024-01-02", ""),
        ("2024-01-01T10:00+02:00", "2024-01-01T09:00Z", ""),
        ("31.12.2023", "2.1.2024", ""),
        ("31/01/2024", "01/02/2024", ""),
        ("1/31/2024 11:00 AM", "1/31/2024 1:00 PM", ""),
        ("31 Dec 2023 10:00:00", "2 Jan 2024 09:00:00", ""),
        ("31DEC2023", "02JAN2024", ""),
        ("31DEC2023:23:00:00", '"January 2, 2024 1:00 PM"', ""),
        ("2024/1/31", "2024/2/1 9:05", ""),
        ("31-JAN-2024 10.30.00.000000 AM", "31-JAN-2024 01.30.00.000000 PM", ""),
        ("Dec 2023", "Jan 2024", ""),
        ("2024-01-31 10:00:00 CET", "2024-01-31 11:00:00 CET", ""),
        ("02/01/2024 23:00", "01/02/2024", "%d/%m/%Y"),
        ("02/01/2024", "01/02/2024 08:00", "%d/%m/%Y %H:%M"),
        ("02/01/2024", "2024-01-03", "%d/%m/%Y"),
        ("31-DEC-23", "02-JAN-24 10:00", "%d-%b-%y"),
        ("9", "10", ""),
        ("20231231", "20240102", ""),
        ("02/01/2024", "01/02/2024", "%d/%m/%Y"),
        ("31012024", "1022024", "%d%m%Y"),
    ],
)
def test_the_latest_row_is_kept_wherever_it_stands(desk, early, late, form):
    export = f"patient_id,x,seen\na,1,{early}\nb,4,{late}\na,2,{late}\nb,3,{early}\nc,5,\n"
    mapping = 'keep_latest_by = "seen"\n' + f'date_format = "{form}"' * bool(form)
    assert desk.read(export, X, mapping) == {"a": [2], "b": [4], "c": [5]}


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("02/01/2024", "01/02/2024", "day or the month first.*date_format"),
        ("31012024", "01022024", 'year last.*date_format = "%d%m%Y"'),
        ("31/01/24", "01/02/24", "is not a date"),
        ("31/01/2024", "01/31/2024", "is not a date"),
        ("2024-01-01", "", "this row has no date"),
        ("2024-01-01", "2024-01-01", "does not tell which is the latest"),
    ],
)
def test_an_unclear_latest_row_is_refused(desk, first, second, message):
    export = f"patient_id,x,seen\na,1,{first}\na,2,{second}\n"
    assert re.search(message, desk.problems(export, X, 'keep_latest_by = "seen"'))


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ("absnet = []", "unknown key 'absnet'; did you mean 'absent'"),
        ("[columns.wieght]\nfactor = 2", "no column 'wieght'. Did you mean 'weight'"),
        ("[columns.sex]\nfactor = 2", "factor and offset are for numbers"),
        ("[columns.age]\nfactor = 0", "factor cannot be 0"),
        ('[columns.sex]\ncodes = { 1 = "man" }', "'man' is not one of the levels"),
        ('[columns.sex]\ncodes = { 1 = "male" }\nmissing = [1.0]', "given twice"),
        ('absent = ["age"]\n[columns.age]\nfactor = 2', "listed as absent and also"),
        ('encoding = "klingon"', "encoding: is not the name of an encoding"),
        ('id = " "', "id: must not be empty"),
        ("id = MRN", "not valid TOML"),
    ],
)
def test_a_bad_mapping_file_names_the_place_and_the_cause(desk, mapping, message):
    with pytest.raises(StudyError, match=f"site.toml.*{message}"):
        desk.check(CLEAN, mapping=mapping)


@pytest.mark.parametrize("mapping", ['sql = "select 1"', "[columns.weight]\nunit = { lb = 0.45 }"])
def test_a_setting_that_cannot_apply_is_not_skipped(desk, mapping):
    with pytest.raises(DataError, match="in the mapping file"):
        desk.check(CLEAN, mapping=mapping)


def cholesterol_check(desk, values, mapping=None, **changes):
    table = pd.DataFrame({"patient_id": range(len(values)), "chol": np.round(values, 2), "x": 0.5})
    report = desk.check(table, study_of(chol=CHOLESTEROL | changes, x=None), mapping)
    return said([*report.problems, *report.warnings])


@pytest.mark.parametrize("ends", [[50, 700], [0, 700]])
def test_a_likely_wrong_unit_or_missing_code_is_noticed_with_the_setting_that_mends_it(desk, ends):
    real = np.random.default_rng(0).normal(220, 40, 200)
    assert not cholesterol_check(desk, real, range=ends)
    assert "in mmol/L, put factor = 38.67" in cholesterol_check(desk, real / 38.67, range=ends)
    assert not cholesterol_check(desk, real / 38.67, "[columns.chol]\nfactor = 38.67", range=ends)
    for values in (np.r_[real, np.zeros(30)], np.zeros(123)):
        assert "put missing = [0] under [columns.chol]" in cholesterol_check(desk, values, range=ends)
    assert not cholesterol_check(desk, np.r_[real, 0, 0], "[columns.chol]\nmissing = [0]", range=ends)


def test_a_real_zero_is_not_suspected(desk):
    assert not cholesterol_check(desk, np.random.default_rng(0).poisson(2, 300), range=[0, 60])


def test_a_value_where_a_column_does_not_apply_is_noticed(desk):
    sex = {"type": "category", "levels": ["f", "m"]}
    study = study_of(sex=sex, pregnant={"type": "boolean", "applies_if": {"sex": "f"}})
    report = desk.check("patient_id,sex,pregnant\na,m,no\nb,m,yes\nc,f,yes\n", study)
    assert "1 of the records have a value though sex is not 'f'" in said(report.warnings)


def test_items_come_as_rows_of_id_item_and_value(desk):
    items = {"item": "film", "value": "stars", "names": [10, "b"], "type": "number", "range": [1, 5]}
    study = Study.from_mapping({"name": "s", "id": "user", "items": items}, "test")
    export = "user,film,stars\n02,B,3.5\n1,10.0,5\n02,10,\n1,b,1\n"
    records = desk.check(export, study).checked()
    assert records.ids.tolist() == [b"02", b"1"]
    np.testing.assert_array_equal(dense(records.cells), [[np.nan, 3.5], [5, 1]])
    assert "the id '1' is repeated with the same item" in desk.problems(export + "1,b,2\n", study)
    assert "the study has no item 'c'" in desk.problems(export + "02,c,2\n", study)
    for mapping, first in [('other_items = "skip"', np.nan), ("[columns.film]\ncodes = { c = 10 }", 2)]:
        cells = desk.check(export.replace("02,10,", "02,c,2"), study, mapping).checked().cells
        np.testing.assert_array_equal(dense(cells)[0], [first, 3.5])
