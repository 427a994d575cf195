"""The papers' benchmark, on made-up ratings."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks import datasets, paper_methods
from benchmarks.paper_methods import Outcome, Trial
from kinhash_protocol.study import Study
from tests.kit import Network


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
    [(datasets.ordinal(1, 2, 3, 4, 5), True), (datasets.number(0, 20, scale="log"), False)],
)
def test_the_direct_path_equals_routed_queries(tmp_path, kind, normalise):
    trial = Trial.of(*ratings(kind), 1, 1, asked=20, scored=100).in_paper_scheme(10, 3, normalise)
    data = trial.sites()
    with Network(tmp_path) as network:
        network.build(trial.study.changed(sites=list(data)), data)
        (build,) = network.nodes["site1"].studies.of("ratings")
        sites = {name: network.site(name, "ratings") for name in data}
        routed = paper_methods.routed(trial, sites, data, paper_methods.Stopwatch())
        direct = paper_methods.direct(trial, build.ready.keys.hashing_key)
    assert np.isfinite(routed.estimates).any()
    np.testing.assert_allclose(direct.estimates, routed.estimates)
    assert direct.measures["sim_size"] == routed.measures["sim_size"] > 0


def test_a_run_scores_every_method_and_can_be_redrawn(tmp_path):
    pytest.importorskip("surprise")
    pytest.importorskip("matplotlib")
    from benchmarks import papers

    study, table = ratings(datasets.ordinal(1, 2, 3, 4, 5))
    paper = replace(papers.PPCP, grid=(1, 8), shares=(), asked=20, draws=1)
    result = papers.run(paper, study, table)
    errors = {row["method"]: row["error"] for row in result["sizes"]}
    for method in ("UPCC", "IPCC", "PPCP, direct", "PPCP, federated"):
        assert errors[method] < errors["Item mean"], method
    sizes = {(row["bits"], row["tables"]): row["sim_size"] for row in result["grid"]}
    assert sizes[8, 1] < sizes[8, 8] < sizes[1, 8] <= 59

    trial = Trial.of(study, table, 1, 1, paper.asked, paper.scored)
    silent = papers.score(paper, trial, [Outcome(np.full(len(trial.actual), np.nan), {})])
    assert (silent["error"], silent["coverage"]) == (errors["Item mean"], 0)

    (tmp_path / "results.json").write_text(json.dumps({"made-up": result}))
    papers.main(["--redraw", "--results", str(tmp_path / "results.json"), "--plots", str(tmp_path)])
    assert {path.name for path in tmp_path.glob("*.png")} == {"made-up-growth.png", "made-up-grid.png"}
