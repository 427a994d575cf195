"""OMOP CDM tables in a folder: PERSON, with MEASUREMENT, OBSERVATION, DEATH and CONCEPT where they are there.

A standard field counts for more than its source field, since the ETL may have converted or rejected a value.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from kinhash_protocol.errors import DataError
from platform_node.records.dates import DAY, order_of, time_of_day, times_of
from platform_node.records.ids import id_texts
from platform_node.records.mapping import SiteMap, table_name
from platform_node.records.report import Finding
from platform_node.records.sources.codes import Coding
from platform_node.records.sources.latest import COMPARATOR, Fact, Latest, Result, When, age_in_years
from platform_node.records.spelling import GAP_LABELS, as_text, key_of, listed, shown, text_key
from platform_node.records.table import Field, Request, Table, distinct, texts

_GENDERS = {"8507": "male", "8532": "female", "8521": "other", "8551": "unknown"}
_OPERATORS = {"4171756": "<", "4171754": "<=", "4172703": "", "4172704": ">", "4171755": ">="}
# Common concepts, for a folder with no CONCEPT table. A unit may have several spellings.
_ANSWERS = {"9189": "Negative", "9190": "Not detected", "9191": "Positive", "4188539": "Yes", "4188540": "No"}
_UNITS = {
    "8482": "pH", "8504": "g", "8505": "h", "8511": "wk", "8512": "d", "8519": "L", "8541": "/min",
    "8550": "min", "8554": "%", "8555": "s", "8564": "pg", "8582": "cm", "8583": "fL", "8587": "mL",
    "8588": "mm", "8636": "g/L", "8645": "U/L", "8713": "g/dL", "8723": "mg/g", "8725": "ng/L",
    "8734": "10*12/L", "8739": "[lb_us] [lb_av] lb", "8748": "ug/L", "8749": "umol/L", "8751": "mg/L",
    "8753": "mmol/L", "8799": "{copies}/mL", "8815": "10*6/uL", "8837": "ug/dL", "8840": "mg/dL",
    "8842": "ng/mL", "8845": "pg/mL", "8848": "10*3/uL", "8876": "mm[Hg]", "8923": "[IU]/L",
    "8985": "[IU]/mL", "9289": "[degF] \u00b0F", "9330": "[in_us] [in_i] in", "9444": "10*9/L", "9529": "kg",
    "9531": "kg/m2", "9546": "m", "9557": "meq/L", "9579": "mmol/mol", "586323": "Cel \u00b0C",
}  # fmt: skip
_BIRTH = ("year_of_birth", "month_of_birth", "day_of_birth")
_RESULT = (
    "value_as_number",
    "operator_concept_id",
    "value_as_concept_id",
    "value_as_string",
    "value_source_value",
    "unit_concept_id",
    "unit_source_value",
)


def read_omop(files: list[Path], request: Request, open_table: Callable[[Path, Request], Table]) -> Table:
    return _Export(files, request, open_table).table()


class _Export:
    def __init__(
        self, files: list[Path], request: Request, open_table: Callable[[Path, Request], Table]
    ) -> None:
        self.files, self.request, self.open_table = files, request, open_table
        self.site, self.plain = request.mapping, SiteMap(encoding=request.mapping.encoding)
        self.latest = Latest(request)
        self.problems: list[Finding] = []

    def table(self) -> Table:
        if len(self._paths("person")) != 1:
            raise DataError("the folder has more than one PERSON file. Keep one.")
        headings = ("gender_concept_id", *_BIRTH, self.site.id or "person_id", *self.request.headings)
        people = next(self._tables("person", *headings))
        ids = id_texts(people.named("person_id")[0]).to_pylist()
        table = self._people(people, ids)
        found = [
            (kind, self._wanted(kind, facts))
            for kind in ("measurement", "observation")
            for facts in self._tables(
                kind,
                *_codes(kind),
                *(f"{kind}_{end}" for end in ("id", "date", "datetime", "time")),
                *_RESULT,
            )
        ]
        names = self._concept_names(found)
        for kind, facts in found:
            self._add(kind, facts, names)
        table.problems = self.problems
        return self.latest.fill(table, ids)

    def _paths(self, name: str) -> list[Path]:
        """A large table may come in parts, such as measurement_001.csv."""
        return [
            path for path in self.files if re.match(rf"{name}([-_ ]?(part[-_]?)?\d+)?\.", path.name.lower())
        ]

    def _tables(self, name: str, *headings: str) -> Iterator[Table]:
        for path in self._paths(name):
            table = self.open_table(path, Request("person_id", headings, self.plain))
            if not table.named("person_id"):
                raise DataError(f"{path.name} has no column person_id. Export the table with its header.")
            self.problems += [replace(problem, file=path.name) for problem in table.problems]
            yield replace(table, fields=[replace(field, file=path.name) for field in table.fields])

    def _people(self, people: Table, ids: list[str]) -> Table:
        """PERSON's own columns, with `gender`, `age` and `deceased` worked out."""
        person, deaths, today = people.named("person_id")[0], self._deaths(), date.today().isoformat()
        births = zip(ids, *(_column(people, part) for part in _BIRTH), strict=True)
        made = {
            "gender": texts(_GENDERS.get(own, own) for own in _column(people, "gender_concept_id")),
            "age": texts(_age(deaths.get(own, today), *born) for own, *born in births),
        }
        if self._paths("death"):
            made["deceased"] = texts(own in deaths for own in ids)
        if not self.site.id:
            made[self.request.id] = person.values
        fields = [Field(name, values, person.rows, person.file) for name, values in made.items()]
        for field in people.fields:
            if text_key(field.heading).endswith("_concept_id"):
                field = replace(field, values=texts(_column(people, field.heading)), coded=True)
            if text_key(field.heading) not in map(text_key, made):
                fields.append(field)
        coded = {text_key(name) for name, own in self.site.columns.items() if own.code}
        fields = [field for field in fields if text_key(field.heading) not in coded]
        return Table([*made, *people.headings], fields, delimiter=people.delimiter)

    def _deaths(self) -> dict[str, str | None]:
        """The day of each death, if it is known."""
        deaths: dict[str, str | None] = {}
        aged = self.request.wants("age") and not self.site.of("age").code
        for table in self._tables("death", "death_date", "death_datetime"):
            times = times_of(_dates(table, "death"), self.site.date_format, self.problems if aged else [])
            epoch, patients = (
                datetime.fromtimestamp(0, UTC),
                id_texts(table.named("person_id")[0]).to_pylist(),
            )
            for patient, time in zip(patients, times.tolist(), strict=True):
                deaths[patient] = None if math.isnan(time) else (epoch + timedelta(seconds=time)).isoformat()
        return deaths

    def _wanted(self, kind: str, facts: Table) -> Table:
        if not any(map(facts.named, _codes(kind))) or not (
            facts.named(f"{kind}_date") or facts.named(f"{kind}_datetime")
        ):
            file = facts.fields[0].file
            raise DataError(
                f"{file} needs the columns {kind}_concept_id and {kind}_date. Export the whole table."
            )
        wanted = np.full(len(facts.fields[0].rows), self.request.drafting)
        for field in (field for heading in _codes(kind) for field in facts.named(heading)):
            wanted |= field.among(code.rpartition("|")[2] for code in self.latest.by_code)
        return facts.take(np.flatnonzero(wanted))

    def _concept_names(self, found: list[tuple[str, Table]]) -> dict[str, str]:
        """The names of coded results and a draft's columns, and the symbols of units."""
        used: set[str | None] = set()
        for kind, facts in found:
            used.update(_column(facts, "value_as_concept_id"), _column(facts, "unit_concept_id"))
            used.update(_column(facts, f"{kind}_concept_id") if self.request.drafting else ())
        used -= {None, *_UNITS, *_ANSWERS}
        names, headings = dict(_ANSWERS), ("concept_id", "concept_name", "concept_code", "vocabulary_id")
        for path in self._paths("concept") if used else ():  # a whole vocabulary takes seconds to read
            with suppress(DataError, IndexError):  # without names, a concept is still known by its id
                concepts = self.open_table(path, Request(headings[0], headings, self.plain))
                concepts = concepts.take(np.flatnonzero(concepts.named("concept_id")[0].among(used)))
                for own, name, code, source in zip(
                    *(_column(concepts, part) for part in headings), strict=True
                ):
                    names[own] = (code if source == "UCUM" else name) or ""
        return names

    def _add(self, kind: str, facts: Table, names: dict[str, str]) -> None:
        @cache
        def columns(concept: str | None, source: str | None) -> list[Any]:
            codes = _codings(kind, concept, source)
            self.latest.offer(codes, names.get(concept or "") or source or "")
            return self.latest.columns(codes)

        wants = cache(lambda *codes: self.latest.wants(_codings(kind, *codes)))
        result_of = cache(lambda *cells: _result(names, *cells))
        first, concepts = facts.named("person_id")[0], defaultdict(set)
        parts = [_column(facts, heading) for heading in (f"{kind}_id", *_codes(kind), *_RESULT)]
        for patient, row, (when, exact), serial, concept, source, *cells in zip(
            id_texts(first).to_pylist(), first.rows.tolist(), self._times(kind, facts), *parts, strict=True
        ):
            if wants(concept, source) and (result := result_of(*cells)):
                fact = Fact(result, when, (exact, 0.0, (serial or "").zfill(20)), first.file, row)
                for series in columns(concept, source):
                    series.facts[patient or ""].append(fact)
                concepts[source].add(concept)
        for source, own in concepts.items():  # such as "blood pressure", for the systolic and the diastolic
            if source and len(own := own - {None}) > 1 and source not in own:
                for series in self.latest.columns([Coding(_codes(kind)[1], source)]):
                    cause = f"the source value {shown(source)} stands for the concepts {listed(sorted(own))}"
                    remedy = (
                        f"Under {table_name(series.name)} in the mapping file, give concept ids as `code`."
                    )
                    self.problems.append(Finding(cause, remedy, series.name, file=first.file))

    def _times(self, kind: str, facts: Table) -> Iterator[tuple[When, float]]:
        """The date is required and the time is not, so a time counts only within its date."""
        form, dates = self.site.date_format, _dates(facts, kind)
        days = times_of(dates, form, unclear := list[Finding]())
        if unclear:  # numbers such as SAS's days, or dates that are in the same order either way
            days = order_of(dates, form, self.problems)
        exact = facts.named(f"{kind}_datetime")
        moments = order_of(exact[0], form, []) if exact else days
        for day, moment, clock in zip(
            days.tolist(), moments.tolist(), _column(facts, f"{kind}_time"), strict=True
        ):
            time = moment - day if 0 < moment - day < DAY and moment > 1e8 else 0.0
            with suppress(ValueError, OverflowError):
                time = time or (time_of_day(clock) if clock and ":" in clock else 0.0)
            when = When(day + time, 0 if time or unclear or day % DAY else DAY)
            yield When() if math.isnan(day) else when, -math.inf if math.isnan(moment) else moment


def _codes(kind: str) -> tuple[str, str]:
    return f"{kind}_concept_id", f"{kind}_source_value"


def _codings(kind: str, concept: str | None, source: str | None) -> list[Coding]:
    return [Coding(name, code) for name, code in zip(_codes(kind), (concept, source), strict=True) if code]


def _column(table: Table, heading: str) -> list[Any]:
    """Values as trimmed text, with None for a gap."""
    if not (found := table.named(heading)):
        return [None] * len(table.fields[0].rows)
    values, places = distinct(found[0].values)
    spelt = [as_text(value) for value in values.to_pylist()]
    cleaned = [None if text is None or text_key(text) in GAP_LABELS else text.strip() for text in spelt]
    if text_key(heading).endswith("concept_id"):  # 0 is "no concept", and a tool may write 8507 as 8507.0
        cleaned = [as_text(key_of(text and text.replace(",", ".")) or None) for text in cleaned]
    return list(np.array(cleaned, object)[places])


def _dates(table: Table, kind: str) -> Field:
    """Each row's date, or its datetime where it has none."""
    pairs = zip(_column(table, f"{kind}_date"), _column(table, f"{kind}_datetime"), strict=True)
    values = texts(day or moment for day, moment in pairs)
    return Field(f"{kind}_date", values, table.fields[0].rows, table.fields[0].file)


def _age(until: str | None, year: str | None, month: str | None, day: str | None) -> int | str | None:
    given = filter(None, (year, month, month and day))
    parts = (str(as_text(key_of(part.replace(",", ".")))).zfill(2) for part in given)
    if not year or not until:
        return None
    if re.fullmatch(r"\d{4}(-\d\d){0,2}", born := "-".join(parts)):
        return age_in_years(born, until)
    return f"born {born}"  # which the check refuses, with its row


def _result(names: dict[str, str], *cells: str | None) -> Result | None:
    number, operator, answer, text, raw, unit, raw_unit = cells
    units: tuple[str, ...] = (raw_unit or "",)
    if unit:
        units = (*filter(None, _UNITS[unit].split() if unit in _UNITS else [names.get(unit)]), unit)
    labels = [*filter(None, (names.get(answer or ""), text))]
    if raw and raw[0].isalpha():  # the source's own 1 or 2 says nothing of the concept
        labels.append(raw)
    codings = tuple(Coding("", answer, label) for label in labels or [""]) if answer else ()
    sign = _OPERATORS.get(operator, f"operator {operator} ") if operator else ""
    if number:
        raw_sign, rest = COMPARATOR.findall(raw or "")[0]
        if not operator and key_of(rest) == key_of(number):  # some ETLs turn <5 into a bare 5
            sign = raw_sign
        return Result(sign + number, units, codings)
    if codings:
        return Result(codings=codings)
    if not (value := text or raw):
        return None
    if not re.match(r"[<>=\u2264\u2265\s]*[-+]?[.,]?\d", value):
        return Result(value, verbatim=not text)
    if text:
        return Result(text if text[0] in "<>" else sign + text, units)
    return Result(value, (raw_unit,) if raw_unit else units, verbatim=True)
