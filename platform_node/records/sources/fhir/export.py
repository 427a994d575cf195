"""Reads Patient, Observation and QuestionnaireResponse resources into one row a patient."""

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kinhash_protocol.errors import DataError
from platform_node.records.report import Finding
from platform_node.records.sources.codes import Coding, code_key
from platform_node.records.sources.fhir import elements
from platform_node.records.sources.fhir.elements import Json, codings_of, is_modified, result_of
from platform_node.records.sources.fhir.patients import MODIFIED, Patient, Register, reference_of
from platform_node.records.sources.fhir.versions import Versions, entries
from platform_node.records.sources.latest import Fact, Latest, Result, When
from platform_node.records.table import Field, Request, Table, texts

# How settled a resource is, which decides between values of the same time. With 0 it holds no result.
_STATUSES = {
    **dict.fromkeys(("entered-in-error", "cancelled", "registered"), 0),
    **dict.fromkeys(("preliminary", "in-progress", "stopped", "unknown", ""), 1),
    **dict.fromkeys(("final", "completed"), 2),
    **dict.fromkeys(("amended", "corrected"), 3),
}
_MOST_BAD_LINES = 1_000

_Owned = tuple[tuple[Coding, ...], str, str, Fact]  # codes, title, patient and fact


class _Part(NamedTuple):
    """One result in a resource, before it is known whether that resource is current, and whose it is."""

    codes: tuple[Coding, ...]
    title: str
    result: Result
    when: When
    recorded: tuple[float, float, str]
    subject: str
    focus: tuple[str, ...]
    modified: bool


def read_fhir(files: list[Path], request: Request) -> Table:
    export, problems = _Export(request), []
    for path in files:
        bad: dict[str, list[int]] = defaultdict(list)
        for line, text in elements.documents(path, request.mapping.encoding):
            try:
                export.add(elements.parse(text), path.name, line)
            except elements.MALFORMED as error:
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


class _Export:
    def __init__(self, request: Request) -> None:
        self.request, self.latest = request, Latest(request)
        self.wants = cache(self.latest.wants)
        self.patients, self.results = Versions[Patient](), Versions[list[_Part]]()
        self.urls: dict[str, str] = {}  # a bundle's own name for a patient
        self.subjects: dict[str, int] = {}  # each reference, and its first line
        self.last_pages: dict[str, bool] = {}  # for each type that was searched for, whether its last is here
        self.left_out: dict[tuple[str, str], list[int]] = defaultdict(list)  # lines, by cause and file

    def add(self, document: Json, file: str, line: int) -> None:
        for entry in entries(document):
            kind, resource = entry.address.kind, entry.resource
            if kind == "Patient":
                patient = resource and Patient.of(entry, self.request.mapping.id)
                self.patients.add(entry, patient, file, line)
                if entry.url:
                    self.urls[entry.url] = entry.address.id or entry.url
            elif kind in ("Observation", "QuestionnaireResponse", "DiagnosticReport"):
                self.results.add(entry, resource and [*self._parts(resource, line)], file, line)
        if isinstance(document, dict) and document.get("type") == "searchset" and document.get("entry"):
            matches = (own for own in document["entry"] if own.get("search", {}).get("mode") != "include")
            first: Json = next(matches, {})
            kind = str(first.get("resource", {}).get("resourceType", "resource"))
            more = any(link.get("relation") == "next" for link in document.get("link") or ())
            self.last_pages[kind] = self.last_pages.get(kind, False) or not more

    def _parts(self, resource: Json, line: int) -> Iterator[_Part]:
        kind, status = resource["resourceType"], str(resource.get("status") or "").lower()
        void = _STATUSES.get(status) == 0
        if kind == "DiagnosticReport":  # it may hold its results itself
            shared = ("subject", "effectiveDateTime", "effectivePeriod", "issued", "modifierExtension")
            for inner in () if void else resource.get("contained") or ():
                if inner.get("resourceType") == "Observation":
                    dated = any(key.startswith("effective") for key in inner)
                    taken = (key for key in shared if key in resource and not (dated and "effective" in key))
                    yield from self._parts({key: resource[key] for key in taken} | inner, line)
            return
        subject = reference_of(resource.get("subject") or {})
        if not void:
            self.subjects.setdefault(subject, line)
        found = _components(resource) if kind == "Observation" else _answers(resource, resource)
        for codes, title, holders, modified in found:
            if not self.wants(codes) or void or not (results := [*filter(None, map(result_of, holders))]):
                continue
            if status not in _STATUSES:
                raise KeyError("status")
            if len(results) > 1:  # no one column can hold several answers, so the check will refuse them
                results = [Result(" + ".join(sorted(str(elements.value_of(own)[0]) for own in holders)))]
            recorded = (_STATUSES[status], elements.time_of(resource.get("issued")), str(resource.get("id")))
            focus = tuple(map(reference_of, resource.get("focus") or ()))
            modified = modified or any(map(is_modified, (resource, *holders)))
            yield _Part(
                codes, title, results[0], elements.when_of(resource), recorded, subject, focus, modified
            )

    def table(self, problems: list[Finding]) -> Table:
        found = [*self.patients.current(problems)]
        places = {patient.id: (file, line) for patient, file, line in found}
        register = Register(
            [patient for patient, _, _ in found],
            self.urls,
            code_key("active") in self.latest.by_code,  # then the study or `where` decides
            lambda own, cause: self.left_out[cause, places[own][0]].append(places[own][1]),
        )
        records = {patient.id: (patient.record, places[patient.id][1]) for patient in register.records}
        if not self.patients:  # the patients are those whom the other resources name
            named = ((register.find(reference), line) for reference, line in self.subjects.items())
            records = {own: (own, line) for own, line in named if own}
        if not records and not found and not problems:
            raise DataError("it holds no Patient, Observation or QuestionnaireResponse of a patient.")
        facts: list[_Owned] = [
            (
                (Coding("Patient", name),),
                "",
                patient.id,
                Fact(result, When(), (0, 0, ""), *places[patient.id]),
            )
            for patient in register.records
            for name, result in patient.values.items()
            if name != "active" or not self.request.drafting or name in self.request.mapping.where
        ]
        facts += self._facts(register, problems)
        for codes, title in dict.fromkeys((codes, title) for codes, title, _, _ in facts):
            self.latest.offer(codes, title)
        columns = cache(self.latest.columns)
        for codes, _, patient, fact in facts:
            for series in columns(codes):
                series.facts[patient].append(fact)
        rows = np.array([line for _, line in records.values()], np.int64)
        ids = Field(self.request.id, texts(record for record, _ in records.values()), rows)
        table = Table([ids.heading], [ids], problems, [*self._warnings(register)])
        return self.latest.fill(table, [*records])

    def _facts(self, register: Register, problems: list[Finding]) -> Iterator[_Owned]:
        find = cache(register.find)
        for parts, file, line in self.results.current(problems):
            for part in parts:
                if not (patient := find(part.subject)):
                    self.left_out["the subject is not a patient of this export", file].append(line)
                elif any(find(other) != patient for other in part.focus):
                    self.left_out["the observation's focus is not the patient", file].append(line)
                elif part.modified:
                    self.left_out[MODIFIED, file].append(line)
                elif patient not in register.left_out:
                    yield (
                        part.codes,
                        part.title,
                        patient,
                        Fact(part.result, part.when, part.recorded, file, line),
                    )

    def _warnings(self, register: Register) -> Iterator[Finding]:
        for (cause, file), lines in self.left_out.items():
            yield Finding.at(lines, cause, "It is left out.", file=file)
        for kind in (kind for kind, complete in self.last_pages.items() if not complete):
            yield Finding(f"the last page of the search for {kind!r} is not here", "Export every page.")
        kept = {patient.id for patient in register.records}
        twice = [
            patient
            for patient in register.records
            if any(
                k == "seealso" and register.find(other) in kept - {patient.id} for k, other in patient.links
            )
        ]
        if twice:
            cause = f"records such as {twice[0].id!r} have a link to another record of the same person"
            yield Finding(cause, "Both are kept, as neither replaces the other.", count=len(twice))


# Codes, title, the elements that hold the values, and whether a modifier applies.
_Found = tuple[tuple[Coding, ...], str, list[Json], bool]


def _components(observation: Json) -> Iterator[_Found]:
    for part in (observation, *(observation.get("component") or ())):
        concept = part.get("code") or {}
        yield codings_of(concept), str(concept.get("text") or ""), [part], False


def _answers(response: Json, holder: Json, modified: bool = False) -> Iterator[_Found]:
    """Also those under another item or under an answer, which a modifier on that one covers too."""
    form = str(response.get("questionnaire") or "").partition("|")[0]
    for item in holder.get("item") or ():
        answers, within = item.get("answer") or [], modified or is_modified(item)
        if answers:
            yield (Coding(form, str(item["linkId"])),), str(item.get("text") or ""), answers, within
        for child in (item, *answers):
            yield from _answers(response, child, within or is_modified(child))
