import numpy as np
import pytest

from platform_node.maths.cells import SparseCells, dense
from platform_node.maths.features import Features
from platform_node.maths.frozen_groups import freeze, neighbour_sums
from tests.maths.searching import MIXED, items_study, mixed_cells, ratings, study_of


@pytest.fixture(params=["dense", "sparse"])
def site(request):
    """Features, cells and an order. The second column has 4 values, and the third has none."""
    sparse = request.param == "sparse"
    table = ratings(137, 6) if sparse else mixed_cells(137)
    table[:, 1:3] = np.nan
    table[:4, 1] = [0, 1, 2, 3]
    features = Features(items_study(6) if sparse else study_of(MIXED))
    return (
        features,
        SparseCells.from_dense(table) if sparse else table,
        np.random.default_rng(0).permutation(137),
    )


@pytest.mark.parametrize("min_group", [2, 4, 5, 10, 200])
def test_each_value_becomes_the_mean_of_its_run(site, min_group):
    features, cells, order = site
    values = dense(features.encode(cells))
    expected = np.full(values.shape, np.nan)
    for feature in range(features.width):
        rows = [row for row in order if not np.isnan(values[row, feature])]
        while len(rows) >= min_group:
            size = min_group if len(rows) >= 2 * min_group else len(rows)
            run, rows = rows[:size], rows[size:]
            expected[run, feature] = values[run, feature].mean()
    frozen = freeze(features, cells, order, min_group)
    assert type(frozen) is type(cells)
    np.testing.assert_allclose(dense(frozen), expected)


def test_groups_of_one_are_the_features_exactly(site):
    features, cells, order = site
    np.testing.assert_array_equal(dense(freeze(features, cells, order, 1)), dense(features.encode(cells)))


def test_no_sum_can_tell_the_members_of_a_group_apart():
    features, cells = Features(study_of(MIXED)), mixed_cells(100, gaps=0)
    swapped = cells.copy()
    swapped[[20, 29]] = cells[[29, 20]]
    np.testing.assert_allclose(*(freeze(features, table, np.arange(100), 10) for table in (cells, swapped)))


def test_neighbour_sums_stop_where_asked_and_skip_records_without_means(site):
    frozen = freeze(*site, 3)
    rows, stops = np.array([5, -1, 0, 136, 77, -1, 2]), (0, 1, 2, 4, 100)
    sums, counts = neighbour_sums(frozen, rows, stops)
    for stop, total, count in zip(stops, sums, counts, strict=True):
        values = dense(frozen)[[row for row in rows[:stop] if row >= 0]]
        np.testing.assert_allclose(total, np.nansum(values, axis=0))
        np.testing.assert_array_equal(count, (~np.isnan(values)).sum(axis=0))


def test_tables_longer_than_a_block():
    features, cells = Features(study_of(MIXED)), mixed_cells(40_000)
    order = np.random.default_rng(0).permutation(40_000)
    sums, counts = neighbour_sums(freeze(features, cells, order, 10), order, [40_000])
    np.testing.assert_allclose(sums[0] / counts[0], np.nanmean(features.encode(cells), axis=0))


def test_a_site_with_no_records_adds_nothing(site):
    features, cells, order = site
    frozen = freeze(features, cells[:0], order[:0], 10)
    for rows in ([], [-1, -1]):
        sums, counts = neighbour_sums(frozen, np.array(rows, int), (3, 8))
        assert sums.shape == counts.shape == (2, features.width) and not sums.any() and not counts.any()
