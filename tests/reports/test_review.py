import json
import re
import shlex

import pytest

from kinhash import KinhashError
from kinhash.cli.oversight import _approve_command
from kinhash.reports.review import review_page, review_text
from platform_node.maths.accounting import cost_of, epsilon_of
from platform_node.maths.budget import shares_of
from platform_node.wording.amendments import changes
from platform_node.wording.review import describe
from tests.kit import COLUMNS, eventually, make_people, make_study
from tests.node.maths.sparse_data import study_of
from tests.reports.kit import MARKUP, Page, awkward_study, facts_of, run

TRIO = ["north", "south", "east"]


def reviewed(study, answers=True, **facts):
    return describe(facts_of(study, answers_queries=answers, **facts), None, "COMMAND")


def test_a_steward_reviews_approves_with_the_printed_command_and_sees_an_amendment(network, tmp_path):
    home, export, page = (
        ["--home", network.home("north").path],
        tmp_path / "my export.csv",
        tmp_path / "r.html",
    )
    make_people("north").to_csv(export, index=False)
    network.enrol(*TRIO)
    study = make_study(TRIO[:2], purpose="Fitness of adults")
    fingerprint = network.offer(study)
    (network.home("north").path / "policy.toml").write_text("max_queries_per_day = 20\nmax_epsilon = 8")
    before = network.audit("north")
    printed = run("node", "review", "fitness", "--data", export, "-o", page, "--no-queries", *home)
    assert network.audit("north") == before
    for text in (" ".join(printed.split()), Page(page.read_text("utf-8")).text):
        for fact in (
            fingerprint,
            "Fitness of adults",
            "south",
            *COLUMNS,
            "differentially private",
            "max_epsilon = 8,",
        ):
            assert fact in text
    command = next(line for line in printed.splitlines() if "kinhash node approve" in line)
    assert not json.loads(run(*shlex.split(command)[1:], "--json"))["answers_queries"]

    network.approve("south", study, fingerprint)
    network.wait(study, fingerprint)
    columns = COLUMNS | {"hiv": {"type": "boolean"}}
    network.offer(study.changed(sites=TRIO, columns=columns, privacy={"epsilon": 9}), "amend_study")
    eventually(lambda: network.stewards["north"].call("review", study="fitness")["previous"])
    found = json.loads(run("node", "review", "fitness", "--json", "-o", page, *home))
    assert [change["what"] for change in found["changes"]] == [
        "member east",
        "columns.hiv",
        "privacy.epsilon",
    ]
    assert found["total_epsilon_before"] == pytest.approx(8) and 12 < found["total_epsilon_after"] < 14
    assert found["quota"] == 20 and "--no-queries" in found["approve_command"]  # the site's choice stands
    assert json.loads(run("node", "review", "fitness", "--json", "--queries", *home))["answers_queries"]
    shown = Page(page.read_text("utf-8"))
    assert ["privacy.epsilon Weaker protection.", "8", "9"] in shown.rows
    assert "Refused by policy" in shown.text and "above the policy's 8" in shown.text
    assert "    - 8\n    + 9\n" in run("node", "review", "fitness", *home)


def test_the_page_names_an_exports_problems_without_quoting_a_patient(served, tmp_path):
    people = make_people("north").astype({"age": object})
    people.loc[3, "age"] = "SECRET"
    people.to_csv(tmp_path / "bad.csv", index=False)
    arguments = [
        "node",
        "review",
        "fitness",
        "--data",
        tmp_path / "bad.csv",
        "--home",
        served.home("north").path,
    ]
    with pytest.raises(KinhashError, match="age"):
        run(*arguments, "-o", tmp_path / "r.html")
    html = (tmp_path / "r.html").read_text("utf-8")
    assert "1 about column age" in html and "SECRET" not in html and "north-0" not in html
    with pytest.raises(KinhashError, match=r"\.html"):
        run(*arguments, "-o", tmp_path / "bad.csv")


def test_a_databases_password_stays_off_the_page():

    command = _approve_command("fitness", "F", "postgresql://me:SECRET@db/ehr", None, None, answers=True)
    assert command.endswith("--data DATABASE_URL --queries")


@pytest.mark.parametrize(
    ("settings", "alerts"),
    [
        ({}, []),
        ({"sites": TRIO[:2]}, ["There are only two sites"]),
        ({"privacy": {"epsilon": "none"}}, ["The noise is off"]),
        ({"privacy": {"epsilon": 9, "min_group": 1}}, ["Epsilon is large", "There are no groups"]),
        ({"privacy": {"min_group": 9, "queries_per_day": 101}}, ["Groups are small"]),
        (
            {"privacy": {"search": "exact", "queries_per_day": 101}},
            ["Searches are exact", "The quota is large"],
        ),
        ({"hashing": {"candidates": 500}}, ["Regions are small"]),
        ({"hashing": {"scheme": "paper"}}, ["The study uses the papers' scheme"]),
    ],
)
def test_each_weaker_setting_is_called_out(settings, alerts):
    study = make_study(**{"sites": TRIO} | settings)
    review = reviewed(study)
    assert [alert["title"] for alert in review["alerts"]] == alerts
    for text in (Page(review_page(review)).text, " ".join(review_text(review, 80).split())):
        assert all(alert["text"] in text for alert in review["alerts"] + review["risks"])
        assert ("covers the index, the model and the groups" in text) == (0 < study.epsilon < 99)


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, ["Kept", "Kept", "Kept"]),
        ({"privacy": {"epsilon": "none"}}, ["Not kept", "Kept", "Kept"]),
        ({"hashing": {"candidates": 500}}, ["Kept", "Weakened", "Kept"]),
        ({"privacy": {"search": "exact"}}, ["Not kept"] * 3),
        ({"hashing": {"scheme": "paper"}}, ["Not kept"] * 3),
    ],
)
def test_the_review_says_which_promises_the_study_keeps(settings, kept):
    assert [promise["status"] for promise in reviewed(make_study(TRIO, **settings))["promises"]] == kept


def test_the_review_gives_epsilon_against_colluding_members():
    study = make_study([*TRIO, "west", "centre"])
    text = " ".join(risk["text"] for risk in reviewed(study)["risks"])
    two, everyone = map(
        float,
        re.search(r"2 members together, it is (\S+)\. Against all 4 other.*? is (\S+)\. ", text).groups(),
    )
    # With four of five gone, a quarter of the model's noise variance is left.
    model = shares_of(study).model
    assert (
        everyone == pytest.approx(epsilon_of(cost_of(8) * (1 - model + 4 * model)), abs=0.1)
        and 8 < two < everyone
    )


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({}, "Searches become private"),
        ({"privacy": {"search": "exact"}}, "Searches stay exact"),
        ({"hashing": {"scheme": "paper"}}, "no longer grouped"),
    ],
)
def test_the_amendment_after_an_upgrade_says_what_changes(settings, told):
    study = make_study(TRIO, **settings)
    assert told in " ".join(review_text(reviewed(study, previous=facts_of(study, protocol=1)), 80).split())


def test_a_condition_on_a_number_is_put_in_words():
    births = {"type": "number", "range": [0, 20], "applies_if": {"sex": "female", "age": {"min": 12}}}
    review = reviewed(make_study(TRIO, columns=COLUMNS | {"births": births}))
    assert review["columns"][-1]["values"] == "0 to 20; only if sex is female and age is at least 12"


def test_a_site_that_declines_queries_is_not_told_of_their_risks():
    def titles(**options):
        return [
            risk["title"]
            for risk in reviewed(make_study(TRIO, privacy={"search": "exact"}), **options)["risks"]
        ]

    routed = "A member can craft queries"
    assert routed in titles() and routed not in titles(answers=False) + titles(quota=0)


def test_no_change_to_a_study_is_left_out_of_the_diff():
    def diff(**settings):
        old, new = (facts_of(make_study(**{"sites": TRIO} | given)) for given in ({}, settings))
        return [(*change[:3], bool(change.caution)) for change in changes(old, new)]

    def column(name, **settings):
        return diff(columns=COLUMNS | {name: COLUMNS.get(name, {}) | settings})

    assert diff() == []
    assert diff(sites=TRIO[:2]) == [("member east", "key key-of-east", "", False)]
    assert diff(id="mrn", purpose="Insurance") == [
        ("purpose", '""', '"Insurance"', True),
        ("id", '"id"', '"mrn"', False),
    ]
    assert diff(privacy={"epsilon": "none", "min_group": 20, "queries_per_day": 500}) == [
        ("privacy.epsilon", "8", '"none"', True),
        ("privacy.min_group", "10", "20", False),
        ("privacy.queries_per_day", "100", "500", True),
    ]
    assert diff(hashing={"scheme": "paper", "bits": 4}) == [
        ("hashing.scheme", '"tuned"', '"paper"', True),
        ("hashing.bits", "", "4", False),
    ]
    assert column("hiv", type="boolean", weight=0) == [
        ("columns.hiv", "", '{ type = "boolean", weight = 0 }', True)
    ]
    assert column("age", range=[0, 100]) == [("columns.age.range", "[18, 100]", "[0, 100]", False)]
    assert column("pregnant", weight=1) == [("columns.pregnant.weight", "0", "1", True)]
    assert [what for what, *_ in diff(columns=dict(reversed(COLUMNS.items())))] == ["order of columns"]


def test_the_diff_shows_a_swapped_key_and_changed_items():
    study = study_of("number", 3000).changed(sites=TRIO)
    names = {"names": [*range(1, 3000), "hiv"]}
    new = facts_of(study.changed(items=study.as_mapping()["items"] | names))
    new["members"]["south"] = "another"
    key, removed, added = changes(facts_of(study), new)
    assert key.after == "key another" and "key has changed" in key.caution
    assert (added.after, removed.before) == ('["hiv"]', "[0]") and added.caution


def test_a_studys_text_can_become_neither_markup_nor_a_heading():
    study = awkward_study().changed(purpose=f"{MARKUP}\nFingerprint: 00000\nTO APPROVE")
    review = reviewed(study, previous=facts_of(make_study(TRIO)))
    page = Page(review_page(review))
    assert MARKUP in page.text and "script" not in page.tags and not page.links
    lines = review_text(review, 80).splitlines()
    assert lines.count("TO APPROVE") == sum(line.startswith("Fingerprint") for line in lines) == 1
