"""Cohorts for held-out stroke patients in six countries: `python -m benchmarks.cohorts [BUILDS]`.

Rates are scored against what happened to the patients, beside the pooled 100 nearest. Intervals and curves
are scored against the people in the same band, whose records the benchmark can see.
"""

import sys
from collections import defaultdict

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks import releases
from benchmarks.neighbours import nearest_means
from kinhash.cli.printing import say
from platform_node.maths.groups.cohorts import Cohort, cohort

RATES = ("dead_14d", "dead_6m")
PATIENTS = 2_500


def kaplan_meier(times: np.ndarray, events: np.ndarray, at: np.ndarray) -> np.ndarray:
    known = ~np.isnan(times + events)
    times, events = times[known], events[known]
    steps, deaths = np.unique(times[events == 1], return_counts=True)
    at_risk = len(times) - np.searchsorted(np.sort(times), steps)
    return np.r_[1, np.cumprod(1 - deaths / at_risk)][np.searchsorted(steps, at, side="right")]


def slope(rates: np.ndarray, happened: np.ndarray) -> float:
    """The calibration slope, on the scale of log odds."""
    rates = rates.clip(0.005, 0.995)
    return float(LogisticRegression(C=1e6).fit(np.log(rates / (1 - rates))[:, None], happened).coef_[0, 0])


def covered(found: Cohort, people: dict[str, np.ndarray], study) -> list[bool]:
    """Whether each interval holds the rate among these people."""
    held = []
    for row in found.outcomes:
        values = people[row.outcome]
        if row.treatment:
            values = values[people[row.treatment] == study.columns[row.treatment].choices.index(row.level)]
        if row.people:
            held.append(row.low <= np.nanmean(values) <= row.high)
    return held


def measure(seed: int) -> dict[str, float]:
    study, cells, sites = releases.load("stroke")
    names, random = list(study.columns), np.random.default_rng(seed)
    held = random.permutation(len(cells)) < PATIENTS
    # Sites are drawn with replacement, so the table is their population and its rates are the true ones.
    table, patients = cells[~held], cells[held]
    drawn = np.repeat(np.flatnonzero(~held), random.poisson(1, len(table)))
    figures = {}
    for resampled in (False, True):
        rows = drawn if resampled else np.flatnonzero(~held)
        build = releases.build(study, releases.by_site(cells[rows], sites[rows], rows >= 0), seed)
        groups, positions, places = build.groups(), build.model.embed(table), build.model.embed(patients)
        cut = groups.plan.bands_of(0)
        own, bands = cut.of(places), cut.of(positions)
        # Patients of one band have the same cohort, unless it was widened.
        cohorts = {band: cohort(groups, patients[own == band][:1]) for band in np.unique(own)}
        members = {band: dict(zip(names, table[bands == band].T, strict=True)) for band in cohorts}
        alone = [band for band, found in cohorts.items() if found.people < (bands == band).sum() + 150]
        gaps, inside = {}, []
        for band in alone:
            times, curve, low, high = np.array(
                [(row.time, row.survival, row.low, row.high) for row in cohorts[band].survival[1:]]
            ).T
            exact = kaplan_meier(members[band]["days_followed"], members[band]["dead_6m"], times)
            gaps[band] = np.abs(curve - exact).max()
            inside.extend((low <= exact) & (exact <= high))
        if resampled:
            held_rates = [one for band in alone for one in covered(cohorts[band], members[band], study)]
            return figures | {"coverage of rates": np.mean(held_rates), "coverage of curves": np.mean(inside)}

        figures["people in a cohort"] = np.median([cohorts[band].people for band in own])
        figures["share of figures shown"] = np.mean(
            [row.people > 0 for b in own for row in cohorts[b].outcomes]
        )
        figures["largest gap to Kaplan-Meier, median"] = np.median(
            [gaps[band] for band in own if band in gaps]
        )
        for name in RATES:
            values, happened = table[:, [names.index(name)]], patients[:, names.index(name)]
            rates = np.array([overall(cohorts[band], name) for band in own])
            known = ~np.isnan(happened + rates)
            nearest = nearest_means(positions, values, places[known])[:, 0]
            figures[f"{name}: AUC"] = roc_auc_score(happened[known], rates[known])
            figures[f"{name}: AUC of the pooled 100 nearest"] = roc_auc_score(happened[known], nearest)
            figures[f"{name}: calibration slope"] = slope(rates[known], happened[known])
    raise AssertionError


def overall(found: Cohort, outcome: str) -> float:
    return next(row.value for row in found.outcomes if row.outcome == outcome and not row.treatment)


if __name__ == "__main__":
    runs = defaultdict(list)
    for number in range(int(sys.argv[1]) if sys.argv[1:] else 10):
        for label, figure in measure(number).items():
            runs[label].append(figure)
    for label, own_figures in runs.items():
        say(f"{label}: {np.mean(own_figures):.3f} ({min(own_figures):.3f} to {max(own_figures):.3f})")
