"""The model for columns against pooled peers, on the public data."""

import numpy as np
import pytest

from benchmarks import datasets
from kinhash.evaluation.hiding import hide
from kinhash.evaluation.scoring import rmse
from platform_node.maths.clusters import group
from platform_node.maths.features import Features
from tests.node.maths.dense_data import build, estimates

peers = pytest.importorskip("benchmarks.peers", reason="needs scikit-learn")
pytestmark = pytest.mark.skipif(not datasets.FOLDER.exists(), reason="needs the public data")


@pytest.mark.parametrize("name", ["heart", "bfi"])
def test_default_settings_match_pooled_imputers_and_k_means(name):
    study, table = datasets.TABLES[name]()
    truth, features = datasets.cells_of(study, table), Features(study)
    hidden = hide(features, truth)
    shown = hidden.shown
    model = build(study, shown)
    ours, knn, iterative = (
        rmse(features, truth, hidden, estimated)
        for estimated in (
            estimates(model, shown),
            peers.impute(peers.knn, features, shown),
            peers.impute(peers.iterative, features, shown),
        )
    )
    assert ours < min(knn, 1.02 * iterative)
    points = model.embed(shown).astype(np.float64)
    members = group(model.cluster_cells, 5, 10).assign(points)
    assert peers.within_variance(points, members) < 1.05 * peers.within_variance(
        points, peers.k_means(points)
    )
