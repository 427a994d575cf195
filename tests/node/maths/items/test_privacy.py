"""With the totals held fixed, one record moves no sum of an [items] build by more than its sensitivity."""

import math
from functools import cache

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kinhash_protocol.errors import RefusedError
from platform_node.maths.cells import SparseCells, dense
from platform_node.maths.items.model import fit
from platform_node.maths.private_sum import Budget
from tests.node.maths.sparse_data import KEY, build, generate

WIDTH = 12
# Between them these take every plan: one factor, a few, and many with and without noise.
BUILDS = [("number", math.inf), ("loose", 100.0), ("log", 4.0), ("ordinal", 8.0), ("boolean", 0.2)]


def replay(study, table, epsilon, totals):
    rounds = fit(study, SparseCells.from_dense(table), Budget(epsilon, 2), KEY)
    return [next(rounds)] + [rounds.send(total) for total in totals[:-1]]


@cache
def baseline(kind, epsilon):
    study, sites = generate(kind, (10, 300), WIDTH, 0.6)
    _, totals = build(study, [site.cells for site in sites], epsilon)
    table = dense(sites[0].cells)
    return study, table, totals, replay(study, table, epsilon, totals)


@pytest.mark.parametrize(("kind", "epsilon"), BUILDS)
@settings(derandomize=True, max_examples=5, deadline=None)
@given(
    shares=st.lists(st.sampled_from([math.nan, 0, 1]) | st.floats(0, 1), min_size=WIDTH, max_size=WIDTH),
    place=st.integers(0, 10),
)
@example(shares=[1] * WIDTH, place=0)
@example(shares=[0, 1] * (WIDTH // 2), place=10)
@example(shares=[1] + [math.nan] * (WIDTH - 1), place=3)
@example(shares=[math.nan] * WIDTH, place=3)
def test_one_record_stays_within_every_sensitivity(kind, epsilon, shares, place):
    study, table, totals, without = baseline(kind, epsilon)
    low, high = study.items.range or (0, len(study.items.choices) - 1)
    record = low + np.array(shares) * (high - low)
    larger = np.insert(table, place, record if study.items.range else np.rint(record), axis=0)
    for before, after in zip(without, replay(study, larger, epsilon, totals), strict=True):
        assert (before.label, before.sensitivity, before.share) == (
            after.label,
            after.sensitivity,
            after.share,
        )
        assert before.values.shape == after.values.shape
        assert np.linalg.norm(after.values - before.values) <= before.sensitivity * (1 + 1e-9), before.label


def test_typical_records_reach_the_bound_and_stay_within_it():
    """Ordinary records load the gradient's terms differently from extreme ones."""
    study, table, totals, _ = baseline("ordinal", 8.0)
    nobody = replay(study, table[:0], 8.0, totals)
    moves = [
        np.linalg.norm(after.values - before.values)
        for record in table
        for before, after in zip(nobody, replay(study, record[None], 8.0, totals), strict=True)
        if before.label == "item factors"
    ]
    assert 0.98 < max(moves) <= 1


@pytest.mark.parametrize(("kind", "epsilon"), BUILDS)
def test_a_replay_repeats_its_sums_and_keeps_the_budget(kind, epsilon):
    study, table, totals, first = baseline(kind, epsilon)
    # Where noise leaves no cluster, the 1% for their sizes stays unspent.
    assert 0.98 < sum(part.share for part in first) <= 1 + 1e-9
    assert len(first) <= 30
    for before, after in zip(first, replay(study, table, epsilon, totals), strict=True):
        assert np.array_equal(before.values, after.values)


def test_forged_totals_fail_at_every_site_alike_or_at_none():
    study, (site,) = generate("number", (150,), WIDTH, 0.5)

    def outcome(cells, totals, random=None):
        rounds = fit(study, cells, Budget(8.0, 2), KEY)
        part = next(rounds)
        try:
            for number in range(99):
                if random:
                    forged = random.normal(size=part.values.shape) * 10 ** random.uniform(0, 9)
                    totals.append(forged if "item" in part.label else 1000 * part.values)
                part = rounds.send(totals[number].copy())
        except (StopIteration, RefusedError, np.linalg.LinAlgError) as end:
            return type(end), number

    ends = set()
    for seed in range(6):
        totals = []
        end = outcome(site.cells, totals, np.random.default_rng(seed))
        assert outcome(site.cells[:0], totals) == end
        ends.add(end[0])
    assert RefusedError in ends
