"""Plays each curious party against a simulated federation on public data: `python -m benchmarks.privacy`.

Each party uses only what it really sees. Each measurement has a control with the protection off, which
shows that the attempt can succeed. These are particular attempts, so they bound the risk from below.
"""

import sys

import numpy as np

from benchmarks import datasets
from benchmarks.curious import asker, coordinator, member
from benchmarks.curious.stage import UNLIMITED, halves, staged
from kinhash.cli.printing import say

SECRET = "body fat_%"


def index() -> None:
    for name in ("bfi", "body", "nhanes", "cardio"):
        study, table = datasets.TABLES[name]()
        private, public = halves(table.dropna(), 0)
        with staged(study, private, public) as stage:
            say(f"{name}: coordinator, from the index: R² {coordinator.from_the_index(stage):.3f}")
            say(f"  with a member's planes: R² {coordinator.from_the_index_with_a_member(stage):.3f}")
        with staged(study.changed(hashing={"scheme": "paper"}), private, public) as stage:
            say(f"  control, the papers' index: R² {coordinator.from_the_papers_index(stage):.3f}")


def queries() -> None:
    for name in ("body", "cardio"):
        study, table = datasets.TABLES[name]()
        with staged(study.changed(privacy=UNLIMITED), *halves(table.dropna(), 0)) as stage:
            alone, helped = coordinator.from_queries(stage)
            say(f"{name}: coordinator, from 1,000 queries, knowing 100 of the patients: R² {alone:.3f}")
            say(f"  with a member's planes: R² {helped:.3f}")


def membership() -> None:
    for name, tenths, builds in (
        ("heart", 8, 20), ("bfi", 8, 8), ("body", 8, 2), ("nhanes", 8, 2), ("cardio", 8, 1),
        ("heart", 3, 20), ("bfi", 3, 8),
    ):  # fmt: skip
        study, table = datasets.TABLES[name]()
        table = table.drop(columns="site", errors="ignore")
        found = (
            member.membership(study.changed(privacy={"epsilon": epsilon}), table, builds, tenths)
            for epsilon in (8, 2, "none")
        )
        people = f"{name}, {len(table) * tenths // 10:,} people"
        say("{}: member, who was in: AUC {:.3f}; epsilon 2: {:.3f}; no noise: {:.3f}".format(people, *found))


def isolation() -> None:
    study, table = datasets.body()
    for label, min_group in (("default", 10), ("control, min_group = 1", 1)):
        for attempt, found in asker.isolated_values(study, table.dropna(), SECRET, min_group).items():
            say(f"asker, by {attempt} ({label}): {dict(found)}")


def searches() -> None:
    study, table = datasets.body()
    at, columns = list(study.columns).index(SECRET), study.as_mapping()["columns"]
    for weight in (1, 0):
        changed = study.changed(
            privacy=UNLIMITED, columns=columns | {SECRET: columns[SECRET] | {"weight": weight}}
        )
        with staged(changed, *halves(table.dropna(), 0)) as stage:
            error = asker.narrow_a_column(stage, SECRET)
            say(f"asker, one column of weight {weight} of a known person, 40 queries: off by {error:.2f} sd")
            fits = member.patient_asked_about(stage)
            say(f"answering site, the patient asked about: R² {fits[at]:.3f} for that column")
            if weight:
                say(f"  over all columns: R² {np.mean(fits):.3f}")
                for spent, distance in asker.rebuild_a_stranger(stage, (0, 100, 500)).items():
                    say(f"asker, a stranger, {spent} queries: {distance:.2f} sd a column from a real record")


PARTS = {part.__name__: part for part in (index, queries, membership, isolation, searches)}

if __name__ == "__main__":
    for chosen in sys.argv[1:] or PARTS:
        PARTS[chosen]()
