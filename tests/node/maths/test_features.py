import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from platform_node.maths.cells import Records, SparseCells, dense
from platform_node.maths.features import Features, scores
from tests.node.maths.searching import MIXED, items_study, mixed_cells, ratings, study_of

NAN = np.nan
FEATURES = Features(study_of(MIXED))
tables = arrays(
    float, array_shapes(min_dims=2, max_dims=2, min_side=0), elements=st.sampled_from([NAN, 0, 1, -2.5])
)


def test_each_type_of_column_is_encoded():
    cells = np.array([[40, -1.5, 2, 2, 1, 1, 0.25], [NAN] * 7])
    np.testing.assert_array_equal(FEATURES.encode(cells), [[40, -1.5, 3, 50, 0, 1, 0, 1, 0.25], [NAN] * 9])
    assert FEATURES.span(4) == slice(4, 7) and FEATURES.column_of.tolist() == [0, 1, 2, 3, 4, 4, 4, 5, 6]
    assert FEATURES.low.tolist() == [18, -5, 1, 0, 0, 0, 0, 0, 0]
    assert FEATURES.high.tolist() == [90, 5, 4, 50, 1, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("levels", "expected"),
    [([0, 2.5, 7], [0, 2.5, 7]), ([3, 2, 1], [1, 2, 3]), ([0, 1, "2+"], [1, 2, 3]), (["a", "b"], [1, 2])],
)
def test_an_ordinal_scores_its_levels_only_if_they_ascend(levels, expected):
    assert scores(study_of({"x": {"type": "ordinal", "levels": levels}}).columns["x"]).tolist() == expected


@pytest.mark.parametrize("count", [0, 200])
def test_decoding_undoes_encoding_and_neither_changes_its_input(count):
    for features, cells in ((FEATURES, mixed_cells(count)), (Features(items_study(5)), ratings(count, 5))):
        cells.flags.writeable = False
        encoded = features.encode(cells)
        encoded.flags.writeable = False
        np.testing.assert_array_equal(features.decode(encoded), cells)


def test_an_estimate_decodes_to_the_nearest_valid_cell():
    estimates = np.array([[200, -9, 2.4, 29, 0.2, 0.3, 0.5, 0.6, 0.5], [0, 0, 99, 31, 0.5, 0.3, 0.2, -1, 2]])
    assert FEATURES.decode(estimates).tolist() == [[90, -5, 1, 1, 2, 1, 0.5], [18, 0, 3, 2, 0, 0, 1]]


def test_sparse_cells_encode_as_dense_ones_do():
    features, table = Features(items_study(7)), ratings(30, 7)
    np.testing.assert_array_equal(dense(features.encode(SparseCells.from_dense(table))), table + 1)
    assert (features.width, features.low.tolist(), features.high.tolist()) == (7, [1] * 7, [5] * 7)


def test_a_cell_applies_only_where_every_condition_is_known_to_hold():
    packs = {"type": "number", "range": [0, 9], "applies_if": {"smokes": True, "blood": ["A", "O"]}}
    features = Features(study_of({"packs": packs, "smokes": MIXED["smokes"], "blood": MIXED["blood"]}))
    allowed = features.applicable(
        np.array([[NAN, 1, 0], [NAN, 1, 2], [NAN, 1, 1], [NAN, 0, 0], [NAN, NAN, 0]])
    )
    assert allowed[:, 0].tolist() == [True, True, False, False, False] and allowed[:, 1:].all()


@settings(derandomize=True, max_examples=50, deadline=None)
@given(tables, st.lists(st.integers(0, 99), max_size=6))
def test_sparse_cells_keep_zeros_apart_from_gaps_in_any_selection(table, picks):
    cells = SparseCells.from_dense(table)
    rows = np.array([pick % len(table) for pick in picks if len(table)], np.uint32)
    for selection in (slice(None), slice(1, 3), slice(None, None, 2), slice(50, 60), rows):
        np.testing.assert_array_equal(dense(cells[selection]), table[selection], strict=True)


def test_entries_may_come_in_any_order():
    cells = SparseCells.from_entries(np.array([2, 0, 2]), np.array([3, 1, 0]), np.array([7, 0, 5]), (4, 4))
    assert (cells.starts.tolist(), cells.items.tolist()) == ([0, 1, 1, 3, 3], [1, 0, 3])
    assert (cells.values.tolist(), cells.rows.tolist()) == ([0, 5, 7], [0, 2, 2])


@pytest.mark.parametrize("layout", [np.asarray, SparseCells.from_dense])
def test_records_survive_being_stored(layout):
    table = ratings(3, 5)
    records = Records.from_arrays(Records(np.array([b"a", b"007", "é".encode()]), layout(table)).arrays())
    assert records.ids.tolist() == [b"a", b"007", "é".encode()] and type(records.cells) is type(layout(table))
    np.testing.assert_array_equal(dense(records.cells), table)


def test_a_whole_number_decodes_to_the_nearest_one_within_its_range():
    features = Features(study_of({"births": {"type": "number", "range": [-0.5, 20.7], "whole": True}}))
    decoded = features.decode(np.array([[-3], [-0.4], [1.6], [99], [NAN]]))
    assert [str(value) for value in decoded[:, 0]] == ["0.0", "0.0", "2.0", "20.0", "nan"]
