"""The papers' benchmark, on made-up ratings."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from benchmarks import datasets, paper_methods
from benchmarks.paper_methods import Outcome, Trial
from kinhash_protocol.study import Study
from platform_node.maths.cells import dense
from tests import papers_reference
from tests.kit import Network

STARS = datasets.ordinal(1, 2, 3, 4, 5)


@pytest.fixture
def papers():
    for module in ("surprise", "matplotlib"):
        pytest.importorskip(module, reason="needs the benchmarks extra")
    from benchmarks import papers

    return papers


def ratings(kind):
    """Two tastes, so that neighbours know more than an item's mean does."""
    random = np.random.default_rng(0)
    person, item = np.nonzero(random.random((60, 20)) < 0.7)
    value = np.where((person + item) % 2, 4, 1) + random.integers(0, 2, len(item))
    items = {"item": "item", "value": "value", "names": list(range(20)), **kind}
    study = Study.from_mapping({"name": "ratings", "id": "id", "items": items}, "test")
    return study, pd.DataFrame({"id": person, "item": item, "value": value})


@pytest.mark.parametrize(
    ("kind", "normalise"),
    [(STARS, True), (datasets.number(0, 20, scale="log"), False)],
)
def test_the_direct_path_equals_routed_queries(tmp_path, kind, normalise):
    trial = Trial.of(*ratings(kind), 1, 1, asked=20, scored=100).in_paper_scheme(10, 3, normalise)
    data = trial.sites()
    with Network(tmp_path) as network:
        network.build(trial.study.changed(sites=list(data)), data)
        (build,) = network.nodes["site1"].studies.of("ratings")
        sites = {name: network.site(name, "ratings") for name in data}
        routed = paper_methods.routed(trial, sites, data, paper_methods.Stopwatch())
        direct = paper_methods.direct(trial, build.serving.shared.keys.hashing_key)
    assert np.isfinite(routed.estimates).any()
    np.testing.assert_allclose(direct.estimates, routed.estimates)
    assert direct.measures["sim_size"] == routed.measures["sim_size"] > 0


def test_the_same_cells_are_scored_as_people_are_added():
    few, all_ = (Trial.of(*ratings(STARS), share, 1, asked=15, scored=12) for share in (0.5, 1))
    assert (len(few.hidden.shown), len(all_.hidden.shown), len(few.actual)) == (30, 60, 12)
    for part in ("rows", "columns", "values"):
        np.testing.assert_array_equal(getattr(few.hidden, part), getattr(all_.hidden, part))
    assert np.isnan(dense(all_.hidden.shown)[all_.hidden.rows, all_.hidden.columns]).all()


@pytest.mark.parametrize("normalise", [True, False])
def test_the_nearest_are_by_the_angle_of_the_papers_vectors(normalise):
    trial = Trial.of(*ratings(STARS), 1, 1, asked=20, scored=100).in_paper_scheme(3, 3, normalise)
    vectors = [papers_reference.vector(trial.study, record) for record in dense(trial.hidden.shown)]
    distances = cdist(vectors, vectors, "cosine")
    np.fill_diagonal(distances, np.inf)
    found = np.take_along_axis(distances[trial.asked], paper_methods.nearest(trial, normalise), axis=1)
    np.testing.assert_allclose(found, np.sort(distances[trial.asked])[:, :10])


def test_a_gap_gets_the_item_mean_and_baselines_are_scored_on_the_covered_cells(papers):
    trial = Trial.of(*ratings(STARS), 1, 1, asked=20, scored=10)
    first = np.arange(10) < 4
    partial = Outcome(np.where(first, trial.actual + 2, np.nan), {})
    row = papers.score(papers.PDFM, trial, [partial])
    rest = np.abs(trial.item_means - trial.actual)[4:].sum()
    assert (row["error"], row["error_covered"], row["coverage"]) == pytest.approx(((8 + rest) / 10, 2, 0.4))
    baseline = Outcome(trial.actual + np.where(first, 3, 0), {})
    row = papers.score(papers.PPCP, trial, [baseline], among=[partial])
    assert (row["error"], row["error_covered"], row["coverage"]) == pytest.approx((3.6**0.5, 3, 1))


def test_a_run_scores_every_method_and_can_be_redrawn(papers, tmp_path):
    paper = replace(papers.PPCP, grid=(1, 8), shares=(), asked=20, draws=1)
    result = papers.run(paper, *ratings(STARS))
    errors = {row["method"]: row["error"] for row in result["sizes"]}
    for method in ("UPCC", "IPCC", "PPCP, direct"):
        assert errors[method] < errors["Item mean"], method
    (routed,) = (row for row in result["sizes"] if row["method"] == "PPCP, federated")
    assert routed["coverage"] > 0  # its planes are new in each run, so its error is not fixed
    grid = {(row["bits"], row["tables"]): row for row in result["grid"]}
    for measure in ("sim_size", "recall"):
        assert grid[8, 1][measure] < grid[8, 8][measure] < grid[1, 8][measure]

    (tmp_path / "results.json").write_text(json.dumps({"made-up": result}))
    papers.main(["--redraw", "--results", str(tmp_path / "results.json"), "--plots", str(tmp_path)])
    assert {path.name for path in tmp_path.glob("*.png")} == {"made-up-growth.png", "made-up-grid.png"}
