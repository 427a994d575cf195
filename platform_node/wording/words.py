"""Names, numbers and lists, as a sentence has them."""

import math
from collections.abc import Sequence

from kinhash_protocol.study import Column, Condition, Interval, Study
from platform_node.maths.features import scores


def figure(value: float | str) -> str:
    """A setting or a count as it would be typed."""
    return value if isinstance(value, str) else f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def series(names: Sequence[object], most: int = 12) -> str:
    """As in a sentence: a, b and c."""
    words = [str(name) for name in names[:most]] + [f"{len(names) - most:,} more"] * (len(names) > most)
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def title(study: Study, name: str) -> str:
    """A column's label, or else its name. A referral can hold a column that an amendment has dropped."""
    if study.items:
        return f"{_spoken(study.items.item)} {name}"
    return (name in study.columns and study.columns[name].label.strip()) or _spoken(name)


def recorded(column: Column | None, value: bool | float | str | None) -> str:
    """One patient's value, with every digit that it has. A gap is empty."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    digits = str(value) if isinstance(value, int) else f"{value:.15g}"  # a level can be a long code
    return f"{digits} {column.unit if column else ''}".strip()


def rounded(value: float) -> str:
    """An estimate, to three digits: more would claim too much."""
    digits = math.floor(math.log10(abs(value) or 1))
    return f"{value:z,.{max(2 - digits, 0)}f}" if -5 < digits < 12 else f"{value:.3g}"


def share(value: float) -> str:
    """An estimate is never quite 0% or 100%."""
    return "<1%" if value < 0.005 else ">99%" if value >= 0.995 else f"{value:.0%}"


def mean(column: Column, value: float) -> str:
    """An average of a column: a number in its unit, a share, or the nearest of an ordinal's words."""
    if column.type in ("boolean", "category"):
        return share(value)
    if is_ranked(column):
        return str(column.levels[int(abs(scores(column) - value).argmin())])
    return f"{rounded(value)} {column.unit}".strip()


def is_ranked(column: Column) -> bool:
    """An ordinal whose mean is a rank, since its levels are not their own scores."""
    return column.type == "ordinal" and tuple(scores(column)) != column.levels


def condition(wanted: Condition) -> str:
    if not isinstance(wanted, Interval):
        return " or ".join(recorded(None, level) for level in wanted)
    ends = {"at least": wanted.min, "at most": wanted.max}
    return " and ".join(f"{words} {end:.10g}" for words, end in ends.items() if end is not None)


def conditions(study: Study, column: Column) -> str:
    """When a column applies."""
    return " and ".join(
        f"{title(study, name)} is {condition(each)}" for name, each in column.applies_if.items()
    )


def _spoken(name: str) -> str:
    text = name.replace("_", " ")
    return text.capitalize() if text.islower() else text


FILTERS = {"figure": figure, "series": series}
