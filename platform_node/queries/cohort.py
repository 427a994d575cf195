"""`cohort`: how many patients like this one each site has, what they are like, and what happened to them."""

import asyncio
from dataclasses import dataclass
from typing import Any

import numpy as np

from kinhash_protocol.errors import StudyError
from platform_node.maths.cells import Floats, dense
from platform_node.maths.groups import cohorts
from platform_node.maths.hashing.similarity import nobody_is_close
from platform_node.queries import groups
from platform_node.queries.patients import Label, Patients, check_matchable, number, values_of
from platform_node.queries.request import Facts, Request, listed
from platform_node.studies.serving import TreeIndex

_MOST_ITEMS = 50  # in the profile of a study of items


@dataclass(frozen=True)
class SiteCount:
    """A noisy count. It is 0 where there are too few to tell from none."""

    site: str
    people: int
    contact: str


@dataclass(frozen=True)
class Trait:
    """The patient's value beside two means: shares of true for a boolean, and of `level` for a category."""

    column: str
    patient: Label
    cohort: float | None
    population: float | None
    level: Label  # the patient's, or the cohort's most common
    difference: float | None  # of the patient from the cohort, in the population's standard deviations


@dataclass(frozen=True)
class Outcome:
    """A rate or a mean, with a 90% interval that includes the noise. No `treatment` means everyone."""

    outcome: str
    treatment: str | None
    level: Label
    people: int
    value: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Cohort(Facts):
    """Patients like one patient, at all sites."""

    people: int
    sites: list[SiteCount]
    profile: list[Trait]
    outcomes: list[Outcome]
    survival: list[cohorts.SurvivalRow]
    definition: dict[str, Any]


async def cohort(request: Request, patient: Patients) -> Cohort:
    index = request.serving.index
    request.check_routable()
    if not isinstance(index, TreeIndex):
        raise StudyError('A study with scheme = "paper" has no cohorts. Its Sim sets are the nearest thing.')
    check_matchable(request.serving, patient)
    positions, fetched = await groups.fetch_groups(request, index, patient, "cohort", batch=False)
    ((_, buckets, kept),) = fetched
    region = groups.region_groups(request, index, fetched.heard, buckets, kept)
    # The first cohort of a region fits its bands, which in a large study would hold up the node.
    found = await asyncio.to_thread(cohorts.cohort, region, patient.cells)
    sites = [SiteCount(site, people, request.node.contacts.of(site)) for site, people in found.sites.items()]
    outcomes = [
        Outcome(
            row.outcome if row.category is None else f"{row.outcome}={row.category}",
            row.treatment,
            row.level,
            row.people,
            *map(number, (row.value, row.low, row.high)),
        )
        for row in found.outcomes
    ]
    _, own = index.search.nearest(positions, 1, patient.rows)
    unusual = nobody_is_close(index.estimator, own)[0] and np.isfinite(own[0, 0])
    cautions = (
        ["No patient at this site is close to this one, so the cohort may be only the least unlike."]
        if unusual
        else []
    )
    return Cohort(
        found.people,
        sorted(sites, key=lambda site: -site.people),
        _profile(request, index, patient, found.means),
        outcomes,
        found.survival,
        request.study.as_mapping(),
        **request.facts(_notes(found), fetched.heard, cautions),
    )


def _profile(request: Request, index: TreeIndex, patient: Patients, means: Floats) -> list[Trait]:
    features, cells = request.serving.shared.features, dense(patient.cells)
    own = features.encode_dense(cells)[0]
    if request.study.items:
        columns = np.flatnonzero(~np.isnan(own + means))[:_MOST_ITEMS].tolist()
    else:
        applies = features.applicable(cells)[0] | ~np.isnan(cells[0])
        columns = [
            at for at, column in enumerate(features.columns) if column.role == "baseline" and applies[at]
        ]
    population, deviations = index.model.means, index.model.deviations
    traits = []
    for at, (name, value) in zip(columns, values_of(request.serving, patient, columns).items(), strict=True):
        column, span = features.columns[at], features.span(at)
        place = int(np.nan_to_num(means[span] if np.isnan(cells[0, at]) else own[span]).argmax())
        feature = span.start + place
        difference = (own[feature] - means[feature]) / deviations[feature] if deviations[feature] else np.nan
        level = column.levels[place] if column.type == "category" else None
        traits.append(
            Trait(name, value, number(means[feature]), number(population[feature]), level, number(difference))
        )
    return traits


def _notes(found: cohorts.Cohort) -> list[str]:
    notes = []
    if found.site_noise:
        notes.append(
            f"Counts carry privacy noise of about {found.site_noise:.0f} people at each site; 0 means too "
            "few to tell."
        )
    if not found.people:
        notes.append("There are too few patients like this one to describe.")
    if found.whole_study:
        notes.append("This study is too small to pick out patients like this one, so the cohort is everyone.")
    elif found.outcomes or found.survival:
        notes.append(
            "The cohort is alike first in the risk that the shared model gives from baseline columns."
        )
    if any(row.treatment for row in found.outcomes):
        notes.append(
            "A difference between treatments need not be causal: who got which may not have been chance."
        )
    if found.widened:
        notes.append(
            f"Figures for {listed(found.widened)} are over a wider cohort, since noise would swamp them."
        )
    if found.hidden:
        notes.append(f"Some figures for {listed(found.hidden)} are too uncertain to show.")
    if found.untallied:
        notes.append(f"Outcomes are not split by {listed(found.untallied)}, which has too many levels.")
    return notes
