"""OMOP CDM tables in a folder: PERSON, with MEASUREMENT and OBSERVATION where they are there."""

import math
from collections.abc import Callable
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from kinhash_protocol.errors import DataError
from platform_node.records.dates import order_of
from platform_node.records.ids import id_texts
from platform_node.records.mapping import SiteMap
from platform_node.records.sources.latest import Fact, Latest, age_in_years
from platform_node.records.spelling import GAP_LABELS, as_text, key_of, text_key
from platform_node.records.table import Field, Request, Table, distinct, texts

_GENDERS = {"8507": "male", "8532": "female"}
_OPERATORS = {"4171756": "<", "4171754": "<=", "4172704": ">", "4171755": ">="}
_UNITS = {
    "8541": "/min", "8554": "%", "8582": "cm", "8753": "mmol/L", "8840": "mg/dL", "8876": "mm[Hg]",
    "9529": "kg", "9531": "kg/m2",
}  # fmt: skip
_BIRTH = ("year_of_birth", "month_of_birth", "day_of_birth")
_VALUE = (
    "value_as_number",
    "operator_concept_id",
    "value_as_concept_id",
    "value_as_string",
    "value_source_value",
)
_UNIT = ("unit_concept_id", "unit_source_value")


def read_omop(files: list[Path], request: Request, open_table: Callable[[Path, Request], Table]) -> Table:
    site = request.mapping
    plain = SiteMap(encoding=site.encoding)

    def read(path: Path, *headings: str) -> Table:
        table = open_table(path, Request("person_id", headings, plain))
        if not table.named("person_id"):
            raise DataError(f"{path.name} has no column person_id. Export the table with its header.")
        table.problems = [replace(problem, file=path.name) for problem in table.problems]
        return replace(table, fields=[replace(field, file=path.name) for field in table.fields])

    def named(name: str) -> list[Path]:
        return [path for path in files if path.name.lower().startswith(f"{name}.") and path.suffix != ".toml"]

    if len(persons := named("person")) != 1:
        raise DataError("the folder has more than one PERSON file. Keep one.")
    people = read(persons[0], "gender_concept_id", *_BIRTH, site.id or "person_id", *request.headings)
    ids = id_texts(people.named("person_id")[0]).to_pylist()
    table = _person_table(people, request)
    latest = Latest(request)
    for kind in ("measurement", "observation"):
        codes = (f"{kind}_concept_id", f"{kind}_source_value")
        times = (f"{kind}_datetime", f"{kind}_date", f"{kind}_id")
        for path in named(kind):
            facts = read(path, *codes, *times, *_VALUE, *_UNIT)
            _add_facts(facts, codes, times, latest, table)
    table = latest.fill(table, ids)
    for path in named("concept") if request.everything else ():
        _add_titles(table, open_table(path, Request("concept_id", ("concept_name",), plain)))
    return table


def _add_titles(table: Table, concepts: Table) -> None:
    """A draft labels each column with its concept's name."""
    if concepts.named("concept_id"):
        used = concepts.take(np.flatnonzero(concepts.named("concept_id")[0].among(table.headings)))
        names = dict(zip(_column(used, "concept_id"), _column(used, "concept_name"), strict=True))
        table.fields = [replace(f, title=names.get(f.heading) or f.title) for f in table.fields]


def _column(table: Table, heading: str) -> list[Any]:
    """Values as trimmed text, with None for a gap."""
    if not (found := table.named(heading)):
        return [None] * len(table.fields[0].rows)
    values, places = distinct(found[0].values)
    spelt = [as_text(value) for value in values.to_pylist()]
    cleaned = [None if text is None or text_key(text) in GAP_LABELS else text.strip() for text in spelt]
    if heading.endswith("_concept_id"):  # 0 is "no concept", and a tool may have written 8507 as 8507.0
        cleaned = [as_text(key_of(text) or None) for text in cleaned]
    return list(np.array(cleaned, object)[places])


def _person_table(people: Table, request: Request) -> Table:
    """PERSON's own columns, with `gender` and `age` worked out from them."""
    person = people.named("person_id")[0]
    genders = [_GENDERS.get(concept, concept) for concept in _column(people, "gender_concept_id")]
    ages = [_age(*born) for born in zip(*(_column(people, part) for part in _BIRTH), strict=True)]
    made = {"gender": texts(genders), "age": texts(ages)}
    if not request.mapping.id:
        made[request.id] = person.values
    coded = {text_key(name) for name, own in request.mapping.columns.items() if own.code}
    fields = [Field(name, values, person.rows, person.file) for name, values in made.items()]
    fields += [field for field in people.fields if text_key(field.heading) not in map(text_key, made)]
    fields = [field for field in fields if text_key(field.heading) not in coded]
    return Table([*made, *people.headings], fields, people.problems, delimiter=people.delimiter)


def _age(year: str | None, month: str | None, day: str | None) -> int | str | None:
    try:
        parts = [f"{int(float(part)):02}" for part in (year, month, month and day) if part]
        return age_in_years("-".join(parts), date.today().isoformat()) if year else None
    except (ValueError, OverflowError):
        return f"born {year}-{month}-{day}"  # which the check refuses, with its row


def _add_facts(
    facts: Table, codes: tuple[str, str], times: tuple[str, ...], latest: Latest, table: Table
) -> None:
    table.problems += facts.problems
    file = facts.fields[0].file
    if not any(map(facts.named, codes)) or not any(map(facts.named, times[:2])):
        raise DataError(f"{file} needs the columns {codes[0]} and {times[1]}. Export the whole table.")
    wanted = np.full(len(facts.fields[0].rows), latest.request.everything)
    for field in (field for heading in codes for field in facts.named(heading)):
        wanted |= field.among(code.rpartition("|")[2] for code in latest.by_code)
    facts = facts.take(np.flatnonzero(wanted))
    moments = np.full(wanted.sum(), np.nan)
    for field in (field for heading in times[:2] for field in facts.named(heading)):
        order = order_of(field, latest.request.mapping.date_format, table.problems)
        moments = np.where(np.isnan(moments), order, moments)
    patients = id_texts(facts.named("person_id")[0]).to_pylist()
    parts = [_column(facts, heading) for heading in (*codes, times[2], *_VALUE, *_UNIT)]
    order, rows = np.nan_to_num(moments, nan=-math.inf), facts.fields[0].rows
    columns_for = {}
    for patient, moment, row, *cells in zip(patients, order.tolist(), rows.tolist(), *parts, strict=True):
        concept, source, serial, number, operator, answer, text, raw, unit, raw_unit = cells
        units: tuple[str, ...] = ()
        if number is not None:
            value, label = _OPERATORS.get(operator, "") + number, ""
            # An ETL may have converted the value, so a known concept counts for more than the source's unit.
            units = tuple(filter(None, (_UNITS.get(unit, raw_unit), unit))) or ("",)
        elif (value := answer or text or raw) is None:
            continue
        else:
            label = (text or raw or "") if answer else ""
        if (concept, source) not in columns_for:
            names = [(heading, code) for heading, code in zip(codes, (concept, source), strict=True) if code]
            columns_for[concept, source] = latest.wanting(names, source or "")
        when = (moment, 0.0, (serial or "").zfill(20))
        latest.add(columns_for[concept, source], Fact(patient or "", when, value, label, units, file, row))
