"""OMOP becomes one row a patient. Standard fields count for more than source fields."""

import re

import pandas as pd
import pytest

from tests.node.records.kit import study_of
from tests.node.records.test_fhir import BORN, EXPECTED, MAPPING, STUDY

PERSON = f"person_id,gender_concept_id,year_of_birth,month_of_birth,day_of_birth\n1,8532,{BORN},1,1\n"
MEASUREMENT = """\
measurement_id,person_id,measurement_concept_id,measurement_date,value_as_number,unit_concept_id,\
measurement_source_value,operator_concept_id
1,1,3025315,2024-03-01,71.125,9529,29463-7,
2,1,3025315,2023-03-01,70,9529,29463-7,
3,2,3004249,2023-03-01,120,8876,8480-6,0
"""


def omop(desk, measurement=MEASUREMENT):
    desk.save(f"{PERSON}2,8507,{BORN},1,1\n", "omop/PERSON.csv")
    return desk.save(measurement, "omop/measurement.csv").parent


def test_omop_by_source_value_or_by_concept(desk):
    assert desk.read(omop(desk), STUDY, MAPPING) == EXPECTED
    by_concept = MAPPING.replace('"8480-6"', "3004249").replace('"29463-7"', "[3025315, 1]")
    assert desk.read(omop(desk), STUDY, by_concept) == EXPECTED
    through_floats = re.sub(r"(?m)^(\d),(\d),(\d+)", r"\1.0,\2.0,\3.0", MEASUREMENT)
    assert desk.read(omop(desk, through_floats), STUDY, by_concept) == EXPECTED


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("70,9529", "70,8739", "measurement.csv, column weight, row 3 (1 row): the unit is '[lb_us]'"),
        ("3,2,", "3,02,", "column systolic: no value is of a listed patient: one is of '02'"),
    ],
)
def test_omop_that_could_be_misread_is_refused(desk, old, new, message):
    assert message in desk.problems(omop(desk, MEASUREMENT.replace(old, new)), STUDY, MAPPING)


X = study_of(x={"type": "number", "range": [0, 10_000], "unit": "g/L"})


def rows(desk, *measurements):
    """Measurements of x in person 1, and one in person 2."""
    usual = {"person_id": 1, "measurement_concept_id": 7, "measurement_date": "2024-01-01"}
    second = {"person_id": 2, "value_as_number": 1, "unit_concept_id": 8636}
    table = pd.DataFrame([usual | own for own in (*measurements, second)], dtype=object)
    return omop(desk, table.to_csv(index=False))


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"value_as_number": 13.5, "unit_concept_id": 8713, "unit_source_value": "g/L"}, 135),
        ({"value_as_number": 13.5, "unit_concept_id": 0, "unit_source_value": "g/dL"}, 135),
        ({"value_as_number": 13.5, "unit_concept_id": 55, "unit_source_value": "g/L"}, 27),
        ({"value_as_number": 13.5, "unit_concept_id": 8636, "value_as_concept_id": 9191}, 13.5),
        ({"value_as_string": "13.5", "unit_concept_id": 8713}, 135),
        ({"value_as_number": 1, "unit_concept_id": 8713, "operator_concept_id": 4171756}, 5),
        ({"value_as_number": 1, "unit_concept_id": 8713, "operator_concept_id": 4172703}, 10),
        ({"value_as_number": 1, "unit_concept_id": 8713, "value_source_value": "<1"}, 5),
        ({"value_source_value": "<1", "unit_source_value": "g/dL", "unit_concept_id": 8636}, 5),
        ({"value_source_value": "-5", "unit_concept_id": 8636}, None),
        ({"value_source_value": "900 g/L"}, None),
    ],
)
def test_units_and_operators_on_every_path(desk, row, expected):
    mapping = '[columns.x]\ncode = 7\nunit = { "g/L" = 1, "g/dL" = 10, 55 = 2 }'
    assert desk.read(rows(desk, row), X, mapping)["1"] == [expected]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"value_as_concept_id": 9191}, "'Positive' is not a number"),
        ({"value_as_concept_id": 4321, "value_source_value": "3"}, "'code 4321' is not a number"),
        ({"value_as_string": "13.5", "unit_concept_id": 8713}, "the unit is 'g/dL'"),
        ({"value_as_number": 1, "unit_concept_id": 55, "unit_source_value": "g/L"}, "the unit is '55'"),
        ({"value_as_number": 1, "unit_concept_id": 8636, "operator_concept_id": 9}, "'operator 9 1' is not"),
    ],
)
def test_codes_and_unknown_units_are_not_measurements(desk, row, message):
    assert message in desk.problems(rows(desk, row), X, "[columns.x]\ncode = 7")


@pytest.mark.parametrize(
    ("early", "late", "form"),
    [
        (("02/01/2024", "02/01/2024 11:00"), ("01/02/2024", "01/02/2024 10:00"), "%d/%m/%Y"),
        (("02/01/2024", "2024-01-02 09:00"), ("02/01/2024", "2024-01-02 10:00"), "%d/%m/%Y"),
        ((20240102, "2024-01-02 09:00"), (20240103, None), ""),
        ((20240102, None), (None, "2024-01-03T09:00:00"), ""),
        (("2024-01-02", "2024-01-02 09:00"), ("2024-01-03", "1900-01-01 00:00"), ""),
        (("2024-01-02", None, "9:30"), ("2024-01-02", None, "10:15"), ""),
        (("31DEC2023", "31DEC2023:23:00:00"), ("02JAN2024", None), ""),
        ((23000, 1987236000), (23001, None), ""),
    ],
)
def test_every_form_of_date(desk, early, late, form):
    names = ("measurement_date", "measurement_datetime", "measurement_time")
    both = [
        dict(zip(names, when, strict=False), value_as_number=value, unit_concept_id=8636, person_id=person)
        for person, value, when in [(1, 2, late), (1, 1, early), (2, 1, early), (2, 2, late)]
    ]
    table = pd.DataFrame(both, dtype=object).assign(measurement_concept_id=7, measurement_id=range(4))
    mapping = f'date_format = "{form}"\n' * bool(form) + "[columns.x]\ncode = 7"
    assert desk.read(omop(desk, table.to_csv(index=False)), X, mapping) == {"1": [2], "2": [2]}


def test_the_concept_and_death_tables_and_a_table_in_parts(desk):
    desk.save("concept_id\tconcept_name\tvocabulary_id\tconcept_code\n44\tFormer\tX\tF\n", "omop/CONCEPT.csv")
    desk.save(f"person_id,death_date\n2,{BORN + 30}-06-01\n", "omop/DEATH.csv")
    header = "person_id,observation_concept_id,observation_date,value_as_concept_id,value_source_value\n"
    desk.save(header + "1,7,2024-01-01,44,Never\n", "omop/observation_1.csv")
    desk.save(header + "2,7,2024-01-01,0,Never\n", "omop/observation_2.csv")
    study = study_of(
        x={"type": "category", "levels": ["Never", "Former"]}, age=None, deceased={"type": "boolean"}
    )
    assert desk.read(omop(desk), study, "[columns.x]\ncode = 7") == {"1": [1, 40, 0], "2": [0, 30, 1]}


def test_a_source_value_for_two_concepts_is_refused(desk):
    folder = omop(desk, MEASUREMENT + "4,2,3012888,2023-03-01,80,8876,8480-6,0\n")
    assert "stands for the concepts '3004249', '3012888'" in desk.problems(folder, STUDY, MAPPING)


def test_numbers_that_may_hold_a_thousands_point_are_refused(desk):
    folder = omop(desk, MEASUREMENT.replace(",", ";"))
    desk.save(PERSON.replace(",", ";").replace(str(BORN), "1.970"), "omop/PERSON.csv")
    problems = desk.problems(folder, STUDY, MAPPING + "unit = { kg = 2 }")
    assert "'born 1.97-01-01' is not" in problems
    assert "'71.125 (times 2)' is not" in problems
