"""What a Gaussian expects of each column, against the textbook's formula."""

from itertools import pairwise

import numpy as np
import pytest

from platform_node.maths.columns.conditionals import Conditionals
from platform_node.maths.columns.gaussian import Gaussian
from tests.node.maths.dense_data import factors

COVARIANCE = np.cov(factors(900, 110).T)
GAUSSIAN = Gaussian.of(np.full(110, 0.1), COVARIANCE)


def with_gaps(starts, rates):
    points = factors(len(rates), 110, seed=1)
    gaps = np.random.default_rng(2).random((len(rates), len(starts) - 1)) < np.c_[rates]
    return np.where(np.repeat(gaps, np.diff(starts), axis=1), np.nan, points)


@pytest.mark.parametrize("starts", [np.r_[0, 3, 5, 8:111], np.r_[0, 20, 23, 38:111]], ids=["narrow", "wide"])
def test_each_column_is_estimated_from_the_others(starts):
    points = with_gaps(starts, [0, 0, 0.1, 0.5, 0.5, 0.5, 0.9, 1])
    held = Conditionals(GAUSSIAN, starts).hold_out(points, np.ones(len(starts) - 1, bool))
    for row, point in enumerate(points):
        for column, span in enumerate(pairwise(starts[:7])):
            own = np.arange(*span)
            rest = np.setdiff1d(np.flatnonzero(~np.isnan(point)), own)
            inverse = np.linalg.inv(COVARIANCE[rest][:, rest])
            slopes, centred = inverse @ COVARIANCE[rest][:, own], point[rest] - 0.1
            assert held.expected[row, own] == pytest.approx(0.1 + centred @ slopes)
            if len(own) < 10:
                variance = np.trace(COVARIANCE[own][:, own] - COVARIANCE[own][:, rest] @ slopes)
                assert held.variances[row, column] == pytest.approx(variance)
                assert held.distances[row, column] == pytest.approx(centred @ inverse @ centred, abs=1e-8)


def test_the_quick_ways_to_fill_gaps_agree_with_the_exact_one():
    starts = np.arange(111)
    points, conditionals = with_gaps(starts, [0.1, 0.5, 0.7, 0.9]), Conditionals(GAUSSIAN, starts)
    exact, quick = (conditionals.hold_out(points, np.zeros(110, bool), exact=way) for way in (True, False))
    gaps = np.isnan(points)
    for filled in quick.expected, GAUSSIAN.fill(points):
        np.testing.assert_allclose(filled[gaps], exact.expected[gaps], atol=1e-3)
    np.testing.assert_allclose(quick.variances[gaps], exact.variances[gaps], rtol=0.5)
