"""Across real sites, the paper scheme equals a loop-by-loop reading of the papers on the pooled records."""

import numpy as np
import pandas as pd
import pytest

import kinhash
from benchmarks.datasets import cells_of
from tests import papers_reference
from tests.kit import Network, make_people, make_study

SETTINGS = {
    "privacy": {"epsilon": "none", "min_group": 1, "queries_per_day": 1_000},
    "hashing": {"scheme": "paper", "tables": 4, "bits": 9},
}


class Pooled:
    def __init__(self, network, study, data):
        self.network, self.study = network, study
        table = pd.concat(data.values(), ignore_index=True).astype({"smoker": float, "pregnant": float})
        self.ids, self.cells = table["id"].tolist(), cells_of(study, table)
        (build,) = network.nodes[study.sites[0]].studies.of(study.name)
        self.planes = build.serving.index.scheme.planes
        self.indices = papers_reference.indices(study, self.planes, self.cells)

    def sim_set(self, record, exclude):
        (index,) = papers_reference.indices(self.study, self.planes, [record])
        return papers_reference.sim_set(index, self.indices, exclude)

    def resolved(self, matches):
        rows = matches.itertuples()
        return {self.network.site(row.site).resolve(row.reference): row.similarity for row in rows}


@pytest.fixture(scope="module", params=[2, 5])
def pooled(request, tmp_path_factory):
    study = make_study([f"site{number}" for number in range(request.param)], **SETTINGS)
    data = {site: make_people(site, 150 // request.param) for site in study.sites}
    with Network(tmp_path_factory.mktemp("paper")) as network:
        network.build(study, data)
        yield Pooled(network, study, data)


def test_sim_sets_are_those_of_the_papers(pooled):
    sizes = []
    for row in range(0, 150, 19):
        patient = pooled.ids[row]
        matches = pooled.network.site(patient.split("-")[0]).similar(patient, all=True)
        expected = pooled.sim_set(pooled.cells[row], row)
        assert pooled.resolved(matches) == {
            pooled.ids[other]: tables / 4 for other, tables in expected.items()
        }
        assert matches["similarity"].is_monotonic_decreasing
        sizes.append(len(matches))
    assert min(sizes) < 149 and max(sizes) > 1


def test_a_newcomer_gets_the_sim_set_of_their_values(pooled):
    matches = pooled.network.site("site0").similar({"age": 40, "height": 170, "sex": "male"}, all=True)
    expected = pooled.sim_set([40, 170, np.nan, np.nan, 1, np.nan, np.nan], None)
    assert set(pooled.resolved(matches)) == {pooled.ids[other] for other in expected}


@pytest.mark.parametrize(("name", "column", "offset"), [("weight", 2, 0), ("sport", 3, 1), ("smoker", 5, 0)])
def test_predictions_are_equation_7(pooled, name, column, offset):
    for row in range(0, 150, 13):
        patient, record = pooled.ids[row], pooled.cells[row].copy()
        record[column] = np.nan
        values = pooled.cells[:, column] + offset  # the papers number an ordinal's levels from 1
        similar = pooled.sim_set(record, row)
        (got,) = (
            pooled.network.site(patient.split("-")[0])
            .predict(patient, name, method="neighbours")
            .itertuples()
        )
        assert got.neighbour_mean == pytest.approx(
            papers_reference.eq7(similar, values), rel=1e-12, nan_ok=True
        )
        assert got.neighbours == sum(not np.isnan(values[other]) for other in similar)
        if name == "weight":
            assert got.value == pytest.approx(got.neighbour_mean, nan_ok=True)


def test_clusters_are_the_first_tables_buckets_and_the_same_everywhere(pooled):
    buckets = pd.Series([index[0] for index in pooled.indices], pooled.ids)
    results = [pooled.network.site(site).cluster(k=2) for site in pooled.study.sites]
    members = pd.concat(result.members for result in results)
    profiles = results[0].profiles
    assert profiles["size"].tolist() == buckets.value_counts().head(2).tolist()
    for number, profile in profiles.iterrows():
        inside = (members == number).fillna(False).to_numpy()
        assert buckets[inside].nunique() == 1 and inside.sum() == profile["size"]
        assert profile["age"] == pytest.approx(pooled.cells[inside, 0].mean())
    assert all(result.profiles.equals(profiles) for result in results)


def test_fill_is_equation_7_within_the_site(pooled):
    own = [row for row, patient in enumerate(pooled.ids) if patient.startswith("site1")]
    expected = [
        papers_reference.eq7(set(pooled.sim_set(pooled.cells[row], row)) & set(own), pooled.cells[:, 2])
        if np.isnan(pooled.cells[row, 2])
        else pooled.cells[row, 2]
        for row in own
    ]
    np.testing.assert_allclose(pooled.network.site("site1").fill()["weight"], expected)


def test_there_is_no_model_and_no_sum(pooled):
    with pytest.raises(kinhash.StudyError, match="has no model"):
        pooled.network.site("site0").predict("site0-0001", "age", method="model")
    assert "sum" not in {entry[3] for entry in pooled.network.audit("site0")}
    assert pooled.network.stewards["site0"].call("status")["total_epsilon"] == 0


def test_many_patients_get_what_each_would_get_alone(pooled):
    site, ids = pooled.network.site("site0"), ["site0-0003", "site0-0001"]
    together = site.predict(ids, "weight").drop(columns="id")
    pd.testing.assert_frame_equal(
        together, pd.concat([site.predict(each, "weight") for each in ids], ignore_index=True)
    )
    found = site.similar(ids, all=True)
    assert pooled.resolved(found[found["id"] == ids[1]]) == pooled.resolved(site.similar(ids[1], all=True))


def test_a_site_gives_no_sum_over_fewer_than_min_group(network):
    data = {"few": make_people("few", 9, gaps=0), "many": make_people("many", 30, gaps=0)}
    network.build(make_study(list(data), hashing={"scheme": "paper", "tables": 8, "bits": 1}), data)
    (row,) = network.site("many").predict(data["many"].iloc[0].drop("id"), "weight").itertuples()
    assert (row.neighbours, row.value) == (30, pytest.approx(data["many"]["weight"].mean()))
