"""A clinician chooses or enters a patient, and reads the answer."""

import logging

import pandas as pd
import pytest

from platform_node.pages.application import for_a_page
from tests.kit import eventually, make_study
from tests.node.pages.kit import MARKUP, find, follow
from tests.server.web.kit import soup, words


def test_the_answer_gives_the_figures_of_the_service_in_words(built, cy):
    page, site = find(cy, " NORTH-0001 "), built.site("north")
    cohort, weight = site.cohort("north-0001"), site.predict("north-0001").iloc[0]
    assert f"About {cohort.people} patients are like this one" in words(page)
    assert "Patient north-0001" in words(page) and "not a medical device" in words(page)
    for row in cohort.sites.itertuples():
        assert f"{row.site} about {row.people}" in words(page, "#sites")
    assert len(cohort.outcomes) == 3 and "Took the drug: yes" in words(page, "#outcomes")
    for row in cohort.outcomes.itertuples():
        assert f"{row.value:.0%} ({row.low:.0%} to {row.high:.0%})" in words(page, "#outcomes")
    assert f"Weight {weight['value']:.1f} Estimate" in words(page, "#estimates")
    assert f"Likely range: {weight['low']:.1f} to {weight['high']:.1f}." in words(page, "#estimates")
    assert f"Height {MARKUP} 171.25 cm" in words(page, "#likeness") and not soup(page).select("main script")


def test_no_id_or_value_is_in_a_url_a_title_a_log_or_a_cache(built, cy, caplog):
    caplog.set_level(logging.DEBUG)
    listed, answer = find(cy, "north-001"), find(cy, "north-0001")
    newcomer = cy.submit("/patients/new/fitness", **{"value:height": "171.25"})
    pages = [listed, answer, newcomer, follow(cy, answer, "Ask a hospital"), follow(cy, newcomer, "Change")]
    places = [str(built.audit("north")), caplog.text]
    for page in pages:
        assert page.status_code == 200 and page.headers["cache-control"] == "no-store"
        places += [str(page.url), soup(page).title.text]
        places += [tag.get("href") or tag["action"] for tag in soup(page).select("[href], [action]")]
    assert not [place for place in places if "north-00" in place or "171.25" in place]
    assert {"look up", "ask"} <= {entry[3] for entry in built.audit("north") if entry[2] == "cy"}
    assert "no longer open" in words(built.visitor("north", "sam").get(answer.url))


@pytest.mark.parametrize(
    ("start", "shown"),
    [
        ("", "600 patients"),
        ("north-001", "10 patients"),
        ("north-0599x", "No patient's id"),
        ("\0", "No pat"),
    ],
)
def test_the_start_of_an_id_finds_patients(cy, start, shown):
    page = find(cy, start)
    assert shown in words(page) and len(soup(page).select("tbody tr")) == (10 if "patients" in shown else 0)


def test_a_new_patient_s_form_comes_from_the_study_and_keeps_what_was_typed(cy):
    form = soup(cy.get("/patients/new/fitness"))
    labels = [label.text for label in form.select("main label")]
    assert labels == [
        "Age",
        f"Height {MARKUP} (cm)",
        "Weight",
        "Sport",
        "Sex",
        "Smoker",
        "Pregnant",
        "Took the drug",
    ]
    assert "Only if Sex is female" in form.text
    refused = cy.submit("/patients/new/fitness", **{"value:age": "640", "value:smoker": "no"})
    assert refused.status_code == 400 and "outside the range" in words(refused, ".fault")
    assert soup(refused).select_one("[aria-invalid]")["value"] == "640"
    assert soup(refused).select_one("[selected]").text == "no"
    assert "Give at least one" in words(cy.submit("/patients/new/fitness"))
    answer = cy.submit("/patients/new/fitness", **{"value:age": "64", "value:sex": "male"})
    assert "chance of yes" in words(answer, "#estimates") and "Pregnant" not in words(answer)
    assert "rests on only 2 of the 6 values" in words(answer)
    assert "drug" not in words(answer, "#estimates") and "Dead" not in words(answer, "#estimates")
    unmatched = cy.submit("/patients/new/fitness", **{"value:drug": "yes"})
    assert "Patients like this one cannot be shown" in words(unmatched)


def test_with_the_coordinator_down_the_estimates_remain_and_no_page_names_a_command(hospitals):
    hospitals.build(make_study(["north", "south"], privacy={"search": "exact"}))
    sam = hospitals.visitor("north", "sam")
    assert "patients are like this one" in words(find(sam, "north-0001"))
    assert "similar records" not in str(hospitals.audit("south"))  # a search would show it the patient
    hospitals.site("north").similar("north-0001")
    assert "similar records" in str(hospitals.audit("south"))
    hospitals.stop("north")
    hospitals.stop("coordinator")
    hospitals.start("north")
    sam = hospitals.visitor("north", "sam")
    answer = sam.submit("/patients/new/fitness", **{"value:age": "64"})
    assert soup(answer).select(".banner.warn") and "Likely range" in words(answer, "#estimates")
    start = eventually(lambda: "No other hospital can be asked" in words(page := sam.get("/")) and page)
    assert "kinhash node" not in words(start) + words(answer)


def test_studies_of_items_and_in_the_paper_scheme_show_what_they_have(hospitals):

    items = {"type": "number", "range": [1, 5], "item": "film", "value": "stars", "names": list(range(70))}
    rows = [
        (f"p{who}", film, 1 + (who % 2 + film) % 5) for who in range(200) for film in range(who % 3, 70, 3)
    ]
    ratings = pd.DataFrame(rows, columns=["id", "film", "stars"])
    films = make_study(["north", "south"], name="films", columns={}, items=items, privacy={"epsilon": "none"})
    hospitals.build(films, {"north": ratings, "south": ratings})
    hospitals.build(make_study(["north", "south"], hashing={"scheme": "paper", "bits": 2}))
    sam = hospitals.visitor("north", "sam")

    assert "Give each item once" in words(sam.submit("/patients/new/films", lines="3 = 4\n5"))
    answer = sam.submit("/patients/new/films", lines="3 = 4\r\n6=2\r\n")
    assert "These are the 20 highest of 68" in words(answer, "#estimates")
    form = follow(sam, answer, "Ask a hospital")
    assert "Only this patient's position" in words(form, "#sent")
    sent = sam.press(form, "Send", to="south", message="Any like this?")
    assert "Your closest patients" in words(hospitals.visitor("south", "sue").get(sent.url.path))

    answer = sam.submit("/patients/new/fitness", **{"value:age": "64", "value:height": "170"})
    asked = len(hospitals.audit("south"))
    assert "match this one" in words(answer) and "gives it no range" in words(answer, "#estimates")
    assert "Ask a hospital" not in words(sam.get(answer.url))
    assert len(hospitals.audit("south")) == asked  # loading it again spends no quota
    for name in ("films", "fitness"):
        assert ("Make draws" in words(sam.get(f"/analysis?study={name}"))) == (name == "fitness")
        assert "What risk remains" in words(sam.get(f"/studies/{name}/review"))


def test_a_remedy_for_the_command_line_is_reworded():
    assert for_a_page("No link to a.example:1. `kinhash node doctor` finds the failing step.") == (
        "No link to a.example:1. This hospital's IT staff can look into it."
    )
