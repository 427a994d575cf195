"""Measures private and exact search against the true neighbours in the pooled plaintext.

python -m benchmarks.search [CASE ...] [--seeds N]

"Farther" is the mean distance of the resolved matches over that of the true ten nearest. Recall allows 2% of
distance. The control knows each site's true ranking, but deals the ten places out by the sites' sizes alone.
"""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

import kinhash
from benchmarks import datasets
from benchmarks.accuracy import Figure
from kinhash.evaluation.nearness import NEAREST, Nearness, standardised
from kinhash_protocol.errors import KinhashWarning
from kinhash_protocol.study import Study
from platform_node.maths.columns.layout import Layout

_QUERIES = 200
_LEANING = 1.5  # of a skewed site: the log odds that it takes a patient, per deviation along its direction


@dataclass(frozen=True)
class Case:
    load: Callable[[], tuple[Study, pd.DataFrame]]
    sites: int = 4  # unless the table names its real ones
    leaning: float = 0.0
    private_target: bool = True
    exact_target: bool = True
    gaps: bool = False  # keep incomplete records, which the truth then fills by pooled regression


def counts(records: int, widest: float) -> tuple[Study, pd.DataFrame]:
    """Ten correlated Poisson counts with log-normal rates, whose deviations run from 0.5 to `widest`."""
    random = np.random.default_rng(0)
    traits = 0.6 * random.normal(size=(records, 1)) + 0.8 * random.normal(size=(records, 10))
    table = pd.DataFrame(random.poisson(np.exp(1 + traits * np.linspace(0.5, widest, 10)))).add_prefix(
        "count"
    )
    return datasets._table("counts", table, dict.fromkeys(table, datasets.number(0, 5_000)))


def nhanes_counts() -> tuple[Study, pd.DataFrame]:
    tops = {
        "Age": 100, "AlcoholDay": 100, "AlcoholYear": 365, "SexAge": 60, "SexNumPartnLife": 2_000,
        "SexNumPartYear": 100, "DaysMentHlthBad": 30, "DaysPhysHlthBad": 30, "UrineFlow1": 20, "Weight": 250,
    }  # fmt: skip
    table = pd.read_csv(datasets.FOLDER / "nhanes.csv.gz", usecols=list(tops))
    return datasets._table("counts", table, {name: datasets.number(0, top) for name, top in tops.items()})


CASES = {
    # With gaps, even an exact search differs from the truth by how each fills them.
    "heart": Case(datasets.heart, gaps=True, exact_target=False),
    "stroke": Case(datasets.stroke),
    **{
        f"{name}-{kind}": Case(datasets.TABLES[name], leaning=leaning)
        for name in ("bfi", "body", "cardio")
        for kind, leaning in (("even", 0.0), ("skewed", _LEANING))
    },
    "body-twenty": Case(datasets.body, sites=20, private_target=False),
    "nhanes-counts": Case(nhanes_counts, private_target=False),
    "counts": Case(partial(counts, 20_000, 1.3), private_target=False),
    "counts-small": Case(partial(counts, 3_000, 1.3), private_target=False),
    "movielens": Case(datasets.movielens, private_target=False, exact_target=False),
}


class Pool:
    """Everyone's records in one place, as no site has them."""

    def __init__(self, case: Case) -> None:
        self.case, (self.study, table) = case, case.load()
        if self.study.items:
            self.table, self.points = table, _tastes(self.study, table)
            variance = self.points.var(axis=0).sum()
        else:
            matched = [name for name, column in self.study.columns.items() if column.weight]
            self.table = table if case.gaps else table.dropna(subset=matched)
            layout = Layout(self.study)
            features = layout.encode_dense(datasets.cells_of(self.study, self.table))
            self.points = standardised(layout, features, _regressed(features) if case.gaps else None)
            variance = sum(column.weight**2 for column in layout.columns)
        self.typical = np.sqrt(2 * variance)  # the distance between two random patients
        self.person, ids = pd.factorize(self.table[self.study.id])
        self.ids = ids.astype(str)

    def deal(self, random: np.random.Generator) -> np.ndarray:
        """Each person's site."""
        if "site" in self.table:
            return pd.factorize(self.table["site"])[0]
        along = self.points @ random.normal(size=(self.points.shape[1], self.case.sites))
        return (self.case.leaning * along / along.std(axis=0) + random.gumbel(size=along.shape)).argmax(
            axis=1
        )

    def answers(self, site_of: np.ndarray, asked: np.ndarray, search: str) -> tuple[np.ndarray, ...]:
        """Patients by ten: each match's resolved row, its similarity, and whether that is estimated."""
        study = self.study.changed(privacy={"search": search, "queries_per_day": len(asked)})
        table = self.table.drop(columns="site", errors="ignore")
        sites = {f"site{at}": own for at, own in table.groupby(site_of[self.person])}
        with kinhash.simulate(study, sites) as federation:
            results = [federation[f"site{site_of[row]}"].similar(self.ids[row], NEAREST) for row in asked]
            if any(len(result) < NEAREST or result.attrs["missing_sites"] for result in results):
                raise SystemExit("A search was incomplete, so the figures would be wrong.")
            matches = pd.concat(results)
            ids = [federation[match.site].resolve(match.reference) for match in matches.itertuples()]
        columns = self.ids.get_indexer(ids), matches["similarity"], matches["estimated"]
        return tuple(np.reshape(np.asarray(column), (-1, NEAREST)) for column in columns)

    def measure(self, seed: int) -> dict[str, float]:
        random = np.random.default_rng(seed)
        site_of, asked = self.deal(random), random.choice(len(self.ids), _QUERIES, replace=False)
        apart = np.array([np.linalg.norm(self.points - self.points[row], axis=1) for row in asked])
        apart[np.arange(len(asked)), asked] = np.inf
        true, nearness = np.partition(apart, NEAREST)[:, :NEAREST].mean(), Nearness(self.points)

        figures = {}
        found, similarities, estimated = self.answers(site_of, asked, "private")
        for name, rows in (
            ("private", found),
            ("by size", _by_size(apart, site_of, random)),
            ("exact", self.answers(site_of, asked, "exact")[0]),
        ):
            figures[f"{name}: farther"] = np.take_along_axis(apart, rows, axis=1).mean() / true
            figures[f"{name}: recall"] = nearness.recall(dict(zip(asked, rows, strict=True)))
        said = (1 - similarities[estimated]) * self.typical
        resolved = np.take_along_axis(apart, found, axis=1)[estimated]
        figures["estimates: correlation"] = np.corrcoef(said, resolved)[0, 1]
        figures["estimates: mean over the resolved mean"] = said.mean() / resolved.mean()
        figures["estimates: mean error over the resolved mean"] = (
            np.abs(said - resolved).mean() / resolved.mean()
        )
        return figures


def figures_of(case: Case, seeds: int) -> Iterator[Figure]:
    targets = {"exact: recall": {"least": 0.98}} if case.exact_target else {}
    if case.private_target:
        targets |= {
            "private: farther": {"most": 1.08},
            "estimates: correlation": {"least": 0.85},
            "estimates: mean over the resolved mean": {"least": 0.8, "most": 1.2},
            "estimates: mean error over the resolved mean": {"most": 0.2},
        }
    for measure, value in pd.DataFrame(map(Pool(case).measure, range(seeds))).mean().items():
        yield Figure(measure, value, **targets.get(measure, {}))


def _by_size(apart: np.ndarray, site_of: np.ndarray, random: np.random.Generator) -> np.ndarray:
    ends, found = np.cumsum(np.bincount(site_of)) / len(site_of), []
    members = [np.flatnonzero(site_of == site) for site in range(len(ends))]
    for own in apart:
        places = np.bincount(ends.searchsorted((np.arange(NEAREST) + random.random()) / NEAREST))
        found.append(
            np.hstack([rows[own[rows].argpartition(k)[:k]] for rows, k in zip(members, places, strict=False)])
        )
    return np.array(found)


def _regressed(features: np.ndarray) -> np.ndarray:
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    return IterativeImputer(max_iter=30, tol=0.01, random_state=0).fit_transform(features)


def _tastes(study: Study, table: pd.DataFrame) -> np.ndarray:
    """Points as far apart as people's ratings, as ten pooled factors predict those."""
    ratings = table.pivot(index=study.id, columns=study.items.item, values=study.items.value)
    ratings = (ratings - ratings.mean()).loc[table[study.id].unique()].to_numpy(np.float32)
    seen, ratings = (~np.isnan(ratings)).astype(np.float32), np.nan_to_num(ratings)

    def solve(values: np.ndarray, known: np.ndarray, others: np.ndarray) -> np.ndarray:
        grams = known @ (others[:, :, None] * others[:, None]).reshape(len(others), -1)
        ridge = 10 * np.eye(10, dtype=np.float32)
        return np.linalg.solve(grams.reshape(-1, 10, 10) + ridge, (values @ others)[:, :, None])[:, :, 0]

    people = np.random.default_rng(0).standard_normal((len(ratings), 10), np.float32)
    for _ in range(8):
        items = solve(ratings.T, seen.T, people)
        people = solve(ratings, seen, items)
    # Items count by how often they are rated.
    return (people @ np.linalg.cholesky(items.T * seen.mean(axis=0) @ items)).astype(np.float64)


def main() -> int:
    """Exits with 1 if a target is missed."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search", description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--seeds", type=int, default=3, help="default: %(default)s")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)}; choose from {', '.join(CASES)}")
    warnings.simplefilter("ignore", KinhashWarning)  # that a patient is unusual, or that noise shows
    missed = 0
    for name in options.cases or CASES:
        for figure in figures_of(CASES[name], options.seeds):
            print(f"{name:<15}{figure}", flush=True)
            missed += figure.missed
    print(f"Targets missed: {missed}")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
