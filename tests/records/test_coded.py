"""FHIR and OMOP become one row a patient: the latest value of each code, in a known unit."""

import gzip
import json
import re
from datetime import date

import pytest

from tests.records.kit import said, study_of

LOINC = "http://loinc.org"
STUDY = study_of(
    gender={"type": "category", "levels": ["female", "male"]},
    age=None,
    weight={"type": "number", "range": [1, 300], "unit": "kg"},
    systolic={"type": "number", "range": [50, 300], "unit": "mmHg"},
)
MAPPING = '[columns.systolic]\ncode = "8480-6"\n[columns.weight]\ncode = "29463-7"\n'
BORN = date.today().year - 40


def patient(own, gender="female"):
    identifier = [{"system": "urn:mrn", "value": f"00{own}"}]
    resource = {"id": own, "gender": gender, "birthDate": f"{BORN}-01-01", "identifier": identifier}
    return {"resourceType": "Patient", **resource}


def measured(code, value, unit, system=LOINC):
    quantity = {"value": value, "code": unit, "system": "http://unitsofmeasure.org"}
    return {"code": {"coding": [{"system": system, "code": code}]}, "valueQuantity": quantity}


def observation(own, when, content, status="final"):
    about = {"subject": {"reference": f"Patient/{own}"}, "effectiveDateTime": when, "status": status}
    return {"resourceType": "Observation", **about, **content}


def lines(resources):
    return "".join(json.dumps(resource) + "\n" for resource in resources)


PATIENTS = [patient("1"), patient("2", "male")]
OBSERVATIONS = [
    observation("1", "2024-03-01T09:00:00Z", measured("29463-7", 71.125, "kg")),
    observation("1", "2024-03-01T10:00:00+02:00", measured("29463-7", 70, "kg")),
    observation("1", "2024-04-01", measured("29463-7", 7, "kg"), "entered-in-error"),
    observation(
        "2", "2023", {"component": [measured("8462-4", 80, "mm[Hg]"), measured("8480-6", 120, "mm[Hg]")]}
    ),
]
EXPECTED = {"1": [0, 40, 71.125, None], "2": [1, 40, None, 120]}


def bulk(desk, *more):
    desk.save(gzip.compress(lines(PATIENTS).encode()), "fhir/Patient.ndjson.gz")
    return desk.save(lines([*OBSERVATIONS, *more]), "fhir/Observation.ndjson").parent


def test_fhir_in_bulk_or_as_a_bundle(desk):
    assert desk.read(bulk(desk), STUDY, MAPPING) == EXPECTED
    assert list(desk.read(bulk(desk), STUDY, 'id = "urn:mrn"\n' + MAPPING)) == ["001", "002"]
    bundle = {"resourceType": "Bundle", "entry": [{"resource": r} for r in [*OBSERVATIONS[::-1], *PATIENTS]]}
    assert desk.read(desk.save(json.dumps(bundle, indent=1), "all.json"), STUDY, MAPPING) == EXPECTED


def test_an_unexpected_unit_is_an_error_until_its_factor_is_given(desk):
    folder = bulk(desk, observation("2", "2024", measured("29463-7", 200, "[lb_av]")))
    message = (
        "Observation.ndjson, column weight, row 5 (1 row): the unit is '[lb_av]', where 'kg' is expected"
    )
    assert message in desk.problems(folder, STUDY, MAPPING)
    found = desk.read(folder, STUDY, MAPPING + 'unit = { kg = 1, "[lb_av]" = 0.5 }')
    assert (found["1"][2], found["2"][2]) == (71.125, 100)


BELOW = {"valueQuantity": {"value": 5, "comparator": "<", "unit": "kg"}}


@pytest.mark.parametrize(
    ("resource", "message"),
    [
        (observation("2", "2024", measured("29463-7", 5, None)), "there is no unit"),
        (
            observation("2", "2024", measured("29463-7", 5, "kg", "urn:local")),
            "is used by 'http://loinc.org'",
        ),
        (observation("2", "01/02/2024", measured("29463-7", 5, "kg")), "row 5 .*a date is not written as"),
        (patient("3") | {"birthDate": "01/02/1980"}, "row 5 .*a date is not written as"),
        (patient("1"), "the id '1' is repeated"),
        ({"id": "x"}, "row 5 .*no valid resourceType"),
    ],
)
def test_fhir_that_could_be_misread_is_refused(desk, resource, message):
    assert re.search(message, desk.problems(bulk(desk, resource), STUDY, MAPPING))


def test_values_of_an_unlisted_patient_are_left_out_with_a_warning(desk):
    report = desk.check(bulk(desk, observation("9", "2024", measured("29463-7", 5, "kg"))), STUDY, MAPPING)
    assert len(report.checked()) == 2
    assert "patients who are not listed, such as '9'" in said(report.warnings)


def response(when, display):
    answer = {"valueCoding": {"code": f"LA{len(display)}", "display": display}}
    items = [{"linkId": "group", "item": [{"linkId": "/mood", "answer": [answer]}]}]
    about = {"subject": {"reference": "Patient/1"}, "authored": when, "status": "completed"}
    return {"resourceType": "QuestionnaireResponse", **about, "item": items}


def test_the_latest_answer_to_a_question_by_its_label(desk):
    study = study_of(mood={"type": "ordinal", "levels": ["Not at all", "Several days"]})
    answers = lines([response("2024-02-01", "Several days"), response("2024-01-01", "Not at all")])
    assert desk.read(desk.save(answers, "answers.ndjson"), study) == {"1": [1]}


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
        ("70,9529", "70,8739", "measurement.csv, column weight, row 3 (1 row): the unit is '8739'"),
        ("3,2,", "3,02,", "column systolic: no value is of a listed patient: one is of '02'"),
    ],
)
def test_omop_that_could_be_misread_is_refused(desk, old, new, message):
    assert message in desk.problems(omop(desk, MEASUREMENT.replace(old, new)), STUDY, MAPPING)
