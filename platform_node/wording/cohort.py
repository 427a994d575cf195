"""A cohort for a clinician: where such patients are, how they are alike, and what happened to them.

`templates/portrait.html` has the macros that lay a `Portrait` out.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from kinhash_protocol.study import Column, Study
from kinhash_server import charts
from platform_node.queries.cohort import Cohort, Outcome, SiteCount, Trait
from platform_node.wording import words

UNCERTAIN = "too uncertain to show"
_ALIKE, _FAR = 0.5, 1.0  # in the population's standard deviations


@dataclass(frozen=True)
class Likeness:
    """One column of the patient, beside the cohort and everyone. `verdict` is empty if either is unknown."""

    title: str
    patient: str
    cohort: str
    population: str
    verdict: str


@dataclass(frozen=True)
class Finding:
    """One outcome, in a sentence or two and, unless all of it is hidden, a chart."""

    title: str
    text: str
    chart: charts.Chart | None


@dataclass(frozen=True)
class Portrait:
    """All that is said of a cohort. It is plain text, which a template escapes."""

    people: int
    headline: str
    basis: str  # a warning, if little is known of the patient
    contacts: list[SiteCount]  # the sites that have named someone to ask
    sites_chart: charts.Chart
    likeness: list[Likeness]
    likeness_text: str
    findings: list[Finding]
    by_treatment: bool
    notes: list[str]


def portray(study: Study, cohort: Cohort) -> Portrait:
    rows = [
        charts.Row(site.site, site.people, f"about {site.people:,}" if site.people else "too few to tell")
        for site in cohort.sites
    ]
    likeness = [_likeness(study, trait) for trait in cohort.profile] if cohort.people else []
    return Portrait(
        cohort.people,
        _headline(cohort),
        _basis(study, cohort),
        [site for site in cohort.sites if site.contact not in ("", f"the data steward at {site.site}")],
        charts.bars("Patients like this one, by hospital", rows),
        likeness,
        _likeness_text(likeness),
        [*_outcomes(study, cohort), *_survival(study, cohort)],
        any(row.treatment for row in cohort.outcomes),
        [note for note in cohort.notes[cohort.cautions :] if "causal" not in note],  # that is by the chart
    )


def _headline(cohort: Cohort) -> str:
    if not cohort.people:
        return "There are too few patients like this one to describe."
    having = [site.site for site in cohort.sites if site.people]
    where = (
        f", at {words.series(having) if len(having) < 4 else f'{len(having)} hospitals'}" if having else ""
    )
    return f"About {cohort.people:,} patients are like this one{where}."


def _basis(study: Study, cohort: Cohort) -> str:
    matched = [trait for trait in cohort.profile if study.variables[trait.column].weight]
    known = sum(trait.patient is not None for trait in matched)
    if known >= 2 / 3 * len(matched):
        return ""
    return f"That rests on only {known} of the {len(matched)} values that the study matches on."


def _likeness(study: Study, trait: Trait) -> Likeness:
    column = study.variables[trait.column]

    def average(value: float | None) -> str:
        if value is None:
            return UNCERTAIN
        if column.type == "boolean" and trait.patient is False:
            return f"{words.share(1 - value)} no"
        level = {"boolean": "yes", "category": trait.level}.get(column.type, "")
        return f"{words.mean(column, value)} {level}".strip()

    return Likeness(
        words.title(study, trait.column),
        words.recorded(column, trait.patient),
        average(trait.cohort),
        average(trait.population),
        _verdict(column, trait),
    )


def _verdict(column: Column, trait: Trait) -> str:
    if trait.difference is None or trait.cohort is None:
        return ""
    if column.type in ("boolean", "category"):
        same = 1 - trait.cohort if trait.patient is False else trait.cohort
        return "Alike" if same >= 0.6 else "Mixed" if same >= 0.25 else "Differs"
    if abs(trait.difference) <= _ALIKE:
        return "Alike"
    direction = "higher" if trait.difference > 0 else "lower"
    return direction.capitalize() if abs(trait.difference) > _FAR else f"A little {direction}"


def _likeness_text(rows: list[Likeness]) -> str:
    alike = [row.title for row in rows if row.verdict == "Alike"]
    apart = [row.title for row in rows if row.verdict in ("Differs", "Higher", "Lower")]
    sentences = [
        f"Close to this patient: {words.series(alike, 6)}." if alike else "",
        f"Clearly different: {words.series(apart, 6)}." if apart else "",
    ]
    return " ".join(filter(None, sentences))


def _outcomes(study: Study, cohort: Cohort) -> Iterator[Finding]:
    # A category has an outcome for each level, named COLUMN=LEVEL.
    known = {
        name if level is None else f"{name}={level}": (name, level)
        for name, column in study.columns.items()
        for level in (column.levels if column.type == "category" else [None])
    }
    for outcome in dict.fromkeys(row.outcome for row in cohort.outcomes):
        (name, level), rows = known[outcome], [row for row in cohort.outcomes if row.outcome == outcome]
        title = words.title(study, name) + ("" if level is None else f": {level}")
        yield _finding(study, study.columns[name], title, rows)


def _finding(study: Study, column: Column, title: str, rows: list[Outcome]) -> Finding:
    if all(row.value is None for row in rows):
        return Finding(title, f"This is {UNCERTAIN}.", None)
    is_share = column.type in ("boolean", "category")
    write = words.share if is_share else words.rounded
    unit = f" {column.unit}" if column.unit and not is_share else ""
    drawn, sentences = [], []
    for row in rows:
        label = "All of them"
        if row.treatment:
            level = words.recorded(study.columns[row.treatment], row.level)
            label = f"{words.title(study, row.treatment)}: {level}"
        if row.value is None or row.low is None or row.high is None:
            drawn.append(charts.Row(label, math.nan, UNCERTAIN))
            continue
        span = f"{write(row.low)} to {write(row.high)}"
        text = f"{write(row.value)}{unit} ({span})"
        drawn.append(
            charts.Row(f"{label} (about {row.people:,} patients)", row.value, text, row.low, row.high)
        )
        if not row.treatment:
            sentences.append(
                f"This was so for {_about(row.value)} of them ({span})."
                if is_share
                else f"The average was about {text}."
            )
    if words.is_ranked(column):
        sentences.append(
            f"1 stands for {column.levels[0]}, and {len(column.levels)} for {column.levels[-1]}."
        )
    sentences += _comparisons(study, rows)
    chart = charts.estimates(title, drawn, charts.percent) if is_share else charts.estimates(title, drawn)
    return Finding(title, " ".join(sentences), chart)


def _about(share: float) -> str:
    text = words.share(share)
    return f"about {text}" if text[0].isdigit() else text


def _comparisons(study: Study, rows: list[Outcome]) -> Iterator[str]:
    apart, overlapping = list[str](), list[str]()
    for treatment, arms in groupby(rows, lambda row: row.treatment):
        spans = [(arm.low, arm.high) for arm in arms if arm.low is not None and arm.high is not None]
        if treatment and len(spans) > 1:
            gap = max(low for low, _ in spans) > min(high for _, high in spans)
            (apart if gap else overlapping).append(_quoted(study, treatment))
    if apart:
        yield f"It differs by {words.series(apart)}: the ranges lie apart."
    if overlapping:
        yield f"There is no clear difference by {words.series(overlapping)}: the ranges overlap."


def _survival(study: Study, cohort: Cohort) -> Iterator[Finding]:
    for name, rows in groupby(cohort.survival, lambda row: row.outcome):
        column, points = study.columns[name], list(rows)
        times, shares, low, high = zip(
            *((at.time, at.survival, at.low, at.high) for at in points), strict=True
        )
        end = words.rounded(times[-1])
        when = f"After {end} {column.unit}" if column.unit else f"When {_quoted(study, name)} reached {end}"
        title = f"Time without {_quoted(study, column.event or name)}"
        span = f"{words.share(low[-1])} to {words.share(high[-1])}"
        chart = charts.survival(
            title, [charts.Curve(times, shares, low, high)], across=words.title(study, name)
        )
        yield Finding(title, f"{when}, {_about(shares[-1])} of them were still without it ({span}).", chart)


def _quoted(study: Study, name: str) -> str:
    return f"\u201c{words.title(study, name)}\u201d"
