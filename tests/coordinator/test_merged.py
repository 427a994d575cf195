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


def found(sites, tokens):
    merged = MergedTables({site: runs(sizes) for site, sizes in sites.items()}, 1)
    candidates = merged.candidates(np.array(tokens, np.uint64))
    return {site: spread(ranges["first"], ranges["count"]).tolist() for site, ranges in candidates.items()}


@settings(derandomize=True, deadline=None)
@given(uploads, probes)
def test_candidates_are_the_pairs_with_those_tokens(sites, tokens):
    assert found(sites, tokens) == {site: record_ids(sizes, tokens) for site, sizes in sites.items()}


def test_clusters_are_the_first_tables_largest_buckets_over_all_sites():
    merged = MergedTables({"a": runs({1: 2, 2: 7, 3: 1, 9: 10}), "b": runs({1: 6, 8: 6})}, 2)
    buckets = merged.largest_buckets(5, smallest=2)
    ranges = merged.candidates(buckets["token"])
    assert buckets.tolist() == [(1, 8), (2, 7)]
    assert ranges["a"].tolist() == [(0, 2), (2, 7)]
    assert ranges["b"]["count"].tolist() == [6, 0]


@pytest.mark.parametrize(
    ("tokens", "counts"), [([1, 2], [1, 2]), ([1, 1], [2, 2]), ([1, 2], [0, 2]), ([1, 2], [2**32 - 1] * 2)]
)
def test_an_upload_that_is_not_a_pair_per_record_and_table_is_refused(tokens, counts):
    with pytest.raises(RefusedError):
        count_records(read_runs(pack(RUN, tokens, counts)), 2)
