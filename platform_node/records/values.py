"""The one rule that turns a value into a cell, whether it comes from a file or from a query.

The running node calls this for every newcomer, so it imports nothing heavier than numpy.
"""

import difflib
import math
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from kinhash_protocol.errors import DataError, StudyError
from kinhash_protocol.study import Column, Study
from platform_node.maths.cells import Cells, Floats, SparseCells
from platform_node.records.spelling import (
    ABOVE_LIMIT,
    BELOW_LIMIT,
    BEYOND_NUMBER,
    CURRENCIES,
    GAP_LABELS,
    GAPS,
    INAPPLICABLE,
    NO,
    NO_ANSWER,
    TICKS,
    YES,
    AmbiguousNumberError,
    Key,
    Notation,
    key_of,
    listed,
    number_in,
    shown,
    text_key,
)

Fault = Literal["ambiguous", "unknown", "label"]


class BadValueError(ValueError):
    def __init__(self, fault: Fault, cause: str) -> None:
        super().__init__(cause)
        self.fault, self.cause = fault, cause

    def about(self, column: str, value: object) -> str:
        """The message for a newcomer's value."""
        advice = " Write it with a decimal point and no separator." if self.fault == "ambiguous" else ""
        return f"{column}: {shown(value)} {self.cause}.{advice}"


@dataclass(frozen=True)
class Rule:
    """How one column is read. Everything but `column` describes a site's own export."""

    column: Column
    missing: frozenset[Key] = frozenset()
    codes: Mapping[Key, float] = field(default_factory=dict)  # the site's code -> the cell
    factor: float = 1.0
    offset: float = 0.0
    notation: Notation = field(default_factory=Notation)
    labels: Mapping[Key, str] = field(default_factory=dict)  # value labels that the file carries
    user_missing: frozenset[Key] = frozenset()  # codes that the file itself declares missing

    def cell(self, value: object) -> float:
        """The cell for a value, before the range is checked."""
        return self.read(value)[0]

    def read(self, value: object) -> tuple[float, str | None]:
        """The cell, and the value's text if the cell does not say it all. "Not applicable" has no text."""
        key = self._key(value)
        label = key_of(self.labels[key]) if key in self.labels else None
        spellings = (key,) if label is None else (key, label)
        for spelt in spellings:
            if spelt in self.missing:
                return math.nan, None
            if spelt in self.codes:
                return self.codes[spelt], None
        if (choice := self._by_label(key, label)) is not None:
            return choice, None
        if key in self._gaps or label in self._gaps:
            return math.nan, None
        is_level = bool(self.column.levels) and key in self._choices
        words = spellings[-1] if isinstance(spellings[-1], str) else ""
        if words and not is_level and INAPPLICABLE.fullmatch(words):
            return math.nan, ""
        if words and self.column.range and (cell := self._beyond_limit(words, label is not None)) is not None:
            return cell, str(value).strip() if label is None else self.labels[key]
        unanswered = label is not None and (label in GAP_LABELS or NO_ANSWER.fullmatch(words))
        if key in self.user_missing or (unanswered and not is_level):
            return math.nan, None
        return self._plain(key), None

    def _by_label(self, key: Key, label: Key | None) -> float | None:
        if label is None:
            return None
        if self.column.type == "boolean":
            # Of a code and its label the word counts, whichever of them the export holds: 1 may be "No".
            said = [spelt for spelt in (label, key) if spelt in self._choices]
            word = min(said, key=lambda spelt: isinstance(spelt, float), default=None)
            return self._choices[word] if isinstance(word, str) or word == label else None
        if label not in self._choices:
            return None
        if self._choices.get(key, self._choices[label]) != self._choices[label]:
            raise BadValueError("label", "is one level, and its value label is another")
        return self._choices[label]

    def _plain(self, key: Key) -> float:
        if self.column.type == "number":
            if isinstance(key, float) and math.isfinite(key):
                return key * self.factor + self.offset
        elif isinstance(key, float) and self._renumbered:
            raise BadValueError("unknown", "is not among the mapping file's codes")
        elif key in self._choices:
            return self._choices[key]
        elif isinstance(key, str) and key.removesuffix(".") in self._choices:
            return self._choices[key[:-1]]
        if key in GAPS:
            return math.nan
        raise BadValueError("unknown", f"is not {self._expected}")

    def _beyond_limit(self, words: str, labelled: bool) -> float | None:
        """A number that stands in for a result such as <5 or "undetectable"."""
        low, high = self.column.range or (-math.inf, math.inf)
        if BELOW_LIMIT.fullmatch(words):
            return low if low >= 0 else None  # where values can be negative, the word is unclear
        if ABOVE_LIMIT.fullmatch(words):
            return high
        # A number labelled "over 90" stands for itself.
        found = None if labelled else BEYOND_NUMBER.fullmatch(words)
        if not found or (limit := self._number(found["limit"])) is None:
            return None
        if not math.isfinite(limit := limit * self.factor + self.offset):
            return None
        if bool(found["below"]) == (self.factor > 0):
            # Half the limit, as is usual, where the range starts at zero.
            cell = min(limit, (limit + (max(low, 0) if limit > 0 else low)) / 2)
            return float(math.floor(cell)) if self.column.whole and math.floor(cell) >= low else cell
        cell = max(limit, min(limit + abs(limit) / 10, (limit + high) / 2))
        return float(math.ceil(cell)) if self.column.whole and math.ceil(cell) <= high else cell

    def outside(self, cells: Floats | float) -> "np.typing.NDArray[np.bool_] | bool":
        """Whether cells lie outside the range, by more than a unit conversion's rounding."""
        low, high = self.column.range or (-math.inf, math.inf)
        return (cells < low - abs(low) * 1e-12) | (cells > high + abs(high) * 1e-12)

    @property
    def range_cause(self) -> str:
        low, high = self.column.range or (-math.inf, math.inf)
        return f"is outside the range {shown(low)} to {shown(high)} {self.column.unit}".rstrip()

    @cached_property
    def special_numbers(self) -> list[float]:
        """The numbers that do not stand for themselves. Any other needs only `factor` and `offset`."""
        keys = (*self.missing, *self.codes, *self.labels, *self.user_missing, *self._gaps)
        return [key for key in keys if isinstance(key, float)]

    @property
    def takes_numbers(self) -> bool:
        """Whether a parser may turn numbers into floats, and the usual spellings of a gap into gaps."""
        keys = (*self.codes, *map(key_of, self.column.levels))
        return not self.column.ticked and not any(key in GAPS or str(key).isdigit() for key in keys)

    def _key(self, value: object) -> Key:
        if not isinstance(value, str):
            return key_of(value)
        text = text_key(value)
        if self.column.type != "number":
            key = key_of(value)
            if isinstance(key, float) or key in self._choices or key in self.codes or text.isdigit():
                return key
        for spelt in (text, text.removesuffix(self._unit).rstrip() or text):
            if spelt in self.missing or spelt in self.codes or spelt in self._gaps:
                return spelt
        number = self._number(text)
        return text if number is None else number

    def _number(self, text: str) -> float | None:
        hundredths = self._is_fraction and text.endswith("%")
        bare = text.removesuffix("%" if hundredths else self._unit).rstrip() or text
        if self._unit in CURRENCIES:
            bare = bare.removeprefix(self._unit).lstrip()
        try:
            number = number_in(bare, self.notation)
        except AmbiguousNumberError:
            raise BadValueError("ambiguous", "could hold a decimal mark or a thousands separator") from None
        return float(f"{number / 100:.15g}") if number and hundredths else number

    @cached_property
    def _unconverted(self) -> bool:
        return self.column.type == "number" and (self.factor, self.offset) == (1, 0)

    @cached_property
    def _is_fraction(self) -> bool:
        """Whether 21% is 0.21."""
        plain = text_key(self.column.unit) in ("", "fraction", "proportion", "ratio", "l/l", "1")
        return self._unconverted and plain and max(self.column.range or (0,)) <= 2

    @cached_property
    def _unit(self) -> str:
        """What may follow a number. 21% is 21 where the range cannot be one of fractions."""
        unit = text_key(self.column.unit) or "%"
        return unit if self._unconverted and not unit[0].isdigit() else ""

    @cached_property
    def _choices(self) -> dict[Key, float]:
        if self.column.type == "boolean":
            ticks = YES | TICKS if self.column.ticked else YES
            return dict.fromkeys(NO, 0.0) | dict.fromkeys(ticks, 1.0)  # type: ignore[return-value]
        choices = {key_of(level): float(code) for code, level in enumerate(self.column.levels)}
        if len(choices) < len(self.column.levels):
            raise StudyError(f"Two of the levels {listed(self.column.levels)} are the same. Remove one.")
        # R and Excel rewrite 0/1 and no/yes as FALSE and TRUE.
        for no, yes in ((0.0, 1.0), ("no", "yes")):
            if choices.keys() == {no, yes}:
                return choices | {"false": choices[no], "true": choices[yes]}
        return choices

    @cached_property
    def _gaps(self) -> frozenset[Key]:
        return frozenset(map(key_of, self.column.missing))

    @cached_property
    def _renumbered(self) -> bool:
        # Once a site has its own numbers, one that it did not list cannot be trusted to mean the study's.
        return any(isinstance(key, float) for key in self.codes)

    @property
    def _expected(self) -> str:
        if self.column.levels:
            return f"one of the levels {listed(self.column.levels)}"
        return "a number" if self.column.type == "number" else "yes or no (true/false, y/n, 1/0)"


def closest(name: object, names: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_key = {text_key(other): other for other in names}
    close = difflib.get_close_matches(text_key(name)[:200], by_key, n=1, cutoff=cutoff)
    return by_key[close[0]] if close else None


class _Layout:
    """What is worked out once for each study."""

    def __init__(self, study: Study) -> None:
        self.names = list(study.variables)
        self.id = text_key(study.id)
        # An item named 7 is also found as 7.0, unless that is another item's name.
        self.positions: dict[Key, int] = {key_of(name): place for place, name in enumerate(self.names)}
        if len(self.positions) < len(self.names) or not study.items:
            self.positions = {}
        self.positions |= {text_key(name): place for place, name in enumerate(self.names)}
        self.rules = (
            [Rule(study.items)] * len(self.names) if study.items else [*map(Rule, study.columns.values())]
        )

    def find(self, name: object) -> int | None:
        position = self.positions.get(text_key(name))
        return self.positions.get(key_of(name)) if position is None else position


_layouts: dict[int, _Layout] = {}


def _layout(study: Study) -> _Layout:
    # A study cannot be hashed, and comparing two costs more than reading a record.
    with suppress(KeyError):
        return _layouts[id(study)]
    weakref.finalize(study, _layouts.pop, id(study), None)
    return _layouts.setdefault(id(study), _Layout(study))


def find_column(study: Study, name: object) -> int | None:
    """Where a column or item stands among the cells, if the study has it."""
    return _layout(study).find(name)


def column_position(study: Study, name: object) -> int:
    """Where a column or item stands among the cells. Letter case and stray spaces do not count."""
    position = find_column(study, name)
    if position is None:
        kind, close = "item" if study.items else "column", closest(name, study.variables)
        advice = f"Did you mean {close!r}?" if close else f"It has {listed(list(study.variables), 30)}."
        raise StudyError(f"Study {study.name} has no {kind} {shown(name)}. {advice}")
    return position


def parse_record(study: Study, values: Mapping[str, object]) -> Cells:
    """One row of cells from a newcomer's values. Columns that are not named are gaps."""
    layout = _layout(study)
    cells: dict[int, float] = {}
    problems = []
    for name, value in values.items():
        position = layout.find(name)
        if position is None:
            if text_key(name) == layout.id:
                continue
            position = column_position(study, name)
        try:
            if position in cells:
                raise BadValueError("unknown", "is a second value for this column")
            cells[position] = newcomer_cell(layout.rules[position], value)
        except BadValueError as bad:
            problems.append(bad.about(layout.names[position], value))
    if problems:
        raise DataError("\n".join(problems))
    if study.items:
        items = sorted(item for item, cell in cells.items() if not math.isnan(cell))
        observed = np.array([cells[item] for item in items], np.float64)
        return SparseCells(np.array([0, len(items)]), np.array(items, np.int32), observed, len(layout.names))
    return np.array([[cells.get(position, math.nan) for position in range(len(layout.names))]])


def newcomer_cell(rule: Rule, value: object) -> float:
    cell = rule.cell(value)
    if rule.column.out_of_range == "error" and rule.outside(cell):
        raise BadValueError("unknown", rule.range_cause)
    return cell
