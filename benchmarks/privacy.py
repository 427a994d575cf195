"""Plays the coordinator together with one member against real federations: `python -m benchmarks.privacy`.

The two use only the messages that they really get. Each measurement has a control with the protection off,
which shows that the attempt can succeed. These are particular attempts, so they bound the risk from below.
`benchmarks.membership` combines all of a build's releases.
"""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import cross_val_predict

import kinhash
from benchmarks import datasets
from coordinator.routing.router import Router
from kinhash.api.exports import Export
from kinhash.cli.printing import say
from kinhash_protocol.packing import SINGLE, WORD
from kinhash_protocol.signing import Purpose
from kinhash_protocol.study import Study
from kinhash_protocol.v1 import query_pb2 as pb
from platform_node.maths.groups.plan import ENTRY, Plan
from platform_node.maths.groups.release import exact_sums

NO_NOISE = {"privacy": {"epsilon": "none"}}
EXACT = {"privacy": {"search": "exact", "queries_per_day": 10**6}}  # the attempts count their own queries
PAPER = {"hashing": {"scheme": "paper"}}
SECRET = {"secret": {"type": "boolean", "weight": 0}}


class Stage:
    """A federation with the sites `honest` and `curious`, and what the latter and the coordinator see."""

    def __init__(self, study: Study, federation: kinhash.Federation) -> None:
        self.study, self.federation = study, federation

    @property
    def shared(self) -> Any:
        """The model, the tree and the keys, as the curious member has them."""
        return self.federation.parties["curious"].studies.serving(self.study.name).serving.shared

    def buckets(self, cells: np.ndarray) -> np.ndarray:
        return self.shared.release.tree.buckets(self.shared.model.embed(cells))

    @contextmanager
    def watching(self, asker: str) -> Iterator[list[tuple[pb.Ask, pb.Result]]]:
        """All that the coordinator routes. The asker first forgets what it kept, as it does at a restart."""
        seen, route = [], Router.route

        async def watch(router: Router, state: Any, site: str, ask: pb.Ask) -> pb.Result:
            seen.append((ask, result := await route(router, state, site, ask)))
            return result

        self.federation.parties[asker].desk._kept.clear()
        with patch.object(Router, "route", watch):
            yield seen


@contextmanager
def staged(
    study: Study, honest: pd.DataFrame, curious: pd.DataFrame, **more: pd.DataFrame
) -> Iterator[Stage]:
    with kinhash.simulate(study, {"curious": curious, "honest": honest, **more}) as federation:
        yield Stage(study.changed(sites=list(federation)), federation)


def dealt(table: pd.DataFrame, *sizes: int, seed: int = 0) -> list[pd.DataFrame]:
    """Complete records at random, in parts of these sizes, and then the rest."""
    table, ends = table.dropna().sample(frac=1, random_state=seed), np.cumsum([0, *sizes, len(table)])
    return [table.iloc[ends[at] : ends[at + 1]] for at in range(len(sizes) + 1)]


def patient_asked_about(stage: Stage, patients: pd.DataFrame, public: pd.DataFrame) -> str:
    """The honest site searches for each patient and asks for their cohort, in a query of its own."""
    shared, people = stage.shared, datasets.cells_of(stage.study, public)
    tokens, guesses, messages, positions = shared.tokens[stage.buckets(people)], {}, [], []
    for patient in patients[stage.study.id]:
        with stage.watching("honest") as seen:
            stage.federation["honest"].similar(patient), stage.federation["honest"].cohort(patient)
        message, position = set(), np.zeros(shared.model.dimensions)
        for ask, _ in seen:
            sealed = ask.sealed["curious"]
            opened = sealed and shared.keys.open(Purpose.QUERY, "honest", ask.query_id, sealed)
            message.add((ask.kind, ask.k, ask.tokens, opened))
            if ask.kind == pb.KIND_EXACT:
                position = np.frombuffer(pb.Query.FromString(opened).exact.positions, SINGLE)
        messages.append(frozenset(message)), positions.append(position)
        if messages[-1] not in guesses:
            named = np.frombuffer(b"".join(ask.tokens for ask, _ in seen), WORD)
            guesses[messages[-1]] = people[np.isin(tokens, named)].mean(axis=0)

    truth, guess = datasets.cells_of(stage.study, patients), np.array([guesses[each] for each in messages])
    # Whatever else the messages hold would explain some of what the region leaves.
    view, left = np.c_[pd.get_dummies(pd.factorize(pd.Series(messages))[0]), positions], truth - guess
    left = (left - left.mean(axis=0)) / left.std(axis=0)
    beyond = r2_score(
        left, cross_val_predict(RidgeCV(np.logspace(-2, 6, 9)), view.astype(float), left, cv=10)
    )
    edges = stage.federation.parties["honest"].studies.serving(stage.study.name).serving.shared.region_edges
    regions = len(set(edges.searchsorted(stage.buckets(truth), side="right")))
    return (
        f"{len(patients)} patients in {regions} of {len(edges) - 1} regions, {len(guesses)} distinct views; "
        f"R² {r2_score(truth, guess):.3f} from the region, and {beyond:.3f} beyond it"
    )


def queries() -> None:
    study, table = datasets.body()
    honest, curious, public = dealt(table, 3_000, 3_000)
    for label, changes in (("default", {}), ("control, exact search", EXACT)):
        with staged(study.changed(**changes), honest, curious) as stage:
            say(
                f"The patient asked about, body ({label}): {patient_asked_about(stage, honest[:300], public)}"
            )


def million() -> None:
    study, table = datasets.laboratory(1_100_000)
    honest, curious, third, fourth, public = dealt(table, *[250_000] * 4)
    with staged(study, honest, curious, third=third, fourth=fourth) as stage:
        say(f"The patient asked about, a million records: {patient_asked_about(stage, honest[:500], public)}")


def record_from_the_index(stage: Stage, honest: pd.DataFrame, public: pd.DataFrame) -> float:
    """For each record in turn, the two know all the site's others, and weigh the buckets by what is left."""
    shared, truth, people = stage.shared, *(datasets.cells_of(stage.study, part) for part in (honest, public))
    with stage.watching("curious") as seen:
        stage.federation["curious"].similar(public[list(stage.study.columns)][:2])
    ((_, result),) = seen
    counts = np.frombuffer(result.outcomes[0].counts, "<u4")[shared.tokens.argsort().argsort()]
    own, theirs = (np.eye(len(counts))[stage.buckets(cells)] for cells in (truth, people))
    surprise = (counts - own.sum(axis=0) + own) / max(shared.release.tree.noise, 0.2) ** 2
    odds = np.exp(surprise - surprise.max(axis=1, keepdims=True))
    return r2_score(truth, odds @ (theirs.T @ people) / (odds @ theirs.sum(axis=0))[:, None])


def index() -> None:
    for name in ("body", "cardio"):
        study, table = datasets.TABLES[name]()
        if name == "cardio":  # on coded columns, exact counts are a contingency table
            columns = study.as_mapping()["columns"]
            study = study.changed(columns={at: own for at, own in columns.items() if own["type"] != "number"})
        honest, curious, public = dealt(table, 3_000, 3_000)
        found = []
        for changes in ({}, NO_NOISE):
            with staged(study.changed(**changes), honest, curious) as stage:
                found.append(record_from_the_index(stage, honest, public[:7_000]))
        say("A record from the index, {}: R² {:.3f}; control, no noise: {:.3f}".format(name, *found))


def secrets_from_the_groups(stage: Stage, honest: pd.DataFrame, targets: int) -> np.ndarray:
    """A score for the secret of each of the first `targets` records. The member knows all the rest."""
    shared, cells = stage.shared, datasets.cells_of(stage.study, honest)
    plan = Plan(stage.study, shared.model, shared.release.tree, 2)
    with stage.watching("curious") as seen:
        known = honest.drop(columns=[stage.study.id, "secret"])[:2]
        stage.federation["curious"].predict(known, "secret", method="neighbours")
    positions, buckets, sums = shared.model.embed(cells), stage.buckets(cells), []
    for secret in (0, 1):
        cells[:targets, -1] = secret
        sums.append(exact_sums(plan, cells, positions, buckets, np.ones(len(cells), bool))[0])
    surprise = np.zeros(sums[0].shape)
    for ask, result in seen:
        area = np.flatnonzero(shared.tokens == np.frombuffer(ask.tokens, WORD)[0])[0] // plan.area_size
        if sealed := result.outcomes[0].sealed:
            found = pb.Findings.FromString(shared.keys.open(Purpose.FINDINGS, "honest", ask.query_id, sealed))
            released = plan.split(np.frombuffer(found.groups, ENTRY))[0]
            surprise[area] = released - (sums[0][area] + sums[1][area]) / 2
    return surprise[:, :, -1].ravel()[buckets[:targets] // plan.group_size]


def with_secret(seed: int) -> tuple[Study, pd.DataFrame, pd.DataFrame]:
    """A tenth of people have the secret, which has weight 0 and is unrelated to the rest."""
    study, table = datasets.body()
    table = table.assign(secret=np.random.default_rng(seed).random(len(table)) < 0.1)
    honest, curious, _ = dealt(table, 2_000, 2_000, seed=seed)
    return study.changed(columns=study.as_mapping()["columns"] | SECRET), honest.copy(), curious


def copies(targets: int = 200, each: int = 100) -> None:
    """The copies make the study seem large, so that the honest site's groups hold only a few people."""
    for label, changes, rounds in (("default", {}, 5), ("control, no noise", NO_NOISE, 1)):
        coins, first, second = [], [], []
        for seed in range(rounds):
            study, honest, _ = with_secret(seed)
            honest.iloc[:targets, -1] = np.arange(targets) % 2 == 0
            curious = pd.concat([honest[:targets]] * each).assign(secret=False)
            curious[study.id] = range(len(curious))
            with staged(study.changed(**changes), honest, curious) as stage:
                first.extend(secrets_from_the_groups(stage, honest, targets))
                stage.federation.nodes["curious"].call("withdraw", study=study.name)
                exports = {"curious": Export.read(study, curious), "honest": Export.read(study, honest)}
                stage.federation.build(stage.study, exports)
                second.extend(secrets_from_the_groups(stage, honest, targets))
            coins.extend(honest["secret"][:targets])
        once, twice = roc_auc_score(coins, first), roc_auc_score(coins, np.add(first, second))
        say(f"A secret, by copies of the person ({label}): AUC {once:.3f}; after rejoining too: {twice:.3f}")


def refreshes(targets: int = 30) -> None:
    """Half of the targets get a diagnosis, each in a refresh of its own. The member asks before and after."""

    def diagnosed(stage: Stage, person: pd.Series) -> float:
        with stage.watching("curious"):
            found = stage.federation["curious"].predict(person, "secret", method="neighbours")
        return np.nan_to_num(found["neighbour_mean"][0] * found["neighbours"][0])

    for label, changes in (("default", {}), ("control, the paper scheme", PAPER)):
        study, honest, curious = with_secret(0)
        honest.iloc[:targets, -1], coins, changed = False, np.arange(targets) % 2 == 0, []
        with staged(study.changed(**changes), honest, curious) as stage:
            for at, coin in enumerate(coins):
                before = diagnosed(stage, person := honest.iloc[at].drop([study.id, "secret"]))
                honest.iloc[at, -1] = coin
                stage.federation["honest"].refresh(honest)
                changed.append(diagnosed(stage, person) - before)
        say(f"A new diagnosis, across a refresh ({label}): AUC {roc_auc_score(coins, changed):.3f}")


def searches(targets: int = 200, column: str = "sit and bend forward_cm", tries: int = 20) -> None:
    """The member searches for people whom it knows, half of them at the other site, and varies a column."""
    study, table = datasets.body()
    honest, curious, public = dealt(table, 3_000, 3_000)
    people, there = pd.concat([honest[:targets], public[:targets]]), np.arange(2 * targets) < targets
    people, values = (
        people.drop(columns=study.id),
        np.linspace(*public[column].quantile([0.005, 0.995]), tries),
    )

    def best(stage: Stage, records: pd.DataFrame) -> np.ndarray:
        matches = (
            stage.federation["curious"].similar(records.reset_index(drop=True)).query("site == 'honest'")
        )
        return matches.groupby("id")["similarity"].max().reindex(range(len(records)), fill_value=0).to_numpy()

    for label, changes in (("default", {}), ("exact search", EXACT)):
        with staged(study.changed(**changes), honest, curious) as stage:
            auc = roc_auc_score(there, best(stage, people))
            alike = np.column_stack([best(stage, people.assign(**{column: value})) for value in values])
        highest = alike == alike.max(axis=1, keepdims=True)
        guess = highest @ values / highest.sum(axis=1)
        inside, outside = (r2_score(people[column][own], guess[own]) for own in (there, ~there))
        say(
            f"Crafted searches ({label}): who is there, AUC {auc:.3f}; one column in {tries} searches, "
            f"R² {inside:.3f}, and {outside:.3f} for people who are not there"
        )


PARTS = {part.__name__: part for part in (queries, index, copies, refreshes, searches, million)}

if __name__ == "__main__":
    warnings.simplefilter("ignore", kinhash.KinhashWarning)
    for chosen in sys.argv[1:] or PARTS:
        PARTS[chosen]()
