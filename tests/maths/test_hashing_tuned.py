import numpy as np
import pytest

from benchmarks import datasets, growing
from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError, StudyError
from platform_node.maths.cells import SparseCells
from platform_node.maths.hashing.directions import UNIT, frames
from platform_node.maths.hashing.index import Hashed
from platform_node.maths.hashing.scheme import scheme_for
from platform_node.maths.randomness import Stream
from tests.maths.searching import KEY, PlainModel, Sites, items_study, ratings, recall, same, tuned

needs_data = pytest.mark.skipif(not datasets.FOLDER.exists(), reason="the public data is absent")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


SHAPES = {
    "2 dimensions": lambda: normal(30_000, 2),
    "24 dimensions": lambda: normal(30_000, 24),
    "64 dimensions": lambda: normal(20_000, 64),
    "skewed": lambda: np.exp(normal(30_000, 6)),
    "ties": lambda: (normal(30_000, 14) > 0.7) * 1.0,
    "clusters larger than the cap": lambda: (
        normal(3, 12, seed=1).repeat(20_000, 0) + 0.15 * normal(60_000, 12)
    ),
    "tiny": lambda: normal(60, 9),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_recall_on_generated_data(shape):
    assert recall(SHAPES[shape](), candidates=4_000) >= 0.85


@needs_data
@pytest.mark.parametrize("name", ["body", "bfi", "cardio"])
def test_recall_on_real_tables(name):
    cells = datasets.cells_of(*datasets.TABLES[name]())
    assert recall(cells[~np.isnan(cells).any(axis=1)]) >= 0.95


@needs_data
def test_a_grown_table_is_valid_correlated_and_holds_no_near_copies():
    study, table = growing.grown(20_000, columns=26)
    cells = datasets.cells_of(study, table)
    assert cells.shape == (20_000, 26) and table["id"].is_unique and not np.isnan(cells).any()
    assert all(table[name].between(*c.range).all() for name, c in study.columns.items() if c.range)
    assert table["Weight"].corr(table["BMI"]) > 0.8
    points = (cells[:, :24] - cells[:, :24].mean(axis=0)) / cells[:, :24].std(axis=0)
    assert min(np.linalg.norm(points[20:] - point, axis=1).min() for point in points[:20]) > 1


@pytest.mark.parametrize("count", [4, 100, 16_000])
def test_in_a_small_population_every_record_is_a_candidate_once(count):
    points = normal(count, 5)
    sites = Sites(tuned(count, 5), points)
    for hashed, ids in zip(sites.hashed, sites.record_ids(sites.scheme.query(points[:1])[0]), strict=True):
        assert sorted(hashed.rows[ids]) == list(range(count // 4))


def test_a_record_far_from_every_other_still_gets_k_results():
    points = np.sign(normal(8_000, 1)) * 3 + 0.01 * normal(8_000, 20)
    sites = Sites(tuned(1e6, 20), points)
    for far in [*(30 * normal(10, 20, seed=2)), np.full(20, 1e9), np.zeros(20)]:
        assert len(set(sites.search(far[None], 50)[0])) == 50


@pytest.mark.parametrize(
    "hashing",
    [{}, {"tables": 1}, {"tables": 2, "bits": 1}, {"tables": 64, "bits": 48, "candidates": 200_000}],
)
@pytest.mark.parametrize(("population", "dimensions"), [(-3.5, 1), (500, 64), (2e7, 64), (2e7, 3)])
def test_tables_are_well_formed_and_a_record_finds_itself(hashing, population, dimensions):
    scheme, points = tuned(population, dimensions, **hashing), normal(200, dimensions)
    points[:20] = points[0]
    hashed = scheme.hash(points)
    assert [array.dtype for array in hashed.arrays().values()] == ["u8", "u4", "u4", "u8"]
    assert hashed.sketches.shape == (200, 32) and len(set(hashed.tokens)) == len(hashed.tokens)
    tokens = hashed.tokens.repeat(hashed.counts).reshape(scheme.tables, 200)
    assert (tokens[:, 1:] >= tokens[:, :-1]).all()
    assert (np.sort(hashed.rows.reshape(scheme.tables, 200)) == np.arange(200)).all()

    asked, sketch = scheme.query(points[77:78])
    assert len(set(asked)) == len(asked) <= limits.PROBES and sketch == hashed.sketches[77].tobytes()
    rows, distances = scheme.rank(hashed, np.flatnonzero(np.isin(tokens, asked)), sketch, None, None)
    assert distances[rows == 77].tolist() == [0]


def test_no_records_make_empty_tables():
    scheme = tuned(1e5, 3)
    hashed = scheme.hash(np.empty((0, 3)))
    assert not any(len(array) for array in hashed.arrays().values())
    rows, distances = scheme.rank(hashed, np.empty(0, np.int64), bytes(256), 10, None)
    assert len(rows) == len(distances) == len(scheme.order(np.empty((0, 3)))) == 0


def test_a_record_with_no_weighted_value_is_not_listed_and_cannot_ask():
    scheme, points = tuned(50, 3, weights=[1, 1, 0]), normal(50, 3)
    points[7, :2] = points[8, 0] = np.nan
    assert set(scheme.hash(points).rows) == set(range(50)) - {7}
    with pytest.raises(StudyError, match="no value"):
        scheme.query(points[7:8])


def test_sparse_cells_hash_as_dense_ones_do():
    table = ratings(300, 8)
    scheme = scheme_for(items_study(8), KEY, PlainModel(300, np.ones(8)))
    hashed = scheme.hash(SparseCells.from_dense(table))
    assert same(hashed, scheme.hash(table)) and len(set(hashed.rows)) < 300


def test_only_the_ratios_of_weights_matter():
    points = normal(300, 3)
    assert same(
        tuned(300, 3, weights=[1, 2, 0]).hash(points), tuned(300, 3, weights=[32, 64, 0]).hash(points)
    )


def test_another_key_shares_no_token():
    points = normal(300, 3)
    assert not set(tuned(300, 3).hash(points).tokens) & set(tuned(300, 3, key=bytes(32)).hash(points).tokens)


def test_rank_gives_distinct_rows_best_first_from_stored_arrays(tmp_path):
    scheme, points = tuned(2_000, 6), normal(2_000, 6)
    for name, array in scheme.hash(points).arrays().items():
        np.save(tmp_path / name, array)
    hashed = Hashed.from_arrays({path.stem: np.load(path, mmap_mode="r") for path in tmp_path.iterdir()})
    ids, sketch = np.arange(len(hashed.rows), dtype=np.uint32), scheme.query(points[:1])[1]
    rows, distances = scheme.rank(hashed, ids, sketch, None, 0)
    assert sorted(rows) == list(range(1, 2_000))
    assert (np.diff(distances) >= 0).all() and 0 < distances[0] < distances[-1] <= 2_048
    assert scheme.rank(hashed, ids, sketch, 10, 0)[0].tolist() == rows[:10].tolist()
    with pytest.raises(RefusedError):
        scheme.rank(hashed, ids, sketch[1:], 10, None)


def test_a_distance_is_close_to_the_hamming_distance_of_the_sketches():
    scheme, points = tuned(500, 12), normal(500, 12) * np.linspace(0, 1.5, 500)[:, None]
    hashed = scheme.hash(points)
    rows, distances = scheme.rank(hashed, np.arange(500), hashed.sketches[0].tobytes(), None, None)
    hamming = np.bitwise_count(hashed.sketches[rows] ^ hashed.sketches[0]).sum(axis=1)
    assert np.median(np.abs(distances - hamming) / (hamming + 1)) < 0.04 and hamming.max() > 800


def test_neither_a_cut_bucket_nor_a_tie_favours_the_top_of_a_file():
    scheme, points = tuned(4_000, 3), np.ones((4_000, 3))
    hashed = scheme.hash(points)
    assert abs(hashed.rows[:400].mean() - 2_000) < 200
    rows, _ = scheme.rank(hashed, np.arange(4_000), scheme.query(points[:1])[1], 100, None)
    assert abs(rows.mean() - 2_000) < 400


def test_stripe_tables_add_few_buckets_where_nothing_is_crowded():
    hashed = tuned(1e6, 24).hash(normal(3_000, 24))
    runs = np.searchsorted(hashed.counts.cumsum(), 5 * 3_000, side="right")
    assert 5 <= runs < 50


@pytest.mark.parametrize(("rows", "dimensions"), [(64, 1), (64, 24), (64, 64), (16, 24)])
def test_frames_are_whole_numbers_at_right_angles(rows, dimensions):
    for frame in frames(Stream(KEY, "test"), 3, rows, dimensions):
        short = frame if rows <= dimensions else frame.T
        assert (frame == frame.round()).all()
        assert np.allclose(short @ short.T / UNIT**2, np.eye(len(short)), atol=1e-3)


@pytest.mark.parametrize("count", [1, 2, 9, 17, 1_000, 5_001])
def test_order_holds_every_row_once(count):
    assert sorted(tuned(count, 4).order(normal(count, 4))) == list(range(count))


def test_order_puts_similar_records_together_and_ignores_the_order_of_the_file():
    points = normal(5_000, 3)
    steps = np.diff(points[tuned(5_000, 3).order(points)], axis=0)
    assert (steps**2).mean() < 0.1 * (np.diff(points, axis=0) ** 2).mean()
    assert np.abs(np.diff(tuned(5_000, 3).order(np.ones((5_000, 3))))).mean() > 1_000
