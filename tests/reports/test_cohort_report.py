import pytest

from kinhash.cli.queries import cohort
from kinhash.reports.cohort import cohort_report
from kinhash_protocol.errors import StudyError
from tests.node.maths.dense_data import number, study_of
from tests.reports.kit import MARKUP, Page, run

STUDY = study_of(
    {
        "age": number(0, 100, unit="years"),
        "kind": {"type": "category", "levels": ["plain", MARKUP]},
        "smoker": {"type": "boolean", "label": MARKUP},
        "drug": {"type": "boolean", "role": "treatment"},
        "dead": {"type": "boolean", "role": "outcome"},
        "left": {"type": "category", "levels": ["home", MARKUP], "role": "outcome"},
        "stay": number(0, 99, role="outcome"),
        "days": number(0, 900, role="outcome", event="dead"),
    }
)


def rows(names, *values):
    return [dict(zip(names.split(), row, strict=True)) for row in values]


def result(**changes):
    return {
        "study": "test", "definition": STUDY.as_mapping(), "missing_sites": [],
        "notes": ["Counts are noisy."],
        "built_at": "2026-03-01T10:00", "data_as_of": "2026-03-01T10:00", "site_data_as_of": {},
        "people": 1200, "cautions": 0,
        "sites": rows("site people contact", ("north", 1195, MARKUP), ("south", 0, "")),
        "profile": rows(
            "column patient cohort population level difference",
            ("smoker", None, None, 0.2, None, None), ("kind", MARKUP, 0.9, 0.5, MARKUP, 0.2),
            ("age", 41.0, 70.25, 65.0, None, -2.5),
        ),
        "outcomes": rows(
            "outcome treatment level people value low high",
            ("dead", None, None, 1190, 0.25, 0.2, 0.3), ("dead", "drug", False, 1180, 0.05, 0.012, 0.09),
            ("dead", "drug", True, 0, None, None, None), (f"left={MARKUP}", None, None, 900, 0.5, 0.4, 0.6),
            ("stay", None, None, 800, 12.34, 11.0, 13.5),
        ),
        "survival": rows("outcome time survival low high", ("days", 0, 1, 1, 1), ("days", 90, 0.8, 0.7, 0.9)),
    } | changes  # fmt: skip


def test_the_page_gives_each_figure_in_words_and_keeps_text_as_text():
    page = Page(cohort_report(result()))
    assert page.rows[1:] == [
        [MARKUP, "not recorded", "too uncertain to show", "20% yes", ""],
        ["Kind", MARKUP, f"90% {MARKUP}", f"50% {MARKUP}", "Alike"],
        ["Age", "41 years", "70.2 years", "65.0 years", "Lower"],
    ]
    for words in (
        "About 1,200 patients are like this one, at north.", "about 1,195", "too few to tell",
        "25% (20% to 30%)", "(about 1,190 patients)", "Drug: no", "5% (1% to 9%)", f"Left: {MARKUP}",
        "The average was about 12.3 (11.0 to 13.5).", "about 80% of them were still without it (70% to 90%)",
        "Counts are noisy.", "not a medical device", "Clearly different: Age.",
    ):  # fmt: skip
        assert words in page.text
    assert "script" not in page.tags


def test_an_empty_cohort_says_so():
    page = Page(cohort_report(result(people=0, profile=[], outcomes=[], survival=[])))
    assert "too few patients like this one" in page.text and "What happened" not in page.text


def test_the_command_writes_the_real_cohort_without_the_id(served, tmp_path):
    home = served.home("north").path
    run("cohort", "fitness", "north-0007", "--report", tmp_path / "c.html", "--home", home)
    page, found = Page((tmp_path / "c.html").read_text("utf-8")), served.site("north").cohort("north-0007")
    assert f"About {found.people}" in page.text and "north-0007" not in page.text
    assert len(page.rows) == len(found.profile) + 1
    with pytest.raises(StudyError, match=r"\.html"):
        cohort("fitness", "north-0007", report=tmp_path / "north.csv", home=home)
