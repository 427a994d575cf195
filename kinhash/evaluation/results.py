"""An evaluation's tables, and what they come to in words."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kinhash.evaluation import scoring
from kinhash.evaluation.arms import ARMS
from kinhash.evaluation.nearness import NEAREST
from kinhash.evaluation.population import Population
from platform_node.maths.cells import Floats, dense
from platform_node.records.spelling import listed

_TABLES = ("columns", "sites", "recall", "intervals", "targets", "calibration", "newcomers")
_BANDS = ("0-20%", "20-40%", "40-60%", "60-80%", "80-100%")
_FEW = 10  # cases of the rarer outcome, below which an AUC is uncertain by about 0.1 or more


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Errors are root mean squares in standard deviations: 0 is perfect, and about 1 is a column's mean."""

    overall: pd.DataFrame  # rows `error`, `answered`, `coverage` and `recall`; a column for each arm
    columns: pd.DataFrame  # by column: cells scored, its standard deviation, and each arm's error
    sites: pd.DataFrame  # by site: records, cells scored, and each arm's error
    recall: pd.DataFrame  # by site: searches, and the share of the true 10 nearest that each arm found
    intervals: pd.DataFrame  # by type of column: cells, and the share inside each arm's 90% intervals
    targets: pd.DataFrame  # by target, site and arm: cells, cases, rate, mean probability, AUC, Brier score
    calibration: pd.DataFrame  # the same, by band of probability: cells, mean probability and true rate
    newcomers: pd.DataFrame  # by target and arm, over all sites: as `targets`, and the calibration slope
    gains: dict[str, str]  # by site: a sentence
    notes: list[str]
    settings: dict[str, Any]

    def __repr__(self) -> str:
        return "\n".join([repr(self.overall.round(3)), "", *self.notes, *self.gains.values()])

    def as_json(self) -> dict[str, Any]:
        """What could not be measured is null."""
        tables = {name: getattr(self, name).reset_index().to_json(orient="records") for name in _TABLES}
        tables = {"overall": self.overall.to_json(orient="index")} | tables
        parsed = {name: json.loads(text) for name, text in tables.items()}
        return self.settings | parsed | {"gains": self.gains, "notes": self.notes}


def most_rounds(share: float) -> int:
    return int((1 + 1e-9) / share)


def gather(
    population: Population,
    cells: pd.DataFrame,
    risks: list[pd.DataFrame],
    recalls: list[dict[str, float]],
    targets: dict[str, list[int]],
    notes: list[str],
    settings: dict[str, Any],
) -> Evaluation:
    """`cells` has a row for each scored cell, and `recalls` an entry for each site and then for all.

    `risks` has the newcomers' risks from each round and arm.
    """
    sites = pd.Index(list(population.spans), name="site")
    names = pd.Index(population.names, name="column")
    variances = scoring.variances(population.layout, population.cells)
    site, column = population.site_of[cells["row"]], cells["column"].to_numpy()
    errors = _by_arm(cells, "error").div(variances[column], axis=0)

    by_column = _grouped(errors, column, names, root=True)
    by_column.insert(1, "sd", np.sqrt(variances))
    by_site = _grouped(errors, site, sites, root=True)
    by_site.insert(0, "records", np.bincount(population.site_of))
    kinds = pd.Index(["number", "ordinal"], name="type")
    kind = kinds.get_indexer(pd.Index([each.type for each in population.layout.columns]))[column]
    intervals = _grouped(_by_arm(cells, "inside"), kind, kinds)
    recall = pd.DataFrame(recalls[:-1], sites)

    overall = pd.DataFrame(
        {
            "error": errors.mean() ** 0.5,
            "answered": _by_arm(cells, "answered").mean(),
            "coverage": _by_arm(cells, "inside").mean(),
            "recall": pd.Series(recalls[-1])[list(ARMS)],
        }
    ).T
    gains = {
        name: _gain(
            population, name, errors[site == at].set_index(cells["row"][site == at]), recall.loc[name]
        )
        for at, name in enumerate(sites)
    }
    if (overall.loc["answered"] < 1).any():
        notes = [*notes, "A cell that got no estimate was scored as the mean of the values at hand."]
    scores, bands = _target_scores(cells, targets, pd.CategoricalIndex(sites[site], sites))
    if (np.minimum(scores["cases"], scores["cells"] - scores["cases"]) < _FEW).any():
        most = most_rounds(settings["share"])
        advice = f" More rounds, up to {most}, score more records." * (settings["rounds"] < most)
        notes = [*notes, f"An AUC that rests on fewer than {_FEW} of either outcome is mostly luck.{advice}"]
    intervals = intervals[intervals["cells"] > 0]
    tables = overall, by_column, by_site, recall, intervals, scores, bands, _newcomer_scores(risks, names)
    return Evaluation(*tables, gains, notes, settings)


def _by_arm(cells: pd.DataFrame, what: str) -> pd.DataFrame:
    return pd.DataFrame({arm: cells[f"{arm} {what}"] for arm in ARMS}, dtype=float)


def _grouped(
    values: pd.DataFrame, codes: np.ndarray, labels: pd.Index, *, root: bool = False
) -> pd.DataFrame:
    groups, every = values.groupby(codes), range(len(labels))
    table = groups.mean().reindex(every) ** (0.5 if root else 1)
    table.insert(0, "cells", groups["pooled"].count().reindex(every, fill_value=0))
    return table.set_axis(labels)


def _target_scores(
    cells: pd.DataFrame, targets: dict[str, list[int]], site: "pd.CategoricalIndex[Any]"
) -> tuple[pd.DataFrame, pd.DataFrame]:
    rows, bands = [], []
    for target, columns in targets.items():
        wanted = cells["column"].isin(columns).to_numpy()
        for name, own in cells[wanted].groupby(site[wanted], observed=True):
            truth = own["value"].to_numpy()
            counts = len(own), int(truth.sum()), truth.mean()
            for arm in ARMS:
                chances, brier = own[f"{arm} estimate"].to_numpy(), own[f"{arm} error"].mean()
                area = scoring.auc(truth, chances, own["round"].to_numpy())
                rows.append((target, name, arm, *counts, chances.mean(), area, brier))
                bands += [(target, name, arm, *band) for band in _bands(truth, chances)]
    keys = ["target", "site", "arm"]
    return (
        pd.DataFrame(rows, columns=[*keys, "cells", "cases", "rate", "mean", "auc", "brier"]).set_index(keys),
        pd.DataFrame(bands, columns=[*keys, "band", "cells", "mean", "rate"]).set_index([*keys, "band"]),
    )


def _newcomer_scores(risks: list[pd.DataFrame], names: pd.Index) -> pd.DataFrame:
    rows = []
    for (_, arm), own in pd.concat(risks).groupby(["column", "arm"]) if risks else ():
        truth, chances, rounds = (own[name].to_numpy() for name in ("value", "risk", "round"))
        counts = len(own), int(truth.sum()), truth.mean(), chances.mean()
        scores = scoring.auc(truth, chances, rounds), np.mean((truth - chances) ** 2)
        rows.append(
            (names[own["column"].iloc[0]], arm, *counts, *scores, scoring.calibration_slope(truth, chances))
        )
    headings = ["target", "arm", "cells", "cases", "rate", "mean", "auc", "brier", "slope"]
    return pd.DataFrame(rows, columns=headings).set_index(headings[:2])


def _bands(truth: Floats, chances: Floats) -> Iterator[tuple[str, int, float, float]]:
    places = np.clip(chances * len(_BANDS), 0, len(_BANDS) - 1).astype(int)
    for place in np.unique(places):
        own = places == place
        yield _BANDS[place], int(own.sum()), chances[own].mean(), truth[own].mean()


def _gain(population: Population, site: str, errors: pd.DataFrame, recall: Any) -> str:
    """A difference is called a gain or a loss only if chance is unlikely to explain it."""
    errors = errors.dropna()
    alone, federated, pooled = (errors[arm].mean() ** 0.5 for arm in ARMS)
    figures = f"{alone:.3f} alone, {federated:.3f} federated, {pooled:.3f} pooled"
    if errors.empty:
        said = f"Site {site} had no hidden cell to score"
    elif not scoring.is_clear((errors["alone"] - errors["federated"]).to_numpy(), errors.index.to_numpy()):
        said = f"Joining makes no clear difference to {site}'s error ({figures})"
    elif federated < alone:
        said = f"Joining cuts {site}'s error by {1 - federated / alone:.1%} ({figures})"
    else:
        said = f"Joining raises {site}'s error by {federated / max(alone, 1e-9) - 1:.1%} ({figures})"
    if recall[["alone", "federated"]].notna().all():
        said += (
            f". Its searches find {recall['federated']:.0%} of the true {NEAREST} nearest, "
            f"against {recall['alone']:.0%} alone"
        )
    if population.study.columns:
        lacking = np.isnan(dense(population.cells[population.spans[site]])).all(axis=0)
        if absent := [population.names[at] for at in np.flatnonzero(lacking & (population.observed > 0))]:
            said += f". Only other sites can tell it about {listed(absent)}, which it never collected"
    return said + "."
