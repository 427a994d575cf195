"""Applies a column's rule to a whole column: once for each distinct value, and at once for plain numbers."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kinhash_protocol import limits
from kinhash_protocol.study import Column
from platform_node.maths.cells import Floats, Integers
from platform_node.records.choices import choices_listed
from platform_node.records.mapping import table_name
from platform_node.records.notation import plain_numbers, shown_by
from platform_node.records.report import Finding, Report
from platform_node.records.spelling import as_text, key_of, listed, shown
from platform_node.records.suspicion import range_advice, suspicions
from platform_node.records.table import (
    SAMPLE,
    Field,
    Mask,
    Values,
    distinct,
    from_numpy,
    is_text,
    to_floats,
)
from platform_node.records.values import BadValueError, Rule

STRAY_SHARE = 0.25
_MOST_FAULTS = 10_000  # past this many distinct bad values, it is the wrong column


@dataclass
class Cast:
    """A column's cells, and its words for those that do not say it all (see `Verbatim`)."""

    cells: Floats
    places: Integers | None = None  # for each row, where its text is; -1 for none
    texts: list[str] = field(default_factory=list)
    faults: list["Faults"] = field(default_factory=list)

    @property
    def worded(self) -> Mask:
        return np.zeros(len(self.cells), np.bool_) if self.places is None else self.places >= 0

    @property
    def answered(self) -> Mask:
        """The rows that say anything, even if it cannot be read."""
        answered: Mask = ~np.isnan(self.cells) | self.worded
        for fault in self.faults:
            answered |= fault.rows
        return answered

    def take(self, rows: Integers) -> "Cast":
        """Row -1 is a gap."""
        places = None if self.places is None else np.append(self.places, -1)[rows]
        return Cast(np.append(self.cells, np.nan)[rows], places, self.texts)


@dataclass(frozen=True)
class Faults:
    """The rows of a column that cannot be read for one cause."""

    error: BadValueError
    rows: Mask
    examples: list[object]


def rule_for(source: Field, rule: Rule) -> Rule:
    """A rule with what the file itself says about the column."""
    return replace(rule, labels=source.labels, user_missing=source.user_missing)


def cast(source: Field, rule: Rule, name: str, report: Report) -> Cast:
    """A column of a site's export. What cannot be read becomes a gap and a problem in the report."""
    rule = rule_for(source, rule)
    if rule.column.range and not rule.notation.thousands and choices_listed(source.values):
        report.problems.append(Finding(*_lists(name), source.heading))
        return Cast(np.full(len(source.rows), np.nan))
    found = unchecked(source, rule)
    if limited := _beyond_limits(source, found, name):
        report.warnings.append(limited)
    for fault in found.faults:
        cause, remedy = _cause(fault.examples, fault.error.cause), _remedy(fault.error.fault, name)
        unlisted = fault.error.fault == "unknown" and rule.column.choices
        if unlisted and are_strays(rule.column, fault.rows, np.isfinite(found.cells)):
            _keep_words(source, found, fault.rows)
            remedy = f"It is kept as it is, but counts for nothing in matching or estimates. {remedy}"
            report.warnings.append(source.finding(fault.rows, cause, remedy))
        else:
            report.problems.append(source.finding(fault.rows, cause, remedy))
    if rule.column.range:
        _check_range(source, found.cells, rule, name, report)
        measured = found.cells if found.places is None else np.where(found.worded, np.nan, found.cells)
        report.warnings += suspicions(source, measured, rule, name)
    return found


def unchecked(source: Field, rule: Rule) -> Cast:
    """Each value as the rule reads it. The range is not checked, and nothing is reported."""
    if rule.column.type == "number" and (numbers := _all_plain(source.values, rule)) is not None:
        return _converted(numbers, rule)
    values, places = distinct(source.values)
    found, todo = Cast(np.full(len(values), np.nan)), np.arange(len(values))
    if rule.column.type == "number" and is_text(values):
        if not rule.notation.thousands:  # the column's own numbers count for more than the file's
            rule = replace(rule, notation=shown_by([values], rule.notation))
        numbers = plain_numbers(values, rule.notation)
        todo = np.flatnonzero(~np.isfinite(numbers))
        found = _converted(numbers, rule)
    errors: dict[str, tuple[BadValueError, list[int]]] = {}
    budget = _MOST_FAULTS
    for place, value in zip(todo.tolist(), values.take(from_numpy(todo)).to_pylist(), strict=True):
        try:
            _put(found, place, *rule.read(value))
        except BadValueError as bad:
            found.cells[place] = np.nan
            errors.setdefault(bad.cause, (bad, []))[1].append(place)
            if not (budget := budget - 1):
                errors[bad.cause][1].extend(todo[todo > place].tolist())
                break
    faults = [
        Faults(bad, np.isin(places, where), [_labelled(values[place].as_py(), rule) for place in where[:9]])
        for bad, where in errors.values()
    ]
    worded = None if found.places is None else found.places.take(places)
    return Cast(found.cells.take(places), worded, found.texts, faults)


def are_strays(column: Column, unknown: Mask, known: Mask) -> bool:
    """A study may pass over a few unlisted levels or items, but not a column that is coded in another way."""
    few = unknown.sum() <= max(STRAY_SHARE * (unknown | known).sum(), 3 if known.any() else 1)
    return column.out_of_range != "error" and bool(few)


def _put(found: Cast, where: "int | Integers", cell: float, text: str | None) -> None:
    found.cells[where] = cell
    if text is not None:
        if found.places is None:
            found.places = np.full(len(found.cells), -1, np.int32)
        found.places[where] = len(found.texts)
        found.texts.append(text)


def _keep_words(source: Field, found: Cast, rows: Mask) -> None:
    where = np.flatnonzero(rows)
    values, places = distinct(source.values.take(from_numpy(where)))
    if found.places is None:
        found.places = np.full(len(found.cells), -1, np.int32)
    found.places[where] = places + len(found.texts)
    for value in values.to_pylist():
        label = source.labels.get(key_of(value), "")
        # Where the export holds the words, the file's "label" for them is their code.
        text = label if isinstance(key_of(label), str) and label else as_text(value) or ""
        found.texts.append(text.strip()[: limits.NAME_CHARS])


def _beyond_limits(source: Field, found: Cast, name: str) -> Finding | None:
    if found.places is None or not (rows := found.worded & ~np.isnan(found.cells)).any():
        return None
    texts: list[object] = [found.texts[place] for place in np.unique(found.places[rows])[:9]]
    first = found.cells[found.places == found.places[rows].min()][0]
    cause = _cause(texts, f"lies beyond a detection limit, and counts as {shown(first)}")
    remedy = f"For another number, give codes = {{ ... }} under {table_name(name)} in the mapping file."
    return source.finding(rows, cause, remedy)


def _check_range(source: Field, cells: Floats, rule: Rule, name: str, report: Report) -> None:
    if not len(outside := np.flatnonzero(rule.outside(cells))):
        return
    values = pc.unique(source.values.take(from_numpy(outside[:SAMPLE]))).to_pylist()
    cause = _cause(values, rule.range_cause)
    if (rule.factor, rule.offset) != (1, 0):
        cause += f" once converted ({shown(cells[outside[0]])})"
    advice, setting = range_advice(cells, outside, rule, name), rule.column.out_of_range
    # Extreme patients are few. Many values outside mean another unit, a code, or a range that does not fit.
    many = len(outside) > max(STRAY_SHARE * np.count_nonzero(cells == cells), 3)
    if setting == "error" or (setting == "keep" and many) or np.isinf(cells[outside]).any():
        keep = ' or set out_of_range = "keep"' if setting == "error" else ""
        remedy = f"Correct the export, or have the study widen the range{keep}."
        report.problems.append(source.finding(outside, cause, advice or remedy))
        cells[outside] = np.nan
    else:
        remedy = (
            f"It is kept as it is, and counts as the end of the range in matching and estimates. {advice}"
        )
        report.warnings.append(source.finding(outside, cause, remedy.strip()))


def _lists(name: str) -> tuple[str, str]:
    return (
        "the values look like lists of choices, such as 5,7 for 5 and 7",
        f"Have the study give each choice a boolean column, such as {name}___5. "
        'If they are decimals, put decimal = "," in the mapping file.',
    )


def _all_plain(values: Values, rule: Rule) -> Floats | None:
    """The column as numbers, if it holds nothing else."""
    if is_text(values):
        if rule.notation.decimal != ".":
            return None
    elif not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        return None
    with suppress(pa.ArrowInvalid):
        if is_text(values):
            values[:SAMPLE].cast(pa.float64())  # failing is slow, so fail early
        numbers = to_floats(values)
        return None if np.isinf(numbers).any() else numbers
    return None


def _converted(numbers: Floats, rule: Rule) -> Cast:
    if not rule.special_numbers and (rule.factor, rule.offset) == (1, 0):
        return Cast(numbers)
    special = np.flatnonzero(np.isin(numbers, rule.special_numbers))
    codes, places = np.unique(numbers[special], return_inverse=True)
    if (rule.factor, rule.offset) != (1, 0):
        with np.errstate(over="ignore"):
            numbers = numbers * rule.factor + rule.offset
    found = Cast(numbers)
    for place, code in enumerate(codes.tolist()):
        _put(found, special[places == place], *rule.read(code))
    return found


def _labelled(value: object, rule: Rule) -> object:
    return f"{shown(value)} = {rule.labels[value]}" if value in rule.labels else value  # type: ignore[index]


def _cause(values: list[object], cause: str) -> str:
    others = f" (also {listed(values[1:8])}{', ...' * (len(values) > 8)})" if len(values) > 1 else ""
    return f"{shown(values[0])}{others} {cause}"


def _remedy(fault: str, name: str) -> str:
    if fault == "ambiguous":
        return 'Give the decimal mark in the mapping file: decimal = "." or decimal = ",".'
    example = "what it means with codes = { ... }"
    return (
        f"Correct the export, or under {table_name(name)} in the mapping file say {example} "
        "or list it in missing = [...]."
    )
