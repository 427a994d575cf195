"""Turns coded, dated facts (FHIR, OMOP) into one row a patient: the latest value of each, in a known unit."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from platform_node.records.mapping import table_name, toml
from platform_node.records.notation import notation_of
from platform_node.records.report import Finding
from platform_node.records.sources.codes import Coding, Vocabulary, code_key, in_words
from platform_node.records.spelling import (
    AmbiguousNumberError,
    as_text,
    key_of,
    listed,
    number_in,
    shown,
    text_key,
)
from platform_node.records.table import SAMPLE, Field, Request, Table, texts

COMPARATOR = re.compile(r"\s*([<>]=?|[\u2264\u2265]|)\s*(.*)", re.DOTALL)


class When(NamedTuple):
    """A moment, or a day, month or year in which it lies."""

    start: float = -math.inf  # seconds since 1970
    length: float = math.inf
    offset: float = 0.0  # of its time zone


class Result(NamedTuple):
    value: object = None
    units: tuple[str, ...] = ()  # the names of a quantity's one unit, the best first; "" if it has none
    codings: tuple[Coding, ...] = ()
    verbatim: bool = False  # the source system's own text, which was not accepted as a number


class Fact(NamedTuple):
    result: Result
    when: When
    recorded: tuple[float, float, str]  # settles a tie without regard to the file's order
    file: str
    row: int


@dataclass
class _Series:
    """Everything seen for one column."""

    name: str
    title: str = ""
    expected: dict[str, float] = field(default_factory=dict)
    seen: bool = False  # its code is in the export, if only in entries that do not count
    facts: dict[str, list[Fact]] = field(default_factory=lambda: defaultdict(list))  # by patient
    systems: dict[str, set[frozenset[str]]] = field(default_factory=lambda: defaultdict(set))  # by code


class Latest:
    """Collects each column's facts, then adds the columns to a table of patients."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.series: dict[str, _Series] = {}
        self.by_code: dict[str, list[_Series]] = defaultdict(list)
        site = request.mapping
        for name, unit in (dict.fromkeys(site.where, "") | dict(request.units)).items():
            own = site.of(name)
            converted = (own.factor, own.offset) != (1, 0)
            expected = own.unit or ({unit: 1.0} if unit and not converted else {})
            series = _Series(name, expected=expected)
            if self.series.setdefault(site.heading(name), series) is series:
                for code in {*map(code_key, own.code or [site.heading(name)])}:
                    self.by_code[code].append(series)

    def wants(self, codes: Sequence[Coding]) -> bool:
        """Whether a column takes these codes. It then exists, even if no value comes of them."""
        for series in (found := [series for coding in codes for series in self._named(coding)]):
            series.seen = True
        return self.request.drafting or bool(found)

    def _named(self, coding: Coding) -> list[_Series]:
        keys = (code_key(f"{coding.system}|{coding.code}"), code_key(coding.code))
        return [series for key in keys for series in self.by_code.get(key, ())]

    def offer(self, codes: Sequence[Coding], title: str = "") -> None:
        """A draft gets a column for every code that comes first in a fact."""
        if self.request.drafting and codes and not self._named(codes[0]):
            name = codes[0].code.removeprefix("/")
            series = self.series.setdefault(name, _Series(name, title or codes[0].label))
            self.by_code[code_key(name)].append(series)

    def columns(self, codes: Sequence[Coding]) -> list[_Series]:
        """The columns that take a fact with these codes."""
        exact = {own.name for c in codes for own in self.by_code.get(code_key(f"{c.system}|{c.code}"), ())}
        for coding in codes:
            systems = frozenset(other.system for other in codes if other.code == coding.code and other.system)
            for series in self.by_code.get(code_key(coding.code), ()):
                if systems and series.name not in exact:
                    series.systems[coding.code].add(systems)
        return list({series.name: series for coding in codes for series in self._named(coding)}.values())

    def fill(self, table: Table, patients: Sequence[str]) -> Table:
        """Add a field for each column that has facts, with a row for each of these patients."""
        known, strangers = set(patients), set()
        for heading, series in self.series.items():
            if not series.facts and not series.seen:
                continue
            strangers |= series.facts.keys() - known
            if known and series.facts and known.isdisjoint(series.facts):
                cause = f"no value is of a listed patient: one is of {shown(min(series.facts))}"
                remedy = "Export the patients and their values together, with the same ids."
                table.problems.append(Finding(cause, remedy, heading))
            table.problems += _mixed_systems(heading, series)
            table.headings.append(heading)
            table.fields.append(_Column(self.request, heading, series, table).field(patients))
        if strangers:
            cause = f"there are values for patients who are not listed, such as {shown(min(strangers))}"
            table.warnings.append(Finding(cause, "They are left out.", count=len(strangers)))
        table.coded = True
        return table


class _Column:
    """One series on its way to being a field."""

    def __init__(self, request: Request, heading: str, series: _Series, table: Table) -> None:
        self.heading, self.series, self.table = heading, series, table
        facts = [fact for own in series.facts.values() for fact in own]
        self.files = " or ".join(sorted({fact.file for fact in facts})[:3])
        self.terms = Vocabulary(request, series.name, (fact.result.codings for fact in facts))
        if request.study and series.name in request.study.columns:
            self.measured = request.study.columns[series.name].type == "number"
        else:
            self.measured = any(_is_number(f.result.value) and not f.result.verbatim for f in facts)
        sample = Field(heading, texts(fact.result.value for fact in facts[:SAMPLE]), np.zeros(0, np.int64))
        self.notation = notation_of(table, [sample], request.mapping.decimal)
        places: dict[tuple[str, ...], list[Fact]] = defaultdict(list)
        for fact in facts:
            result = fact.result
            if (result.units or _is_number(result.value)) and self._counts(result) and not self._term(result):
                places[result.units].append(fact)
        bare = places.pop((), [])
        self.expected = series.expected or (
            {max(places, key=lambda u: len(places[u]))[0]: 1.0} if places else {}
        )
        if bare and set(self.expected.values()) - {1}:  # a count needs no unit, unless there are several
            places["",] += bare
        self.factors = _factors(heading, series, self.expected, places, table.problems)
        self.factors[()] = self.factors.get(("",), 1) if bare else 1

    def field(self, patients: Sequence[str]) -> Field:
        ties: list[int] = []
        facts = [self._latest(self.series.facts.get(patient, []), ties) for patient in patients]
        if ties:
            cause = "a patient has different values with the same latest time"
            remedy = "The one with the more exact date, or else the one recorded last, is used."
            self.table.warnings.append(Finding.at(ties, cause, remedy, self.heading, self.files))
        return Field(
            self.heading,
            texts(fact and self._spelt(fact.result) for fact in facts),
            np.array([fact.row if fact else 0 for fact in facts], np.int64),
            self.files,
            self.series.title,
            next((unit for unit, factor in self.expected.items() if factor == 1), ""),
            labels=self.terms.labels,
            coded=not self.measured and any(fact and fact.result.codings for fact in facts),
        )

    def _counts(self, result: Result) -> bool:
        if result.verbatim and self.measured:  # a number that was not carried over was found to be wrong
            return not re.match(r"\s*[-+]?[.,]?\d", str(result.value))
        absent = result.value is None and all(coding.is_absence for coding in result.codings)
        return not absent or self.terms.named(result.codings) is not None

    def _latest(self, facts: list[Fact], ties: list[int]) -> Fact | None:
        if len(facts := [fact for fact in facts if self._counts(fact.result)]) < 2:
            return facts[0] if facts else None
        # A date with no time has no zone either, so it can be compared only with what the local clock said.
        last = max(facts, key=lambda fact: (fact.when.length == 0, fact.when.start, fact.recorded))
        rivals = [fact for fact in facts if fact.when.length or fact.when.start == last.when.start]
        local = {
            fact.when: fact.when.start + (0 if fact.when.length else last.when.offset) for fact in rivals
        }
        last = max(rivals, key=lambda fact: (local[fact.when], -fact.when.length, fact.recorded))
        start = local[last.when]
        for fact in rivals:
            overlaps = fact.when.start == last.when.start or not fact.when.start + fact.when.length <= start
            if overlaps and fact is not last and fact.result != last.result:
                ties.append(fact.row)
                break
        return last

    def _term(self, result: Result) -> str | None:
        """Of a result that is both a number and a code, a column of numbers takes the number."""
        if not result.codings or (self.measured and result.value is not None):
            return None
        return self.terms.named(result.codings)

    def _spelt(self, result: Result) -> object:
        if term := self._term(result):
            return term
        if result.value is None:
            first = next(coding for coding in result.codings if not coding.is_absence)
            return in_words(first) if self.measured else self.terms.code(first)
        factor = self.factors.get(result.units, 1)
        if factor == 1 or key_of(result.value) in self.terms.mapped:  # codes are given as exported
            return result.value
        sign, text = COMPARATOR.findall(as_text(result.value) or "")[0]
        with suppress(AmbiguousNumberError):
            if (number := number_in(text_key(text), self.notation)) is not None:
                return f"{sign}{as_text(float(f'{number * factor:.15g}'))}"
        return f"{result.value} (times {factor:g})" if re.search(r"\d", text) else result.value


def _is_number(value: object) -> bool:
    """Also a bound, such as <5."""
    if isinstance(value, str):
        return bool(re.match(r"[<>=\u2264\u2265\s]*[-+]?[.,]?\d[-+\d.,eE\s]*$", value))
    return isinstance(value, int | float) and not isinstance(value, bool)


def _unit_key(unit: str) -> str:
    return re.sub(r"[\s\[\]^*]", "", text_key(unit)).replace("\u03bc", "u").replace("\u00b2", "2")


def _factors(
    heading: str,
    series: _Series,
    expected: dict[str, float],
    places: dict[tuple[str, ...], list[Fact]],
    problems: list[Finding],
) -> dict[tuple[str, ...], float]:
    """The factor for each unit that was seen."""
    by_key, factors = {_unit_key(unit): factor for unit, factor in expected.items()}, {}
    for units, facts in places.items():
        exact = [expected[unit] for unit in units if unit in expected]  # mU/L is not MU/L, if both are listed
        if known := exact or [by_key[key] for key in map(_unit_key, units) if key in by_key]:
            factors[units] = known[0]
            continue
        found = f"the unit is {shown(units[0])}" if units[0] else "there is no unit"
        both = ", ".join(f"{toml(unit)} = {factor:g}" for unit, factor in expected.items())
        remedy = (
            f"Under {table_name(series.name)} in the mapping file, give the factor that converts each unit: "
            f"unit = {{ {both}, {toml(units[0])} = ... }}."
        )
        cause = f"{found}, where {listed([*expected])} is expected"
        problems.append(Finding.at(sorted(f.row for f in facts), cause, remedy, heading, facts[0].file))
    return factors


def _mixed_systems(heading: str, series: _Series) -> list[Finding]:
    """Two questionnaires can each have a question 1, and two code systems a code 123."""
    return [
        Finding(
            f"the code {shown(code)} is used by {listed(systems := sorted(frozenset.union(*found)))}",
            f'Under {table_name(series.name)} in the mapping file, say which: code = "{systems[-1]}|{code}".',
            heading,
        )
        for code, found in series.systems.items()
        if not frozenset.intersection(*found)
    ]


def age_in_years(born: str, until: str) -> int:
    """Whole years between two ISO dates. One with no month or day counts from the middle of its span."""
    first, last = (day + {4: "-07-01", 7: "-15"}.get(len(day), "") for day in (born, until))
    years = int(last[:4]) - int(first[:4]) - (last[5:10] < first[5:10])
    return 0 if until.startswith(born) or born.startswith(until) else years
