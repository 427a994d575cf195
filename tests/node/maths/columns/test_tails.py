import math

import numpy as np
import pytest

from kinhash.evaluation.nearness import Nearness, standardised
from platform_node.maths.columns.tails import measure_tails
from platform_node.maths.private_sum import Budget
from tests.node.maths.dense_data import build, factors, number, numbers, study_of

STUDY = study_of({f"x{at}": number(0, 2_000) for at in range(8)})
COUNTS = (
    np.random.default_rng(0).poisson(np.exp(1 + factors(8_000, 8) * np.linspace(0.3, 1.1, 8))).astype(float)
)


@pytest.fixture(scope="module")
def model():
    return build(STUDY, COUNTS)


def sums_of(coordinates, cells, allowed=0.3):
    rounds, sums = measure_tails(coordinates, cells, 1.0, Budget(8.0, 4), allowed), []
    try:
        while True:
            sums.append(rounds.send(sums[-1].values if sums else None))
    except StopIteration as done:
        assert done.value[1] == pytest.approx(sum(part.share for part in sums))
        return sums


def test_long_tailed_counts_have_their_true_neighbours(model):
    truth = Nearness(standardised(model.coordinates.layout, COUNTS))

    def recall(positions):
        return truth.recall(
            {row: ((positions - positions[row]) ** 2).sum(axis=1).argsort()[1:11] for row in range(100)}
        )

    found, with_the_scale_alone = recall(model.embed(COUNTS)), recall(model.coordinates.encode(COUNTS))
    assert found >= 0.98
    assert found > with_the_scale_alone


def test_a_record_stays_within_the_sensitivity(model):
    random, before = np.random.default_rng(1), sums_of(model.coordinates, COUNTS[:50])
    assert sum(part.share for part in before) == pytest.approx(0.3)
    lengths = []
    for _ in range(40):
        added = np.where(random.random(8) < 0.2, math.nan, 2_000 ** random.random(8))
        for old, new in zip(before, sums_of(model.coordinates, np.r_[COUNTS[:50], [added]]), strict=True):
            lengths.append(np.linalg.norm(new.values - old.values) / new.sensitivity)
    assert max(lengths) == pytest.approx(1)


def test_a_table_without_long_tails_pays_little():
    cells = factors(2_000, 4)
    assert [part.share for part in sums_of(build(numbers(4), cells).coordinates, cells)] == [0.02]
