"""The arithmetic of an evaluation, against values worked out by hand or by brute force."""

import numpy as np
import pytest

from kinhash.api.exports import Export
from kinhash.evaluation import scoring
from kinhash.evaluation.hiding import Hidden, hide
from kinhash.evaluation.nearness import Nearness, standardised
from platform_node.maths.cells import SparseCells, dense
from platform_node.maths.columns.layout import Layout
from tests.kit import make_people, make_study
from tests.node.maths.sparse_data import study_of

STUDY = make_study()
NUMBER = {"type": "number", "range": [0, 1000]}


@pytest.fixture(scope="module")
def cells():
    return Export.read(STUDY, make_people("north", 2000, gaps=0.4)).report.checked().cells


def test_only_known_cells_are_hidden_and_no_two_rounds_share_one(cells):
    first, second = (hide(Layout(STUDY), cells, 0.2, seed=3, turn=turn) for turn in (0, 1))
    lost = [np.isnan(hidden.shown) & ~np.isnan(cells) for hidden in (first, second)]
    assert lost[0].sum() / (~np.isnan(cells)).sum() == pytest.approx(0.2, abs=0.02)
    assert not (lost[0] & lost[1]).any()
    assert lost[0][first.rows, first.columns].all()
    assert np.array_equal(first.values, cells[first.rows, first.columns])
    assert np.array_equal(first.shown[~lost[0]], cells[~lost[0]], equal_nan=True)


def test_no_cell_is_scored_that_kinhash_would_not_fill(cells):
    hidden = hide(Layout(STUDY), cells, 0.5)
    assert not np.isnan(hidden.shown).all(axis=1).any()
    sex, pregnant = (list(STUDY.columns).index(name) for name in ("sex", "pregnant"))
    asked = hidden.rows[hidden.columns == pregnant]
    assert len(asked) > 50 and (hidden.shown[asked, sex] == 0).all()


def test_hiding_items_splits_the_entries_and_leaves_each_record_one():
    random = np.random.default_rng(0)
    table = np.where(random.random((200, 12)) < 0.2, random.uniform(0, 200, (200, 12)), np.nan)
    hidden = hide(Layout(study_of("number", 12)), SparseCells.from_dense(table), 0.5)
    whole = dense(hidden.shown)
    assert np.array_equal(np.isnan(whole).all(axis=1), np.isnan(table).all(axis=1))
    assert len(hidden.rows) > 100 and np.isnan(whole[hidden.rows, hidden.columns]).all()
    whole[hidden.rows, hidden.columns] = hidden.values
    assert np.array_equal(whole, table, equal_nan=True)


def test_the_truth_scores_0_and_the_mean_about_1(cells):
    layout = Layout(STUDY)
    hidden = hide(layout, cells, 0.3)
    assert scoring.rmse(layout, cells, hidden, layout.encode_dense(cells)) == 0
    usual = np.tile(scoring.means(layout, hidden.shown), (len(cells), 1))
    assert scoring.rmse(layout, cells, hidden, usual) == pytest.approx(1, abs=0.04)


def test_a_category_counts_as_one_column_and_a_constant_as_none():
    columns = {"x": NUMBER, "kind": {"type": "category", "levels": ["a", "b", "c"]}, "same": NUMBER}
    layout = Layout(make_study(columns=columns))
    truth = np.array([[0, 0, 5], [4, 1, 5], [0, 2, 5], [4, 2, 5]], float)
    hidden = Hidden(truth, np.array([0, 0, 0]), np.array([0, 1, 2]), truth[0])
    # x: 3 off, with variance 4. kind: 0.25 + 0.25 off, with variance 3/16 + 3/16 + 1/4.
    found = scoring.rmse(layout, truth, hidden, np.array([[3, 0.5, 0.5, 0, 99]]))
    assert found == pytest.approx(((9 / 4 + 0.5 / 0.625) / 2) ** 0.5)


def test_auc_is_the_share_of_pairs_in_order():
    random = np.random.default_rng(1)
    outcomes = (random.random(300) < 0.3).astype(float)
    chances = (random.random(300) + outcomes / 3).round(1)  # with ties
    true, false = chances[outcomes == 1, None], chances[outcomes == 0]
    assert scoring.auc(outcomes, chances) == pytest.approx((true > false).mean() + (true == false).mean() / 2)
    assert np.isnan(scoring.auc(np.ones(5), chances[:5]))


def test_a_constant_guess_has_an_auc_of_a_half_though_it_moves_between_rounds():
    outcomes, rounds = np.array([1, 1, 0, 1, 0, 0.0]), np.array([0, 0, 0, 1, 1, 1])
    rate_of_the_rest = np.where(rounds == 0, 1 / 3, 2 / 3)
    assert scoring.auc(outcomes, rate_of_the_rest) < 0.4
    assert scoring.auc(outcomes, rate_of_the_rest, rounds) == 0.5


def test_chance_is_seldom_called_a_difference_even_when_a_records_cells_agree():
    random, rows = np.random.default_rng(2), np.repeat(np.arange(100), 5)
    draws = random.normal(size=(300, 100))[:, rows]
    assert np.mean([scoring.is_clear(draw, rows) for draw in draws]) < 0.08
    assert np.mean([scoring.is_clear(draw + 0.5, rows) for draw in draws]) > 0.95
    assert not scoring.is_clear(np.ones(20), rows[:20])


def test_recall_allows_near_ties_and_counts_a_short_answer_as_misses():
    points = np.array([0, *range(1, 11), 10.1, 10.3, 50])[:, None]
    nearness = Nearness(points)
    assert nearness.nearest(0).tolist() == list(range(1, 12))
    assert nearness.recall({0: np.arange(2, 12)}) == 1
    assert nearness.recall({0: np.arange(4, 14)}) == 0.8
    assert nearness.recall({0: np.array([1, 2, 2])}) == 0.2
    assert nearness.recall({0: np.arange(1, 11), 1: np.array([], int)}) == 0.5
    assert Nearness(points[:3]).recall({0: np.array([1, 2])}) == 1  # there are no ten to find


def test_true_distances_follow_the_studys_weights():
    layout = Layout(
        make_study(columns={"a": NUMBER, "b": NUMBER | {"weight": 2}, "c": NUMBER | {"weight": 0}})
    )
    points = standardised(layout, np.array([[0, 100, 7], [2, 900, 9], [np.nan, np.nan, 8]]))
    assert points.tolist() == [[-1, -2, 0], [1, 2, 0], [0, 0, 0]]
