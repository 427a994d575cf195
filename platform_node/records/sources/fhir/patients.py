"""Patient resources: which are records, which are the same person, and whom a reference means."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date
from urllib.parse import unquote

from platform_node.records.dates import instant
from platform_node.records.sources.fhir.elements import Json, codings_of, is_modified, result_of
from platform_node.records.sources.fhir.versions import Address, Entry
from platform_node.records.sources.latest import Result, age_in_years
from platform_node.records.spelling import as_text

MODIFIED = "a modifier extension or implicit rules may change the meaning"


@dataclass(frozen=True)
class Patient:
    """What is read of a Patient resource."""

    id: str
    record: str | None  # the record's id, which may be one of the identifiers
    identifiers: frozenset[str]  # each as a conditional reference to this patient
    links: frozenset[tuple[str, str]]  # the type, and the other patient's reference
    values: dict[str, Result]  # of the built-in columns
    modified: bool
    server: str = field(compare=False)

    @classmethod
    def of(cls, entry: Entry, id_system: str | None) -> "Patient":
        resource, own = entry.resource, entry.address.id or entry.url
        if not own:
            raise KeyError("id")
        identifiers, links = resource.get("identifier") or (), resource.get("link") or ()
        return cls(
            own,
            _record_id(identifiers, id_system) if id_system not in (None, "id") else own,
            frozenset(reference_of({"identifier": identifier}) for identifier in identifiers) - {""},
            frozenset((str(link["type"]), reference_of(link["other"])) for link in links),
            _values(resource),
            any(map(is_modified, (resource, *links))),
            entry.address.server,
        )


def reference_of(reference: Json) -> str:
    """A Reference as text. One by identifier takes the form of a conditional reference."""
    if reference.get("reference"):
        return unquote(str(reference["reference"]))
    identifier = reference.get("identifier") or {}
    if not identifier.get("value") or reference.get("type", "Patient") != "Patient":
        return ""
    return f"Patient?identifier={identifier.get('system') or ''}|{identifier['value']}"


def _record_id(identifiers: Json, wanted: str | None) -> str | None:
    """The identifier of this system or type that is in use, wherever it stands in the list."""
    found = [
        (
            own.get("use") == "old"
            or (own.get("period") or {}).get("end", "9999") < date.today().isoformat(),
            own.get("use") in ("temp", "secondary"),
            as_text(own["value"]),
        )
        for own in identifiers
        if own.get("value")
        and wanted in (own.get("system"), *(coding.code for coding in codings_of(own.get("type") or {})))
    ]
    return min(found)[2] if found else None


def _values(patient: Json) -> dict[str, Result]:
    born, died = patient.get("birthDate"), patient.get("deceasedDateTime")
    for moment in filter(None, (born, died)):
        instant(moment)  # refuses what is not a date
    flags = [patient.get("deceasedBoolean"), patient.get("active")]
    if not all(isinstance(flag, bool | None) for flag in flags):
        raise TypeError
    dead = bool(died or flags[0] or "_deceasedDateTime" in patient)
    partial = any(tag.get("code") == "SUBSETTED" for tag in (patient.get("meta") or {}).get("tag") or ())
    unknown = not dead and flags[0] is None and (partial or "_deceasedBoolean" in patient)
    values = {
        "gender": patient.get("gender"),
        "age": age_in_years(born, died or date.today().isoformat()) if born and (died or not dead) else None,
        "deceased": None if unknown else dead,
        "active": flags[1] is not False,
    }
    marital = result_of({"valueCodeableConcept": patient.get("maritalStatus") or {}})
    results = {name: Result(value) for name, value in values.items() if value is not None}
    return results | ({"maritalStatus": marital} if marital else {})


class Register:
    """The export's patients, after merging those whom their links show to be one."""

    def __init__(
        self,
        patients: Sequence[Patient],
        urls: dict[str, str],
        inactive: bool,
        note: Callable[[str, str], None],
    ) -> None:
        """`urls` are the bundles' names for patients. `note` is told a patient's id and what is odd."""
        self._urls, self._servers = urls, {patient.server for patient in patients}
        self._identified: dict[str, set[str]] = defaultdict(set)
        self._successors: dict[str, str] = {}
        for patient in patients:
            for identifier in patient.identifiers:
                self._identified[identifier].add(patient.id)
        listed, replaced = {patient.id for patient in patients}, set()
        successors: dict[str, str] = {}
        for patient in patients:
            for kind, reference in sorted(patient.links):
                other = self.find(reference)
                if kind == "replaces" and other:
                    successors.setdefault(other, patient.id)
                elif kind in ("replaced-by", "refer") and other in listed:
                    successors[patient.id] = other
                elif kind == "replaced-by":
                    replaced.add(patient.id)
        self._successors = {old: new for old, new in successors.items() if old != new}
        self.records: list[Patient] = []
        self.left_out: set[str] = set()
        for patient in patients:
            living = patient.values.get("deceased") != Result(True)  # many systems close a record at death
            if (current := self._current(patient.id)) not in (patient.id, None):
                continue
            causes = {
                "the patient's links to replacing records go round in a circle": current is None,
                "the patient was replaced by one who is not in the export": patient.id in replaced,
                MODIFIED: patient.modified,
                "the patient's record is not active": not (inactive or patient.values["active"].value)
                and living,
            }
            if cause := next((cause for cause, holds in causes.items() if holds), ""):
                self.left_out.add(patient.id)
                note(patient.id, cause)
            else:
                self.records.append(patient)

    def find(self, reference: str) -> str | None:
        """The id of the patient who now stands for the one that is referred to."""
        address = Address.of(reference)
        if reference in self._urls:
            return self._current(self._urls[reference])
        if reference.startswith("urn:uuid:"):
            return self._current(reference.removeprefix("urn:uuid:"))
        if address.kind == "Patient" and "?" not in reference:
            # Patient 1 of another server is somebody else.
            elsewhere = address.server and self._servers and self._servers.isdisjoint(("", address.server))
            return None if elsewhere else self._current(address.id)
        found = set(map(self._current, self._identified.get(reference, ())))
        return found.pop() if len(found) == 1 else None

    def _current(self, own: str) -> str | None:
        seen = set()
        while own in self._successors:
            if own in seen:
                return None
            seen.add(own)
            own = self._successors[own]
        return own
