"""What a site adds to the shared model from its own records."""

import math

import numpy as np
import pytest

from platform_node.maths.features import Features
from tests.node.maths.dense_data import (
    MIXED,
    build,
    estimates,
    factors,
    hidden,
    mixed,
    numbers,
    predicted,
    study_of,
)

pytestmark = pytest.mark.filterwarnings("error")


def collinear(count, width):
    random = np.random.default_rng(0)
    return random.normal(size=(count, 8)) @ random.normal(size=(8, width)) / 3 + random.normal(
        0, 0.1, (count, width)
    )


def error(estimated, truth, shown):
    return math.sqrt(((estimated - truth)[np.isnan(shown)] ** 2).mean())


def test_joining_a_blurred_build_is_no_worse_than_working_alone():
    study, truth = numbers(24), collinear(400, 24)
    shown = hidden(truth)
    alone = np.vstack([estimates(build(study, part, math.inf), part, 1) for part in np.split(shown, 4)])
    assert error(estimates(build(study, shown), shown), truth, shown) < 1.02 * error(alone, truth, shown)


def test_a_site_with_other_relations_fits_its_own():
    truth = factors(8000, 8)
    truth[:400, :4] *= -1
    shown = hidden(truth)
    model = build(numbers(8), shown)
    assert error(estimates(model, shown[:400], 1), truth[:400], shown[:400]) < 0.8  # its means give 1


def test_predict_agrees_with_estimate_on_a_fitted_record_s_gaps():
    shown = hidden(mixed(160))
    model = build(MIXED, shown)
    calibration = model.calibrate(shown)
    gaps = np.isnan(Features(MIXED).encode_dense(shown))
    found = predicted(model, shown, calibration).expected
    np.testing.assert_allclose(found[gaps], model.estimate(shown, calibration)[gaps], 1e-4, 1e-4)


@pytest.mark.parametrize("levels", [[1, 2, 3, 4, 5], [1, 2, 5, 10, 20]])
def test_intervals_of_ordinals_cover_nine_in_ten(levels):
    study = study_of({f"x{at}": {"type": "ordinal", "levels": levels} for at in range(8)})
    cells = np.digitize(factors(3300, 8), [-1.2, -0.4, 0.4, 1.2]).astype(float)
    model, features = build(study, cells[:3000]), Features(study)
    calibration = model.calibrate(cells[:3000])
    found = predicted(model, cells[3000:], calibration)
    value, low, high = map(features.decode, (found.expected, found.low, found.high))
    assert ((low <= value) & (value <= high)).all()
    assert 0.87 < ((low <= cells[3000:]) & (cells[3000:] <= high)).mean() < 0.93


def test_a_study_of_five_healthy_records_does_not_rule_out_illness():
    cells = mixed(40)
    cells = cells[cells[:, 7] == 0][:5]
    model = build(MIXED, cells)
    answer = predicted(model, cells[:1], model.calibrate(cells), [7])
    assert 0.05 < np.nanmax(answer.expected) < 0.3
