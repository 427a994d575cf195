"""`study init` and `study check`: a draft fits its own export, and holds no patient's data."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import datasets
from kinhash.cli import app
from kinhash_protocol.errors import DataError, KinhashError
from platform_node.records.drafting.exports import draft_study
from platform_node.records.reading import check_records
from tests.kit import SPORT, make_people, needs_public_data
from tests.node.records import test_fhir as coded
from tests.node.records import test_omop
from tests.node.records.kit import quick, said
from tests.node.records.test_surveys import DICTIONARY, EVENTS


def drafted(desk, table, mapping=None, **options):
    """The draft, and the check of its own export against it."""
    path = desk.save(table if isinstance(table, str) else table.to_csv(index=False))
    mapping = mapping and desk.save(mapping, "site.toml")
    draft = draft_study(path, "id", mapping, **options)
    return draft, check_records(draft.study(), path, mapping)


def test_types_levels_and_their_order(desk):
    random = np.random.default_rng(0)
    codes = {"score": random.integers(1, 6, 400), "race": random.integers(1, 6, 400)}
    draft, report = drafted(desk, make_people("north", 400).assign(**codes))
    columns = draft.study().columns
    kinds = ["number"] * 3 + ["ordinal", "category", "boolean", "boolean", "ordinal", "category"]
    assert [column.type for column in columns.values()] == kinds
    assert list(columns["sport"].levels) == SPORT
    assert not report.problems and not report.warnings
    assert not check_records(draft.study(), make_people("south", 3_000).assign(score=1, race=1)).problems


def test_a_draft_holds_no_patient_s_data(desk):
    people = make_people("north", 300, gaps=0).assign(
        surname=["Quixote", "Zebedee"] * 150,
        remark=[f"xyzzy {number}" for number in range(300)],
        admitted="2024-03-17",
        insurance=range(731_000_000, 731_000_300),
        disease=["Kuru"] * 2 + ["Asthma", "Gout"] * 149,
    )
    people.loc[0, ["height", "weight"]] = 16_020, 31.7
    draft, report = drafted(desk, people)
    for secret in ("north-0", "Quixote", "xyzzy", "2024", "731", "Kuru", "1602", "31.7"):
        assert secret not in draft.text()
    assert list(draft.left_out) == ["surname", "remark", "admitted", "insurance"]
    assert all(f"#   {name}: " in draft.text() for name in draft.left_out)
    assert "'Kuru'" in said(draft.notes) and "'height' are outside the drafted range" in said(draft.notes)
    assert not report.problems
    low, high = draft.study().columns["height"].range
    assert low % 10 == high % 10 == 0 and high < 400

    people.loc[0, "height"] = 99_999  # the range does not follow one patient
    assert drafted(desk, people)[0].text() == draft.text()


def test_a_small_export_leaves_room_for_other_hospitals(desk):
    systolic = np.random.default_rng(0).normal(120, 8, 28).round()
    low, high = drafted(desk, pd.DataFrame({"id": range(28), "x": systolic}))[0].study().columns["x"].range
    assert 0 < low <= 70 and 190 <= high <= 300


def test_a_likely_code_for_missing_is_drafted_as_one(desk):
    values = [*np.random.default_rng(0).normal(240, 40, 150).round(), *[0] * 40, *["refused"] * 10]
    draft, report = drafted(desk, pd.DataFrame({"id": range(200), "chol": values}))
    assert draft.study().columns["chol"].missing == (0, "refused")
    assert report.coverage[0].observed == 150


def test_a_column_with_a_bad_value_is_left_out_and_its_row_named(desk):
    people = make_people("north").astype({"age": object})
    people.loc[3, "age"] = "about 70"
    draft, report = drafted(desk, people)
    assert "column age, row 5 (1 row): 'about 70' is not a number" in said(draft.notes)
    assert "about 70" not in draft.text() and "age" in draft.left_out and not report.problems


def test_a_draft_is_in_the_terms_of_the_mapping_file(desk):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"MRN": range(200), "CHOL": random.normal(5.5, 1, 200).round(1), "num": [0, 1, 2, 3] * 50}
    )
    table.loc[0, "CHOL"] = 77
    mapping = """
        id = "MRN"
        columns.cholesterol = { from = "CHOL", factor = 38.67, missing = [77] }
        columns.disease = { from = "num", codes = { 0 = false, 1 = true, 2 = true, 3 = true } }
    """
    draft, report = drafted(desk, table, mapping)
    columns = draft.study().columns
    assert (draft.id, list(columns), columns["disease"].type) == ("id", ["cholesterol", "disease"], "boolean")
    assert 300 < columns["cholesterol"].range[1] < 700
    assert not report.problems and not report.warnings and not draft.notes


def test_rows_are_numbered_only_where_nothing_could_be_an_id(desk):
    people = make_people("north")
    draft, report = drafted(desk, people.drop(columns="id"))
    assert "number_rows = true" in draft.text() and report.checked().ids[-1] == b"150"
    with pytest.raises(DataError, match=r"no single column 'id'.*'code'.*--number-rows"):
        drafted(desk, people.rename(columns={"id": "code"}))
    assert drafted(desk, people.rename(columns={"id": "code"}), number_rows=True)[0].number_rows
    with pytest.raises(DataError, match="may have no header row"):
        draft_study(desk.save(people.drop(columns="id").to_csv(index=False, header=False)))


def test_a_patient_s_row_is_never_taken_for_the_header(desk):
    with pytest.raises(DataError, match="may have no header row"):
        draft_study(desk.save(make_people("north").to_csv(index=False, header=False)), "north-0000")


def test_redcap_events_that_conflict_get_one_note(desk):
    export = EVENTS.replace("patient_id", "id").replace("weight", "weight,pulse")
    rows = export.splitlines()
    export = "\n".join([rows[0], *(f"{row},{60 + number}" for number, row in enumerate(rows[1:]))])
    draft, report = drafted(desk, export)
    assert not report.problems and len(draft.notes) == 1
    assert "keep_latest_by" in draft.notes[0] and "Likewise 'pulse'" in draft.notes[0]
    draft, report = drafted(desk, export, 'keep_latest_by = "redcap_event_name"')
    assert not report.problems and list(draft.columns) == ["sex", "weight", "pulse"]


def test_rows_of_id_item_and_value(desk):
    rows = [(own, item, 1 + (own + item) % 5) for own in range(30) for item in (7, 8, 9)] + [(0, 4711, 1)]
    draft, report = drafted(desk, pd.DataFrame(rows, columns=["id", "film", "stars"]))
    assert (draft.study().items.names, draft.study().items.levels) == (("7", "8", "9"), (1, 2, 3, 4, 5))
    assert "4711" not in draft.text() and len(report.checked().cells.values) == 90


def test_a_redcap_dictionary(desk):
    draft = draft_study(desk.save(DICTIONARY))
    columns = draft.study().columns
    assert list(columns) == ["sex", "weight", "pain", "pregnant", "drugs___1", "drugs___b"]
    assert (columns["weight"].range, columns["weight"].label) == ((30, 200), "Weight (kg)")
    assert (columns["pain"].levels, columns["pregnant"].applies_if) == ((1, 2, 3), {"sex": (0,)})
    assert list(draft.left_out) == ["kin", "height"]
    export = f"patient_id,{','.join(columns)}\n1,0,70,3,1,0,1\n"
    assert desk.read(export, draft.study()) == {"1": [0, 70, 2, 1, 0, 1]}


def test_a_fhir_questionnaire(desk):
    options = [
        {"valueCoding": {"display": text}} for text in ("Nearly every day", "Not at all", "Several days")
    ]
    questions = [
        {"linkId": "/mood", "type": "choice", "answerOption": options},
        {"linkId": "why", "type": "text"},
    ]
    form = {
        "resourceType": "Questionnaire",
        "item": [{"linkId": "group", "type": "group", "item": questions}],
    }
    draft = draft_study(desk.save(json.dumps(form), "form.json"))
    assert list(draft.left_out) == ["why"]
    answers = desk.save(coded.lines([coded.response("2024", "Nearly every day")]), "answers.ndjson")
    assert desk.read(answers, draft.study()) == {"1": [2]}


def test_a_test_that_few_patients_have_had_is_not_named(desk):
    resources = [coded.patient(str(own), ["female", "male"][own % 2]) for own in range(60)]
    for own, unit in enumerate(["g"] + ["kg"] * 59):
        weight = coded.measured("29463-7", (60 + own) * (1000 if unit == "g" else 1), unit)
        resources.append(coded.observation(own, "2024", weight))
    resources.append(coded.observation(7, "2024", coded.measured("20447-9", 5000, "/mL")))
    path = desk.save(coded.lines(resources), "all.ndjson")
    desk.save('[columns.weight]\ncode = "29463-7"\nunit = { g = 0.001, kg = 1 }', "all.map.toml")
    draft = draft_study(path)
    assert "20447" not in draft.text() and "20447" in said(draft.notes)
    assert draft.study().columns["weight"].unit == "kg"
    assert desk.read(path, draft.study())["0"][0] == 60


def test_omop_columns_are_labelled_with_their_concepts(desk):
    desk.save("concept_id,concept_name\n3025315,Body weight\n", "omop/CONCEPT.csv")
    study = draft_study(test_omop.omop(desk), "person_id").study()
    assert (study.columns["3025315"].label, study.columns["3025315"].unit) == ("Body weight", "kg")


_cells = st.sampled_from(
    ["", "NA", "None", "yes", "0", "1", "2.5", "1,234", "-9", "1e300", 'a"\\', "a\nb", "#"]
)


@settings(quick, max_examples=60)
@given(
    st.text(min_size=1, max_size=4),
    st.lists(st.tuples(_cells, st.sampled_from([1, 12])), min_size=1, max_size=4),
)
def test_any_column_is_drafted_so_that_it_passes_or_is_left_out(desk, heading, runs):
    values = [value for value, count in runs for _ in range(count)]
    table = pd.DataFrame({"id": range(len(values)), "flag": "yes", f"x{heading}".replace("\0", ""): values})
    _, report = drafted(desk, table.to_csv(index=False, lineterminator="\r\n"))
    assert not report.problems


def test_the_commands(desk, capsys):
    def run(*arguments):
        app(["study", *map(str, arguments)], standalone_mode=False)
        return capsys.readouterr().out

    people, study = make_people("north"), desk.folder / "study.toml"
    export = desk.save(people.to_csv(index=False))
    assert "Wrote" in run("init", export, "--id", "id", "-o", study, "--site", "a", "--site", "b")
    for target, options in [(study, []), (export, ["--force"])]:
        with pytest.raises(KinhashError, match="already exists"):
            run("init", export, "--id", "id", "-o", target, *options)
    printed = run("check", study, export)
    assert "Note:" not in printed
    study.write_text(study.read_text() + "[hashing]\ntables = 8\n")
    assert "tables now applies only to" in run("check", study, export)
    assert "150 records" in printed and "100.0%" in printed and "No problems" in printed

    desk.save(people.assign(age="old", sex="?!").to_csv(index=False))
    with pytest.raises(DataError, match=r"(?s)2 problems.*column age.*column sex"):
        run("check", study, export, "--json")
    assert [problem["count"] for problem in json.loads(capsys.readouterr().out)["problems"]] == [150, 150]


@needs_public_data
@pytest.mark.parametrize(
    ("name", "id_column", "count"),
    [
        ("heart/va.csv", "patient_id", 200),
        ("cardio.csv.gz", "id", 70_000),
        ("formats/redcap/longitudinal/data.csv", "study_id", 3),
        ("formats/redcap/clinical-trial-1/data.csv", "record_id", 500),
        ("formats/qualtrics/sample.csv", "ResponseId", 1),
        ("formats/qualtrics/sample_legacy.csv", "ResponseID", 1),
        ("formats/spss-stata/electric.sav", "CASEID", 240),
        ("formats/spss-stata/sample.dta", "mychar", 5),
        ("formats/nhanes-DEMO_G.XPT", "SEQN", 9_756),
        ("formats/fhir-bulk", None, 9),
        ("formats/omop", "person_id", 28),
    ],
)
def test_a_real_export_passes_its_own_draft(name, id_column, count):
    draft = draft_study(datasets.FOLDER / name, id_column)
    assert len(check_records(draft.study(), datasets.FOLDER / name).checked()) == count
    assert not draft.study().columns.keys() & {"name_last", "email", "dob", "IPAddress", "year_of_birth"}
