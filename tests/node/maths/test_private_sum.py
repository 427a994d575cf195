import math
from itertools import count

import dp_accounting
import numpy as np
import pytest
from scipy import stats

from kinhash_protocol.errors import RefusedError
from platform_node.maths import private_sum
from platform_node.maths.accounting import DELTA, Ledger, cost_of, epsilon_of
from platform_node.maths.private_sum import Budget, Sum, add, contribute, reveal
from tests.node.maths.rounds import total_of

SIZE = 40_000


@pytest.fixture
def seeded(monkeypatch):
    """Noise from known keys, so that tests of its distribution cannot fail by chance."""
    keys = count()
    monkeypatch.setattr(private_sum.secrets, "token_bytes", lambda size: next(keys).to_bytes(size))


def part(values, sensitivity=1.0, share=1.0):
    return Sum("test", np.asarray(values, float), sensitivity, share)


@pytest.mark.parametrize("sites", range(1, 21))
def test_with_the_noise_off_the_total_is_the_plain_sum(sites):
    values = np.random.default_rng(sites).normal(0, 1_000, (sites, 3, 5))
    total = total_of([part(own, 2.5) for own in values], Budget(math.inf, sites))
    np.testing.assert_allclose(total, values.sum(axis=0), rtol=0, atol=sites * 2.5 * 2.0**-31, strict=True)


@pytest.mark.parametrize("sensitivity", [1e-100, 1.0, 1e100])
@pytest.mark.parametrize("sites", [1, 2, 20])
def test_extreme_values_neither_wrap_nor_vanish(sites, sensitivity):
    most = 2.0**31 / sites * (1 - 1e-9)
    values = np.array([most, -most, 0, 2.0**-31, -(2.0**-31)]) * sensitivity
    total = total_of([part(values, sensitivity)] * sites, Budget(math.inf, sites))
    np.testing.assert_allclose(total, sites * values, rtol=1e-12)


@pytest.mark.parametrize("value", [2.0**30, -(2.0**30), 1e300, math.inf, math.nan])
def test_a_value_that_could_wrap_is_refused(value):
    with pytest.raises(RefusedError, match="fixed-point"):
        contribute(part([0, value]), Budget(math.inf, 2), "a", {"b": b"key"}, "0")


@pytest.mark.parametrize("sites", [1, 2, 4, 20])
def test_the_noise_is_normal_and_has_the_stated_size(seeded, sites):
    budget = Budget(2.0, sites)
    total = total_of([part(np.full(SIZE, 7), 3.0, 0.2)] * sites, budget)
    noise = (total - 7 * sites) / budget.noise(3.0, 0.2)
    assert noise.std() == pytest.approx(1, rel=0.015)
    assert stats.kstest(noise, "norm").pvalue > 0.001


@pytest.mark.parametrize("sites", [2, 3, 20])
def test_a_site_that_removes_its_own_noise_still_faces_enough(seeded, sites):
    budget, zeros = Budget(2.0, sites), part(np.zeros(SIZE), 3.0, 0.2)
    total = total_of([zeros] * sites, budget)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(private_sum.secrets, "token_bytes", bytes)  # the key that the first site drew
        own = reveal(contribute(zeros, budget, "a", {}, "0"), zeros)
    needed = 3.0 * dp_accounting.get_sigma_gaussian(2.0, DELTA) / math.sqrt(0.2)
    assert (total - own).std() == pytest.approx(needed, rel=0.015)


def test_noise_is_fresh_each_time_and_leaves_the_sum_untouched():
    zeros = part(np.zeros(100))
    first, second = (contribute(zeros, Budget(8.0, 1), "a", {}, "0") for _ in range(2))
    assert (first != second).mean() > 0.9 and not zeros.values.any()


def test_with_a_secret_only_the_same_round_and_values_get_the_same_noise():
    def noise(secret=b"k" * 32, round_name="0", first=0):
        return contribute(part(np.r_[first, np.zeros(100)]), Budget(8.0, 1), "a", {}, round_name, secret)[1:]

    assert (noise() == noise()).all()
    for other in (noise(secret=b"j" * 32), noise(round_name="1"), noise(first=1)):
        assert (noise() != other).mean() > 0.9


def test_contributions_look_uniform_until_all_are_added():
    def sent(site, round_name="0"):
        keys = {other: "".join(sorted(site + other)).encode() for other in "abc" if other != site}
        return contribute(part(np.ones(SIZE)), Budget(math.inf, 3), site, keys, round_name)

    for words in (sent("a"), sent("b"), add([sent("a"), sent("c")]), sent("a") - sent("a", "1")):
        for place in words.view(np.uint8).reshape(-1, 8).T:
            assert stats.chisquare(np.bincount(place, minlength=256)).pvalue > 1e-4
    assert (reveal(add(map(sent, "abc")), part(np.ones(SIZE))) == 3).all()


@pytest.mark.parametrize("epsilon", [0.001, 0.1, 1, 8, 50, 500])
def test_a_cost_agrees_with_the_library_and_errs_on_the_safe_side(epsilon):
    assert cost_of(epsilon) ** -0.5 == pytest.approx(
        dp_accounting.get_sigma_gaussian(epsilon, DELTA), rel=1e-6
    )
    assert epsilon * (1 - 1e-6) <= epsilon_of(cost_of(epsilon)) <= epsilon * (1 + 1e-9)


@pytest.mark.parametrize("epsilons", [[8], [1, 1, 1], [0.5, 8, 2]])
def test_sums_and_builds_compose_as_the_library_says(epsilons):
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=2e-3)
    for epsilon in epsilons:
        for share in (0.05, 0.25, 0.7):
            accountant.compose(dp_accounting.GaussianDpEvent(Budget(epsilon, 1).noise(1.0, share)))
    assert epsilon_of(sum(map(cost_of, epsilons))) == pytest.approx(accountant.get_epsilon(DELTA), rel=2e-3)


def test_no_sums_cost_nothing_and_no_noise_costs_everything():
    assert (cost_of(0), epsilon_of(0), cost_of(math.inf), epsilon_of(math.inf)) == (0, 0, math.inf, math.inf)


@pytest.mark.parametrize("share", [0.1001, 2, 0, -0.5, math.nan, math.inf])
def test_the_ledger_refuses_to_overspend(share):
    ledger = Ledger()
    for _ in range(9):
        ledger.charge(0.1)
    with pytest.raises(RefusedError, match="privacy budget"):
        ledger.charge(share)
    ledger.charge(0.1)
    with pytest.raises(RefusedError):
        ledger.charge(1e-6)
