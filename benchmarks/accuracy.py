"""Accuracy of real federations of four sites, beside tools that see the pooled plaintext.

python -m benchmarks.accuracy [PART ...] [--only TABLE] [--seeds N]
"""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

import kinhash
from benchmarks import datasets, peers
from kinhash.api.exports import Export
from kinhash.api.simulation import Federation
from kinhash.evaluation import scoring
from kinhash.evaluation.hiding import Hidden, hide
from kinhash.evaluation.nearness import Nearness, standardised
from kinhash_protocol.study import Study
from platform_node.maths.columns.layout import Layout

_PREDICTIONS = 600  # records whose intervals are asked for
_SEARCHES = 25  # from each site. With the other sites' searches, that is within the default quota.
_FOLDS = 5


@dataclass(frozen=True)
class Figure:
    """A result, and the closed range in which its target wants it."""

    measure: str
    value: float
    least: float = -np.inf
    most: float = np.inf

    @property
    def missed(self) -> bool:
        return not self.least <= self.value <= self.most

    def __str__(self) -> str:
        ends = [
            f"{word} {end:.3f}" for word, end in (("from", self.least), ("to", self.most)) if np.isfinite(end)
        ]
        verdict = ("MISSED" if self.missed else "met") if ends else ""
        return f"{self.measure:<52}{self.value:6.3f}  {' '.join(ends):<22}{verdict}".rstrip()


class Trial:
    """A table with a tenth of its cells hidden, dealt out to sites. Rows are counted over the whole table."""

    def __init__(self, study: Study, table: pd.DataFrame, seed: int, share: float = 0.1) -> None:
        self.study, self.seed, self.layout = study, seed, Layout(study)
        self.table, self.ids = table.reset_index(drop=True), pd.Index(table[study.id])
        self.truth = datasets.cells_of(study, table)
        self.hidden = hide(self.layout, self.truth, share, seed)
        self.sites = self.dealt(self.hidden.shown)

    def dealt(self, cells: np.ndarray) -> dict[str, pd.DataFrame]:
        return datasets.split(self.study, datasets.table_of(self.study, cells, self.table), seed=self.seed)

    def simulate(self, **privacy: object) -> Federation:
        return kinhash.simulate(self.study.changed(privacy=privacy), self.sites)

    def filled(self, federation: Federation) -> np.ndarray:
        """Expected values, as the peers give them: scores and probabilities, not labels."""
        return pd.concat(site.fill(rounded=False) for site in federation.values()).loc[self.ids].to_numpy()

    def error(self, estimates: np.ndarray) -> float:
        return scoring.rmse(self.layout, self.truth, self.hidden, estimates)


def over_seeds(measure: Callable[[int], dict[str, float]], seeds: int) -> pd.Series:
    return pd.DataFrame(map(measure, range(seeds))).mean()


def _errors(study: Study, table: pd.DataFrame, seeds: int) -> pd.Series:
    """Each arm's RMSE, and each peer's. An arm is compared with a peer on the cells that the peer filled."""

    def measure(seed: int) -> dict[str, float]:
        trial, ours = Trial(study, table, seed), {}
        for arm, privacy in (("default", {}), ("no noise", {"epsilon": "none"})):
            with trial.simulate(**privacy) as federation:
                ours[arm] = trial.filled(federation)
            if np.isnan(ours[arm][trial.hidden.rows, trial.layout.starts[trial.hidden.columns]]).any():
                raise SystemExit("A hidden cell was not filled, so the figures would be wrong.")
        theirs = {name: peers.remembered(name, trial.layout, trial.hidden.shown) for name in peers.IMPUTERS}
        return {f"RMSE, {name}": trial.error(found) for name, found in (theirs | ours).items()} | {
            f"{arm} over {peer}": trial.error(np.where(np.isnan(other), np.nan, own)) / trial.error(other)
            for (arm, own), (peer, other) in product(ours.items(), theirs.items())
        }

    return over_seeds(measure, seeds)


def fill(study: Study, table: pd.DataFrame, seeds: int) -> Iterator[Figure]:
    found = _errors(study, table, seeds)
    yield from (Figure(name, value) for name, value in found.filter(like="RMSE").items())
    for peer, most in (("KNNImputer", 1), ("IterativeImputer", 1.02), ("missForest", 1.03)):
        yield Figure(f"default over {peer}", found[f"default over {peer}"], most=most)
    yield Figure("no noise over the best peer", found.filter(like="no noise over").max(), most=1.01)


def others(study: Study, table: pd.DataFrame, seeds: int) -> Iterator[Figure]:
    yield from (Figure(*named) for named in _errors(study, table, seeds).filter(like="RMSE").items())


def intervals(study: Study, table: pd.DataFrame, seeds: int) -> Iterator[Figure]:
    names, kinds = list(study.columns), np.array([column.type for column in study.columns.values()])

    def inside(trial: Trial) -> Iterator[tuple[str, bool]]:
        hidden = trial.hidden
        hidden = hidden.only(np.flatnonzero(np.isin(kinds[hidden.columns], ["number", "ordinal"])))
        asked = np.random.default_rng(trial.seed).permutation(np.unique(hidden.rows))[:_PREDICTIONS]
        with trial.simulate() as federation:
            for name, own in trial.sites.items():
                for row in np.intersect1d(asked, own.index):
                    cells = hidden.only(np.flatnonzero(hidden.rows == row))
                    wanted = [names[at] for at in cells.columns]
                    answers = federation[name].predict(trial.ids[row], wanted, method="model")
                    for answer, truth in zip(answers.itertuples(), cells.values, strict=True):
                        column = study.columns[answer.column]
                        low, high = map(
                            column.levels.index if column.levels else float, (answer.low, answer.high)
                        )
                        yield column.type, low <= truth <= high

    cells = pd.DataFrame(
        (cell for seed in range(seeds) for cell in inside(Trial(study, table, seed))),
        columns=["type", "inside"],
    )
    yield Figure("90% intervals cover", cells["inside"].mean(), 0.87, 0.93)
    for kind, own in cells.groupby("type")["inside"]:
        yield Figure(f"of {len(own):,} {kind}s", own.mean())


def clusters(study: Study, table: pd.DataFrame, seeds: int) -> Iterator[Figure]:
    """The peer clusters the table as IterativeImputer fills it, and both are scored on that table."""

    def measure(seed: int) -> dict[str, float]:
        trial = Trial(study, table, seed)
        layout, shown = trial.layout, trial.hidden.shown
        points = standardised(
            layout, layout.encode_dense(shown), peers.remembered("IterativeImputer", layout, shown)
        )
        with trial.simulate() as federation:
            members = pd.concat(site.cluster(k=5).members for site in federation.values()).loc[trial.ids]
        ours, theirs = (
            peers.within_variance(points, labels)
            for labels in (members.to_numpy(int), peers.k_means(points, seed=seed))
        )
        return {"ratio": ours / theirs}

    yield Figure("within-cluster variance over k-means", over_seeds(measure, seeds)["ratio"], most=1.05)


def recall(study: Study, table: pd.DataFrame, seeds: int) -> Iterator[Figure]:
    def measure(seed: int) -> dict[str, float]:
        trial, found = Trial(study, table.dropna(), seed, share=0), {}
        with trial.simulate() as federation:
            for name, own in trial.sites.items():
                for row in own.sample(_SEARCHES, random_state=seed).index:
                    matches = federation[name].similar(trial.ids[row], k=10)
                    if matches.attrs["missing_sites"] or len(matches) < 10:
                        raise SystemExit("A search was incomplete, so the figure would be wrong.")
                    found[row] = trial.ids.get_indexer(
                        [federation[match.site].resolve(match.reference) for match in matches.itertuples()]
                    )
        points = standardised(trial.layout, trial.layout.encode_dense(trial.truth))
        return {"recall": Nearness(points).recall(found)}

    yield Figure("share of the true 10 nearest", over_seeds(measure, seeds)["recall"], least=0.85)


def disease(study: Study, table: pd.DataFrame, seeds: int) -> Iterator[Figure]:
    """Each patient's diagnosis is hidden once, from a build of its own, so that every hospital has an AUC."""
    target = list(study.columns).index("num")

    def measure(seed: int) -> dict[str, float]:
        trial = Trial(study, table, seed)
        outcomes = trial.truth[:, target]
        # Stratified, or a fold with fewer cases would leave its model more, which lowers every AUC.
        order = np.lexsort((np.random.default_rng(seed).random(len(table)), outcomes, table["site"]))
        folds, chances = np.argsort(order) % _FOLDS, {}
        for fold in range(_FOLDS):
            shown = trial.hidden.shown.copy()
            shown[:, target] = np.where(folds == fold, np.nan, outcomes)
            for arm, found in _diagnoses(trial, shown, target).items():
                chances[arm] = np.where(folds == fold, found, chances.get(arm, np.nan))
        figures = {}
        for name, own in trial.sites.items():
            figures[name] = chances["federated"][own.index].mean() - outcomes[own.index].mean()
            figures |= {
                f"{name} {arm}": scoring.auc(outcomes[own.index], found[own.index])
                for arm, found in chances.items()
            }
        return figures

    found = over_seeds(measure, seeds)
    alone = {arm: found.filter(like=arm).mean() for arm in ("alone, Kinhash", "alone, logistic regression")}
    yield from (Figure(f"AUC, {name}", value) for name, value in found.filter(like=" ").items())
    yield from (Figure(f"mean AUC {arm}", value) for arm, value in alone.items())
    yield Figure("mean AUC federated", found.filter(like="federated").mean(), least=max(alone.values()))
    for name in datasets.HOSPITALS:
        yield Figure(f"mean probability less base rate, {name}", found[name], -0.05, 0.05)


def _diagnoses(trial: Trial, shown: np.ndarray, target: int) -> dict[str, np.ndarray]:
    """Every patient's probability, by arm. A hospital alone needs no noise."""
    sites, feature = trial.dealt(shown), trial.layout.starts[target]
    with kinhash.simulate(trial.study, sites) as federation:
        chances = {"federated": trial.filled(federation)[:, feature]}
    chances["alone, Kinhash"], chances["alone, logistic regression"] = np.empty((2, len(shown)))
    for name, own in sites.items():
        with kinhash.simulate(trial.study.changed(privacy={"epsilon": "none"}), {name: own}) as federation:
            chances["alone, Kinhash"][own.index] = federation[name].fill("num", rounded=False)["num"][
                own["id"]
            ]
        chances["alone, logistic regression"][own.index] = peers.logistic(
            trial.layout.encode_dense(shown[own.index]), feature
        )
    return chances


def _item_error(study: Study, table: pd.DataFrame, seeds: int, power: int, **privacy: object) -> float:
    """RMSE or MAE, in the data's own unit."""
    layout, names = Layout(study), np.array(list(study.variables), object)
    cells = Export.read(study, table).report.checked().cells

    def measure(seed: int) -> dict[str, float]:
        hidden: Hidden = hide(layout, cells, seed=seed)
        shown, estimates = layout.encode(hidden.shown), np.full(len(hidden.rows), np.nan)
        rows = {study.id: shown.rows, study.items.item: names[shown.items], study.items.value: shown.values}
        sites = datasets.split(study, pd.DataFrame(rows), seed=seed)
        with kinhash.simulate(study.changed(privacy=privacy), sites) as federation:
            for site in federation.values():
                filled = site.fill(rounded=False)
                places = filled.index.get_indexer(hidden.rows.astype(str))
                own = places >= 0
                estimates[own] = filled.to_numpy()[places[own], hidden.columns[own]]
        return {
            "error": (np.abs(estimates - layout.encode_dense(hidden.values)) ** power).mean() ** (1 / power)
        }

    return over_seeds(measure, seeds)["error"]


def ratings(study: Study, table: pd.DataFrame, seeds: int) -> Iterator[Figure]:
    yield Figure("RMSE, no noise", _item_error(study, table, seeds, 2, epsilon="none"), most=0.85)
    yield Figure("RMSE, default", _item_error(study, table, seeds, 2), most=0.93)


def latencies(study: Study, table: pd.DataFrame, seeds: int) -> Iterator[Figure]:
    yield Figure("MAE, no noise", _item_error(study, table, seeds, 1, epsilon="none"), most=0.5)
    yield Figure("MAE, default", _item_error(study, table, seeds, 1))


PARTS = {
    "fill": (fill, datasets.TABLES),
    "intervals": (intervals, datasets.TABLES),
    "disease": (disease, {"heart": datasets.heart}),
    "clusters": (clusters, datasets.TABLES),
    "recall": (recall, {name: datasets.TABLES[name] for name in ("body", "bfi", "cardio")}),
    "ratings": (ratings, {"movielens": datasets.movielens}),
    "latencies": (latencies, {"wsdream": datasets.wsdream_sample}),
    "others": (others, datasets.OTHERS),
}


def main(arguments: list[str] | None = None) -> int:
    """Exits with 1 if a target is missed."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.accuracy", description=__doc__.splitlines()[0]
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    tables = sorted({name for _, own in PARTS.values() for name in own})
    parser.add_argument("--only", action="append", choices=tables, metavar="TABLE", help=", ".join(tables))
    parser.add_argument("--seeds", type=int, default=3, help="default: %(default)s")
    options = parser.parse_args(arguments)
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(PARTS)}")
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    if not datasets.FOLDER.is_dir():
        parser.error(
            f"there is no folder {datasets.FOLDER}; set KINHASH_DATA to that of the public data sets"
        )
    warnings.filterwarnings("ignore", ".*shrunk")  # the figures say how much
    missed = 0
    for part, name in product(options.parts or PARTS, options.only or tables):
        measure, own = PARTS[part]
        for figure in measure(*own[name](), options.seeds) if name in own else ():
            print(f"{part:<10}{name:<15}{figure}", flush=True)
            missed += figure.missed
    print(f"Targets missed: {missed}")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
