"""References: what stands for another site's patient, and how that site finds out who is meant.

A pinned reference, `SITE:STEM-N`, is the N-th id that the site stored under the stem when it answered.
A sealed one, `SITE:TEXT-N`, comes from a private search, which asks no site. It means the N-th closest
patient to the position that TEXT holds, sealed for that site. Its first resolve freezes the whole ranking.
"""

import asyncio
import base64
import re
import struct
import time
from dataclasses import dataclass

import numpy as np

from kinhash_protocol import limits
from kinhash_protocol.errors import NotFoundError, RefusedError
from kinhash_protocol.manifest import Manifest
from kinhash_protocol.packing import SINGLE, pack
from kinhash_protocol.signing import Purpose
from platform_node.maths import models
from platform_node.maths.cells import Floats, Integers
from platform_node.maths.conversion import convert
from platform_node.maths.features import Features
from platform_node.maths.hashing.own_search import scan
from platform_node.maths.hashing.population import typical_distance
from platform_node.queries.desk import Desk
from platform_node.queries.request import Request
from platform_node.storage.answers import STEM, Pinned, oldest_reference
from platform_node.storage.builds import BuildRow, build_rows
from platform_node.studies.keys import BuildKeys, ReferenceKeys
from platform_node.studies.serving import TreeIndex

_REFERENCE = re.compile(r"([^:]{1,63}):([\w-]{16,1000})-([0-9]{1,9})", re.ASCII)
_HEAD = struct.Struct(">5sB")  # the start of the build's fingerprint, and the asker's place among its members
_ISSUED = struct.Struct(">I")  # seconds since 1970
_CLOCKS_DIFFER = 2 * 24 * 3_600
_GONE = f"This site has no patient for that reference. A reference lasts {limits.REFERENCE_DAYS} days"


@dataclass(frozen=True)
class Resolved:
    """The patient behind a reference, and the site that was given it."""

    id: str
    study: str
    given_to: str


def reference(site: str, stem: str, place: int) -> str:
    return f"{site}:{stem}-{place + 1}"


def sealed_stem(request: Request, site: str, position: Floats) -> str:
    """Only `site` can open it, and it learns nothing until somebody hands it a reference."""
    manifest = request.build.manifest
    content = _ISSUED.pack(int(time.time())) + pack(SINGLE, position)
    head = _HEAD.pack(manifest.fingerprint, list(manifest.members).index(request.node.site))
    sealed = request.serving.shared.keys.references.seal(Purpose.REFERENCE, site, b"", content)
    return base64.urlsafe_b64encode(head + sealed).decode().rstrip("=")


async def resolve(desk: Desk, text: str, by: str) -> Resolved:
    node = desk.node
    # An email breaks a long reference into lines.
    if not (match := _REFERENCE.fullmatch("".join(text[:4_000].split()).strip("\"'"))):
        raise NotFoundError(
            f"That is not a whole reference. One starts with {node.site}: and ends with a hyphen and a "
            "number."
        )
    site, stem, place = match[1], match[2], int(match[3]) - 1
    if site.lower() != node.site.lower():
        raise NotFoundError(f"Only site {site} can resolve that reference, and this is site {node.site}.")
    stem = stem.lower() if re.fullmatch(STEM, stem.lower()) else await _freeze(desk, stem, by)
    pinned = node.answers.pinned(stem) or Pinned("", "", [])
    if not 0 <= place < len(pinned.ids) or not (patient := pinned.ids[place]):
        raise NotFoundError(f"{_GONE}, and not past the patient's removal.")
    with node.store.change(durable=False) as change:
        change.log(
            by, "resolve", pinned.study, f"{reference(node.site, stem, place)}, given to {pinned.asker}"
        )
    return Resolved(patient, pinned.study, pinned.asker)


async def closest(request: Request, fingerprint: bytes, position: Floats, k: int) -> tuple[Integers, Floats]:
    """The rows of this site's present records that are closest to a position, and their distances.

    The position may be from a build that an amendment has replaced. Its model then places the records, and
    the distances are brought to the present build's scale.
    """
    index, cells, scale = request.serving.index, request.serving.records.cells, 1.0
    if fingerprint == request.build.fingerprint and isinstance(index, TreeIndex):
        dimensions, search = index.model.dimensions, lambda: index.search.nearest(position[None], k)
    else:
        rows = [row for row in build_rows(request.node.store) if row.fingerprint == fingerprint]
        if not rows or rows[0].study != request.study.name or not rows[0].model_name:
            raise NotFoundError("This site no longer has the build that the patient was placed in.")
        study = Manifest.read(rows[0].manifest or b"", fingerprint).study
        model = models.from_arrays(study, request.node.arrays.get(fingerprint, rows[0].model_name))
        dimensions = model.dimensions
        if isinstance(index, TreeIndex):
            scale = index.tree.typical_distance / typical_distance(model)

        def search() -> tuple[Integers, Floats]:
            then = convert(cells, request.study, study)
            return scan(model.embed(then), Features(study).matchable(then), position, k)

    if len(position) != dimensions or not (np.abs(position) < 1e9).all():
        raise NotFoundError("The patient's position does not fit the study.")
    found, distances = await asyncio.to_thread(search)
    return found[0][found[0] >= 0], scale * distances[0][found[0] >= 0]


async def _freeze(desk: Desk, text: str, by: str) -> str:
    """Search for a sealed reference, unless that has been done. Returns the stem that pins its ranking."""
    node = desk.node
    manifest, asker, sealed, content = _open(desk, text)
    (issued,) = _ISSUED.unpack_from(content)
    if not oldest_reference() < issued < time.time() + _CLOCKS_DIFFER:
        raise NotFoundError(f"{_GONE}, and this one's date is not within them.")
    stem = node.answers.stem(manifest.fingerprint, asker, sealed)

    async def search(request: Request) -> None:
        position = np.frombuffer(content, SINGLE, offset=_ISSUED.size)
        rows, _ = await closest(request, manifest.fingerprint, position, limits.MATCHES)
        request.check_current()
        if not node.answers.pinned(stem):  # two resolves can overlap
            with node.store.change(durable=False) as change:
                node.answers.add(change, stem, manifest, asker, request.serving.ids_of(rows))
                change.log(by, "search", manifest.study.name, f"for a reference from {asker}, as {stem}")

    if not node.answers.pinned(stem):
        await desk.run(manifest.study.name, by, search, routed=False)
    return stem


def _open(desk: Desk, text: str) -> tuple[Manifest, str, bytes, bytes]:
    """The build that a sealed reference is from, the site that asked, its bytes and its content."""
    damaged = NotFoundError("That reference is cut short or changed. Copy the whole of it again.")
    try:
        whole = base64.urlsafe_b64decode(text + "==")
        start, place = _HEAD.unpack_from(whole)
    except (ValueError, struct.error):
        raise damaged from None
    for row in build_rows(desk.node.store):
        if row.fingerprint.startswith(start) and (row.keys or row.reference_keys):
            manifest = Manifest.read(row.manifest or b"", row.fingerprint)
            try:
                asker = list(manifest.members)[place]
                content = _keys(desk.node.site, manifest, row).open(
                    Purpose.REFERENCE, asker, b"", whole[_HEAD.size :]
                )
            except (IndexError, RefusedError):
                raise damaged from None
            if len(content) < _ISSUED.size or len(content) % SINGLE.itemsize:
                raise damaged
            return manifest, asker, whole, content
    raise NotFoundError(f"{_GONE}, and not past its study's end here.")


def _keys(site: str, manifest: Manifest, row: BuildRow) -> ReferenceKeys:
    if row.keys:
        return BuildKeys.from_bytes(site, manifest, row.keys).references
    return ReferenceKeys.from_bytes(site, manifest, row.reference_keys or b"")
