"""Proposes `applies_if` for a column that only one group has, such as a cause of death."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kinhash_protocol.study import Column
from platform_node.maths.cells import Floats
from platform_node.records.drafting.counting import COMMON
from platform_node.records.drafting.draft import Draft
from platform_node.records.drafting.headings import Name
from platform_node.records.table import Mask

_MOST_CONDITIONS = 3
_STRAYS = 0.01  # the share of a column's values that may lie outside its group, as entry errors do
# Where one of these lacks a column, it was not collected there, and estimates are just what is wanted.
_COLLECTION = (
    r"country|region|site|hospital|cent(?:re|er)|clinic|year|yr|wave|cycle|survey|batch|cohort|version"
)


def propose_conditions(draft: Draft, cells: Mapping[str, Floats]) -> None:
    columns = draft.study().columns
    known = {name: ~np.isnan(values) for name, values in cells.items()}
    deciding = [name for name in columns if _can_decide(name, columns[name])]
    for name, proposal in draft.columns.items():
        seen, within = known[name], np.ones(len(known[name]), np.bool_)
        if min(seen.sum(), (~seen).sum()) < COMMON:
            continue
        # A column is filled only where its conditions are known, so those must be known nearly always.
        others = [
            other
            for other in deciding
            if other != name
            and name not in draft.columns[other].settings.get("applies_if", ())
            and np.count_nonzero(known[other] & seen) >= 0.95 * np.count_nonzero(seen)
            and np.count_nonzero(known[other] & ~seen) >= COMMON
        ]
        conditions: dict[str, Any] = {}
        for _ in range(_MOST_CONDITIONS):
            found = [
                (out, other, wanted)
                for other in others
                if other not in conditions
                for out, wanted in _groups(other, columns[other], cells[other], seen, within)
                if _is_empty(out & within, seen, within)
            ]
            if not found:
                break
            out, other, wanted = max(found, key=lambda one: np.count_nonzero(one[0] & within))
            conditions[other] = wanted
            within &= ~out
        # A group that explains few of the gaps more likely joined before the column was collected.
        plain = any(_is_age(other) or Name(other).has("sex|gender") for other in conditions)
        if conditions and (plain or np.count_nonzero(~within) >= 0.4 * np.count_nonzero(~seen)):
            proposal.settings["applies_if"] = conditions
            proposal.asking(
                "Only one group has it, so it is filled for no one else. Delete `applies_if` if the others "
                "have a value that was just not recorded."
            )


def _can_decide(name: str, column: Column) -> bool:
    words = Name(name, column.label)
    return _is_age(name) or ((bool(column.choices) or words.is_count) and not words.has(_COLLECTION))


def _is_age(name: str) -> bool:
    return Name(name).words in ("age", "age years", "age yrs", "age y", "ageyears", "ridageyr", "alter")


def _is_empty(out: Mask, seen: Mask, within: Mask) -> bool:
    """Whether these rows lack the column, and are too many to do so by chance."""
    has, count = np.count_nonzero(out & seen), np.count_nonzero(out)
    expected = count * np.count_nonzero(seen & within) / max(int(np.count_nonzero(within) - count), 1)
    return bool(expected >= 1.5 * COMMON and has <= _STRAYS * min(expected, np.count_nonzero(seen)))


def _groups(name: str, column: Column, cells: Floats, seen: Mask, within: Mask) -> Iterator[tuple[Mask, Any]]:
    """The conditions on one column that are worth trying: the rows that each rules out, and its setting."""
    if column.choices:
        count = len(column.choices)
        codes = np.where(np.isnan(cells) | ~within, count, cells).astype(np.intp)
        sizes, has = (np.bincount(codes, weights, count + 1)[:count] for weights in (None, seen))
        expected = sizes * (float(has.sum()) / (float(sizes[has > 0].sum()) or 1.0))
        lacking = (has <= 0.05 * expected) & (expected >= 5)
        if lacking.any():
            wanted = [choice for choice, lacks in zip(column.choices, lacking, strict=True) if not lacks]
            yield np.append(lacking, False)[codes], wanted if len(wanted) > 1 else wanted[0]
    elif not _is_age(name):
        yield cells == 0, {"min": 1}
    elif len(ages := np.sort(np.floor(cells[seen & within & ~np.isnan(cells)]))) >= COMMON:
        # An end that few patients have is rounded outwards, so that it is nobody's age.
        runs = np.split(ages, np.flatnonzero(np.diff(ages) > 2) + 1)
        runs = [run for run in runs if len(run) > len(ages) * _STRAYS / 2] or runs  # without lone errors
        low, high = runs[0][0], runs[-1][-1]
        low = low if (ages == low).sum() >= COMMON else math.floor(low / 5) * 5
        high = high if (ages == high).sum() >= COMMON else math.floor(high / 5) * 5 + 4
        ends = {"min": (int(low), cells < low), "max": (int(high), cells >= high + 1)}
        ends = {end: pair for end, pair in ends.items() if _is_empty(pair[1] & within, seen, within)}
        if ends:
            top = 0.0 if column.whole else 0.99
            wanted_ends = {end: age + top if end == "max" else age for end, (age, _) in ends.items()}
            yield np.any([out for _, out in ends.values()], axis=0), wanted_ends
