"""Collects the parts of uploads. They wait in memory, across cut streams, until their site commits them."""

import re

from coordinator.members import studies
from coordinator.storage.registry import Registry
from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError, UnavailableError
from kinhash_protocol.v1.index_pb2 import CommitUpload, UploadPart


class Uploads:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._waiting: dict[tuple[str, bytes], tuple[str, dict[int, bytes]]] = {}

    def receive(self, site: str, part: UploadPart) -> None:
        if not self._registry.state.build_for(site, part.fingerprint).memberships[site].approved:
            raise UnavailableError("The site's approval has not arrived.")
        if len(part.content) > limits.PART_BYTES or part.part >= limits.UPLOAD_BYTES // limits.PART_BYTES:
            raise RefusedError(f"The upload is larger than the limit of {limits.UPLOAD_BYTES:,} bytes.")
        if not re.fullmatch("[0-9a-f]{1,32}", part.upload):
            raise RefusedError("An upload's name must be up to 32 hexadecimal digits.")
        key = (site, part.fingerprint)
        if key not in self._waiting or self._waiting[key][0] != part.upload:
            self._waiting[key] = (part.upload, {})
        self._waiting[key][1][part.part] = part.content

    async def commit(self, site: str, commit: CommitUpload) -> None:
        await self._registry.settle()  # the first try of a repeated commit may still be under way
        if self._registry.state.build_for(site, commit.fingerprint).uploads.get(site) == commit.upload:
            return
        key = (site, commit.fingerprint)
        upload, parts = self._waiting.get(key, ("", {}))
        if upload != commit.upload or not parts or not len(parts) == max(parts) + 1 == commit.parts:
            raise UnavailableError("Parts of the upload are missing. Send it again.")
        ordered = [parts[number] for number in range(commit.parts)]
        # If the database fails, as on a full disk, the parts stay, and the site repeats only its commit.
        try:
            await self._registry.apply(studies.store_upload, site, commit.fingerprint, upload, ordered)
        except RefusedError:
            self._forget(key, upload)
            raise
        self._forget(key, upload)

    def forget_stale(self) -> None:
        builds = self._registry.state.builds
        for (site, fingerprint), (upload, _) in list(self._waiting.items()):
            build = builds.get(fingerprint)
            if not build or not build.includes(site) or build.memberships[site].upload == upload:
                del self._waiting[site, fingerprint]

    def _forget(self, key: tuple[str, bytes], upload: str) -> None:
        if key in self._waiting and self._waiting[key][0] == upload:
            del self._waiting[key]
