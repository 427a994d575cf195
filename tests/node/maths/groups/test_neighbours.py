import numpy as np
import pytest

from benchmarks import releases
from benchmarks.neighbours import nearest_means
from kinhash_protocol.errors import RefusedError
from platform_node.maths.cells import dense
from platform_node.maths.features import Features
from platform_node.maths.groups.neighbours import RegionGroups, check_part
from platform_node.maths.groups.release import region_bytes
from tests.node.maths.dense_data import MIXED, mixed, number, study_of
from tests.node.maths.groups.kit import case, dealt, noiseless


def read(build, parts, first=0):
    return RegionGroups.read(build.study, build.model, build.tree, 4, first, parts)


def test_with_no_noise_a_mean_is_equation_7_over_the_weighted_groups():
    own = noiseless("mixed")
    groups, (cells, positions, buckets, matchable) = own.build.groups(), own.placed(own.cells)
    features = Features(MIXED)
    values = features.encode_dense(np.where(features.applicable(cells), cells, np.nan))[:, :-1]
    weights = np.exp(groups.area(0).closeness(positions[:50]))[:, buckets // own.plan.group_size] * matchable
    people = weights @ ~np.isnan(values)
    means, counts = (found[:, :-1] for found in groups.neighbour_means(positions[:50]))
    plain = people >= 51  # the others were widened
    assert plain.mean() > 0.8
    np.testing.assert_allclose(means[plain], (weights @ np.nan_to_num(values) / people)[plain], 1e-3, 1e-4)
    np.testing.assert_allclose(counts[plain], people[plain], atol=0.51)


def test_noisy_means_predict_nearly_as_well_as_the_exact_nearest():
    own, features, patients = case("mixed"), Features(MIXED), mixed(400, seed=5)
    groups, model, ratios = own.build.groups(), own.build.model, []
    for column in (0, 2, 4, 6, 7):
        span, asked = features.span(column), patients.copy()
        asked[:, column] = np.nan
        truth, places = features.encode_dense(patients)[:, span], model.embed(asked)
        exact = nearest_means(model.embed(own.cells), features.encode_dense(own.cells)[:, span], places)
        means = groups.neighbour_means(places)[0][:, span]
        ratios.append(np.linalg.norm(means - truth) / np.linalg.norm(exact - truth))
    assert np.mean(ratios) < 1.12


def test_means_show_what_the_models_straight_lines_cannot():
    random = np.random.default_rng(0)
    x = random.normal(size=(4000, 2))
    cells = np.c_[x, x[:, 0] ** 2]
    build = releases.build(study_of({"a": number(), "b": number(), "bent": number(weight=0)}), dealt(cells))
    places = build.model.embed(np.array([[-1.5, 0, np.nan], [0, 0, np.nan], [1.5, 0, np.nan]]))
    groups, buckets = build.groups(), build.tree.buckets(build.model.embed(cells))
    means = groups.neighbour_means(places)[0][:, 2]
    assert means[1] < 0.5 and means[[0, 2]].min() > 1.5  # a straight line gives 1 throughout
    weights = np.exp(groups.area(0).closeness(places))[:, buckets // groups.plan.group_size]
    np.testing.assert_allclose(means, weights @ cells[:, 2] / weights.sum(axis=1), atol=0.5)


def test_a_patient_gets_the_same_answer_alone_in_a_batch_and_from_their_region_only():
    own = case("trial").again(hashing={"candidates": 2000})
    build, (_, positions, buckets, _) = own.build, own.placed(own.cells[:40])
    means, people = build.groups().neighbour_means(positions)
    for row in range(0, 40, 5):
        region = int(buckets[row]) // build.tree.region_size
        parts = {str(at): [region_bytes(released, region)] for at, released in enumerate(build.releases)}
        alone = read(build, parts, region).neighbour_means(positions[[row]], np.array([6, 0]))
        np.testing.assert_allclose(alone[0][0], means[row, [6, 0]], 1e-3, 1e-4)
        np.testing.assert_allclose(alone[1][0], people[row, [6, 0]], atol=1)
    elsewhere = buckets // own.plan.area_size != buckets[row] // own.plan.area_size
    assert (
        elsewhere.any()
        and np.isnan(read(build, parts, region).neighbour_means(positions)[0][elsewhere]).all()
    )


def test_there_is_no_mean_where_noise_would_swamp_it_or_people_are_too_few():
    own = case("mixed")
    positions = own.build.model.embed(own.cells[:200])
    assert not np.isnan(own.build.groups().neighbour_means(positions)[0][:, :-1]).any()
    for privacy in ({"epsilon": 0.02}, {"min_group": 5000}):
        means, people = own.again(privacy=privacy).build.groups().neighbour_means(positions)
        assert np.isnan(means).all() and not people.any()


def test_only_well_populated_items_have_means():
    own = case("items")
    means, people = own.build.groups().neighbour_means(own.build.model.embed(own.cells[:500]))
    assert np.isnan(means[:, 20:]).all() and not people[:, 20:].any() and (people[:, :20] > 0).mean() > 0.9
    values = dense(own.cells[:500])[:, :20]
    assert np.nanmean((means[:, :20] - values) ** 2) < 0.8 * np.nanvar(values)


def test_a_site_that_was_not_asked_adds_neither_people_nor_noise():
    own = case("mixed")
    part, positions = region_bytes(own.build.releases[0], 0), own.build.model.embed(own.cells[:20])
    np.testing.assert_array_equal(
        read(own.build, {"a": [part], "b": [bytes(len(part))]}).neighbour_means(positions),
        read(own.build, {"a": [part]}).neighbour_means(positions),
    )


def test_a_bad_part_is_refused():
    build = case("trial").build
    part = region_bytes(build.releases[0], 0)
    check_part(build.study, build.model, build.tree, 4, 0, part)
    spoilt = [part[:-4] + np.float32(value).tobytes() for value in (np.nan, np.inf, -1e30)]
    for region, bad in [(0, one) for one in (b"", part[:-1], part + bytes(4), *spoilt)] + [
        (-1, part),
        (9, part),
    ]:
        with pytest.raises(RefusedError):
            check_part(build.study, build.model, build.tree, 4, region, bad)
        with pytest.raises(RefusedError):
            read(build, {"a": [bad]}, region)
    with pytest.raises(RefusedError):
        read(build, {"a": [part], "b": []})
