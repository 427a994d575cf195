import numpy as np
import pytest

from platform_node.maths.cells import SparseCells
from platform_node.maths.hashing.counts import noisy_counts
from platform_node.maths.hashing.estimates import EXTRA, Estimator, best, coarse
from platform_node.maths.hashing.own_search import OwnSearch
from platform_node.maths.hashing.similarity import known_share, nobody_is_close, similarity
from tests.node.maths import sparse_data
from tests.node.maths.dense_data import frozen, number, study_of
from tests.node.maths.hashing.made_up import given_model, grown

MODEL = given_model(6_000, 8)
TREE, PEOPLE, PATIENTS = grown(MODEL), MODEL.people(6_000), MODEL.people(200, seed=1)


def ask(sites, patients, k=10):
    """Site 0's private search: its estimator, the merged result, and each site's real distances."""
    searches = [OwnSearch.of(own, np.ones(len(own), bool)) for own in sites]
    counts = [
        noisy_counts(TREE, TREE.buckets(own), 8.0, 0.1, bytes([at]) * 32) for at, own in enumerate(sites)
    ]
    estimator = Estimator.from_arrays(TREE, frozen(Estimator.calibrate(TREE, searches[0]).arrays()))
    own = searches[0].nearest(patients, k + EXTRA)[1]
    estimated = estimator.region(0, np.array(counts)[1:]).distances(patients, k, own)
    assert (estimated[:, :, 1:] >= estimated[:, :, :-1]).all()
    real = np.stack([search.nearest(patients, k)[1] for search in searches], axis=1)
    return estimator, best(own, estimated, k, 0), real


def farther(owners, ranks, real):
    true = np.sort(real.reshape(len(real), -1))[:, : owners.shape[1]]
    return real[np.arange(len(real))[:, None], owners, ranks].mean() / true.mean()


@pytest.mark.parametrize("leaning", [0, 1.5])
def test_estimates_match_what_references_resolve_to(leaning):
    dealt = (leaning * PEOPLE[:, :4] + np.random.default_rng(0).gumbel(size=(6_000, 4))).argmax(axis=1)
    own = PEOPLE[dealt == 0]
    _, (owners, ranks, distances), real = ask(
        [own[200:], *(PEOPLE[dealt == at] for at in (1, 2, 3))], own[:200]
    )
    resolved, others = real[np.arange(200)[:, None], owners, ranks], owners > 0
    assert np.array_equal(distances[~others], resolved[~others])
    assert np.corrcoef(distances[others], resolved[others])[0, 1] > 0.8
    assert np.abs(distances - resolved)[others].mean() < 0.15 * resolved[others].mean()
    assert farther(owners, ranks, real) < 1.04
    deserved = (real.reshape(200, -1).argsort()[:, :10] < 10).mean()
    assert np.mean(~others) == pytest.approx(deserved, abs=0.07)
    # Dealing by size alone passes only where sites are alike.
    in_turn = np.divmod(np.tile(np.arange(10), (200, 1)), 4)[::-1]
    assert (farther(*in_turn, real) > 1.04) == bool(leaning)


@pytest.mark.parametrize("records", [0, 5, 60])
def test_a_site_with_few_records_still_finds_where_the_close_patients_are(records):
    sites = [PEOPLE[:records], *(PEOPLE[60:][side * PEOPLE[60:, 0] > 0] for side in (1, -1))]
    _, (owners, ranks, distances), real = ask(sites, PATIENTS)
    assert farther(owners, ranks, real) < 1.04
    assert distances.mean() == pytest.approx(np.sort(real.reshape(200, -1))[:, :10].mean(), rel=0.25)


def test_no_match_goes_to_a_site_whose_counts_are_only_noise():
    _, (owners, _, _), _ = ask([PEOPLE[:300], *[PEOPLE[:0]] * 6], PATIENTS)
    assert np.mean(owners > 0) < 0.005


def test_a_lone_site_with_too_few_patients_gives_what_it_has():
    _, (owners, ranks, distances), _ = ask([PEOPLE[:3]], PATIENTS[:1], k=5)
    assert owners.tolist() == [[0, 0, 0, -1, -1]] and ranks[0, :3].tolist() == [0, 1, 2]
    assert np.isinf(distances[0, 3:]).all()


def test_copies_of_the_patient_at_every_site_are_dealt_out():
    sites = [np.r_[part, PATIENTS[:1].repeat(50, 0)] for part in np.split(PEOPLE, 4)]
    _, (owners, _, distances), _ = ask(sites, PATIENTS[:1], k=8)
    assert np.bincount(owners[0]).tolist() == [2, 2, 2, 2] and not distances.any()


def test_rounding_favours_neither_side():
    random = np.random.default_rng(0)
    for distance in random.lognormal(size=20):
        own = np.full((1, 4), distance, np.float32)
        firsts = [best(own, coarse(own)[:, None].repeat(2, 1), 1, seed)[0].item() for seed in range(3)]
        assert sorted(firsts) == [0, 1, 2]
    exact = np.r_[0, np.inf, random.lognormal(size=1_000)]
    assert np.allclose(coarse(exact), exact, rtol=0.01, atol=0) and len(set(coarse(exact))) < 300
    assert np.array_equal(coarse(coarse(exact)), coarse(exact))


def test_the_merge_takes_each_sites_matches_in_order():
    distances = np.sort(np.random.default_rng(0).integers(1, 9, (300, 5, 10))).astype(float)
    owners, ranks, found = best(distances[:, 0], distances[:, 1:], 10, 7)
    assert np.array_equal(found, np.sort(distances.reshape(300, -1))[:, :10])
    for own, places in zip(owners, ranks, strict=True):
        assert all(places[own == site].tolist() == list(range(sum(own == site))) for site in range(5))


def test_a_similarity_means_the_same_in_any_build():
    apart = np.linalg.norm(PEOPLE[:3_000] - PEOPLE[3_000:], axis=1)
    typical = np.sqrt((apart**2).mean())
    for tree in (TREE, grown(given_model(60_000, 8), key=bytes(32))):
        found = similarity(tree, typical * np.array([0, 0.25, 1.05, np.inf]))
        assert found == pytest.approx([1, 0.75, 0, 0], abs=0.011)


def test_only_a_patient_unlike_anyone_is_marked():
    odd = PATIENTS[:1] + 12 * np.eye(8, dtype=np.float32)
    estimator, (_, _, distances), _ = ask(np.split(PEOPLE, 4), np.r_[PATIENTS, odd])
    marked = nobody_is_close(estimator, distances)
    assert marked[200:].all() and marked[:200].mean() <= 0.01


def test_the_known_share_goes_by_weight_and_skips_what_does_not_apply():
    births = number(applies_if={"female": True})
    study = study_of(
        {"female": {"type": "boolean"}, "births": births, "a": number(weight=2), "b": number(weight=0)}
    )
    gap = np.nan
    cells = np.array([[1, 1, 1, gap], [0, gap, 1, 1], [1, gap, 1, 1], [1, 1, gap, 1], [gap, gap, gap, 1]])
    assert known_share(study, cells).tolist() == [1, 1, 0.75, 0.5, 0]
    assert known_share(sparse_data.study_of("number", 4), SparseCells.from_dense(cells[3:])).tolist() == [
        0.75,
        0.25,
    ]
