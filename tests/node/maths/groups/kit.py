"""Generated studies, each built once for all the tests of groups."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from benchmarks import releases
from platform_node.maths.cells import SparseCells
from platform_node.maths.features import Features
from platform_node.maths.groups.plan import Plan
from platform_node.maths.groups.release import exact_sums, release_groups
from tests.node.maths import sparse_data
from tests.node.maths.dense_data import MIXED, factors, hidden, mixed, number, study_of

OUTCOME, TREATMENT = {"role": "outcome"}, {"role": "treatment"}
TRIAL = study_of(
    {
        "age": number(),
        "grade": number(),
        "size": number(),
        "male": {"type": "boolean"},
        "drug": {"type": "boolean", **TREATMENT},
        "dose": number(0, 100, **TREATMENT),
        "dead": {"type": "boolean", **OUTCOME},
        "days": number(0, 1000, event="dead", **OUTCOME),
        "stay": number(0, 500, **OUTCOME),
        "pain": {"type": "ordinal", "levels": [0, 1, 5], **OUTCOME},
        "left": {"type": "category", "levels": ["home", "care", "other"], **OUTCOME},
        "birth": {"type": "boolean", "applies_if": {"male": False}, **OUTCOME},
    }
)
NAMES = list(TRIAL.columns)


def trial(count, seed=0):
    """Age raises the risk of death, and the drug halves it. A tenth of the stays are not known."""
    random = np.random.default_rng(seed)
    age, grade, size, chance = random.normal(size=(4, count))
    male, drug = random.random((2, count)) < 0.5
    death, followed = random.exponential(400 * np.exp(-age) * (1 + drug)), random.uniform(100, 400, count)
    return np.column_stack(
        [
            age, grade, size, male, drug, random.choice([0, 20, 60], count), death < followed,
            np.minimum(death, followed), hidden((30 + 5 * age + 4 * chance).clip(0), seed=seed + 1),
            np.digitize(age + chance, [0, 1]), np.digitize(age - chance, [0, 1.5]),
            np.where(male, np.nan, random.random(count) < 0.3),
        ]
    )  # fmt: skip


@dataclass(frozen=True)
class Case:
    """A build over three sites of unequal size and an empty one."""

    build: releases.Build
    cells: np.ndarray | SparseCells

    @property
    def plan(self):
        return Plan(self.build.study, self.build.model, self.build.tree, 4)

    def placed(self, cells):
        positions = self.build.model.embed(cells)
        matchable = Features(self.build.study).matchable(cells)
        return cells, positions, self.build.tree.buckets(positions), matchable

    def sums(self, cells):
        return exact_sums(self.plan, *self.placed(cells))

    def release(self, cells, secret=b"s" * 32):
        return release_groups(
            self.build.study, self.build.model, self.build.tree, *self.placed(cells), 4, secret
        )

    def again(self, seed=0, **changes):
        """The same model and records, with fresh noise and perhaps other settings."""
        study = self.build.study.changed(**changes)
        return replace(self, build=releases.build(study, dealt(self.cells), seed, self.build.model))


def dealt(cells):
    count = len(cells)
    return [cells[: count // 2], cells[count // 2 : count - 20], cells[count - 20 :], cells[:0]]


@cache
def case(kind):
    if kind == "items":
        study, cells = sparse_data.study_of("number", 40), 100 + 10 * factors(4000, 40)
        cells[np.random.default_rng(0).random(cells.shape) > np.repeat([0.6, 0.01], 20)] = np.nan
        cells = SparseCells.from_dense(cells)
    else:
        study, cells = (TRIAL, trial(9000)) if kind == "trial" else (MIXED, hidden(mixed(3000)))
    return Case(releases.build(study, dealt(cells)), cells)


@cache
def noiseless(kind):
    return case(kind).again(privacy={"epsilon": "none"})
