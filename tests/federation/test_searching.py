"""Private and exact searches, and the references that they give."""

import time

import numpy as np
import pandas as pd
import pytest

import kinhash
from platform_node.queries import references
from platform_node.storage import answers
from tests.kit import COLUMNS, EXACT, Network, make_people, make_study, stored

DATA = {
    "north": make_people("north", 600),
    "south": make_people("south", 500),
    "tiny": make_people("tiny", 5),
}
PATIENT = {"age": 30, "height": 185, "weight": 90, "sport": "Never", "sex": "male", "smoker": True}
for _table in (DATA["north"], DATA["south"]):
    _table.loc[3, list(COLUMNS)] = [*PATIENT.values(), np.nan]
DATA["north"].loc[1, list(COLUMNS)] = np.nan


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """The private study `fitness`, and the same with exact search as `exact`."""
    with Network(tmp_path_factory.mktemp("searching")) as network:
        network.build(make_study(list(DATA)), DATA)
        network.build(make_study(list(DATA), name="exact", privacy=EXACT | {"queries_per_day": 1_000}), DATA)
        yield network


def first_at(matches, site):
    return matches.loc[matches["site"] == site, "reference"].iloc[0]


def test_an_exact_search_finds_a_twin_at_another_site_and_never_the_record_itself(both):
    matches = both.site("north", "exact").similar("north-0003", k=50)
    found = both.resolved(matches, "exact")
    assert (found[0], matches["similarity"][0]) == ("south-0003", 1)
    assert len(set(found)) == 50 and "north-0003" not in found
    assert matches.attrs["exact"] and not matches["estimated"].any()


def test_a_private_search_marks_its_estimates_and_its_references_resolve_exactly(both):
    before = both.audit("south")
    matches = both.site("north").similar("north-0003", k=50)
    assert both.audit("south") == before  # nobody was asked
    assert list(matches.columns) == ["site", "reference", "similarity", "contact", "estimated"]
    assert matches["similarity"].is_monotonic_decreasing and matches["similarity"].between(0, 1).all()
    assert not matches.attrs["exact"] and matches["estimated"].equals(matches["site"] != "north")
    assert "estimates" in matches.attrs["notes"][0] and "shows that site" in matches.attrs["notes"][1]

    at_south = both.resolved(matches[matches["site"] == "south"])
    own = both.site("south").similar(PATIENT, k=50)
    assert at_south[0] == "south-0003" and at_south[:8] == both.resolved(own[own["site"] == "south"])[:8]
    assert both.actions("south", "search")[-1].startswith("for a reference from north")
    assert first_at(matches, "south")[6:30] not in str(both.audit("south") + both.audit("north"))


def test_a_private_search_leads_to_nearly_the_patients_of_an_exact_one(both):
    ids = DATA["north"]["id"][10:22].tolist()
    private, exact = (
        both.resolved(both.site("north", name).similar(ids), name) for name in ("fitness", "exact")
    )
    shared = [len({*private[at : at + 10]} & {*exact[at : at + 10]}) for at in range(0, 120, 10)]
    assert np.mean(shared) > 6.5


@pytest.mark.parametrize("study", ["fitness", "exact"])
def test_many_patients_get_what_each_would_get_alone(both, study):
    site, ids = both.site("north", study), ["north-0005", "north-0001", "north-0003"]
    with pytest.warns(kinhash.KinhashWarning, match="1 of the patients have no value"):
        together = site.similar(ids, k=4)
    assert together["id"].tolist() == [ids[0]] * 4 + [ids[2]] * 4
    alone = site.similar(ids[2], k=4)
    assert together["similarity"][4:].tolist() == pytest.approx(alone["similarity"].tolist(), abs=0.021)
    assert (
        len({*both.resolved(together[4:], study)} & {*both.resolved(alone, study)}) >= 3
    )  # ties are dealt out
    newcomers = site.similar(pd.DataFrame([PATIENT] * 2, ["a", "b"]), k=1)
    assert newcomers["id"].tolist() == ["a", "b"] and set(newcomers["similarity"]) == {1}
    assert site.similar([]).empty


def test_a_newcomer_may_be_typed_loosely(both):
    typed = {
        " Age": "30",
        "height": np.int64(185),
        "weight": 90.0,
        "sport": "never",
        "sex": "MALE",
        "smoker": "yes",
    }
    matches = both.site("tiny", "exact").similar(typed, k=np.int32(2))
    assert set(both.resolved(matches, "exact")) == {"north-0003", "south-0003"}


def test_ties_do_not_all_go_to_the_asker(both):
    site = both.site("north", "exact")
    assert {site.similar(PATIENT, k=1)["site"][0] for _ in range(25)} == {"north", "south"}


def test_a_result_says_how_much_was_known_and_when_nobody_is_close(both):
    site = both.site("north")
    usual = site.similar({"age": 50, "height": 170, "sex": "male"})
    assert usual.attrs["known_share"] == 0.5 and not usual.attrs["nobody_close"]
    assert "50% of the matched columns" in " ".join(usual.attrs["notes"])
    with pytest.warns(kinhash.KinhashWarning, match="Nobody is close"):
        assert site.similar(PATIENT | {"height": 125, "weight": 190}).attrs["nobody_close"]


def test_a_column_of_weight_0_does_not_move_a_search(both):
    site, newcomer = both.site("north"), {"age": 30, "height": 165, "sex": "female"}
    yes, no = (site.similar(newcomer | {"pregnant": answer}, k=30) for answer in (True, False))
    assert both.resolved(yes[yes["site"] == "south"])[:5] == both.resolved(no[no["site"] == "south"])[:5]


def test_references_are_new_each_time_and_only_their_owner_resolves_them_whole(both):
    first, second = (first_at(both.site("north").similar("north-0003", k=50), "south") for _ in range(2))
    south = both.site("south")
    assert first != second and south.resolve(f'"{first[:40]}\r\n  {first[40:]}"') == "south-0003"
    for changed, message in [
        (first.replace("south", "tiny", 1), "Only site tiny"),
        (first[:60] + first[-2:], "cut short"),
        (first[:40] + first[40:50].swapcase() + first[50:], "cut short or changed"),
        (first[:-2], "not a whole reference|no patient|cut short"),
        (first[:-1] + "51", "no patient"),
        (first[:-1] + "0", "no patient"),
    ]:
        with pytest.raises(kinhash.NotFoundError, match=message):
            south.resolve(changed)
    with pytest.raises(kinhash.NotFoundError, match="cut short or changed"):
        both.site("tiny").resolve(first.replace("south", "tiny", 1))


@pytest.mark.parametrize("study", ["fitness", "exact"])
def test_a_reference_expires_after_30_days(both, monkeypatch, study):
    matches, now = both.site("north", study).similar("north-0003", k=50), time.time()
    reference, south = first_at(matches, "south"), both.site("south", study)
    for module in (answers, references):
        monkeypatch.setattr(module, "time", type("Clock", (), {"time": lambda: now + days * 86_400}))
    days = 29
    assert south.resolve(reference) == "south-0003"
    days = 31
    with pytest.raises(kinhash.NotFoundError, match="lasts 30 days"):
        south.resolve(reference)
    days = 60
    both.on_loop(both.nodes["south"].context.answers.expire)
    days = 0
    with pytest.raises(kinhash.NotFoundError):
        south.resolve(reference)  # the id itself is gone


def test_a_references_first_resolve_freezes_its_ranking_and_it_outlasts_an_amendment(network, monkeypatch):
    data = {site: DATA[site][:200] for site in ("north", "south")}
    network.build(make_study(list(data)), data)
    north, south = network.site("north"), network.site("south")
    frozen, fresh, late, too_late = (first_at(north.similar(PATIENT, k=50), "south") for _ in range(4))
    second = south.resolve(frozen[:-1] + "2")

    data["south"] = pd.concat([data["south"].drop(3), data["south"].loc[[3]].assign(id="arrived")])
    south.refresh(data["south"])
    with pytest.raises(kinhash.NotFoundError, match="removal"):
        south.resolve(frozen)
    assert south.resolve(frozen[:-1] + "2") == second and south.resolve(fresh) == "arrived"
    assert b"south-0003" not in stored(network.home("south").path)

    # Another order of columns and of levels, and one column fewer.
    columns = {name: COLUMNS[name] for name in reversed(COLUMNS) if name != "pregnant"}
    columns["sex"] = {"type": "category", "levels": ["male", "female"]}
    network.build(make_study(list(data), columns=columns), data, "amend_study")
    network.stop("south"), network.start("south")
    assert [south.resolve(late), south.resolve(late[:-1] + "2")] == ["arrived", second]

    folders = list((network.home("south").path / "builds").iterdir())
    monkeypatch.setattr("platform_node.studies.approvals.oldest_reference", lambda: time.time() + 1)
    network.on_loop(network.nodes["south"].studies.expire)
    assert sorted(folder.exists() for folder in folders) == [False, True]
    with pytest.raises(kinhash.NotFoundError, match="lasts 30 days"):
        south.resolve(too_late)
