"""FHIR R4 Patient, Observation and QuestionnaireResponse: bulk NDJSON, bundles or single resources."""

import io
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from kinhash_protocol import limits
from kinhash_protocol.errors import DataError
from platform_node.records.dates import instant
from platform_node.records.report import Finding
from platform_node.records.sources.latest import Fact, Latest, age_in_years
from platform_node.records.sources.unpacking import read_utf8, suffix_of
from platform_node.records.spelling import as_text
from platform_node.records.table import Field, Request, Table, texts

Json = Any
MALFORMED = (ValueError, TypeError, KeyError, IndexError, AttributeError, RecursionError, OverflowError)
_VOID = ("entered-in-error", "cancelled")
_MANIFEST = {"transactionTime", "exportId"}  # keys of the manifest and the log that come with a bulk export
_MOST_BAD_LINES = 1_000


def read_fhir(files: list[Path], request: Request) -> Table:
    export, problems = _Export(request), []
    for path in files:
        bad: dict[str, list[int]] = defaultdict(list)
        for line, text in documents(path, request.mapping.encoding):
            try:
                export.add(parse(text), path.name, line)
            except MALFORMED as error:
                bad[_cause(error)].append(line)
                if sum(map(len, bad.values())) == _MOST_BAD_LINES:
                    break
        for cause, lines in bad.items():
            problems.append(Finding.at(lines, cause, "Export the file again.", file=path.name))
    return export.table(problems)


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return "this is not valid JSON"
    if isinstance(error, KeyError):
        return f"the resource has no valid {error.args[0]}"
    if "isoformat" in str(error):
        return "a date is not written as 2024-01-31"
    return "this is not a valid FHIR resource"


def documents(path: Path, encoding: str | None) -> Iterator[tuple[int, bytes]]:
    """Each JSON text in a file, with its line."""
    content = read_utf8(path, encoding)
    one_a_line = re.match(rb"\s*\{[^\r\n]*\}\s*[\r\n]\{", content[: limits.ROW_BYTES])
    if content[:100].lstrip().startswith(b"[") or (suffix_of(path) == ".json" and not one_a_line):
        yield 1, content
        return
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8")
    for number, line in enumerate(map(str.encode, lines), 1):
        if len(line) > limits.ROW_BYTES:
            raise DataError(
                f"line {number} of {path.name} is longer than the limit of {limits.ROW_BYTES:,} bytes."
            )
        if line.strip():
            yield number, line


def parse(text: bytes) -> Json:
    resource = json.loads(text)
    if b"\\ud" in text or b"\\uD" in text:
        json.dumps(resource, ensure_ascii=False).encode()  # raises for half a surrogate pair
    return resource


def value_of(holder: Json) -> tuple[object, str, tuple[str, ...]]:
    """The value[x] of an observation, a component or an answer: the value, its label and its unit's names."""
    name = next((key for key in holder if key.startswith("value")), "")
    kind, value = name.removeprefix("value"), holder.get(name)
    if kind == "CodeableConcept":
        coding = (value.get("coding") or [{}])[0]
        return (
            coding.get("code") or value.get("text"),
            str(coding.get("display") or value.get("text") or ""),
            (),
        )
    if kind == "Coding":
        return value.get("code") or value.get("display"), str(value.get("display") or ""), ()
    if kind == "Quantity" and value.get("value") is not None:
        # The code is for machines; a display that disagrees with it must not pass for the unit.
        coded = "unitsofmeasure" in str(value.get("system")) and value.get("code")
        names = [coded] if coded else [value.get("unit"), value.get("code")]
        number = (
            f"{value['comparator']}{as_text(value['value'])}" if value.get("comparator") else value["value"]
        )
        return number, "", tuple(str(name) for name in names if name) or ("",)
    if isinstance(value, dict | list):
        return None if kind == "Quantity" else f"a {kind}", "", ()
    return value, "", ()


def _codes(concept: Json) -> tuple[list[tuple[str, str]], str]:
    codings = [coding for coding in concept.get("coding") or () if coding.get("code")]
    title = concept.get("text") or (codings and codings[0].get("display")) or ""
    return [(str(coding.get("system") or ""), str(coding["code"])) for coding in codings], str(title)


def _time(*moments: str | None) -> float:
    return next((instant(moment) for moment in moments if moment), -math.inf)


class _Export:
    def __init__(self, request: Request) -> None:
        self.request, self.latest = request, Latest(request)
        self.patients: list[tuple[str, str | None, int]] = []  # the resource's id, the record's id, the line
        self.subjects: dict[str, int] = {}
        self.unowned: dict[str, list[int]] = defaultdict(list)
        self.addresses: dict[str, str] = {}  # a bundle's own name for a patient

    def add(self, resource: Json, file: str, line: int) -> None:
        if isinstance(resource, list):
            resource = {"resourceType": "Bundle", "entry": [{"resource": entry} for entry in resource]}
        kind = resource.get("resourceType")
        if kind == "Bundle":
            entries = [entry for entry in resource.get("entry") or () if "resource" in entry]
            for entry in entries:
                if entry["resource"].get("resourceType") == "Patient" and "fullUrl" in entry:
                    self.addresses[entry["fullUrl"]] = entry["resource"].setdefault("id", entry["fullUrl"])
            for entry in entries:
                self.add(entry["resource"], file, line)
        elif kind == "Patient":
            self._patient(resource, file, line)
        elif kind in ("Observation", "QuestionnaireResponse") and resource.get("status") not in _VOID:
            if patient := self._subject(resource, file, line):
                self._facts(resource, Fact(patient, (0, 0, ""), None, "", (), file, line))
        elif not re.fullmatch("[A-Z][a-z][A-Za-z]+", kind or "") and not resource.keys() & _MANIFEST:
            raise KeyError("resourceType")

    def _subject(self, resource: Json, file: str, line: int) -> str | None:
        reference: str = (resource.get("subject") or {}).get("reference") or ""
        *_, kind, own = ["", *reference.partition("/_history/")[0].split("/")]
        patient = self.addresses.get(reference) or (own if kind == "Patient" else "")
        if not patient and reference.startswith("urn:uuid:"):
            patient = reference.removeprefix("urn:uuid:")
        if not patient:
            self.unowned[file].append(line)
            return None
        self.subjects.setdefault(str(patient), line)
        return str(patient)

    def _patient(self, patient: Json, file: str, line: int) -> None:
        own, wanted = str(patient["id"] or ""), self.request.mapping.id
        record: str | None = own
        if wanted and wanted != "id":
            found = (
                identifier.get("value")
                for identifier in patient.get("identifier") or ()
                if wanted
                in (identifier.get("system"), *(code for _, code in _codes(identifier.get("type", {}))[0]))
            )
            record = as_text(next(found, None))
        self.patients.append((own, record, line))
        born, died = patient.get("birthDate"), patient.get("deceasedDateTime")
        for moment in filter(None, (born, died)):
            instant(moment)  # refuses what is not a date
        marital = value_of({"valueCodeableConcept": patient.get("maritalStatus") or {}})
        values = {
            "gender": patient.get("gender"),
            "age": age_in_years(born, died or date.today().isoformat()) if born else None,
            "deceased": bool(died or patient.get("deceasedBoolean")),
            "maritalStatus": marital[0],
        }
        for name, value in values.items():
            if value is not None:
                fact = Fact(own, (0, 0, ""), value, marital[1] * (name == "maritalStatus"), (), file, line)
                self.latest.add(self.latest.wanting([("Patient", name)]), fact)

    def _facts(self, resource: Json, base: Fact) -> None:
        if resource["resourceType"] == "Observation":
            parts = [
                (*_codes(part.get("code") or {}), [part])
                for part in (resource, *(resource.get("component") or ()))
            ]
        else:
            form = str(resource.get("questionnaire") or "").partition("|")[0]
            parts = [
                ([(form, str(item["linkId"]))], str(item.get("text") or ""), item["answer"])
                for item in nested_items(resource)
                if item.get("answer")
            ]
        for codes, title, holders in parts:
            values = [value for value in map(value_of, holders) if value[0] is not None]
            if not values or not (columns := self.latest.wanting(codes, title)):
                continue
            period, issued = resource.get("effectivePeriod") or {}, resource.get("issued")
            times = [resource.get(key) for key in ("effectiveDateTime", "effectiveInstant", "authored")]
            time = _time(*times, period.get("end"), period.get("start"), issued)
            value, label, units = values[0]
            if len(values) > 1:  # no one column can hold several answers, so the check will refuse them
                value, label, units = " + ".join(str(value[0]) for value in values), "", ()
            when = (time, _time(issued), str(resource.get("id") or ""))
            self.latest.add(columns, base._replace(when=when, value=value, label=label, units=units))

    def table(self, problems: list[Finding]) -> Table:
        # Without Patient resources, the patients are those whom the other resources name.
        patients = self.patients or [(own, own, line) for own, line in self.subjects.items()]
        if not patients and not problems:
            raise DataError("it holds no Patient, Observation or QuestionnaireResponse of a patient.")
        rows = np.array([line for _, _, line in patients], np.int64)
        ids = Field(self.request.id, texts(record for _, record, _ in patients), rows)
        table = Table([ids.heading], [ids], problems)
        for file, lines in self.unowned.items():
            table.warnings.append(
                Finding.at(lines, "the subject is not Patient/ID", "It is left out.", file=file)
            )
        return self.latest.fill(table, [own for own, _, _ in patients])


def nested_items(holder: Json) -> Iterator[Json]:
    """Every item of a questionnaire or a response, also those under another item or under an answer."""
    for item in holder.get("item") or ():
        yield item
        for child in (item, *(item.get("answer") or ())):
            yield from nested_items(child)
