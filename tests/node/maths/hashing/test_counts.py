import math

import numpy as np
import pytest

from platform_node.maths.accounting import cost_of
from platform_node.maths.hashing.counts import noisy_counts
from tests.node.maths.dense_data import KEY
from tests.node.maths.hashing.made_up import given_model, grown

MODEL = given_model(20_000, 3)
TREE = grown(MODEL)


def test_one_record_changes_one_count_by_one_wherever_it_lies():
    random = np.random.default_rng(0)
    for trial in range(30):
        people = MODEL.people(random.integers(3_000), trial)
        added = random.normal(size=3) * 10.0 ** random.integers(-3, 12)
        more = np.insert(people, random.integers(len(people) + 1), added, axis=0)
        before, after = (noisy_counts(TREE, TREE.buckets(own), math.inf, 0.1, KEY) for own in (people, more))
        assert before.sum() == len(people)
        assert np.abs(after - before).sum() == 1


@pytest.mark.parametrize(("epsilon", "share"), [(8.0, 0.1), (1.0, 0.1), (8.0, 0.02)])
def test_one_sites_noise_is_enough_alone(epsilon, share):
    buckets = np.arange(TREE.size).repeat(100)
    noise = np.array(
        [noisy_counts(TREE, buckets, epsilon, share, bytes([at]) * 32) - 100 for at in range(80)]
    )
    wanted = 1 / math.sqrt(share * cost_of(epsilon))
    assert noise.std() == pytest.approx(wanted, rel=0.04)
    assert noise.sum(axis=1).std() == pytest.approx(wanted * math.sqrt(TREE.size), rel=0.25)
    assert abs(noise.mean()) < 0.04 * wanted


def test_noise_repeats_only_for_the_same_secret_and_counts():
    buckets = np.arange(TREE.size).repeat(50)
    first = noisy_counts(TREE, buckets, 8.0, 0.1, KEY)
    assert np.array_equal(first, noisy_counts(TREE, buckets[::-1], 8.0, 0.1, KEY))
    assert np.mean(first == noisy_counts(TREE, buckets, 8.0, 0.1, bytes(32))) < 0.3
    assert np.mean(first == noisy_counts(TREE, buckets[1:], 8.0, 0.1, KEY)) < 0.3


def test_empty_buckets_get_noise_but_do_not_fill_up_with_decoys():
    tree = grown(MODEL, bits=10)
    buckets = np.arange(tree.size // 2).repeat(20)
    released = np.array([noisy_counts(tree, buckets, 8.0, 0.1, bytes([at]) * 32) for at in range(40)])
    assert released.min() == 0
    assert released.sum(axis=1).mean() == pytest.approx(len(buckets), abs=35)
    # Raising each negative count to 0 would put 420 people in the empty half.
    assert 5 < released[:, tree.size // 2 :].sum(axis=1).mean() < 40
