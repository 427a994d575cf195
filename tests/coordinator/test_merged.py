import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coordinator.storage.merged_tables import MergedTables, count_records, read_runs
from kinhash_protocol.errors import RefusedError
from kinhash_protocol.packing import RUN, pack, spread


def runs(sizes):
    return read_runs(pack(RUN, list(sizes), list(sizes.values())))


upload = st.dictionaries(st.integers(0, 12), st.integers(1, 9))
uploads = st.fixed_dictionaries({"a": upload}, optional={"b": upload, "c": upload})
probes = st.lists(st.integers(0, 15), unique=True)


def record_ids(sizes, tokens):
    index = np.repeat(list(sizes), list(sizes.values()))
    return [int(at) for token in tokens for at in np.flatnonzero(index == token)]


def found(sites, tokens, most):
    merged = MergedTables({site: runs(sizes) for site, sizes in sites.items()}, 1)
    candidates = merged.candidates(np.array(tokens, np.uint64), most, "a")
    return {site: spread(ranges["first"], ranges["count"]).tolist() for site, ranges in candidates.items()}


@settings(derandomize=True, deadline=None)
@given(uploads, probes)
def test_candidates_are_the_pairs_with_those_tokens(sites, tokens):
    assert found(sites, tokens, None) == {site: record_ids(sizes, tokens) for site, sizes in sites.items()}


@settings(derandomize=True, deadline=None)
@given(uploads, probes, st.integers(1, 30))
def test_a_cap_keeps_the_best_buckets_and_no_site_passes_it(sites, tokens, most):
    everyone, capped = found(sites, tokens, None), found(sites, tokens, most)
    for site, ids in capped.items():
        assert ids == everyone[site][: len(ids)]
        assert len(ids) <= most
    assert min(most / 4, sum(map(len, everyone.values()))) <= sum(map(len, capped.values()))
    assert sum(map(len, capped.values())) <= 1.25 * most + len(sites) + 2
    if sum(sum(sizes.values()) for sizes in sites.values()) <= most:
        assert capped == everyone


@settings(derandomize=True, deadline=None)
@given(upload, upload, probes, st.integers(1, 30), st.randoms(use_true_random=False))
def test_the_askers_own_candidates_say_nothing_of_the_others_buckets(own, other, tokens, most, random):
    moved = dict(zip(random.sample(range(13), len(other)), other.values(), strict=True))
    assert (
        found({"a": own, "b": other}, tokens, most)["a"] == found({"a": own, "b": moved}, tokens, most)["a"]
    )


def test_clusters_are_the_first_tables_largest_buckets_over_all_sites():
    merged = MergedTables({"a": runs({1: 2, 2: 7, 3: 1, 9: 10}), "b": runs({1: 6, 8: 6})}, 2)
    buckets, ranges = merged.largest_buckets(5, smallest=2)
    assert buckets.tolist() == [(1, 8), (2, 7)]
    assert ranges["a"].tolist() == [(0, 2), (2, 7)]
    assert ranges["b"]["count"].tolist() == [6, 0]


@pytest.mark.parametrize(
    ("tokens", "counts"), [([1, 2], [1, 2]), ([1, 1], [2, 2]), ([1, 2], [0, 2]), ([1, 2], [2**32 - 1] * 2)]
)
def test_an_upload_that_is_not_a_pair_per_record_and_table_is_refused(tokens, counts):
    with pytest.raises(RefusedError):
        count_records(read_runs(pack(RUN, tokens, counts)), 2)
