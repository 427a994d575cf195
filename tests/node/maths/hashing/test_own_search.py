import numpy as np
import pytest

from platform_node.maths.hashing.own_search import OwnSearch, scan
from tests.node.maths.dense_data import factors, frozen

COUNT = 12_000
RANDOM = np.random.default_rng(0)
TABLES = {
    "correlated": factors(COUNT, 24),
    "isotropic": RANDOM.normal(size=(COUNT, 24)),
    "clustered": RANDOM.normal(size=(50, 12)).repeat(COUNT // 50, 0) + RANDOM.normal(0, 0.02, (COUNT, 12)),
    "coded": 2.0 * (factors(COUNT, 10) > 0.5),
    "long-tailed": np.exp(factors(COUNT, 8)).round(),
    "one column": RANDOM.normal(size=(COUNT, 1)),
}


def search_of(positions, matchable=None):
    matchable = np.ones(len(positions), bool) if matchable is None else matchable
    return OwnSearch.from_arrays(frozen(OwnSearch.of(positions, matchable).arrays()))


@pytest.mark.parametrize("name", TABLES)
def test_it_finds_the_closest_for_own_patients_and_for_strangers(name):
    positions, matchable = TABLES[name].astype(np.float32), np.arange(COUNT) % 7 > 0
    search, own = search_of(positions, matchable), np.arange(30) * 400 + 1
    patients, exclude = np.r_[positions[own], 1.3 * positions[own] + 0.3], np.r_[own, np.full(30, -1)]
    true = np.array([np.linalg.norm(positions - patient, axis=1) for patient in patients])
    true[:, ~matchable] = true[np.arange(30), own] = np.inf
    singly = [search.nearest(patients[[at]], 10, exclude[[at]]) for at in range(60)]
    for rows, distances in (search.nearest(patients, 10, exclude), np.concatenate(singly, axis=1)):
        assert np.allclose(distances, np.take_along_axis(true, rows.astype(int), axis=1), rtol=1e-5)
        assert (np.diff(distances) >= 0).all() and (np.diff(np.sort(rows)) > 0).all()
        assert np.mean(distances <= 1.02 * np.partition(true, 9)[:, [9]]) >= 0.98
    assert np.allclose(scan(positions, matchable, patients[-1], 10)[1], np.sort(true[-1])[:10])


@pytest.mark.parametrize("records", [0, 1, 5, 40])
@pytest.mark.parametrize("patients", [0, 1, 3])
def test_a_small_site_pads_its_answer(records, patients):
    positions = factors(records, 3)
    rows, distances = search_of(positions).nearest(np.zeros((patients, 3)), 50, np.zeros(patients, int))
    wanted = scan(positions, np.arange(records) > 0, np.zeros(3), 50)
    assert np.array_equal(rows, wanted[0].repeat(patients, 0))
    assert np.allclose(distances, wanted[1].repeat(patients, 0))
    assert np.array_equal(wanted[0] < 0, [np.arange(50) >= records - 1])


@pytest.mark.parametrize("records", [2_000, 30_000])
def test_ties_do_not_follow_the_order_of_the_file(records):
    positions, everyone = np.ones((records, 2), np.float32), np.ones(records, bool)
    search = search_of(positions)
    for rows, distances in (
        search.nearest(positions[:1], 50),
        search.nearest(positions[:2], 50),
        scan(positions, everyone, positions[0], 50),
    ):
        assert not distances.any()
        assert 0.35 < rows.mean() / records < 0.65
