"""Cohorts: how many patients like this one each site has, what they are like, and what happened to them.

A cohort is the patient's risk band or, in a study without outcomes, the nearest groups. Everything here uses
released numbers and the shared model alone, so it costs no privacy.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from kinhash_protocol import limits
from kinhash_protocol.errors import UnavailableError
from platform_node.maths.cells import Cells, Floats, dense
from platform_node.maths.groups import intervals
from platform_node.maths.groups.neighbours import SWAMPED, RegionGroups
from platform_node.maths.groups.plan import Plan
from platform_node.maths.groups.tallies import Amount, Level, Levels, Time
from platform_node.maths.groups.totals import Totals

_CLEAR = 6  # a figure needs this many people for each standard deviation of the noise in their count
_WANTED = 12  # and its cohort is widened until it has this many
_PROFILE_NOISE = 0.2  # in standard deviations: nearest groups are added until a profile has no more


@dataclass(frozen=True)
class OutcomeRow:
    """A rate or a mean with its 90% interval. A figure that is hidden is NaN, and has 0 people."""

    outcome: str
    category: Level | None  # for an outcome of type category, the level whose share this is
    treatment: str | None  # None for everyone
    level: Level | None  # of the treatment; a range in words, if that is a number
    people: int
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class SurvivalRow:
    """The share still without the event at a time, with its 90% interval."""

    outcome: str
    time: float
    survival: float
    low: float
    high: float


@dataclass(frozen=True)
class Cohort:
    """Patients like one patient. Every count is noisy."""

    people: int  # 0 if there are too few to show
    sites: dict[str, int]  # 0 where a site has too few to tell from none
    site_noise: float  # the standard deviation of the noise in each site's count
    means: Floats  # of each feature; NaN where hidden, and for treatments and outcomes beside outcome rows
    outcomes: list[OutcomeRow] = field(default_factory=list)
    survival: list[SurvivalRow] = field(default_factory=list)
    widened: list[str] = field(default_factory=list)  # outcomes whose figures are over a wider cohort
    hidden: list[str] = field(default_factory=list)  # outcomes with a figure that is not shown
    untallied: list[str] = field(default_factory=list)  # treatments with too many levels to be released


def cohort(groups: RegionGroups, record: Cells) -> Cohort:
    """The cohort of one record, which must be a table of one row with a value in a weighted column."""
    plan, position = groups.plan, groups.plan.model.embed(record)
    area = int(groups.areas_of(position)[0])
    if area not in groups.parts:
        raise UnavailableError("No site has sent its groups for this patient's region.")
    totals, profiles, tallies = plan.split(groups.parts[area].astype(np.float64))
    if not plan.bands:
        order = np.argsort(-groups.area(area).closeness(position)[0], kind="stable")
        wanted = max(limits.NEIGHBOURS, plan.min_group, groups.noise / _PROFILE_NOISE)
        near = order[: _enough(plan.totals.sizes(totals).sum(axis=0)[order], wanted)]
        return _described(
            groups, plan.totals, totals[:, near], plan.group_centres(area)[near], plan.group_noise
        )

    bands = plan.bands_of(area)
    order = bands.nearest(position[0])
    wanted = max(limits.NEIGHBOURS, plan.min_group, plan.band_people / 3)
    near = order[: _enough(plan.profile.sizes(profiles).sum(axis=0)[order], wanted)]
    found = _described(groups, plan.profile, profiles[:, near], bands.centres[near], plan.profile_noise)
    names = list(plan.study.columns)
    found.untallied.extend(names[column] for column in plan.tallies.left_out)
    tallies, noise = tallies.sum(axis=0)[order], plan.tally_noise * math.sqrt(len(groups.sites))
    for column in plan.tallies.tables:
        if _may_apply(plan, dense(record), column):
            _add_outcome(found, plan, column, tallies, len(near), noise)
    return found


def _enough(people: Floats, wanted: Floats | float, fewest: int = 1) -> int:
    """How many groups or bands it takes to have the people wanted. Past half, they are not alike."""
    most = max(len(people) // 2, fewest)
    reached = np.flatnonzero((np.cumsum(people) >= wanted)[fewest - 1 : most])
    return fewest + int(reached[0]) if len(reached) else most


def _described(
    groups: RegionGroups, totals: Totals, entries: Floats, centres: Floats, noise: float
) -> Cohort:
    """The sizes and the profile, from entries by site and by group or band."""
    plan, noise = groups.plan, noise * math.sqrt(len(centres))
    sizes, size_noise = totals.sizes(entries).sum(axis=1), totals.size_noise(noise)
    fewest = max(plan.min_group, 2 * size_noise)
    sites = {
        site: round(size) if size >= fewest else 0 for site, size in zip(groups.sites, sizes, strict=True)
    }

    sums, pooled = totals.read(entries.sum(axis=0)), math.sqrt(len(groups.sites))
    people = np.maximum(sums.people, 0)
    total = (people * plan.expected(centres, totals) + sums.offsets * totals.units).sum(axis=0)
    shown = sums.people.sum(axis=0) >= max(plan.min_group, pooled * noise * totals.length / SWAMPED)
    means = np.full(plan.features.width, np.nan)
    means[totals.tallied[shown]] = total[shown] / people.sum(axis=0)[shown]
    everyone = round(sizes.sum()) if sizes.sum() >= max(plan.min_group, 2 * pooled * size_noise) else 0
    return Cohort(everyone, sites, size_noise, plan.valid(means[None])[0])


def _may_apply(plan: Plan, record: Floats, column: int) -> bool:
    """An outcome is left out only if the record is known not to meet its `applies_if`."""
    names = list(plan.study.columns)
    conditions = [names.index(other) for other in plan.features.columns[column].applies_if]
    return bool(np.isnan(record[0, conditions]).any() or plan.features.applicable(record)[0, column])


def _add_outcome(found: Cohort, plan: Plan, column: int, tallies: Floats, bands: int, noise: float) -> None:
    """`tallies` has every band, nearest first, and the cohort is the first `bands` of them."""
    names, tables = list(plan.study.columns), plan.tallies.tables[column]
    outcome, name = tables[0].outcome, names[column]
    overall = np.array([plan.tallies.overall(column, entries) for entries in tallies])
    noises = noise * plan.tallies.overall_noise(column) * np.sqrt(np.arange(1, len(tallies) + 1))
    wanted = np.maximum(_WANTED * noises * math.sqrt(min(outcome.width, 3)), plan.min_group)
    used = _enough(overall.sum(axis=1), wanted, bands)
    if used > bands:
        found.widened.append(name)
    tally = overall[:used].sum(axis=0)

    if isinstance(outcome, Time):
        fewest = max(plan.min_group, _CLEAR * noises[used - 1] * math.sqrt(outcome.width) / 2)
        curve = intervals.survival(tally, noises[used - 1], fewest).tolist()
        if not curve:
            found.hidden.append(name)
            return
        points = zip(outcome.edges.tolist(), [[1.0, 1.0, 1.0], *curve], strict=False)
        found.survival.extend(SurvivalRow(name, time, *point) for time, point in points)
        return

    rows = list(_rows(plan, outcome, None, None, tally, noises[used - 1]))
    for table in tables:
        if table.treatment:
            arms, own = table.read(tallies[:used].sum(axis=0)), noise * math.sqrt(used) / table.weight
            for level, arm in zip(table.treatment.levels, arms, strict=False):
                rows.extend(_rows(plan, outcome, names[table.treatment.column], level, arm, own))
    found.outcomes.extend(rows)
    if not all(row.people for row in rows):
        found.hidden.append(name)


def _rows(
    plan: Plan,
    outcome: Levels | Amount,
    treatment: str | None,
    level: Level | None,
    tally: Floats,
    noise: float,
) -> Iterator[OutcomeRow]:
    name, column = list(plan.study.columns)[outcome.column], plan.features.columns[outcome.column]
    shown = tally.sum() >= max(plan.min_group, _CLEAR * noise * math.sqrt(len(tally)))
    for code, category in enumerate(column.levels) if column.type == "category" else [(1, None)]:
        if not shown:
            figures = math.nan, math.nan, math.nan
        elif isinstance(outcome, Amount):
            figures = intervals.mean(tally, outcome, noise)
        else:
            figures = intervals.rate(tally, code, noise)
        yield OutcomeRow(name, category, treatment, level, round(tally.sum()) if shown else 0, *figures)
