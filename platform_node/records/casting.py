"""Applies a column's rule to a whole column: once for each distinct value, and at once for plain numbers."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kinhash_protocol.study import Column
from platform_node.maths.cells import Floats
from platform_node.records.mapping import table_name
from platform_node.records.notation import plain_numbers, shown_by
from platform_node.records.report import Report
from platform_node.records.spelling import listed, shown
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


def cast(field: Field, rule: Rule, name: str, report: Report) -> Floats:
    """A column's cells. What cannot be read becomes a gap and a problem in the report."""
    rule = replace(rule, labels=field.labels, user_missing=field.user_missing)
    cells = unchecked_cells(field, rule, name, report)
    outside = np.flatnonzero(rule.outside(cells)) if rule.column.range else np.zeros(0, np.intp)
    if len(outside):
        values = pc.unique(field.values.take(from_numpy(outside[:SAMPLE]))).to_pylist()
        cause = _cause(values, rule.range_cause)
        if (rule.factor, rule.offset) != (1, 0):
            cause += f" once converted ({shown(cells[outside[0]])})"
        advice = range_advice(cells, outside, rule, name)
        if rule.column.out_of_range == "error":
            remedy = 'Correct the export, or have the study widen the range or set out_of_range = "missing".'
            report.problems.append(field.finding(outside, cause, advice or remedy))
        else:
            remedy = f"Read as missing, as the study says. {advice}".strip()
            report.warnings.append(field.finding(outside, cause, remedy))
        cells[outside] = np.nan
    report.warnings += suspicions(field, cells, rule, name)
    return cells


def unchecked_cells(field: Field, rule: Rule, name: str, report: Report) -> Floats:
    """As `cast`, without the range."""
    if rule.column.type == "number" and (numbers := _all_plain(field.values, rule)) is not None:
        return _converted(numbers, rule)
    values, places = distinct(field.values)
    cells = np.full(len(values), np.nan)
    todo = np.arange(len(values))
    if rule.column.type == "number" and is_text(values):
        if not rule.notation.thousands:  # the column's own numbers count for more than the file's
            rule = replace(rule, notation=shown_by([values], rule.notation))
        numbers = plain_numbers(values, rule.notation)
        todo = np.flatnonzero(~np.isfinite(numbers))
        cells = _converted(numbers, rule)
    faults: dict[tuple[str, str], list[int]] = {}
    budget = _MOST_FAULTS
    for place, value in zip(todo.tolist(), values.take(from_numpy(todo)).to_pylist(), strict=True):
        try:
            cells[place] = rule.cell(value)
        except BadValueError as bad:
            cells[place] = np.nan
            faults.setdefault((bad.fault, bad.cause), []).append(place)
            budget -= 1
            if not budget:
                faults[bad.fault, bad.cause] += todo[todo > place].tolist()
                break
    for (fault, cause), found in faults.items():
        examples = [_labelled(values[place].as_py(), rule) for place in found[:9]]
        cause = _cause(examples, cause)
        rows, remedy = np.isin(places, found), _remedy(fault, name)
        if (
            fault == "unknown"
            and rule.column.choices
            and are_strays(rule.column, rows, np.isfinite(cells)[places])
        ):
            report.warnings.append(
                field.finding(rows, cause, f"Read as missing, as the study says. {remedy}")
            )
        else:
            report.problems.append(field.finding(rows, cause, remedy))
    return cells.take(places)


def are_strays(column: Column, unknown: Mask, known: Mask) -> bool:
    """A study may pass over a few unlisted levels or items, but not a column that is coded in another way."""
    few = unknown.sum() <= max(STRAY_SHARE * (unknown | known).sum(), 1)
    return column.out_of_range == "missing" and bool(few)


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


def _converted(numbers: Floats, rule: Rule) -> Floats:
    special = np.flatnonzero(np.isin(numbers, rule.special_numbers))
    codes, places = np.unique(numbers[special], return_inverse=True)
    if (rule.factor, rule.offset) != (1, 0):
        with np.errstate(over="ignore"):
            numbers = numbers * rule.factor + rule.offset
    numbers[special] = np.array([rule.cell(code) for code in codes.tolist()])[places]
    return numbers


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
