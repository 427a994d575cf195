"""Notices values that are allowed but probably wrong: another unit, or a code for missing."""

import re

import numpy as np

from platform_node.maths.cells import Floats, Integers
from platform_node.records.mapping import table_name
from platform_node.records.report import Finding
from platform_node.records.spelling import shown, text_key
from platform_node.records.table import Field
from platform_node.records.values import Rule

_SAMPLE = 10_000
USUAL_CODE = re.compile(r"0|-[1-9]|-?(?:9+[6-9]|7{2,}|8{2,})(?:\.9+)?|-?9\.9+")
_NO_ANSWER = re.compile(
    r"refus|declin|unknown|missing|n[o']t know"
    r"|not (?:asked|answered|applicable|stated|done)|no (?:answer|data)"
)

# Words in a column's name, label or unit; then the other unit, and the factor and offset that convert it.
_CONVERSIONS = (
    (r"chol|ldl|hdl", "mmol/L", 38.67, 0),
    (r"chol|ldl|hdl", "mg/dL", 0.02586, 0),
    (r"gluc|sugar", "mmol/L", 18.016, 0),
    (r"gluc|sugar", "mg/dL", 0.0555, 0),
    (r"trig", "mmol/L", 88.57, 0),
    (r"trig", "mg/dL", 0.01129, 0),
    (r"creat", "mg/dL", 88.42, 0),
    (r"creat", "umol/L", 0.01131, 0),
    (r"height|length|\bcm\b", "metres", 100, 0),
    (r"height|length|\bcm\b", "inches", 2.54, 0),
    (r"height|length|\bm\b", "cm", 0.01, 0),
    (r"weight|\bkg\b", "pounds", 0.4536, 0),
    (r"weight|\bkg\b", "grams", 0.001, 0),
    (r"weight|\blbs?\b", "kg", 2.2046, 0),
    (r"\bage\b|years", "days", 0.002738, 0),
    (r"\bage\b|years", "months", 0.08333, 0),
    (r"\bage\b|days", "years", 365.25, 0),
    (r"temp", "Fahrenheit", 0.5556, -17.78),
    (r"temp", "Celsius", 1.8, 32),
    (r"%|percent", "fractions", 100, 0),
    (r"mmhg|pressure", "kPa", 7.5, 0),
)


def range_advice(cells: Floats, outside: Integers, rule: Rule, name: str) -> str:
    """What probably put these cells out of range, if that can be told."""
    values, counts = np.unique(cells[outside], return_counts=True)
    codes = [
        code for code in (_as_exported(value, rule) for value in values[:5]) if USUAL_CODE.fullmatch(code)
    ]
    if len(codes) == len(values):
        return _code_advice(codes, name)
    seen = _sample(cells)
    if len(values) > 1 and len(seen) and np.mean(rule.outside(seen)) > 0.15:
        advice = _unit_advice(seen, rule, name)
        if advice or np.mean(rule.outside(seen)) > 0.5:
            return advice or _unit_remedy("another unit", "factor = ...", name)
    commonest = _as_exported(values[counts.argmax()], rule)
    if USUAL_CODE.fullmatch(commonest) and counts.max() > len(outside) / 2:
        return _code_advice([commonest], name) + " Correct the others in the export."
    return ""


def suspicions(field: Field, cells: Floats, rule: Rule, name: str) -> list[Finding]:
    """Warnings about the cells of a number that are in range."""
    seen = _sample(cells)
    if not rule.column.range or not len(seen := seen[~np.asarray(rule.outside(seen))]):
        return []
    found = []
    if rule.column.whole and rule.factor == 1 and (seen != np.floor(seen)).any():
        rows = np.flatnonzero(cells > np.floor(cells))
        cause = f"{shown(cells[rows[0]])} is not a whole number, as the study expects"
        found.append(field.finding(rows, cause, "It is kept as it is."))
    for code, label in field.labels.items():
        if isinstance(code, float) and _NO_ANSWER.search(text_key(label)):
            cell = code * rule.factor + rule.offset
            if (rows := cells == cell).any():
                cause = f"{shown(code)} is read as a number, but the file labels it {shown(label)}"
                found.append(field.finding(rows, cause, _code_advice([shown(code)], name)))
                seen = seen[seen != cell]
    for code in likely_codes(seen, rule):
        spelt = _as_exported(code, rule)
        cause = f"{spelt} is common, and far from the other values"
        found.append(field.finding(cells == code, cause, _code_advice([spelt], name)))
        seen = seen[seen != code]
    low, high = rule.column.range
    bottom = low + (high - low) / 25
    # Counting is far quicker than a quantile, and clears nearly every column.
    if len(seen) >= 10 and rule.column.scale == "linear" and np.count_nonzero(seen < bottom) > len(seen) / 2:
        least, middle, most = np.quantile(seen, [0.02, 0.5, 0.98])
        # Counts and many laboratory values crowd the low end too, but they start from zero or spread widely.
        if most < bottom and 0 < most < 6 * least:
            cause = f"the values, around {middle:.3g}, fill only the bottom of the range {low:g} to {high:g}"
            advice = _unit_advice(seen, rule, name) or _unit_remedy("another unit", "factor = ...", name)
            found.append(Finding(cause, advice, field.heading, len(seen)))
    return found


def likely_codes(seen: Floats, rule: Rule | None = None) -> list[float]:
    """Repeated values such as 0, -9 or 999 that stand well apart from a measurement's other values."""
    values, counts = np.unique(seen, return_counts=True)
    usual = [
        place
        for place in sorted({*range(len(values))[:3], *range(len(values))[-3:]})
        if counts[place] >= 2 and USUAL_CODE.fullmatch(_as_exported(float(values[place]), rule))
    ]
    if not usual:
        return []
    if len(values) == 1:
        column = rule.column if rule else None
        # A column that is all zeros is suspect only if it is a measurement with room for much more.
        wide = column is not None and column.range is not None and column.range[1] - column.range[0] >= 50
        return [float(values[0])] if usual and wide and len(seen) >= 10 else []
    rest = seen[~np.isin(seen, values[usual])]
    if len(values) - len(usual) < 5:
        return []
    low, first, third, high = np.quantile(rest, [0.01, 0.25, 0.75, 0.99])
    margin = max(third - first, 1.5 * np.median(np.diff(np.unique(rest))))
    apart = (values[usual] < low - margin) | (values[usual] > high + 2 * margin)
    apart |= (values[usual] < 0) & (rest.min() >= 0) & (counts[usual] > len(seen) / 100)
    return [float(value) for value in values[usual][apart]]


def _sample(cells: Floats) -> Floats:
    step = len(cells) // _SAMPLE + 1
    some = np.ascontiguousarray(cells[::step])
    seen: Floats = some.compress(np.isfinite(some))
    return seen


def _as_exported(cell: float, rule: Rule | None) -> str:
    return shown(round((float(cell) - rule.offset) / rule.factor, 9) + 0.0 if rule else float(cell))


def _code_advice(codes: list[str], name: str) -> str:
    return (
        f"This is likely a code for missing: if so, put missing = [{', '.join(codes)}] "
        f"under {table_name(name)} in the mapping file."
    )


def _unit_advice(seen: Floats, rule: Rule, name: str) -> str:
    if (rule.factor, rule.offset) != (1, 0):
        return f"The unit is likely wrong: check the factor under {table_name(name)} in the mapping file."
    low, high = rule.column.range or (-np.inf, np.inf)
    words = text_key(f"{name} {rule.column.label} {rule.column.unit}").replace("_", " ")
    for pattern, unit, factor, offset in _CONVERSIONS:
        converted = seen * factor + offset
        fits = np.mean(rule.outside(converted)) < 0.05 and np.median(converted) > low + (high - low) / 20
        if fits and re.search(pattern, words):
            return _unit_remedy(unit, f"factor = {factor}" + f" and offset = {offset}" * bool(offset), name)
    return ""


def _unit_remedy(unit: str, setting: str, name: str) -> str:
    return (
        f"The unit is likely wrong: if the export is in {unit}, put {setting} "
        f"under {table_name(name)} in the mapping file."
    )
