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


def index_and_queries() -> None:
    for name in ("body", "cardio"):
        study, table = datasets.TABLES[name]()
        private, public = halves(table.dropna(), 0)
        with staged(study.changed(privacy=UNLIMITED), private, public) as stage:
            say(f"{name}: coordinator, from the index: R² {coordinator.from_the_index(stage):.3f}")
            say(f"  with a member's planes: R² {coordinator.from_the_index_with_a_member(stage):.3f}")
            alone, helped = coordinator.from_queries(stage)
            say(f"{name}: coordinator, from 1,000 queries, knowing 100 of the patients: R² {alone:.3f}")
            say(f"  with a member's planes: R² {helped:.3f}")
        with staged(study.changed(hashing={"scheme": "paper"}), private, public) as stage:
            say(f"{name}: control, the papers' index: R² {coordinator.from_the_papers_index(stage):.3f}")


def membership() -> None:
    for name, rows, builds in (("heart", 920, 12), ("bfi", 2_800, 4), ("body", 13_393, 1)):
        study, table = datasets.TABLES[name]()
        table = table.drop(columns="site", errors="ignore").head(rows)
        default = member.membership(study, table, builds)
        control = member.membership(study.changed(privacy={"epsilon": "none"}), table, builds)
        say(f"{name}: member, who was in the build: AUC {default:.3f}; control, no noise: {control:.3f}")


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
                for queries, distance in asker.rebuild_a_stranger(stage, (0, 100, 500)).items():
                    say(
                        f"asker, a stranger, {queries} queries: {distance:.2f} sd per column from a real record"
                    )


PARTS = {part.__name__: part for part in (index_and_queries, membership, isolation, searches)}

if __name__ == "__main__":
    for chosen in sys.argv[1:] or PARTS:
        PARTS[chosen]()
