"""The cohort report: a page to print. It holds the patient's baseline values, but no id."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from kinhash.api.answers import Cohort
from kinhash.reports.pages import figure, render
from kinhash.reports.plots import shortened
from kinhash_protocol.study import Column, Study
from kinhash_server import charts
from kinhash_server.charts import Chart
from platform_node.maths.accounting import DELTA

_DIFFERENT = 1.0  # standard deviations from the cohort's mean, from which a patient's value is pointed out


@dataclass(frozen=True)
class Comparison:
    """A row of the profile, in words."""

    name: str
    patient: str
    cohort: str
    population: str
    differs: bool


def cohort_report(cohort: Cohort) -> str:
    """One self-contained HTML page."""
    study, sites = cohort.study, cohort.sites.to_dict("records")
    profile = cohort.profile.sort_values("difference", key=abs, ascending=False, kind="stable")
    return render(
        "cohort.html",
        study=study,
        attrs=cohort.attrs,
        delta=DELTA,
        people=cohort.people,
        sites=sites,
        profile=[_comparison(study, row) for row in profile.to_dict("records")],
        scored=any(study.variables[name].type == "ordinal" for name in profile["column"]),
        outcomes=list(_outcome_plots(study, cohort.outcomes)),
        curves=list(_survival_plots(study, cohort.survival)),
    )


def _comparison(study: Study, row: dict[Any, Any]) -> Comparison:
    column = study.variables[row["column"]]
    write, level = _writer(column), "" if pd.isna(row["level"]) else f" {_word(row['level'])}"
    means = (
        "not shown" if pd.isna(row[key]) else write(row[key]) + level for key in ("cohort", "population")
    )
    patient = "not known" if pd.isna(row["patient"]) else _word(row["patient"])
    name = _title(row["column"], column) if study.columns else row["column"]
    return Comparison(name, patient, next(means), next(means), abs(row["difference"]) >= _DIFFERENT)


def _outcome_plots(study: Study, outcomes: pd.DataFrame) -> Iterator[tuple[str, Chart]]:
    # A category has a plot for each level, which comes as "column=level".
    kinds = {
        f"{name}={level}": (f"{_title(name, column)}: {level}", column)
        for name, column in study.columns.items()
        for level in column.levels
    } | {name: (_title(name, column), column) for name, column in study.columns.items()}
    for outcome, own in outcomes.groupby("outcome", sort=False):
        title, column = kinds[str(outcome)]
        write = _writer(column)
        rows = [_estimate(study, row, write) for row in own.to_dict("records")]
        if any(math.isfinite(row.value) for row in rows):
            yield title, charts.estimates(title, rows, charts.percent if write is _share else figure)


def _estimate(study: Study, row: dict[Any, Any], write: Callable[[float], str]) -> charts.Row:
    label = "Everyone"
    if not pd.isna(row["treatment"]) and row["treatment"]:
        label = f"{_title(row['treatment'], study.columns[row['treatment']])}: {_word(row['level'])}"
    if not row["people"]:
        return charts.Row(label, math.nan, "too few to show")
    text = f"{write(row['value'])} ({write(row['low'])} to {write(row['high'])}), n = {row['people']:,}"
    return charts.Row(label, row["value"], text, row["low"], row["high"])


def _survival_plots(study: Study, survival: pd.DataFrame) -> Iterator[tuple[str, Chart]]:
    for outcome, own in survival.groupby("outcome", sort=False):
        column = study.columns[str(outcome)]
        assert column.event
        title = f"Share still without {_title(column.event, study.columns[column.event])}"
        curve = charts.Curve(*(own[name].tolist() for name in ("time", "survival", "low", "high")))
        yield title, charts.survival(title, [curve], across=_title(str(outcome), column))


def _title(name: str, column: Column) -> str:
    return shortened(column.label or name) + (f" ({column.unit})" if column.unit else "")


def _writer(column: Column) -> Callable[[float], str]:
    return _share if column.type in ("boolean", "category") else _mean


def _share(share: float) -> str:
    return f"{share:.1%}" if share < 0.0995 else f"{share:.0%}"


def _mean(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _word(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.10g}" if isinstance(value, float) else str(value)
