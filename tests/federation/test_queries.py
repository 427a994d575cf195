"""The Python API, as its documentation promises it."""

import numpy as np
import pandas as pd
import pytest

import kinhash
from platform_node.maths.cells import SparseCells
from platform_node.records.newcomers import Newcomers
from tests.kit import COLUMNS, SPORT, make_people, make_study

DATA = {
    "north": make_people("north", 600),
    "south": make_people("south", 400),
    "tiny": make_people("tiny", 5),
}
DATA["north"].loc[0, ["weight", "sport", "sex", "smoker", "pregnant"]] = np.nan
DATA["north"].loc[1, list(COLUMNS)] = np.nan
DATA["north"].loc[2, list(COLUMNS)] = [30, 165, 60, "Often", "female", False, np.nan]
DATA["north"].loc[3, list(COLUMNS)] = [30, 185, 90, "Never", "male", True, np.nan]
DATA["south"].loc[0, list(COLUMNS)] = DATA["north"].loc[3, list(COLUMNS)]
DATA["south"]["smoker"] = DATA["south"]["smoker"].where(DATA["south"].index == 0)  # hardly collected there


@pytest.fixture(scope="module")
def federation():
    with kinhash.simulate(make_study(), DATA) as running:
        yield running


def test_predict_gives_each_type_in_the_studys_units_and_labels(federation):
    rows = federation["north"].predict("north-0000").set_index("column")
    assert list(rows.columns) == [
        "value",
        "low",
        "high",
        "probability",
        "neighbour_mean",
        "neighbours",
        "federation",
    ]
    assert list(rows.index) == ["weight", "sport", "sex", "smoker"]  # pregnant is not known to apply
    weight, sport, sex, smoker = (row for _, row in rows.iterrows())
    assert 30 < weight["low"] < weight["value"] < weight["high"] < 200 and np.isnan(weight["probability"])
    assert SPORT.index(sport["low"]) <= SPORT.index(sport["value"]) <= SPORT.index(sport["high"])
    assert sex["value"] in ("female", "male") and sex["probability"] >= 0.5
    assert smoker["value"] is bool(smoker["probability"] > 0.5)
    assert 50 < weight["neighbours"] < 500 and abs(weight["neighbour_mean"] - weight["value"]) < 12


def test_a_named_columns_own_value_is_set_aside(federation):
    record = {"age": 30, "height": 185, "sex": "male"}
    light, heavy = (federation["north"].predict(record | {"weight": kilos}, "weight") for kilos in (40, 190))
    pd.testing.assert_frame_equal(light, heavy)


def test_the_methods_differ_as_documented(federation):
    def asked():
        return sum(
            entry[3] == "ask" for entry in federation.nodes["north"].call("audit", after=0, most=10_000)
        )

    site, before = federation["north"], asked()
    model = site.predict("north-0000", "weight", method="model").iloc[0]
    assert asked() == before and model["neighbours"] == 0
    assert site.predict("north-0000", "weight").iloc[0]["value"] == model["value"]
    neighbours = site.predict("north-0000", "weight", method="neighbours").iloc[0]
    assert neighbours["value"] == neighbours["neighbour_mean"]
    assert site.fill().loc["north-0000", "weight"] == pytest.approx(model["value"], rel=1e-4)


def test_many_patients_get_what_each_would_get_alone(federation):
    site, ids = federation["north"], ["north-0004", "north-0000", "north-0001", "north-0002"]
    alone = pd.concat([site.predict(each) for each in ids if each != "north-0001"], ignore_index=True)
    newcomers = DATA["north"].set_index("id").loc[ids]
    for together in (site.predict(ids), site.predict(newcomers), site.predict(newcomers.reset_index()["id"])):
        assert list(together.columns) == ["id", *alone.columns] and "north-0001" not in set(together["id"])
        pd.testing.assert_frame_equal(together.drop(columns="id"), alone, check_dtype=False, rtol=1e-4)
    assert (
        list(site.predict([]).columns)
        == list(site.predict(newcomers.head(0)).columns)
        == list(together.columns)
    )


@pytest.mark.parametrize("name", DATA)
def test_fill_changes_no_observed_value_and_honours_applies_if(federation, name):
    given, filled = DATA[name].set_index("id"), federation[name].fill(flags=True)
    assert filled.index.tolist() == given.index.tolist()
    for column in COLUMNS:
        seen = given[column].notna()
        assert filled.loc[seen, column].tolist() == given.loc[seen, column].tolist()
        wanted = ~seen & given.notna().any(axis=1) & ((given["sex"] == "female") | (column != "pregnant"))
        assert filled[f"{column}_filled"].tolist() == wanted.tolist()
        assert filled[column].notna().tolist() == (seen | wanted).tolist()
    assert set(filled["sport"].dropna()) <= set(SPORT)


def test_filled_values_beat_the_columns_mean(federation):
    truth = make_people("south", 400, gaps=0).set_index("id")["weight"]
    filled = federation["south"].fill(flags=True)
    errors = (filled["weight"] - truth)[filled["weight_filled"]]
    assert np.sqrt((errors**2).mean()) < 0.85 * truth.std()


def test_every_site_gets_the_same_clusters(federation):
    results = {name: site.cluster(k=3) for name, site in federation.items()}
    profiles = results["north"].profiles
    assert list(profiles.columns) == ["size", *COLUMNS] and len(profiles) == 3
    assert all(result.profiles.equals(profiles) for result in results.values())
    counts = pd.concat(result.members for result in results.values()).value_counts().sort_index()
    assert np.abs(counts - profiles["size"]).max() < 200 and profiles["size"].min() >= 10
    assert pd.isna(results["north"].members["north-0001"])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda site: site.similar("nobody"), "no record 'nobody'"),
        (lambda site: site.similar("north-0003x"), "no record"),
        (lambda site: site.similar("north-0003", k=51), "from 1 to 50"),
        (lambda site: site.similar("north-0003", k=0), "from 1 to 50"),
        (lambda site: site.similar("north-0003", k=2.5), "whole number"),
        (lambda site: site.similar("north-0003", all=True), "paper"),
        (lambda site: site.similar("north-0001"), "no value"),
        (lambda site: site.similar(2.5), "id, or a dict"),
        (lambda site: site.similar({"agee": 30}), "age"),
        (lambda site: site.similar({"age": 300}), "range"),
        (lambda site: site.predict("north-0001"), "no values"),
        (lambda site: site.predict("north-0000", "wieght"), "weight"),
        (lambda site: site.predict("north-0000", method="magic"), "model"),
        (lambda site: site.similar(["north-0003", "nobody"]), "no record 'nobody'"),
        (lambda site: site.predict(pd.DataFrame({"age": [30, "old"]})), "age"),
        (lambda site: site.cohort("north-0001"), "no value"),
        (lambda site: site.fill(draws=0), "from 1 to 200"),
        (lambda site: site.cluster(k=0), "from 1 to 20"),
        (lambda site: site.resolve("north-0003"), "not a whole reference"),
        (lambda site: site.refresh(), "DataFrame"),
        (lambda site: kinhash.connect("other", site.home), "no part in a study 'other'"),
        (lambda site: kinhash.connect("fitness", site.home / "nowhere"), "No node is running"),
    ],
)
def test_a_mistake_gets_a_kinhash_error_with_its_cause(federation, mistake, message):
    with pytest.raises(kinhash.KinhashError, match=message):
        mistake(kinhash.connect("fitness", federation["north"].home))


def test_a_second_run_in_the_same_home_resumes_it(tmp_path):
    study, data = make_study(), {name: DATA[name] for name in ("north", "south")}
    with kinhash.simulate(study, data, home=tmp_path) as first:
        found, filled = first["north"].similar("north-0003", k=50), first["north"].fill()
        best = found[found["site"] == "south"].iloc[0]
    assert {path.name for path in tmp_path.iterdir()} == {"coordinator", "north", "south"}
    with kinhash.simulate(study, data, home=tmp_path) as second:
        assert second["south"].resolve(best["reference"]) == "south-0000"
        pd.testing.assert_frame_equal(second["north"].fill(), filled)
        assert second["north"].similar("north-0003").attrs["missing_sites"] == []
        assert second.nodes["north"].call("status")["total_epsilon"] == pytest.approx(8)


@pytest.mark.parametrize(("column", "cell"), [(4, 2), (4, -1), (5, 0.5), (0, np.inf)])
def test_cells_that_no_record_could_hold_are_refused(federation, column, cell):
    cells = np.array([[40, 170, 70, 1, 1, 0, np.nan]])
    assert len(federation["north"].similar(Newcomers(["a"], cells, []))) == 10
    cells[0, column] = cell
    with pytest.raises(kinhash.StudyError, match="not read with the columns"):
        federation["north"].similar(Newcomers(["a"], cells, []))


@pytest.mark.parametrize("scheme", ["tuned", "paper"])
def test_an_items_study_answers_the_same_commands(scheme):
    random = np.random.default_rng(3)
    taste = random.normal(size=(300, 2)) @ random.normal(size=(2, 40))
    ratings = (
        pd.DataFrame(np.clip(np.rint(3 + taste), 1, 5))
        .stack()
        .rename_axis(["person", "film"])
        .rename("stars")
    )
    given = ratings.sample(frac=0.5, random_state=1).reset_index()
    items = {
        "item": "film",
        "value": "stars",
        "names": list(range(40)),
        "type": "ordinal",
        "levels": [1, 2, 3, 4, 5],
    }
    study = {"name": "films", "id": "person", "items": items, "privacy": {"epsilon": "none"}}
    study["hashing"] = {"scheme": scheme, "bits": 4}
    sites = {"even": given[given["person"] % 2 == 0], "odd": given[given["person"] % 2 == 1]}
    with kinhash.simulate(study, sites) as federation:
        site, own = federation["even"], given[given["person"] == 0]
        assert len(site.similar("0")) == 10
        assert set(site.predict(0)["column"]) == set(map(str, set(range(40)) - set(own["film"])))
        assert site.predict({"3": 5, "7": 1}, "9")["value"].isin([1, 2, 3, 4, 5]).all()
        assert site.cluster(k=2).profiles.equals(federation["odd"].cluster(k=2).profiles)
        assert len(site.similar(["0", "2"], k=3)) == 6 and set(site.predict(["0", "2"], "9")["id"]) == {
            "0",
            "2",
        }
        if scheme == "tuned":
            assert site.predict(0)["neighbour_mean"].notna().mean() > 0.8 and site.cohort(0).people > 10
            received = federation["odd"].referral(site.refer(0, "odd", "Any like this?"))
            assert received.patient == {} and len(received.matches) == 10  # the position, not the history
        for starts, items, values in [([0, 1], [-9], [1]), ([0, 9, 1], [1], [1]), ([0, 1], [1], [5])]:
            malformed = SparseCells(np.array(starts), np.array(items), np.array(values, float), 40)
            with pytest.raises(kinhash.StudyError, match="not read with the columns"):
                site.similar(Newcomers(["a"] * len(malformed), malformed, []))
        site.refresh(sites["even"][sites["even"]["person"] != 2])
        filled = site.fill()
    assert filled.shape == (149, 40)
    assert filled.loc["0", own["film"].astype(str)].tolist() == own["stars"].tolist()
    if scheme == "tuned":
        truth = ratings.unstack().loc[filled.index.astype(int)].to_numpy()
        assert np.abs(filled.to_numpy() - truth).mean() < 0.25
