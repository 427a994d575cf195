"""Random odd studies: tiny, gappy, constant, duplicated, lopsided. Each must get valid answers."""

import math

import numpy as np
import pytest

from platform_node.maths.clusters import group
from platform_node.maths.features import Features
from tests.node.maths.dense_data import build, factors, frozen, number, predicted, study_of

pytestmark = pytest.mark.filterwarnings("error")


def odd_column(random, trait):
    unit, levels = 10.0 ** random.integers(-9, 10), int(random.choice([2, 3, 12]))
    kinds = [
        (number(-unit * 10.0 ** random.integers(1, 5), unit * 10), trait * unit),
        (number(0, 1e6, scale="log"), np.floor(np.exp(2 * trait))),
        (number(0, 100), np.maximum(trait - 1, 0) * 10),
        ({"type": "boolean"}, trait > random.choice([0, 2.5])),
        ({"type": "category", "levels": list(range(levels))}, np.clip(np.floor(trait + 1), 0, levels - 1)),
        ({"type": "ordinal", "levels": [0, 1, 5, 1000]}, np.clip(np.floor(trait + 1), 0, 3)),
    ]
    return kinds[random.integers(len(kinds))]


def odd_table(seed):
    random = np.random.default_rng(seed)
    count, width = random.choice([1, 3, 14, 30, 80, 300, 900]), random.choice([1, 2, 3, 6, 12])
    traits = factors(count, width, seed) * (random.random(width) < 0.8)
    traits = np.where(random.random(width) < 0.2, traits[:, :1], traits)
    kinds, values = zip(*(odd_column(random, trait) for trait in traits.T), strict=True)
    weights = [1.0, *random.choice([1, 1, 0, 1e-6, 100], width - 1).tolist()]
    study = study_of({f"x{at}": kinds[at] | {"weight": weights[at]} for at in range(width)})
    gaps = random.random((count, width)) < random.choice([0, 0.1, 0.1, 0.6, 1], width)
    return study, np.where(gaps, np.nan, np.column_stack(values))


@pytest.mark.parametrize("epsilon", [0.05, 8.0, math.inf])
def test_answers_are_valid_and_predict_agrees_with_estimate(epsilon):
    for seed in range(25):
        study, cells = odd_table(seed)
        features, model = Features(study), build(study, cells, epsilon, seed)
        site = cells[: len(cells) // 2 + 1]
        calibration = frozen(model.calibrate(site))
        filled = model.estimate(site, calibration)
        answer = predicted(model, site[:1], calibration)
        given = ~np.isnan(answer.expected[0])
        gaps = np.isnan(features.encode_dense(site))
        assert gaps[:, ~given].all(), seed
        assert ((features.low <= filled) & (filled <= features.high))[gaps & given].all(), seed
        assert ((answer.low <= answer.expected) & (answer.expected <= answer.high))[0, given].all(), seed
        room = 2e-3 * np.maximum(model.deviations, np.abs(filled[0]))
        assert (np.abs(answer.expected[0] - filled[0]) <= room)[gaps[0] & given].all(), seed
        assert np.isfinite(model.embed(site)).all(), seed
        assert (group(model.cluster_cells, 5, 10).sizes >= 10).all(), seed
