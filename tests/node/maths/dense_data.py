"""Generated tables for the tests of the model for columns."""

import math

import numpy as np

from kinhash_protocol.study import Study
from platform_node.maths.columns.model import ColumnModel, fit
from platform_node.maths.private_sum import Budget

KEY = bytes(range(32))


def study_of(columns):
    return Study.from_mapping({"name": "test", "id": "id", "columns": columns}, "test")


def number(low=-20, high=20, **more):
    return {"type": "number", "range": [low, high], **more}


def numbers(count, **more):
    return study_of({f"x{at}": number(**more) for at in range(count)})


MIXED = study_of(
    {
        "loose": number(0, 20_000),
        "near": number(),
        "bent": number(-20, 60),
        "skewed": number(0, 1e5, scale="log"),
        "grade": {"type": "ordinal", "levels": ["low", "middle", "high"]},
        "sex": {"type": "category", "levels": ["female", "male"]},
        "kind": {"type": "category", "levels": ["a", "b", "c", "d"]},
        "ill": {"type": "boolean", "weight": 0},
        "pregnant": {"type": "boolean", "weight": 0, "applies_if": {"sex": "female"}},
    }
)


def mixed(count, seed=0):
    """Records of MIXED, which all depend on one hidden trait."""
    random = np.random.default_rng(seed)
    trait, *noise = random.normal(size=(8, count))
    male = trait + noise[4] > 0
    return np.column_stack(
        [
            120 + 15 * (0.8 * trait + 0.6 * noise[0]),
            trait + 0.2 * noise[1],
            np.abs(trait) * 2 + 0.3 * noise[2],
            np.exp(3 + 0.7 * trait + 0.5 * noise[3]),
            np.digitize(trait + 0.5 * noise[5], [-0.5, 0.5]),
            male,
            np.digitize(trait + noise[6], [-1, 0, 1.5]),
            random.random(count) < 1 / (1 + np.exp(1.5 - 2 * trait)),
            np.where(male, np.nan, random.random(count) < 0.3),
        ]
    )


def factors(count, width, seed=0):
    """Standard columns that share three hidden traits."""
    random = np.random.default_rng(seed)
    loadings = random.normal(size=(3, width))
    loadings *= 0.8 / np.linalg.norm(loadings, axis=0)
    return random.normal(size=(count, 3)) @ loadings + 0.6 * random.normal(size=(count, width))


def hidden(cells, share=0.1, seed=1):
    return np.where(np.random.default_rng(seed).random(cells.shape) < share, np.nan, cells)


def transcript(study, cells, epsilon=8.0, seed=0):
    """A build over pooled records with four sites' noise, seeded: the model, its sums and their totals."""
    budget, random, sums, totals = Budget(epsilon, 4), np.random.default_rng(seed), [], []
    cells = cells.view()
    cells.flags.writeable = False
    rounds = fit(study, cells, budget, KEY)
    try:
        while True:
            part = rounds.send(totals[-1].copy() if totals else None)
            assert np.isfinite(part.values).all() and math.isfinite(part.sensitivity)
            sums.append(part)
            totals.append(random.normal(part.values, budget.noise(part.sensitivity, part.share)))
    except StopIteration as done:
        assert sum(part.share for part in sums) <= 1 + 1e-9
        return done.value, sums, totals


def replay(study, cells, epsilon, totals):
    """The model and sums of a site with these cells that is given these totals."""
    rounds = fit(study, cells, Budget(epsilon, 4), KEY)
    sums = [next(rounds), *(rounds.send(total.copy()) for total in totals[:-1])]
    try:
        rounds.send(totals[-1].copy())
    except StopIteration as done:
        return done.value, sums
    raise AssertionError("the site asked for more rounds")


def build(study, cells, epsilon=8.0, seed=0):
    """The model as a node has it: read back from read-only arrays."""
    arrays = transcript(study, cells, epsilon, seed)[0].arrays()
    return ColumnModel.from_arrays(study, frozen(arrays))


def frozen(arrays):
    copies = {name: array.copy() for name, array in arrays.items()}
    for array in copies.values():
        array.flags.writeable = False
    return copies


def predicted(model, cells, calibration, columns=slice(None)):
    asked = np.zeros(cells.shape, bool)
    asked[:, columns] = True
    return model.predict(cells, asked, calibration)


def estimates(model, cells, sites=4):
    parts = np.array_split(cells, sites)
    return np.vstack([model.estimate(part, frozen(model.calibrate(part))) for part in parts])
