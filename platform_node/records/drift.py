"""Compares a site's new export with its last one, and with the shared model.

The same patients' values are the strongest evidence, so they are compared wherever ids persist. New patients
can only be compared as a group. What an export job gone wrong would do stops a refresh; what a hospital's
patients could do by themselves is only told. No message holds an id or a patient's value.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol.study import Column, Study
from platform_node.maths.cells import Cells, Floats, Integers, Records, SparseCells
from platform_node.maths.features import Features
from platform_node.records.shifts import (
    SURE,
    has_moved,
    known_factor,
    levels_moved,
    mirrored_shares,
    paired_factor,
    reversed_levels,
    unpaired_factor,
)

_SHORTEST = 0.75  # an export that has lost more than a quarter was probably cut short
_SAMPLE_CELLS = 2_000_000  # enough to show any change that matters, and quick at any size
_FAR_FROM_MODEL = 1.0  # in standard deviations; hospitals differ by less than this all the time

Kind = Literal["shorter", "unit", "levels", "ids", "population"]


@dataclass(frozen=True)
class Change:
    """One way in which an export differs from what it was compared with."""

    kind: Kind
    stops: bool  # whether a refresh should wait until a steward says that the change is real
    text: str
    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Samples:
    """Rows by columns, with NaN for a gap."""

    before: Floats
    was: Floats  # the patients who stayed, as they were
    now: Floats  # and as they are
    arrived: Floats


def compare(study: Study, old: Records, new: Records) -> list[Change]:
    """What a steward should know before `new` takes the place of `old`."""
    changes = [*_losses(study, old, new)]
    if not len(old) or not len(new):
        return changes
    rows = _rows_in(old.ids, new.ids)
    samples = _samples(old.cells, new.cells, rows)
    columns = {study.items.value: study.items} if study.items else study.columns
    moved: list[str] = []
    suspect: list[Change] = []
    for place, (name, column) in enumerate(columns.items()):
        before, arrived = _seen(samples.before[:, place]), _seen(samples.arrived[:, place])
        both = ~np.isnan(samples.was[:, place] + samples.now[:, place])
        was, now = samples.was[both, place], samples.now[both, place]
        if change := _among_those_who_stayed(name, column, was, now):
            changes.append(change)
        # Recent patients have had less time for an outcome, so theirs differ from the others'.
        elif (column.role != "outcome" or not both.any()) and has_moved(column, before, arrived):
            moved.append(name)
            suspect += filter(None, [_among_new_patients(name, column, before, arrived)])
        elif has_moved(column, was, now):
            moved.append(name)
    # Children are lighter by a factor too, but they differ in other columns as well.
    if len(moved) - len(suspect) < 2:
        changes += suspect
        moved = [name for name in moved if not any(name in change.columns for change in suspect)]
    named = {name for change in changes for name in change.columns}
    for place in reversed_levels([*columns.values()], samples.before, samples.arrived):
        if (name := [*columns][place]) not in named:
            text = (
                f"New patients' {name} goes with the other columns the opposite way: its levels look swapped."
            )
            changes.append(Change("levels", True, text, (name,)))
    return [*changes, *_population(study, len(old), int((rows >= 0).sum()), moved, samples)]


def compare_with_model(
    study: Study, records: Records, means: Floats, deviations: Floats, old: Records | None = None
) -> list[Change]:
    """How a site's records differ from the whole study's, in columns where `old` did not already.

    A children's hospital differs honestly and for good, so none of this stops a refresh.
    """
    far = _far_from_model(study, records.cells, means, deviations)
    known = _far_from_model(study, old.cells, means, deviations) if old else {}
    changes, others = [], []
    for name, ratio in far.items():
        if name in known:
            continue
        if ratio and known_factor(ratio, 0.1):
            text = f"This site's {name} is about {ratio:.3g} times the whole study's. Check its unit."
            changes.append(Change("unit", False, text, (name,)))
        else:
            others.append(name)
    if others:
        text = f"This site's patients differ widely from the whole study's in {_names(others)}."
        changes.append(Change("population", False, text, tuple(others)))
    return changes


def _far_from_model(study: Study, cells: Cells, means: Floats, deviations: Floats) -> dict[str, float | None]:
    """Those columns' names, with the ratio of the means for a number."""
    features = Features(study)
    values = features.encode(cells[_thinned(np.arange(len(cells)), features.width)])
    if isinstance(values, SparseCells):  # items share one scale, so they are judged as one column
        if not len(values.values):
            return {}
        means, deviations = (np.array([part[values.items].mean()]) for part in (means, deviations))
        values = values.values[:, None]
    columns = [(study.items.value, study.items)] if study.items else [*study.columns.items()]
    far: dict[str, float | None] = {}
    for feature, (mean, deviation) in enumerate(zip(means, deviations, strict=True)):
        name, column = columns[features.column_of[feature]]
        if not len(seen := _seen(values[:, feature])) or not deviation > 0:
            continue
        shift = abs(seen.clip(features.low[feature], features.high[feature]).mean() - mean) / deviation
        if shift > max(_FAR_FROM_MODEL, SURE / math.sqrt(len(seen))):
            far[name] = float(seen.mean() / mean) if column.range and min(mean, seen.mean()) > 0 else None
    return far


def _losses(study: Study, old: Records, new: Records) -> Iterator[Change]:
    counts = {"records": (len(old), len(new))}
    if isinstance(old.cells, SparseCells) and isinstance(new.cells, SparseCells):
        counts["values"] = (len(old.cells.values), len(new.cells.values))
    elif not isinstance(old.cells, SparseCells) and not isinstance(new.cells, SparseCells):
        had, has = (np.count_nonzero(cells == cells, axis=0).tolist() for cells in (old.cells, new.cells))
        counts |= {f"values of {name}": (a, b) for name, a, b in zip(study.columns, had, has, strict=True)}
    for what, (before, now) in counts.items():
        if now < _SHORTEST * before and (before - now > 3 or (what == "records" and not now)):
            yield Change("shorter", True, f"The new data has {now:,} {what}, down from {before:,}.")
            if what == "records":
                return


def _among_those_who_stayed(name: str, column: Column, was: Floats, now: Floats) -> Change | None:
    if column.range:
        factor, count = paired_factor(was, now)
        # Follow-up grows for everybody at once, though not sixfold between two exports.
        if not count or (column.event and 1 < factor < 6):
            return None
        text = f"{count:,} patients' {name} is about {factor:.3g} times what it was: its unit looks changed."
        return Change("unit", bool(count >= len(was) / 5), text, (name,))
    if not (moves := levels_moved(was, now, len(column.choices))):
        return None
    told = ", ".join(f"{column.choices[a]} to {column.choices[b]}" for a, b in [*moves.items()][:4])
    text = f"The same patients' {name} has nearly always changed from {told}: its levels look recoded."
    return Change("levels", len(moves) > 1, text, (name,))


def _among_new_patients(name: str, column: Column, before: Floats, arrived: Floats) -> Change | None:
    if not column.range:
        text = f"New patients have the levels of {name} in the opposite shares: they look swapped."
        swapped = mirrored_shares(before, arrived, len(column.choices))
        return Change("levels", True, text, (name,)) if swapped else None
    if not (factor := unpaired_factor(before, arrived)):
        return None
    text = f"New patients' {name} is about {factor:.3g} times the others': its unit looks changed."
    return Change("unit", True, text, (name,))


def _population(study: Study, had: int, stayed: int, moved: list[str], samples: _Samples) -> Iterator[Change]:
    replaced = stayed < had / 2 and had - stayed > 3
    if replaced:
        yield Change("ids", False, f"Only {stayed:,} of the last export's {had:,} ids are in the new one.")
    if moved:
        text = f"The patients differ from the last export's in {_names(moved)}."
        wrong_file = replaced and len(moved) > max(1, samples.before.shape[1] / 4)
        text += " It may be another population's export." if wrong_file else ""
        yield Change("population", wrong_file, text, tuple(moved))
    compared = ~np.isnan(samples.was + samples.now)
    differing = (compared & (samples.was != samples.now)).sum(axis=1) > compared.sum(axis=1) / 2
    if study.number_rows and differing.sum() > max(3, len(differing) / 10):
        text = (
            "Rows are numbered for ids, and many now hold other patients: rows were added, removed or sorted."
        )
        yield Change("ids", True, text)


def _rows_in(own: NDArray[np.bytes_], ids: NDArray[np.bytes_]) -> Integers:
    """Each id's row in `own`, or -1."""
    if len(own) <= len(ids) and (own == ids[: len(own)]).all():  # most exports only grow at the end
        return np.concatenate([np.arange(len(own)), np.full(len(ids) - len(own), -1)])
    return _looked_up(own.astype(max(own.dtype, ids.dtype, key=lambda kind: kind.itemsize)), ids)


def _looked_up(own: NDArray[Any], keys: NDArray[Any]) -> Integers:
    if not len(own):
        return np.full(len(keys), -1)
    order = np.argsort(own, kind="stable")
    rows = order[np.searchsorted(own, keys, sorter=order).clip(max=len(own) - 1)]
    return np.where(own[rows] == keys, rows, -1)


def _samples(old: Cells, new: Cells, rows: Integers) -> _Samples:
    if isinstance(old, SparseCells) and isinstance(new, SparseCells):  # each entry is a row of one column
        entries = rows[new.rows].astype(np.int64) * new.width + new.items
        rows = _looked_up(old.rows.astype(np.int64) * old.width + old.items, entries)
    before, after = (
        cells.values[:, None] if isinstance(cells, SparseCells) else cells for cells in (old, new)
    )
    everyone, stayed, arrived = (
        _thinned(some, before.shape[1])
        for some in (np.arange(len(before)), np.flatnonzero(rows >= 0), np.flatnonzero(rows < 0))
    )
    return _Samples(before[everyone], before[rows[stayed]], after[stayed], after[arrived])


def _thinned(rows: Integers, width: int) -> Integers:
    most = min(max(_SAMPLE_CELLS // width, 2_000), 20_000)
    return rows if len(rows) <= most else np.random.default_rng(0).choice(rows, most, replace=False)


def _seen(cells: Floats) -> Floats:
    return cells[~np.isnan(cells)]


def _names(names: list[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8:,} more columns" if len(names) > 8 else "")
