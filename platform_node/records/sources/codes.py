"""Coded results. A code means something only with its system, and is never a number."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from platform_node.records.spelling import NO, YES, Key, key_of, text_key
from platform_node.records.table import Request

_STANDARD = ("http://loinc.org", "http://snomed.info/sct")
_OIDS = dict(zip(("urn:oid:2.16.840.1.113883.6.1", "urn:oid:2.16.840.1.113883.6.96"), _STANDARD, strict=True))
_NO_VALUE = ("unk", "ni", "na", "asku", "nav", "navu", "nask", "msk")  # HL7's null flavours


class Coding(NamedTuple):
    system: str
    code: str
    label: str = ""

    @property
    def is_absence(self) -> bool:
        """It says why there is no value."""
        flavour = self.system.endswith("NullFlavor") and self.code.lower() in _NO_VALUE
        return flavour or self.system.endswith("/data-absent-reason")


def standard_first(codings: Iterable[Coding]) -> tuple[Coding, ...]:
    """FHIR gives the order of codings no meaning, so they get one that does not depend on the file's."""
    named = (coding._replace(system=_OIDS.get(coding.system, coding.system)) for coding in codings)
    return tuple(sorted(named, key=lambda coding: (coding.system not in _STANDARD, coding)))


def code_key(code: object) -> str:
    """A linkId is often written with a slash in front."""
    system, bar, own = text_key(code).rpartition("|")
    return _OIDS.get(system, system) + bar + own.removeprefix("/")


class Vocabulary:
    """Spells one column's coded results in the terms that the mapping file or the study uses."""

    def __init__(self, request: Request, name: str, results: Iterable[Sequence[Coding]]) -> None:
        site, column = request.mapping, request.study.columns.get(name) if request.study else None
        own = site.of(name)
        self.missing = {*map(key_of, (*own.missing, *site.missing, *(column.missing if column else ())))}
        self.mapped = self.missing | {*map(key_of, (*own.codes, *site.where.get(name, ())))}
        self.levels = {*map(key_of, column.levels)} if column else set()
        self.words = self.levels | ((YES | NO) - {0.0, 1.0} if column and column.type == "boolean" else set())
        self.labels: dict[Key, str] = {}
        meanings: dict[Key, set[tuple[str, str]]] = defaultdict(set)
        for coding in {coding for codings in results for coding in codings if coding.system}:
            meanings[key_of(coding.code)].add((f"{coding.system}|{coding.code}", text_key(coding.label)))
        # The code 1 can be "yes" in one system and "no" in another.
        self._shared = {
            key
            for key, found in meanings.items()
            if len({name for name, _ in found}) > 1 and len({label or name for name, label in found}) > 1
        }

    def named(self, codings: Sequence[Coding]) -> str | None:
        """The name that the mapping file gives a meaning, or else that the study has as a level."""
        full = [f"{coding.system}|{coding.code}" for coding in codings]
        clear = [coding for coding in codings if key_of(coding.code) not in self._shared]
        for name in (*full, *(coding.code for coding in clear), *(c.label for c in codings if c.label)):
            if key_of(name) in self.mapped:
                return name
        for coding in codings:
            if key_of(coding.label) in self.words:  # with both, the check sees whether they disagree
                return self.code(coding) if key_of(coding.code) in self.levels else coding.label
        found = (coding.code for coding in clear if key_of(coding.code) in self.words)
        return next(found, None) or next((name for name in full if key_of(name) in self.levels), None)

    def code(self, coding: Coding) -> str:
        """A coding as a value, whose label is kept in `labels`."""
        code = f"{coding.system}|{coding.code}" if key_of(coding.code) in self._shared else coding.code
        if coding.label:
            self.labels.setdefault(key_of(code), coding.label)
        return code


def in_words(coding: Coding) -> str:
    """A coded result among measurements, as text that cannot be read as a number."""
    if coding.label[:1].isalpha() or coding.label.startswith(("<", ">")):
        return coding.label
    return f"code {coding.code}" + (f" ({coding.label})" if coding.label else "")
