"""Turns coded, dated facts (FHIR, OMOP) into one row a patient: the latest value of each, in a known unit."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from platform_node.records.mapping import table_name, toml
from platform_node.records.report import Finding
from platform_node.records.spelling import Key, key_of, listed, shown, text_key
from platform_node.records.table import Field, Request, Table, texts


class Fact(NamedTuple):
    patient: str
    when: tuple[float, float, str]  # the time, then whatever settles a tie without regard to the file's order
    value: object
    label: str  # of a coded value
    units: tuple[str, ...]  # the names of its one unit, the best first
    file: str
    row: int


@dataclass
class _Series:
    """Everything seen for one column."""

    name: str
    title: str = ""
    expected: dict[str, float] = field(default_factory=dict)
    latest: dict[str, Fact] = field(default_factory=dict)
    rivals: dict[str, Fact] = field(default_factory=dict)  # another value of the same time
    units: dict[tuple[str, ...], list[tuple[str, int]]] = field(default_factory=lambda: defaultdict(list))
    systems: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))


def _unit_key(unit: str) -> str:
    return re.sub(r"[\s\[\]^]", "", text_key(unit)).replace("\u03bc", "u").replace("\u00b2", "2")


def code_key(code: object) -> str:
    """A linkId is often written with a slash in front."""
    system, bar, own = text_key(code).rpartition("|")
    return system + bar + own.removeprefix("/")


class Latest:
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

    def wanting(self, codes: Sequence[tuple[str, str]], title: str = "") -> list[_Series]:
        """The columns that take a fact with these (system, code) names."""
        found = {}
        if self.request.everything and codes and (first := code_key(codes[0][1])) not in self.by_code:
            name = codes[0][1].removeprefix("/")
            self.by_code[first].append(self.series.setdefault(name, _Series(name, title)))
        for system, code in codes:
            for series in self.by_code.get(code_key(f"{system}|{code}"), ()):
                found[series.name] = series
            for series in self.by_code.get(code_key(code), ()):
                if system and series.name not in found:
                    series.systems[code].add(system)
                found[series.name] = series
        return list(found.values())

    def add(self, columns: list[_Series], fact: Fact) -> None:
        for series in columns:
            if fact.units:
                series.units[fact.units].append((fact.file, fact.row))
            held = series.latest.setdefault(fact.patient, fact)
            if fact.when[0] == held.when[0] and key_of(fact.value) != key_of(held.value):
                series.rivals[fact.patient] = fact
            if fact.when > held.when:
                series.latest[fact.patient] = fact

    def fill(self, table: Table, patients: Sequence[str]) -> Table:
        """Add a field for each column that has facts, with a row for each of these patients."""
        known, strangers = set(patients), set()
        for heading, series in self.series.items():
            if not series.latest:
                continue
            strangers |= series.latest.keys() - known
            if known and known.isdisjoint(series.latest):
                cause = f"no value is of a listed patient: one is of {shown(min(series.latest))}"
                remedy = "Export the patients and their values together, with the same ids."
                table.problems.append(Finding(cause, remedy, heading))
            table.problems += _mixed_systems(heading, series)
            expected = series.expected or _commonest_unit(series)
            factors = _factors(heading, series, expected, table.problems)
            facts = [series.latest.get(patient) for patient in patients]
            labels: dict[Key, str] = {key_of(f.value): f.label for f in facts if f and f.label}
            values = [fact and _scaled(fact.value, factors.get(fact.units, 1)) for fact in facts]
            rows = np.array([fact.row if fact else 0 for fact in facts], np.int64)
            files = " or ".join(sorted({fact.file for fact in series.latest.values()})[:3])
            unit = next((unit for unit, factor in expected.items() if factor == 1), "")
            table.headings.append(heading)
            table.fields.append(Field(heading, texts(values), rows, files, series.title, unit, labels=labels))
            ties = [f.row for who, f in series.rivals.items() if f.when[0] == series.latest[who].when[0]]
            if ties:
                cause = "a patient has different values with the same latest time"
                table.warnings.append(
                    Finding.at(ties, cause, "The one recorded last is used.", heading, files)
                )
        if strangers:
            cause = f"there are values for patients who are not listed, such as {shown(min(strangers))}"
            table.warnings.append(Finding(cause, "They are left out.", count=len(strangers)))
        table.coded = True
        return table


def _scaled(value: object, factor: float) -> object:
    number = key_of(value) if factor != 1 else None
    if isinstance(number, str):  # such as <5, which means nothing without its unit
        return f"{value} (times {factor:g})"
    return value if number is None else number * factor


def _commonest_unit(series: _Series) -> dict[str, float]:
    return {max(series.units, key=lambda units: len(series.units[units]))[0]: 1.0} if series.units else {}


def _factors(
    heading: str, series: _Series, expected: dict[str, float], problems: list[Finding]
) -> dict[tuple[str, ...], float]:
    """The factor for each unit that was seen."""
    by_key, factors = {_unit_key(unit): factor for unit, factor in expected.items()}, {}
    for units, places in series.units.items():
        if known := [by_key[key] for key in map(_unit_key, units) if key in by_key]:
            factors[units] = known[0]
            continue
        found = f"the unit is {shown(units[0])}" if units[0] else "there is no unit"
        both = ", ".join(f"{toml(unit)} = {factor:g}" for unit, factor in expected.items())
        remedy = (
            f"Under {table_name(series.name)} in the mapping file, give the factor that converts each unit: "
            f"unit = {{ {both}, {toml(units[0])} = ... }}."
        )
        cause = f"{found}, where {listed([*expected])} is expected"
        problems.append(Finding.at([row for _, row in places], cause, remedy, heading, places[0][0]))
    return factors


def _mixed_systems(heading: str, series: _Series) -> list[Finding]:
    """Two questionnaires can each have a question 1, and two code systems a code 123."""
    return [
        Finding(
            f"the code {shown(code)} is used by {listed(sorted(systems))}",
            f"Under {table_name(series.name)} in the mapping file, say which: "
            f'code = "{max(systems)}|{code}".',
            heading,
        )
        for code, systems in series.systems.items()
        if len(systems) > 1
    ]


def age_in_years(born: str, until: str) -> int:
    """Whole years between two ISO dates. A birth with no month or day counts from the middle of its span."""
    born += {4: "-07-01", 7: "-15"}.get(len(born), "")
    return int(until[:4]) - int(born[:4]) - (until[5:10] < born[5:10])
