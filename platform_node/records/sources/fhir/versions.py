"""Finds the resources in bundles, and keeps the current version of each."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Generic, NamedTuple, TypeVar

from platform_node.records.report import Finding
from platform_node.records.sources.fhir.elements import Json, time_of

Content = TypeVar("Content")
_MANIFEST = {"transactionTime", "exportId"}  # keys of the manifest and the log that come with a bulk export
_ADDRESS = re.compile(r"(?:(.*)/)?([A-Z][A-Za-z]+)/([^/?]+)(?:/_history/([^/]+))?")


class Address(NamedTuple):
    """The parts of https://server/Patient/1/_history/2."""

    server: str
    kind: str
    id: str
    version: str

    @classmethod
    def of(cls, url: str) -> "Address":
        parts = _ADDRESS.fullmatch(url[:2_000])
        server, *others = parts.groups("") if parts else ("",) * 4
        return cls(re.sub(r"^https?://", "", server.lower()), *others)


class Entry(NamedTuple):
    resource: Json  # None if it has been deleted
    url: str
    address: Address
    updated: float  # 0 if it is not stated


def entries(resource: Json, about: Json = None) -> Iterator[Entry]:
    """The resources in a JSON text. `about` is the bundle's entry that holds this one."""
    if isinstance(resource, list):
        resource = {"resourceType": "Bundle", "entry": [{"resource": own} for own in resource]}
    kind = resource.get("resourceType")
    if kind == "Bundle":
        seen: set[Hashable] = set()
        for entry in resource.get("entry") or ():
            deleted = (entry.get("request") or {}).get("method") == "DELETE"
            inner = entries(entry["resource"], entry) if entry.get("resource") and not deleted else ()
            for found in [_entry(None, entry)] if deleted else inner:
                if resource.get("type") != "history" or found.address[:3] not in seen or not found.address.id:
                    yield found
                seen.add(found.address[:3])  # a history lists the newest version first
    elif re.fullmatch("[A-Z][a-z][A-Za-z]+", kind or ""):
        yield _entry(resource, about or {})
    elif not resource.keys() & _MANIFEST:
        raise KeyError("resourceType")


def _entry(resource: Json, about: Json) -> Entry:
    url, response = str(about.get("fullUrl") or ""), about.get("response") or {}
    address = Address.of(url)
    if not address.id:
        address = Address.of(str((about.get("request") or {}).get("url") or ""))
    meta = (resource or {}).get("meta") or {}
    if resource:
        address = address._replace(kind=resource["resourceType"], id=str(resource.get("id") or address.id))
    version = meta.get("versionId") or str(response.get("etag") or "").strip('W/"') or address.version
    updated = time_of(meta.get("lastUpdated") or response.get("lastModified"))
    return Entry(resource, url, address._replace(version=str(version)), updated)


class Version(NamedTuple, Generic[Content]):
    content: Content | None  # what the study takes from it; None if it has been deleted
    server: str
    updated: float
    number: int  # 0 if it is not stated, or is not a number
    file: str
    line: int


class Versions(Generic[Content]):
    """Pages of a search repeat resources, and a history or a later export holds newer versions of them."""

    def __init__(self) -> None:
        self._found: dict[Hashable, list[Version[Content]]] = defaultdict(list)

    def __len__(self) -> int:
        return len(self._found)

    def add(self, entry: Entry, content: Content | None, file: str, line: int) -> None:
        server, kind, own, version = entry.address
        # A resource that was never stored is known by its urn, whatever id its writer gave it.
        unstored = entry.url.startswith("urn:") and kind != "Patient" and not version and not entry.updated
        key = entry.url if unstored else (kind, own) if own else len(self._found)
        number = int(version) if version.isdecimal() else 0
        self._found[key].append(Version(content, server, entry.updated, number, file, line))

    def current(self, problems: list[Finding]) -> Iterator[tuple[Content, str, int]]:
        """Each resource that has not been deleted, with its file and line."""
        unclear: dict[tuple[str, str], list[int]] = defaultdict(list)
        for versions in self._found.values():
            newest = _newest(versions) if len(versions) > 1 else versions
            last = newest[-1]
            if len({version.server for version in versions} - {""}) > 1 and any(v.content for v in versions):
                unclear["two servers use this resource's id", last.file].append(last.line)
            elif any(version.content is None for version in newest):
                continue
            elif any(version.content != last.content for version in newest):
                cause = "this resource's id is repeated with other content, and meta does not tell the newer"
                unclear[cause, last.file].append(last.line)
            if last.content:
                yield last.content, last.file, last.line
        for (cause, file), lines in unclear.items():
            problems.append(Finding.at(lines, cause, "Keep one export, from one server.", file=file))


def _newest(versions: list[Version[Content]]) -> list[Version[Content]]:
    if all(version.updated for version in versions):
        updated = max(version.updated for version in versions)
        versions = [version for version in versions if version.updated == updated]
    if all(version.number for version in versions):
        number = max(version.number for version in versions)
        versions = [version for version in versions if version.number == number]
    return versions
