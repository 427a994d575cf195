import numpy as np
import pytest

from platform_node.maths.cells import SparseCells
from platform_node.maths.features import Features
from platform_node.maths.hashing.paper import PaperScheme
from platform_node.maths.sim_sets import SimSetMeans
from tests import papers_reference as papers
from tests.node.maths.searching import KEY, MIXED, Sites, items_study, mixed_cells, ratings, same, study_of

CASES = {
    "normalised": lambda: (study_of(MIXED, scheme="paper"), mixed_cells(150)),
    "raw": lambda: (study_of(MIXED, scheme="paper", normalise=False), mixed_cells(150)),
    "long indices": lambda: (study_of(MIXED, scheme="paper", tables=3, bits=48), mixed_cells(150)),
    "items": lambda: (items_study(12, scheme="paper", tables=5, bits=8), ratings(150, 12)),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    study, table = CASES[request.param]()
    table[:2] = np.nan
    table[3] = table[4]
    scheme = PaperScheme(study, KEY)
    cells = SparseCells.from_dense(table) if study.items else table
    return study, scheme, table, cells, papers.indices(study, scheme.planes, table)


@pytest.mark.parametrize("count", [2, 5])
def test_sim_sets_equal_the_papers(case, count):
    _, scheme, _, cells, indices = case
    sites = Sites(scheme, cells, count)
    for row in range(0, len(cells), 3):
        rows, distances = sites.search(cells[row : row + 1], None, row)
        assert dict(zip(rows, scheme.tables - distances, strict=True)) == papers.sim_set(
            indices[row], indices, row
        )
        assert sites.search(cells[row : row + 1], 3, row)[1].tolist() == distances[:3].tolist()


def test_means_within_a_site_equal_eq_7(case):
    study, scheme, table, cells, indices = case
    features = Features(study)
    values = features.encode(table).T.tolist()
    similar = [papers.sim_set(index, indices, row) for row, index in enumerate(indices)]
    expected = np.array([[papers.eq7(sim, column) for column in values] for sim in similar])
    means = SimSetMeans(scheme.hash(cells), features, cells)
    for rows in (np.arange(len(table)), np.array([9, 4, 9]), np.array([0]), np.empty(0, int)):
        np.testing.assert_allclose(means.estimate(rows), expected[rows], atol=1e-9)


@pytest.mark.parametrize("bits", [6, 48])
def test_means_within_a_large_site_match_its_own_searches(bits):
    columns = {f"c{i}": {"type": "number", "range": [-1, 1]} for i in range(5)}
    study = study_of(columns, scheme="paper", bits=bits, normalise=False)
    cells, scheme = np.random.default_rng(0).uniform(-1, 1, (6_000, 5)), PaperScheme(study, KEY)
    site = Sites(scheme, cells, 1)
    means = SimSetMeans(site.hashed[0], Features(study), cells).estimate(np.arange(600))
    for row in range(0, 600, 40):
        rows = site.search(cells[row : row + 1], None, row)[0]
        np.testing.assert_allclose(means[row], cells[rows].mean(axis=0) if len(rows) else np.nan)


def test_one_huge_bucket_is_summed_once():
    study = study_of(MIXED, scheme="paper")
    cells = np.tile(mixed_cells(1, gaps=0), (100_000, 1))
    means = SimSetMeans(PaperScheme(study, KEY).hash(cells), Features(study), cells)
    assert np.allclose(means.estimate(np.arange(100_000)), Features(study).encode(cells[:1]))


def test_records_that_lie_on_a_plane_get_the_bit_of_the_papers_loop():
    columns = {f"c{i}": {"type": "number", "range": [-1e6, 1e6]} for i in range(40)}
    study = study_of(columns, scheme="paper", normalise=False, tables=1, bits=1)
    scheme = PaperScheme(study, KEY)
    plane, cells = scheme.planes[0, 0], np.random.default_rng(0).standard_normal((300, 40))
    cells -= np.outer(cells @ plane, plane) / (plane @ plane)
    indices = papers.indices(study, scheme.planes, cells)
    found = Sites(scheme, cells, 1).search(cells[:1], None)[0]
    assert set(found) == set(papers.sim_set(indices[0], indices)) and 50 < len(found) < 250


def test_the_defaults_are_the_papers():
    scheme = PaperScheme(study_of(MIXED, scheme="paper"), KEY)
    assert scheme.planes.shape == (15, 15, 9)
    assert np.abs(np.sort(scheme.planes, axis=None) - np.linspace(-1, 1, 15 * 15 * 9)).max() < 0.07
    assert len(scheme.query(mixed_cells(1))) == 15


def test_no_records_work(case):
    study, scheme, _, cells, _ = case
    hashed = scheme.hash(cells[:0])
    assert len(hashed.rows) == 0
    assert SimSetMeans(hashed, Features(study), cells[:0]).estimate(np.empty(0, int)).size == 0


def test_a_column_of_weight_0_changes_no_table():
    scheme, cells = PaperScheme(study_of(MIXED, scheme="paper"), KEY), mixed_cells(500)
    changed = np.column_stack([cells[:, :-1], mixed_cells(500, seed=1)[:, -1]])
    assert same(scheme.hash(cells), scheme.hash(changed))
