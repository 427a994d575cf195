"""`evaluate`, on generated data in which what joining gains is known."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import kinhash
from kinhash.cli.evaluation import print_evaluation
from tests.kit import make_people, make_study

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # an evaluation has `notes` for that
ARMS = ["alone", "federated", "pooled"]
NUMBER = {"type": "number", "range": [-12, 12]}
STUDY = {
    "name": "twins",
    "id": "id",
    "columns": {"x": NUMBER, "twin": NUMBER, "noise": NUMBER, "lab": NUMBER, "ill": {"type": "boolean"}},
}


def twins(count, shift, seed):
    """`twin` and `ill` follow `x`. Nothing tells about `noise`, and only the site about `lab`."""
    x, slip, noise, lab, luck = np.random.default_rng(seed).normal(size=(5, count))
    table = {"x": x, "twin": x + 0.2 * slip, "noise": noise, "lab": shift + 0.3 * lab, "ill": 2 * x > luck}
    return pd.DataFrame({"id": range(count), **table})  # the sites' ids repeat


@pytest.fixture(scope="module")
def result():
    sites = {"Big one": twins(1200, 1, 0), "small": twins(600, -1, 1).assign(twin=np.nan)}
    return kinhash.evaluate(STUDY, sites, share=0.2, rounds=1, searches=20, predictions=150)


def test_errors_are_low_only_where_other_columns_tell(result):
    assert list(result.columns.index) == list(STUDY["columns"])
    assert (result.columns.loc["twin", ARMS] < 0.6).all()
    # A hidden value that reached any arm would show here.
    assert result.columns.loc["noise", ARMS].between(0.85, 1.15).all()
    assert result.columns["cells"].sum() == result.sites["cells"].sum() == pytest.approx(0.2 * 8400, rel=0.1)
    assert result.sites["records"].to_dict() == {"Big one": 1200, "small": 600}
    assert result.overall.loc["coverage"].between(0.78, 0.98).all()


def test_pooled_data_still_knows_each_records_site(result):
    assert result.columns.loc["lab", "pooled"] < 1.25 * result.columns.loc["lab", "alone"] < 0.5


def test_searches_are_sampled_evenly_and_a_column_that_a_site_lacks_is_named(result):
    assert result.recall["searches"].tolist() == [10, 10]
    assert result.overall.loc["recall", "pooled"] > 0.8
    assert "Only other sites can tell it about 'twin'" in result.gains["small"]


def test_a_boolean_gets_auc_and_calibration_for_each_site(result):
    scores = result.targets.loc["ill"]
    assert list(scores.index) == [(site, arm) for site in ("Big one", "small") for arm in ARMS]
    assert (scores["auc"] > 0.8).all() and (scores["brier"] < 0.18).all()
    assert (scores["mean"] - scores["rate"]).abs().max() < 0.12
    bands = result.calibration.xs(("ill", "Big one", "federated"))
    assert bands["cells"].sum() == scores.loc[("Big one", "federated"), "cells"]
    assert bands.loc["0-20%", "rate"] < 0.25 and bands.loc["80-100%", "rate"] > 0.75


def test_newcomers_are_scored_and_printed(result, capsys):
    scores = result.newcomers.loc["ill"]
    assert sorted(scores.index) == ARMS and scores["cells"].between(300, 420).all()
    assert scores["auc"].between(0.88, 0.98).all() and scores["slope"].between(0.6, 1.8).all()
    print_evaluation(result)
    assert f"{scores.loc['federated', 'slope']:.3f}" in capsys.readouterr().out.partition("slope")[2]


def test_neither_another_outcome_nor_a_twin_that_would_be_missing_too_gives_a_value_away():
    table = twins(1500, 0, 2).assign(
        ill=lambda own: own["lab"] * 3 > np.random.default_rng(0).normal(size=1500)
    )
    table["dead"] = table["ill"]
    table.loc[:100, ["x", "twin"]] = np.nan
    outcomes = {name: {"type": "boolean", "weight": 0} for name in ("ill", "dead")}
    study = STUDY | {"columns": STUDY["columns"] | outcomes}
    found = kinhash.evaluate(study, {"north": table}, share=0.2, rounds=1, searches=0, predictions=0)
    assert found.targets["auc"].between(0.7, 0.88).all() and found.newcomers["auc"].between(0.7, 0.88).all()
    assert (found.columns.loc[["x", "twin"], ARMS] > 0.85).all(axis=None)
    assert "'x', 'twin' are missing together" in " ".join(found.notes).replace("' and '", "', '")


def test_the_printed_tables_hold_the_results(result, capsys):
    print_evaluation(result)
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    for name, row in [*result.columns.iterrows(), ("small", result.sites.loc["small"])]:
        assert [name, *(f"{row[arm]:.3f}" for arm in ARMS)] in [[*line[:1], *line[-3:]] for line in lines]
    assert [f"{area:.3f}" for area in result.targets.loc["ill"]["auc"]["small"]] in [
        line[-3:] for line in lines
    ]


def test_the_command_gives_json_without_any_extra_and_with_a_site_of_five(tmp_path):
    (tmp_path / "study.toml").write_text(
        'name = "pair"\nid = "id"\n[privacy]\nepsilon = "none"\n'
        + "".join(f'[columns.{name}]\ntype = "number"\nrange = [-12, 12]\n' for name in ("x", "twin"))
    )
    twins(300, 0, 0).to_csv(tmp_path / "north.csv", index=False)
    twins(5, 0, 1).rename(columns={"x": "X1"}).to_csv(tmp_path / "va.csv", index=False)
    (tmp_path / "va.map.toml").write_text('[columns.x]\nfrom = "X1"\n')
    extras = ["sklearn", "matplotlib", "faiss", "surprise", "pyreadstat", "psycopg"]
    script = f"import sys; sys.modules.update(dict.fromkeys({extras})); import kinhash.cli as cli; cli.main()"
    arguments = ["evaluate", "study.toml", "north.csv", "va.csv", "--json", "--rounds=1", "--searches=10"]
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout, parse_constant=pytest.fail)
    assert found["overall"]["error"]["federated"] < 0.4 and found["targets"] == []
    va = found["recall"][1]
    assert va["site"] == "va" and va["alone"] <= 0.4 and va["federated"] >= 0.8


def test_the_paper_scheme_is_scored_by_its_neighbours_and_silence_does_not_win():
    study = make_study(hashing={"scheme": "paper", "bits": 32, "tables": 1}, privacy={"min_group": 1})
    sites = {name: make_people(name, 40) for name in ("north", "south")}
    found = kinhash.evaluate(study, sites, share=0.3, rounds=1, searches=4, predictions=30)
    assert found.overall.loc["answered"].max() < 0.9 and found.overall.loc["error"].min() > 0.6
    assert any("scored as the mean" in note for note in found.notes)
    assert found.intervals.empty


def test_items_are_scored_on_their_common_scale(capsys):
    random = np.random.default_rng(0)
    person, item = np.nonzero(random.random((120, 110)) < 0.15)
    value = 50 + 10 * random.normal(size=120)[person] + random.normal(size=len(item))
    table = pd.DataFrame({"id": person, "item": item, "value": value})
    items = {"item": "item", "value": "value", "names": list(range(110)), "type": "number", "range": [0, 100]}
    study = {"name": "wide", "id": "id", "items": items}
    found = kinhash.evaluate(study, {"north": table}, rounds=1, searches=4, predictions=10)
    assert np.allclose(found.columns["sd"], value.std()) and len(found.columns) == 110
    assert found.overall.loc["error", "pooled"] < 0.3
    print_evaluation(found)
    printed = capsys.readouterr().out
    assert (
        "These 15 of 110" in printed
        and f"{found.overall.loc['error', 'pooled'] * value.std():.3f}" in printed
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"share": 10}, r"10% is 0\.1"),
        ({"share": float("nan")}, "share"),
        ({"rounds": 11}, "1 to 10"),
        ({"seed": -1}, "seed must be a whole number"),
        ({"targets": "x"}, "Its booleans are 'ill'"),
        ({"targets": ["il"]}, "il"),
        ({"sites": {}}, "dict"),
        ({"sites": {"north": twins(5, 0, 0).assign(x="high")}}, "Site north"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(options, message):
    with pytest.raises(kinhash.KinhashError, match=message):
        kinhash.evaluate(STUDY, **{"sites": {"north": twins(5, 0, 0)}} | options)
