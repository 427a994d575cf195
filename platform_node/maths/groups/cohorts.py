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
from platform_node.maths.cells import Cells, Floats, Integers, dense
from platform_node.maths.groups import intervals
from platform_node.maths.groups.neighbours import SWAMPED, RegionGroups, answering
from platform_node.maths.groups.plan import Plan
from platform_node.maths.groups.tallies import Amount, Level, Levels, Time, noisiness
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
    whole_study: bool  # the study is too small to be cut, so the cohort is everyone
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
    pooled = math.sqrt(answering(groups.parts[area]))  # all sites' noise over one's
    fewest = max(limits.NEIGHBOURS, plan.min_group)
    if not plan.bands:
        order: Integers = np.argsort(-groups.area(area).closeness(position)[0], kind="stable")
        noises = groups.area(area).noise * np.sqrt(np.arange(1, len(order) + 1))
        sizes = plan.totals.sizes(totals).sum(axis=0)
        near = order[: _enough(sizes[order], np.maximum(noises / _PROFILE_NOISE, fewest))]
        return _described(
            groups, plan.totals, totals, plan.group_centres(area), near, plan.group_noise, pooled
        )

    bands = plan.bands_of(area)
    order, sizes = bands.nearest(position[0]), plan.profile.sizes(profiles).sum(axis=0)
    near = order[: _enough(sizes[order], max(fewest, plan.band_people / 3))]
    found = _described(groups, plan.profile, profiles, bands.centres, near, plan.profile_noise, pooled)
    names, tallies = list(plan.study.columns), tallies.sum(axis=0)[order]
    found.untallied.extend(names[column] for column in plan.tallies.left_out)
    for column in plan.tallies.tables:
        if _may_apply(plan, dense(record), column):
            _add_outcome(found, plan, column, tallies, len(near), plan.tally_noise * pooled)
    return found


def _enough(people: Floats, wanted: Floats | float, fewest: int = 1) -> int:
    """How many groups or bands it takes to have the people wanted. Past half, they are not alike."""
    most = max(len(people) // 2, fewest)
    reached = np.flatnonzero((np.cumsum(people) >= wanted)[fewest - 1 : most])
    return fewest + int(reached[0]) if len(reached) else most


def _described(
    groups: RegionGroups, totals: Totals, entries: Floats, centres: Floats, near: Integers, noise: float,
    pooled: float,
) -> Cohort:  # fmt: skip
    """The sizes and profile of the `near` groups or bands, from sites by all of those by entries."""
    plan, summed = groups.plan, noise * math.sqrt(len(near))
    sizes, size_noise = totals.sizes(entries[:, near]).sum(axis=1), totals.size_noise(summed)
    clear = sizes.astype(int) * (sizes >= max(plan.min_group, 2.5 * size_noise))
    everyone = round(sizes.sum()) if sizes.sum() >= max(plan.min_group, 3 * pooled * size_noise) else 0

    people, offsets = (own[near] for own in totals.read(entries.sum(axis=0), pooled * noise))
    total = (people * plan.expected(centres[near], totals) + offsets * totals.units).sum(axis=0)
    shown = people.sum(axis=0) >= max(plan.min_group, pooled * summed * totals.length / SWAMPED)
    features, means = plan.features, np.full(plan.features.width, np.nan)
    means[totals.tallied[shown]] = total[shown] / people.sum(axis=0)[shown]
    means = np.clip(means, features.low, features.high)
    for column in np.flatnonzero(np.diff(features.starts) > 1).tolist():
        means[features.span(column)] /= max(means[features.span(column)].sum(), 1e-9)
    sites = dict(zip(groups.sites, clear.tolist(), strict=True))
    return Cohort(everyone, sites, size_noise, means, plan.areas == len(centres) == 1)


def _may_apply(plan: Plan, record: Floats, column: int) -> bool:
    """An outcome is left out only if the record is known not to meet its `applies_if`."""
    names = list(plan.study.columns)
    conditions = [names.index(other) for other in plan.features.columns[column].applies_if]
    return bool(np.isnan(record[0, conditions]).any() or plan.features.applicable(record)[0, column])


def _add_outcome(found: Cohort, plan: Plan, column: int, tallies: Floats, bands: int, noise: float) -> None:
    """`tallies` has every band, nearest first, and the cohort is the first `bands` of them."""
    names, tables = list(plan.study.columns), plan.tallies.tables[column]
    outcome, name = tables[0].outcome, names[column]
    overall, each = plan.tallies.overall(column, tallies, noise)
    noises = each * np.sqrt(np.arange(1, len(tallies) + 1))
    wanted = np.maximum(
        _WANTED * noisiness(outcome) * noises * math.sqrt(min(outcome.width, 3)), plan.min_group
    )
    used = _enough(overall.sum(axis=1), wanted, bands)
    tally = overall[:used].sum(axis=0)

    if isinstance(outcome, Time):
        fewest = max(plan.min_group, _CLEAR * noises[used - 1] * math.sqrt(outcome.width) / 2)
        curve = intervals.survival(tally, noises[used - 1], fewest).tolist()
        if not curve:
            found.hidden.append(name)
            return
        found.widened.extend([name] if used > bands else [])
        points = zip(outcome.edges.tolist(), [[1.0, 1.0, 1.0], *curve], strict=False)
        found.survival.extend(SurvivalRow(name, time, *point) for time, point in points)
        return

    rows = list(_rows(plan, outcome, None, None, tally, noises[used - 1]))
    for table in tables:
        if table.treatment:
            arms, own = table.read(tallies[:used]).sum(axis=0), noise * math.sqrt(used) / table.weight
            for level, arm in zip(table.treatment.levels, arms, strict=False):
                rows.extend(_rows(plan, outcome, names[table.treatment.column], level, arm, own))
    found.outcomes.extend(rows)
    if used > bands and any(row.people for row in rows):
        found.widened.append(name)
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
    shown = round(tally.sum()) >= max(
        plan.min_group, _CLEAR * noisiness(outcome) * noise * math.sqrt(len(tally))
    )
    for code, category in enumerate(column.levels) if column.type == "category" else [(1, None)]:
        if not shown:
            figures = math.nan, math.nan, math.nan
        elif isinstance(outcome, Amount):
            figures = intervals.mean(tally, outcome, noise)
        else:
            figures = intervals.rate(tally, code, noise)
        yield OutcomeRow(name, category, treatment, level, round(tally.sum()) if shown else 0, *figures)
