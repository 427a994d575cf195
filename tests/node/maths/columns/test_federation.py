"""Awkward studies through the public API: what reaches the user."""

import re

import numpy as np
import pandas as pd
import pytest

import kinhash
from kinhash.reports.clusters import cluster_report
from tests.kit import COLUMNS, make_people, make_study
from tests.node.maths.dense_data import factors, hidden, number, numbers

pytestmark = pytest.mark.filterwarnings("ignore:Next to no record")
NEVER = {"never": number(0, 1000), "never_kind": {"type": "category", "levels": ["a", "b", "c"]}}


@pytest.fixture(scope="module")
def awkward():
    """South never collected weight, and nobody the NEVER columns. Each site's third record is empty."""
    sites = {}
    for site, count in (("north", 1200), ("south", 900), ("tiny", 5)):
        table = make_people(site, count).assign(constant=37.0, **dict.fromkeys(NEVER, np.nan))
        table.loc[::4, "constant"] = np.nan
        table.loc[2, table.columns[1:]] = np.nan
        sites[site] = table.assign(weight=np.nan) if site == "south" else table
    study = make_study(columns=COLUMNS | NEVER | {"constant": number(0, 100)})
    with kinhash.simulate(study, sites) as federation:
        yield federation


@pytest.mark.parametrize("site", ["north", "south", "tiny"])
def test_every_gap_is_filled_but_those_of_empty_records_and_empty_columns(awkward, site):
    filled = awkward[site].fill()
    assert filled.iloc[2].isna().all()
    filled = filled.drop(filled.index[2])
    assert filled[list(NEVER)].isna().all(axis=None)
    assert filled.drop(columns=[*NEVER, "pregnant"]).notna().all(axis=None)
    assert filled["constant"].to_numpy() == pytest.approx(37, abs=0.05)
    assert "never, never_kind" in filled.attrs["notes"][0]


def test_a_column_that_one_site_never_collected_is_learnt_from_the_others(awkward):
    truth = make_people("south", 900)["weight"]
    errors = truth - awkward["south"].fill()["weight"].to_numpy()
    assert (errors**2).mean() < 0.6 * truth.var()


def test_an_empty_column_gets_no_prediction_and_no_profile(awkward):
    answers = awkward["tiny"].predict("tiny-0000", [*NEVER, "weight"]).set_index("column")
    assert answers.loc[list(NEVER), ["value", "low", "high", "probability"]].isna().all(axis=None)
    low, value, high = answers.loc["weight", ["low", "value", "high"]]
    assert 35 < low < value < high < 120
    north, tiny = (awkward[site].cluster(k=3) for site in ("north", "tiny"))
    pd.testing.assert_frame_equal(north.profiles, tiny.profiles)
    assert north.profiles.isna().all().pipe(lambda empty: list(empty.index[empty])) == list(NEVER)
    assert "nan" not in re.findall(r"\w+", cluster_report(north).lower())
    assert tiny.members.isna().tolist() == [False, False, True, False, False]


def filled_with_a_warning(site, column):
    """`predict` and `cluster` must say the same."""
    for ask in (lambda: site.predict("0", column), site.cluster, site.fill):
        with pytest.warns(UserWarning, match="too few records"):
            result = ask()
        assert any("too few records" in note for note in result.attrs["notes"])
    return result


@pytest.mark.parametrize(("count", "width", "epsilon"), [(40, 6, 8.0), (300, 100, 8.0), (600, 6, 0.05)])
def test_too_small_or_wide_for_its_epsilon_stays_sane_and_says_so(count, width, epsilon):
    study = numbers(width, low=0, high=1000).changed(privacy={"epsilon": epsilon})
    truth = 100 + 15 * factors(count, width)
    table = pd.DataFrame(hidden(truth), columns=list(study.columns)).assign(id=range(count))
    with kinhash.simulate(study, {"north": table[: count // 2], "south": table[count // 2 :]}) as federation:
        filled = filled_with_a_warning(federation["north"], "x0")
    own = table[: count // 2].drop(columns="id")
    ours, means = (np.linalg.norm(guess - truth[: count // 2]) for guess in (filled, own.fillna(own.mean())))
    assert ours < 1.25 * means  # noise is fresh in each run, and the smallest site has a dozen gaps


def test_too_many_items_for_their_epsilon_stay_sane_and_say_so():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.repeat(range(80), 10), "value": random.integers(3, 6, 800)})
    table["item"] = np.concatenate([random.permutation(400)[:10] for _ in range(80)])
    items = {"item": "item", "value": "value", "names": list(range(400)), **number(0, 100)}
    with kinhash.simulate(
        {"name": "wide", "id": "id", "items": items, "privacy": {"epsilon": 2}},
        {"a": table[:400], "b": table[400:]},
    ) as sites:
        filled = filled_with_a_warning(sites["a"], "7")
    assert np.abs(filled.to_numpy() - 4).mean() < 1
