"""Accuracy of real federations of four sites, beside tools that see the pooled plaintext.

python -m benchmarks.accuracy [PART ...] [--only TABLE] [--seeds N]
"""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

import kinhash
from benchmarks import datasets, peers
from kinhash.api.exports import Export
from kinhash.api.simulation import Federation
from kinhash.evaluation import scoring
from kinhash.evaluation.hiding import Hidden, hide
from kinhash.evaluation.nearness import standardised
from kinhash_protocol.study import Study
from platform_node.maths.columns.layout import Layout

_NEWCOMERS = 0.25  # of a table, who are kept out of the build
_SMALL = 2_000  # records
_FOLDS = 5
_ALONE, _BEST = "each site alone", "default over the best peer"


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
        trial, alone = Trial(study, table, seed), []
        with trial.simulate() as federation:
            ours = {"default": trial.filled(federation)}
        if np.isnan(ours["default"][trial.hidden.rows, trial.layout.starts[trial.hidden.columns]]).any():
            raise SystemExit("A hidden cell was not filled, so the figures would be wrong.")
        for name, own in trial.sites.items():
            with kinhash.simulate(study.changed(privacy={"epsilon": "none"}), {name: own}) as federation:
                alone.append(federation[name].fill(rounded=False))
        theirs = {name: peers.remembered(name, trial.layout, trial.hidden.shown) for name in peers.IMPUTERS}
        theirs[_ALONE] = pd.concat(alone).loc[trial.ids].to_numpy()
        return {f"RMSE, {name}": trial.error(found) for name, found in (theirs | ours).items()} | {
            peer: trial.error(np.where(np.isnan(other), np.nan, ours["default"])) / trial.error(other)
            for peer, other in theirs.items()
        }

    return over_seeds(measure, seeds)


def fill(study: Study, table: pd.DataFrame, seeds: int) -> Iterator[Figure]:
    found = _errors(study, table, seeds)
    yield from (Figure(name, value) for name, value in found.filter(like="RMSE").items())
    large = len(table) >= _SMALL
    yield Figure(
        _BEST if large else f"{_BEST}, small table",
        found[list(peers.IMPUTERS)].max(),
        most=1.02 if large else 1.05,
    )
    yield Figure(f"default over {_ALONE}", found[_ALONE], most=1)


class Newcomers:
    """A federation built without a quarter of the records, who then come to its sites as new patients."""

    def __init__(self, study: Study, table: pd.DataFrame, seed: int) -> None:
        self.study, self.random = study, np.random.default_rng([1, seed])
        sites = datasets.split(study, table, seed=seed)
        self.new = {name: own.sample(frac=_NEWCOMERS, random_state=seed) for name, own in sites.items()}
        self.known = {name: own.drop(self.new[name].index) for name, own in sites.items()}

    def answers(
        self,
        federation: Federation,
        hide: Callable[[pd.DataFrame], pd.DataFrame],
        columns: list[str],
        away: int = 0,
    ) -> pd.DataFrame:
        """Predictions with their `truth` as a cell. Patients ask `away` sites along from their own."""
        names, parts = list(self.new), []
        for place, new in enumerate(self.new.values()):
            shown = hide(new[list(self.study.columns)])
            site = federation[names[(place + away) % len(names)]]
            found = site.predict(shown, columns, method="model") if len(shown) else None
            if found is not None:
                truth = pd.DataFrame(datasets.cells_of(self.study, new), new.index, list(self.study.columns))
                places = pd.MultiIndex.from_arrays(
                    [found["id"].astype(new.index.dtype), found["column"].astype(str)]
                )
                parts.append(found.assign(truth=truth.stack().reindex(places).to_numpy()))
        return pd.concat(parts).dropna(subset="truth")

    def coverage(self, answers: pd.DataFrame) -> float:
        inside = []
        for name, own in answers.groupby("column", observed=True):
            levels = self.study.columns[name].levels
            low, high = (own[end].map(levels.index if levels else float) for end in ("low", "high"))
            inside.append((low <= own["truth"]) & (own["truth"] <= high))
        return float(np.concatenate(inside).mean())


def intervals(study: Study, table: pd.DataFrame, seeds: int) -> Iterator[Figure]:
    ordered = [name for name, column in study.columns.items() if column.type in ("number", "ordinal")]

    def measure(seed: int) -> dict[str, float]:
        trial = Newcomers(study, table, seed)
        cases = {
            "single gaps": (pd.DataFrame, ordered),
            "half of the columns missing": (
                lambda new: new.mask(trial.random.random(new.shape) < 0.5),
                ordered,
            ),
            "patients from another site": (pd.DataFrame, ordered, 1 + seed % (len(trial.new) - 1)),
        }
        if {"Age", "Weight", "BMI"} <= set(study.columns):
            joint = (lambda new: new[new["Age"] >= 20].assign(Weight=np.nan, BMI=np.nan), ["Weight"])
            cases["adults' weight, with no BMI"] = joint
            cases["the same, at another site"] = (*joint, 1 + seed % (len(trial.new) - 1))
        with kinhash.simulate(study, trial.known) as federation:
            return {label: trial.coverage(trial.answers(federation, *case)) for label, case in cases.items()}

    for label, value in over_seeds(measure, seeds).items():
        yield Figure(f"90% intervals cover: {label}", value, 0.86, 0.94)


def risks(study: Study, table: pd.DataFrame, seeds: int) -> Iterator[Figure]:
    """Newcomers, who have no outcome yet, beside a logistic regression on the pooled records."""
    outcomes, layout = ["dead_14d", "dead_6m", "days_followed"], Layout(study)
    features = pd.DataFrame(layout.encode_dense(datasets.cells_of(study, table)), table.index)

    def measure(seed: int) -> dict[tuple[str, str], float]:
        trial, figures = Newcomers(study, table, seed), {}
        with kinhash.simulate(study, trial.known) as federation:
            answers = trial.answers(federation, lambda new: new.drop(columns=outcomes), outcomes[:2])
        for at, name in enumerate(outcomes[:2]):
            own, shown = (
                answers[answers["column"] == name],
                features.iloc[:, np.r_[: layout.width - 3, at - 3]].copy(),
            )
            rows, chances = own["id"].astype(table.index.dtype), own["probability"].to_numpy(float)
            shown.loc[rows, shown.columns[-1]] = np.nan
            theirs = pd.Series(peers.logistic(shown.to_numpy(), -1), table.index)[rows].to_numpy()
            truth = own["truth"].to_numpy()
            figures[name, "mean risk over observed"] = chances.mean() / truth.mean()
            figures[name, "calibration slope"] = peers.calibration_slope(truth, chances)
            figures[name, "AUC"] = scoring.auc(truth, chances)
            figures[name, "AUC less logistic regression's"] = figures[name, "AUC"] - scoring.auc(
                truth, theirs
            )
        return figures

    targets = {"mean risk over observed": (0.9, 1.1), "calibration slope": (0.85, 1.15), "AUC": ()}
    for (name, label), value in over_seeds(measure, seeds).items():
        yield Figure(f"{name}: {label}", value, *targets.get(label, (-0.01,)))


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
    "fill": (fill, datasets.TABLES | datasets.OTHERS),
    "intervals": (
        intervals,
        datasets.TABLES | {name: datasets.OTHERS[name] for name in ("nhanes_by_age", "laboratory", "visits")},
    ),
    "risks": (risks, {"stroke": datasets.stroke, "stroke_no_roles": partial(datasets.stroke, roles=False)}),
    "disease": (disease, {"heart": datasets.heart}),
    "clusters": (clusters, datasets.TABLES),
    "ratings": (ratings, {"movielens": datasets.movielens}),
    "latencies": (latencies, {"wsdream": datasets.wsdream_sample}),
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
    missed, ratios = 0, []
    for part, name in product(options.parts or PARTS, options.only or tables):
        measure, own = PARTS[part]
        for figure in measure(*own[name](), options.seeds) if name in own else ():
            print(f"{part:<10}{name:<17}{figure}", flush=True)
            missed += figure.missed
            ratios += [figure.value] if figure.measure == _BEST else []
    if ratios and not options.only:
        figure = Figure(_BEST, float(np.mean(ratios)), most=1)
        print(f"{'fill':<10}{'on average':<17}{figure}")
        missed += figure.missed
    print(f"Targets missed: {missed}")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
