"""REDCap and Qualtrics exports, as downloaded."""

import pytest

from tests.node.records.kit import study_of

DICTIONARY = """\
Variable / Field Name,Form Name,Field Type,Field Label,"Choices, Calculations, OR Slider Labels",\
Text Validation Type OR Show Slider Number,Text Validation Min,Text Validation Max,Identifier?,\
Branching Logic (Show field only if...)
patient_id,intake,text,Patient ID,,,,,,
kin,intake,text,Next of kin,,,,,y,
sex,intake,radio,Sex,"0, Female | 1, Male",,,,,
weight,visit,text,<b>Weight</b> (kg),,number,30,200,,
height,visit,text,Height,,number,,,,
pain,visit,radio,Pain,"3, Severe | 1, None | 2, Mild",,,,,
pregnant,visit,yesno,Pregnant?,,,,,,[sex] = '0'
drugs,visit,checkbox,Drugs,"1, Statin | B, Aspirin",,,,,
"""
EVENTS = """\
patient_id,redcap_event_name,sex,weight
1,intake_arm_1,0,
1,week_1_arm_1,,70
1,week_2_arm_1,,72
1,week_3_arm_1,,
2,intake_arm_1,1,80
"""
STUDY = study_of(sex={"type": "category", "levels": ["Female", "Male"]}, weight=None)


def test_redcap_events_make_one_record_and_a_conflict_needs_a_choice(desk):
    desk.save(DICTIONARY, "dictionary.csv")
    mapping = 'dictionary = "dictionary.csv"\n'
    assert desk.read(EVENTS.replace("72", "70"), STUDY, mapping) == {"1": [0, 70], "2": [1, 80]}
    assert "different values in several events" in desk.problems(EVENTS, STUDY, mapping)
    last = mapping + 'keep_latest_by = "redcap_event_name"'
    assert desk.read(EVENTS, STUDY, last) == {"1": [0, 72], "2": [1, 80]}
    early = mapping + 'where = { redcap_event_name = ["intake_arm_1", "week_1_arm_1"] }'
    assert desk.read(EVENTS, STUDY, early) == {"1": [0, 70], "2": [1, 80]}


def test_redcap_s_export_of_labels_fits_a_study_of_codes(desk):
    desk.save(DICTIONARY, "dictionary.csv")
    study = study_of(pain={"type": "ordinal", "levels": [1, 2, 3]})
    export = "Patient ID,Pain,Complete?\n1,None,Complete\n2,Severe,Complete\n"
    assert desk.read(export, study, 'dictionary = "dictionary.csv"') == {"1": [0], "2": [2]}


NAMES = "StartDate,RecordedDate,ResponseId,Q1\n"
WORDING = 'Start Date,Recorded Date,Response ID,"How old,\nin years?"\n'
IMPORT_IDS = ",".join(f'"{{""ImportId"":""{name}""}}"' for name in ("a", "b", "c", "QID1")) + "\n"
ANSWER = "2024-01-31,2024-01-31,R_1,63\n"


@pytest.mark.parametrize(
    "export",
    [
        NAMES + WORDING + IMPORT_IDS + ANSWER,
        NAMES + WORDING + ANSWER,
        NAMES + ANSWER,
        NAMES + "\n" + WORDING + ",,,\n" + IMPORT_IDS + ANSWER,
        "V1,V2,Q1,\nResponseID,Name,How old?,\nR_1,Anonymous,63,\n",
    ],
    ids=["three rows", "two rows", "one row", "blank rows", "legacy"],
)
def test_qualtrics_rows_under_the_header_are_not_records(desk, export):
    assert desk.read(export, study_of(Q1=None), 'id = "ResponseId"') == {"R_1": [63]}


def test_qualtrics_code_for_an_unanswered_question_is_a_gap(desk):
    export = NAMES + WORDING + IMPORT_IDS + ANSWER + ANSWER.replace("R_1,63", "R_2,-99")
    assert desk.read(export, study_of(Q1=None), 'id = "ResponseId"') == {"R_1": [63], "R_2": [None]}


@pytest.mark.parametrize(
    "rows", ["Patient ID,Sex,Complete?\n1,No,Complete\n2,Yes,Complete\n", "patient_id,sex\n1,1\n2,2\n"]
)
def test_yes_and_no_count_for_more_than_their_codes(desk, rows):
    desk.save(DICTIONARY.replace("0, Female | 1, Male", "1, No | 2, Yes"), "dictionary.csv")
    study = study_of(sex={"type": "boolean"})
    assert desk.read(rows, study, 'dictionary = "dictionary.csv"') == {"1": [0], "2": [1]}


FORMS = """\
patient_id,redcap_event_name,age,intake_complete,smoker,ill___1,ill___2,ill___unk,history_complete
unopened,a,50,2,,0,0,0,0
healthy,a,UNK,2,,0,0,0,2
begun,a,50,2,1,0,0,0,0
unknown,a,50,2,1,0,0,1,2
later,a,50,2,,0,0,0,0
later,b,,,,0,1,0,0
later,c,,,,0,0,0,
"""


def test_the_checkboxes_of_a_form_that_nobody_opened_are_gaps(desk):
    assert desk.read(FORMS, study_of(age=None, ill___2={"type": "boolean"})) == {
        "unopened": [50, None],
        "healthy": [None, 0],
        "begun": [50, 0],
        "unknown": [50, None],
        "later": [50, 1],
    }
