import math
from dataclasses import replace

import dp_accounting
import numpy as np
import pytest

from benchmarks import releases
from kinhash_protocol import limits
from platform_node.maths.accounting import DELTA, colluding_epsilon, worst_case_auc
from platform_node.maths.budget import shares_of
from platform_node.maths.cells import SparseCells, dense
from platform_node.maths.features import Features
from platform_node.maths.groups.plan import Plan
from platform_node.maths.groups.release import exact_sums, region_bytes, regions_sharing
from platform_node.maths.private_sum import Budget
from tests.node.maths.dense_data import number, study_of
from tests.node.maths.groups.kit import OUTCOME, TREATMENT, case, dealt

KINDS = ["mixed", "trial", "items"]


def crafted(study, count, seed=0):
    """Records with each value at an end of its range or anywhere within, and with few gaps or many."""
    random, columns = np.random.default_rng(seed), []
    for column in study.variables.values():
        low, high = column.range or (0, len(column.choices) - 1)
        values = np.where(
            random.random(count) < 0.6, random.choice([low, high], count), random.uniform(low, high, count)
        )
        columns.append(values if column.range else np.rint(values))
    cells = np.column_stack(columns)
    cells[random.random(cells.shape) < random.choice([0, 0.3, 0.9], count)[:, None]] = np.nan
    return cells


def layout(kind, table):
    return SparseCells.from_dense(table) if kind == "items" else table


@pytest.mark.parametrize("kind", KINDS)
def test_one_record_moves_each_block_by_at_most_one(kind):
    own = case(kind)
    others = dense(own.cells[:150])
    before, moves = own.sums(layout(kind, others)), []
    for place, record in enumerate(np.vstack([crafted(own.build.study, 40), dense(own.cells[:5])])):
        after = own.sums(layout(kind, np.insert(others, 3 * place, record, axis=0)))
        moves.append([np.linalg.norm(new - old) for new, old in zip(after, before, strict=True)])
    largest = np.max(moves, axis=0)[: 3 if kind == "trial" else 1]
    assert np.all(largest <= 1) and np.all(largest > 0.85)


@pytest.mark.parametrize("kind", KINDS)
def test_no_crafted_record_adds_more_than_one(kind):
    plan = case(kind).plan
    table = crafted(plan.study, 3000, seed=1)
    expected = plan.expected(plan.group_centres(0), plan.totals)[np.arange(3000) % plan.groups]
    assert np.linalg.norm(plan.totals.terms(layout(kind, table), expected), axis=1).max() <= 1 + 1e-12
    assert np.linalg.norm(plan.tallies.terms(table), axis=1).max() <= 1 + 1e-12


@pytest.mark.parametrize("kind", ["mixed", "trial"])
def test_the_noise_that_is_really_added_brings_the_build_to_its_epsilon(kind):
    own = case(kind)
    plan, shares, cells = own.plan, shares_of(own.build.study), own.cells[:100]
    released = plan.split(np.array([own.release(cells, bytes([n]) * 32)["parts"] for n in range(40)]))
    noises = [
        (blocks - exact).std() for blocks, exact in zip(released, own.sums(cells), strict=True) if exact.size
    ]
    assert len(noises) == (3 if kind == "trial" else 1)
    # Against one other member, whose own part of the model's noise does not count.
    noises += [own.build.tree.noise, Budget(8.0, 4, shares.model).site_noise(1.0, 1.0) * math.sqrt(3)]
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=5e-3)
    for noise in noises:
        accountant.compose(dp_accounting.GaussianDpEvent(float(noise)))
    assert accountant.get_epsilon(DELTA) == pytest.approx(8, rel=0.004)


def test_colluding_members_remove_only_their_part_of_the_models_noise():
    site_noise = Budget(8.0, 5, 0.7).site_noise(1.0, 1.0)
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=5e-3)
    accountant.compose(dp_accounting.GaussianDpEvent(site_noise * math.sqrt(5 - 3)))
    accountant.compose(dp_accounting.GaussianDpEvent(Budget(8.0, 1).noise(1.0, 0.3)))
    assert colluding_epsilon(8.0, 0.7, 3, 5) == pytest.approx(accountant.get_epsilon(DELTA), rel=2e-3)
    assert [colluding_epsilon(8.0, 0.7, members, 5) for members in (0, 1)] == [8, 8]
    assert colluding_epsilon(math.inf, 0.7, 4, 5) == math.inf


def test_the_worst_case_auc_is_that_of_telling_a_shift_of_one_through_the_noise():
    out, inside = np.random.default_rng(0).normal([[0], [1]], Budget(8.0, 1).noise(1.0, 1.0), (2, 200_000))
    assert worst_case_auc(8.0) == pytest.approx((inside > out).mean(), abs=0.003)
    assert (worst_case_auc(0), worst_case_auc(math.inf)) == (0.5, 1)


@pytest.mark.parametrize("kind", KINDS)
def test_every_site_releases_the_same_shape_with_noise_throughout(kind):
    own = case(kind)
    blank = layout(kind, np.full((3, len(own.build.study.variables)), np.nan))
    tables = [own.cells[:0], blank, own.cells[:1], layout(kind, crafted(own.build.study, 500))]
    for released in [*map(own.release, tables), *own.build.releases]:
        assert released["parts"].shape == (own.plan.areas, own.plan.entries)
        assert np.isfinite(released["parts"]).all() and (released["parts"] != 0).mean() > 0.97
        assert not (released["parts"] * 1024 % 1).any()


def test_a_release_repeats_only_for_the_same_records_and_secret():
    own = case("trial")
    cells = own.cells[:400]
    first = own.release(cells)["parts"]
    assert own.release(cells[::-1])["parts"].tobytes() == first.tobytes()
    # With the same noise, all entries but one group's and one band's would be equal.
    for other in (own.release(cells[1:]), own.release(cells, b"t" * 32)):
        assert (other["parts"] == first).mean() < 0.02


def test_sites_whose_floats_differ_in_the_last_bits_agree():
    own = case("trial")
    model, random = own.build.model, np.random.default_rng(0)
    arrays = model.arrays()
    nudge = 1 + 1e-14 * random.normal(size=arrays["gaussian_covariance"].shape)
    arrays["gaussian_covariance"] = arrays["gaussian_covariance"] * (nudge + nudge.T) / 2
    other = replace(own, build=replace(own.build, model=type(model).from_arrays(own.build.study, arrays)))
    for ours, theirs in zip(own.sums(own.cells), other.sums(own.cells), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_small_regions_share_their_areas_part():
    own = case("trial").again(hashing={"candidates": 500})
    released, regions = own.build.releases[0], own.build.tree.size // own.build.tree.region_size
    assert regions > own.plan.areas > 1
    for region in range(regions):
        same = [at for at in range(regions) if region_bytes(released, at) == region_bytes(released, region)]
        assert same == list(regions_sharing(released, region))


class Claimed:
    """A model with any population and any number of features."""

    def __init__(self, study, population):
        features = Features(study)
        self.population, self.coverage = population, np.ones(features.width)
        self.means, self.deviations = (features.low + features.high) / 2, (features.high - features.low) / 9


LEVELS = {"type": "category", "levels": list(range(200))}
WIDEST = {
    "columns": {f"x{at}": number() for at in range(1000)},
    "levels": {"x": number()} | {f"c{at}": LEVELS | [OUTCOME, TREATMENT][at % 2] for at in range(9)},
    "times": {"x": number(), "dead": {"type": "boolean", **OUTCOME}}
    | {f"t{at}": number(0, 9, event="dead", **OUTCOME) for at in range(998)},
    "arms": {"x": number()} | {f"y{at}": number(**[OUTCOME, TREATMENT][at % 2]) for at in range(999)},
}


@pytest.mark.parametrize("shape", [*WIDEST, "items"])
def test_a_part_fits_its_limit_in_the_widest_studies(shape):
    study = case("items").build.study if shape == "items" else study_of(WIDEST[shape])
    if study.items:
        study = study.changed(items=study.as_mapping()["items"] | {"names": list(range(limits.ITEMS))})
    study = study.changed(privacy={"epsilon": "none"})
    tree = replace(case("mixed").build.tree, depth=18, region_size=2**12)
    for population in (1, 1e5, 1e12):
        plan = Plan(study, Claimed(study, population), tree, 100)
        assert 0 < 4 * plan.entries <= limits.GROUP_PART_BYTES


@pytest.mark.parametrize("epsilon", [0.001, 500, "none"])
@pytest.mark.parametrize("count", [0, 25])
def test_a_study_with_next_to_nobody_releases_all_the_same(epsilon, count):
    own = case("trial")
    build = releases.build(own.build.study.changed(privacy={"epsilon": epsilon}), dealt(own.cells[:count]))
    assert all(np.isfinite(released["parts"]).all() for released in build.releases)
    assert (
        build.groups().neighbour_means(build.model.embed(own.cells[:3]))[1].max() <= 3 * count
        or epsilon == 0.001
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("far", [1.7e308, -1.7e308, 1e7])
def test_a_number_outside_its_range_counts_as_the_end_of_the_range(kind, far):
    own = case(kind)
    columns = list(own.build.study.variables.values())
    outside, at_end = (dense(own.cells[:20]).copy() for _ in range(2))
    for at, column in enumerate(columns):
        if column.range:
            outside[:, at], at_end[:, at] = far, column.range[far > 0]
    _, *place = own.placed(layout(kind, at_end))
    wanted = own.sums(layout(kind, at_end))
    for found, exact in zip(exact_sums(own.plan, layout(kind, outside), *place), wanted, strict=True):
        assert np.isfinite(found).all() and np.array_equal(found, exact)
