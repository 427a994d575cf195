"""The methods that the papers' experiments compare. Each estimates the same hidden cells."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

import kinhash
from benchmarks.datasets import split
from kinhash.api.exports import Export
from kinhash.api.site import Site
from kinhash.evaluation.hiding import Hidden, hide
from kinhash.evaluation.scoring import means
from kinhash_protocol.study import Study
from platform_node.maths.cells import Floats, Integers
from platform_node.maths.features import Features
from platform_node.maths.hashing.paper import PaperScheme
from platform_node.maths.sim_sets import SimSetMeans


@dataclass(frozen=True)
class Trial:
    """What every method sees, and the hidden cells that it is scored on. A record's id is its row."""

    study: Study
    features: Features
    hidden: Hidden

    @classmethod
    def of(
        cls, study: Study, table: pd.DataFrame, people: float, items: float, asked: int, scored: int
    ) -> "Trial":
        """Keep random shares of the people and items, and score at most `scored` cells of `asked` people.

        A smaller share is part of a larger one, so as people are added the same cells are scored.
        """
        names = _share(np.array(list(study.variables)), items).tolist()
        study = study.changed(items=study.as_mapping()["items"] | {"names": names})
        kept = table[table[study.items.item].astype(str).isin(names)]
        cells = Export.read(study, kept).report.checked().cells
        features = Features(study)
        hidden = hide(features, cells[_share(np.arange(len(cells)), people)])
        sample = np.random.default_rng(2).permutation(np.flatnonzero(hidden.rows < asked))[:scored]
        return cls(study, features, hidden.only(np.sort(sample)))

    @property
    def asked(self) -> Integers:
        return np.unique(self.hidden.rows)

    @property
    def actual(self) -> Floats:
        return self.features.encode_dense(self.hidden.values)

    @property
    def item_means(self) -> Floats:
        """For each scored cell."""
        return means(self.features, self.hidden.shown)[self.hidden.columns]

    def table(self) -> pd.DataFrame:
        """The shown cells as rows of (id, item, value)."""
        shown, items = self.features.encode(self.hidden.shown), self.study.items
        names = np.array(list(self.study.variables), object)
        return pd.DataFrame(
            {self.study.id: shown.rows, items.item: names[shown.items], items.value: shown.values}
        )

    def sites(self) -> dict[str, pd.DataFrame]:
        return split(self.study, self.table())

    def in_paper_scheme(self, bits: int, tables: int, normalise: bool) -> "Trial":
        hashing = {"scheme": "paper", "bits": bits, "tables": tables, "normalise": normalise}
        privacy = {"min_group": 1, "queries_per_day": 2 * len(self.asked)}
        return replace(self, study=self.study.changed(hashing=hashing, privacy=privacy))


@dataclass(frozen=True)
class Outcome:
    estimates: Floats  # NaN where the method has none
    measures: dict[str, float]  # CPU seconds of each stage, over all threads, and the mean `sim_size`
    sim_sets: np.ndarray | None = None  # those asked about, by everyone

    @property
    def covered(self) -> np.ndarray:
        return ~np.isnan(self.estimates)


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._last = time.process_time()

    def lap(self, stage: str) -> None:
        now = time.process_time()
        self.seconds[stage], self._last = now - self._last, now


def federated(trial: Trial) -> Outcome:
    """The paper scheme as hospitals run it: four nodes and a coordinator, which agree on fresh planes."""
    data = trial.sites()
    watch = Stopwatch()
    with kinhash.simulate(trial.study, data) as federation:
        watch.lap("build")
        return routed(trial, federation, data, watch)


def routed(
    trial: Trial, sites: Mapping[str, Site], data: Mapping[str, pd.DataFrame], watch: Stopwatch
) -> Outcome:
    """One `predict` and one `similar` for each person, asked at their own site."""
    hidden, names = trial.hidden, np.array(list(trial.study.variables))
    site_of = {row: sites[name] for name, table in data.items() for row in table[trial.study.id].unique()}
    answers = [site_of[row].predict(row, names[hidden.columns[hidden.rows == row]]) for row in trial.asked]
    watch.lap("predict")
    sim_sets = [site_of[row].similar(row, all=True) for row in trial.asked]
    watch.lap("search")
    if any(result.attrs["missing_sites"] for result in answers + sim_sets):
        raise SystemExit("A site did not answer, so the figures would be wrong. Run again with less load.")
    estimates = np.concatenate([answer["neighbour_mean"] for answer in answers])
    return Outcome(estimates, watch.seconds | {"sim_size": np.mean([len(matches) for matches in sim_sets])})


def direct(trial: Trial, key: bytes) -> Outcome:
    """The same arithmetic on all records at once, without the network. `key` sets the planes."""
    hidden, asked = trial.hidden, trial.asked
    watch = Stopwatch()
    hashed = PaperScheme(trial.study, key).hash(hidden.shown)
    sim_sets = SimSetMeans(hashed, trial.features, hidden.shown)
    watch.lap("build")
    estimates = sim_sets.estimate(asked)[np.searchsorted(asked, hidden.rows), hidden.columns]
    watch.lap("predict")
    buckets = np.repeat(np.arange(len(hashed.counts)), hashed.counts)
    membership = csr_array((np.ones(len(buckets), bool), (hashed.rows, buckets)))
    similar = (membership[asked] @ membership.T).toarray()
    similar[np.arange(len(asked)), asked] = False
    return Outcome(estimates, watch.seconds | {"sim_size": similar.sum(axis=1).mean()}, similar)


def nearest(trial: Trial, normalise: bool, k: int = 10) -> Integers:
    """For each person asked about, the k at the least angle, which is what the papers' bits estimate."""
    shown, asked = trial.features.encode(trial.hidden.shown), trial.asked
    values = shown.values - normalise * trial.features.low[0]
    vectors = csr_array((values, shown.items, shown.starts), shape=(len(shown), shown.width))
    lengths = np.sqrt(vectors.power(2).sum(axis=1))
    closeness = (vectors[asked] @ vectors.T).toarray() / np.where(lengths > 0, lengths, 1)
    closeness[np.arange(len(asked)), asked] = -np.inf
    return np.argsort(-closeness, axis=1, kind="stable")[:, :k]


def pearson(trial: Trial, *, user_based: bool) -> Outcome:
    """UPCC or IPCC on the pooled cells: the 40 best-correlated neighbours' offsets from their means."""
    from surprise import Dataset, KNNWithMeans, Reader  # only here: the other methods need no extra

    table, names = trial.table(), list(trial.study.variables)
    reader = Reader(rating_scale=(trial.features.low[0], trial.features.high[0]))
    watch = Stopwatch()
    model = KNNWithMeans(sim_options={"name": "pearson", "user_based": user_based}, verbose=False)
    model.fit(Dataset.load_from_df(table, reader).build_full_trainset())
    watch.lap("build")
    cells = zip(trial.hidden.rows.tolist(), trial.hidden.columns.tolist(), strict=True)
    answers = [model.predict(row, names[column]) for row, column in cells]
    watch.lap("predict")
    estimates = [answer.est if answer.details.get("actual_k") else np.nan for answer in answers]
    return Outcome(np.array(estimates), watch.seconds)


def _share(values: np.ndarray, share: float) -> np.ndarray:
    return np.random.default_rng(1).permutation(values)[: round(share * len(values))]
