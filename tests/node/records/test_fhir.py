"""FHIR becomes one row a patient: the latest value of each code, in a known unit."""

import gzip
import json
import re
from datetime import date

import pytest

from tests.node.records.kit import rows_of, said, study_of

LOINC, SNOMED = "http://loinc.org", "http://snomed.info/sct"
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
        (patient("1", "male"), "id is repeated with other content"),
        (observation("2", "2024", measured("29463-7", 5, "kg"), "void"), "no valid status"),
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


WEIGHT = study_of(weight={"type": "number", "range": [0, 300], "unit": "kg"})


def weighed(own, when, kg, **more):
    return observation(own, when, measured("weight", kg, "kg")) | more


def bundle(kind, *entries, **more):
    entries = [entry if "resourceType" not in entry else {"resource": entry} for entry in entries]
    return {"resourceType": "Bundle", "type": kind, "entry": entries, **more}


def checked(desk, resources, study=WEIGHT, mapping=None):
    """The first column by id, and the warnings. The order of the resources must not matter."""
    reports = [
        desk.check(desk.save(lines(order), "all.ndjson"), study, mapping)
        for order in (resources, resources[::-1])
    ]
    assert rows_of(reports[0]) == rows_of(reports[1])
    return {own: row[0] for own, row in rows_of(reports[0]).items()}, said(reports[0].warnings)


OLD = weighed("1", "2024-05-01", 170, id="w", meta={"versionId": "9", "lastUpdated": "2024-05-02T00:00:00Z"})
DELETION = {"request": {"method": "DELETE", "url": "Observation/w"}}
MODIFIER = {"modifierExtension": [{"url": "urn:goal", "valueBoolean": True}]}


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ([OLD, OLD], 170),
        ([OLD, weighed("1", "2024-04-01", 70, id="w", meta={"versionId": "10"})], 70),
        ([OLD, weighed("1", "2024-04-01", 70, id="w", meta={"lastUpdated": "2024-06-01T00:00:00Z"})], 70),
        ([OLD, OLD | {"status": "entered-in-error", "meta": {"versionId": "10"}}], 60),
        ([OLD, weighed("2", "2020", 170, id="w", meta={"versionId": "10"})], 60),
        ([OLD, bundle("transaction", DELETION)], 60),
        ([bundle("history", DELETION, OLD)], 60),
        ([bundle("history", OLD, DELETION)], 170),
        ([OLD | {"status": "registered"}], 60),
        ([OLD | {"status": "preliminary"}, weighed("1", "2024-05-01", 70, id="a")], 70),
        ([OLD | {"focus": [{"reference": "Patient/2"}]}], 60),
        ([OLD | {"focus": [{"reference": "Patient/1"}]}], 170),
        ([OLD | MODIFIER], 60),
        ([OLD | {"implicitRules": "urn:rules"}], 60),
        ([observation("1", "2025", {"component": [measured("weight", 5, "kg") | MODIFIER]})], 60),
        ([OLD | {"subject": {"reference": "Group/1"}}], 60),
        ([OLD | {"subject": {"identifier": {"system": "urn:mrn", "value": "001"}}}], 170),
        ([OLD | {"subject": {"reference": "Patient?identifier=urn:mrn%7C001"}}], 170),
        ([OLD | {"subject": {"reference": "https://a.example/fhir/Patient/1/_history/2"}}], 170),
        ([{"resourceType": "DiagnosticReport", "status": "final", "contained": [OLD]}], 170),
        ([{"resourceType": "DiagnosticReport", "status": "cancelled", "contained": [OLD]}], 60),
        ([weighed("1", "2024-03-01T23:00:00-05:00", 71), weighed("1", "2024-03-02", 72)], 72),
        ([weighed("1", "2024-03-02T01:00:00+09:00", 71), weighed("1", "2024-03-02", 72)], 71),
        ([weighed("1", None, 73, effectiveTiming={"event": ["2024-01-01", "2020-01-01"]})], 73),
        ([PATIENTS[0], {"resourceType": "Person", "id": "1"}, {"resourceType": "OperationOutcome"}], 60),
    ],
)
def test_only_what_currently_holds_of_the_patient_counts(desk, resources, expected):
    assert checked(desk, [*PATIENTS, weighed("1", "2023-01-01", 60), *resources])[0]["1"] == expected


def test_a_column_whose_only_value_was_withdrawn_is_empty_not_absent(desk):
    study = study_of(weight=None, age=None)
    assert checked(desk, [*PATIENTS, OLD | {"status": "entered-in-error"}], study)[0] == {
        "1": None,
        "2": None,
    }


def test_what_is_unsure_or_left_out_is_told(desk):
    page = bundle("searchset", weighed("2", "2024", 9) | MODIFIER, link=[{"relation": "next", "url": "2"}])
    found, warned = checked(desk, [*PATIENTS, weighed("1", "2024", 71), weighed("1", "2024-03-02", 72), page])
    assert found == {"1": 72, "2": None}
    assert all(words in warned for words in ("same latest time", "modifier extension", "last page"))


def test_a_patient_of_another_server_is_somebody_else(desk):
    here = bundle("collection", {"fullUrl": "https://a.example/Patient/1", "resource": patient("1")})
    theirs = weighed("1", "2025", 9, subject={"reference": "https://b.example/Patient/1"})
    assert checked(desk, [here, OLD, theirs])[0] == {"1": 170}
    there = json.loads(json.dumps(here).replace("a.example", "b.example"))
    assert "two servers" in desk.problems(desk.save(lines([here, there, OLD]), "all.ndjson"), WEIGHT)


def link(kind, other):
    return {"link": [{"type": kind, "other": {"reference": f"Patient/{other}"}}]}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (link("replaced-by", 2) | {"active": False}, {}, {"2": 170}),
        ({}, link("replaces", 1), {"2": 170}),
        (link("refer", 2), {}, {"2": 170}),
        (link("seealso", 2), {}, {"1": 170, "2": 80}),
        (link("replaced-by", 9), {}, {"2": 80}),
        ({"active": False}, {}, {"2": 80}),
        ({"active": False, "deceasedBoolean": True}, {}, {"1": 170, "2": 80}),
        (MODIFIER, {}, {"2": 80}),
    ],
)
def test_links_between_patients_and_closed_records(desk, first, second, expected):
    resources = [patient("1") | first, patient("2") | second, OLD, weighed("2", "2020", 80)]
    assert checked(desk, resources)[0] == expected


def test_inactive_patients_can_be_asked_for_and_an_old_identifier_gives_way(desk):
    identifiers = [{"system": "urn:mrn", "value": "0", "use": "old"}, {"system": "urn:mrn", "value": "7"}]
    resources = [patient("1") | {"active": False, "identifier": identifiers}, OLD]
    mapping = 'id = "urn:mrn"\nwhere = { active = [true, false] }'
    assert checked(desk, resources, mapping=mapping)[0] == {"7": 170}


def test_age_with_partial_dates_and_deaths(desk):
    resources = [
        patient("1") | {"birthDate": "1950-03-01", "deceasedDateTime": "2020"},
        patient("2") | {"deceasedBoolean": True},
        patient("3") | {"birthDate": str(date.today().year)},
    ]
    assert checked(desk, resources, study_of(age=None))[0] == {"1": 70, "2": None, "3": 0}


def concept(own, *codings):
    codings = [dict(zip(("system", "code", "display"), coding, strict=False)) for coding in codings]
    return observation(
        own, "2024", {"code": {"coding": [{"code": "x"}]}, "valueCodeableConcept": {"coding": codings}}
    )


@pytest.mark.parametrize("levels", [["never", "current"], ["N", "C"], [266919005, 77176002]])
def test_a_result_is_known_by_any_of_its_codings(desk, levels):
    never = [("urn:local", "N"), (SNOMED, "266919005", "Never")]
    current = [(SNOMED, "77176002"), ("urn:local", "C", "Current")]
    unknown = ("http://terminology.hl7.org/CodeSystem/v3-NullFlavor", "ASKU")
    resources = [concept("1", *never), concept("2", *current), concept("3", unknown)]
    study = study_of(x={"type": "category", "levels": levels})
    assert checked(desk, resources, study)[0] == {"1": 0, "2": 1, "3": None}


def test_one_code_in_two_systems_has_two_meanings(desk):
    resources = [concept("1", ("urn:a", "1", "Yes")), concept("2", ("urn:b", "1", "No"))]
    assert checked(desk, resources, study_of(x={"type": "boolean"}))[0] == {"1": 1, "2": 0}


@pytest.mark.parametrize("coding", [(SNOMED, "1234"), (SNOMED, "1234", "Haemolysed"), (SNOMED, "1234", "12")])
def test_a_code_is_a_number_only_if_the_mapping_file_gives_one(desk, coding):
    path = desk.save(lines([concept("1", coding)]), "all.ndjson")
    assert "is not a number" in desk.problems(path, study_of(x=None))
    assert desk.read(path, study_of(x=None), "[columns.x]\ncodes = { 1234 = 3 }") == {"1": [3]}


def test_bounds_are_converted_and_codes_for_missing_are_not(desk):
    below = observation("1", "2024", measured("weight", 10, "lb"))
    below["valueQuantity"]["comparator"] = "<"
    resources = [below, observation("2", "2024", measured("weight", 99, "lb"))]
    mapping = "[columns.weight]\nunit = { lb = 0.5 }\nmissing = [99]"
    assert checked(desk, resources, mapping=mapping)[0] == {"1": 2.5, "2": None}
    bare = observation("2", "2025", {"code": below["code"], "valueInteger": 150})
    assert "there is no unit" in desk.problems(desk.save(lines([below, bare]), "all.ndjson"), WEIGHT, mapping)
