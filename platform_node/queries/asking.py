"""Sends a query through the coordinator, and opens what comes back."""

import asyncio
import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kinhash_protocol import limits
from kinhash_protocol.decoding import decode, printable
from kinhash_protocol.errors import RefusedError, UnavailableError
from kinhash_protocol.packing import COUNT, FLOAT, RUN, WORD, pack, unpack
from kinhash_protocol.signing import Purpose
from kinhash_protocol.v1 import query_pb2 as pb
from kinhash_protocol.v1.service_pb2 import Call
from platform_node.maths.cells import Cells, Floats, Integers
from platform_node.queries.references import STEM, reference
from platform_node.studies.build import Build, Ready, Site

_REASONS = {
    pb.ABSENCE_OFFLINE: "it is offline",
    pb.ABSENCE_LATE: "it did not answer in time",
    pb.ABSENCE_INTERRUPTED: "its link was cut",
    pb.ABSENCE_OVER_QUOTA: "this site has used up its daily quota there",
    pb.ABSENCE_DECLINED: "it declines routed queries",
    pb.ABSENCE_REFUSED: "a message failed a check",
    pb.ABSENCE_NO_ROOM: "the other sites' answers filled the message",
}
_PAUSES = (0.05, 0.25, 0)  # after each try


class BuildEndedError(UnavailableError):
    """The build ended while a query was under way."""


@dataclass(frozen=True)
class Replies:
    result: pb.Result
    findings: dict[str, pb.Findings]
    missing: dict[str, str]  # by site: why it gave no answer

    def matches(self) -> list[dict[str, Any]]:
        sites = [outcome.site for outcome in self.result.outcomes]
        places = dict.fromkeys(self.findings, 0)
        rows = []
        for number, twentieths in zip(self.result.match_sites, self.result.similarities, strict=False):
            if number < len(sites) and (site := sites[number]) in self.findings:
                found = self.findings[site]
                rows.append(
                    {
                        "site": site,
                        "reference": reference(site, found.reference_stem, places[site]),
                        "similarity": min(twentieths, 20) / 20,
                        "contact": printable(found.contact, 200) or f"the data steward at {site}",
                    }
                )
                places[site] += 1
        return rows

    def means(self, size: int) -> tuple[Floats, Floats]:
        """PPCP's equation 7: each feature's mean over all sites, NaN where nobody has it, and its count."""
        sums, counts = np.zeros(size), np.zeros(size)
        for found in self.findings.values():
            sums += np.frombuffer(found.sums, FLOAT)
            counts += np.frombuffer(found.counts, COUNT)
        return np.divide(sums, counts, out=np.full(size, np.nan), where=counts > 0), counts


class Asker:
    def __init__(self, site: Site, builds: Mapping[bytes, Build], own_records: dict[bytes, str]) -> None:
        self._site, self._builds, self._own_records = site, builds, own_records
        self._room = asyncio.Semaphore(limits.QUERIES_IN_FLIGHT // 2)
        self._outgrown: set[bytes] = set()  # builds that refreshes have taken past `candidates` records

    async def ask(
        self, ready: Ready, kind: pb.Kind.ValueType, k: int, record: Cells | None, own: str | None, by: str
    ) -> Replies:
        """`own` is the id of the record asked about, if it is this site's; it never leaves the node."""
        tokens, sketch = ready.shared.scheme.query(record) if record is not None else (np.empty(0, WORD), b"")
        fingerprint = ready.manifest.fingerprint
        query = pb.Query(kind=kind, k=k, sketch=sketch)
        async with self._room:
            if ready.shared.scheme.exhaustive and fingerprint not in self._outgrown:
                # While everyone is a candidate, the coordinator need not see which buckets are nearest.
                replies = await self._persist(ready, query, np.sort(tokens), own, by)
                if not replies.result.capped:
                    return replies
                self._outgrown.add(fingerprint)
            return await self._persist(ready, query, tokens, own, by)

    async def _persist(
        self, ready: Ready, query: pb.Query, tokens: Integers, own: str | None, by: str
    ) -> Replies:
        """A site answers a query id once, so after a cut the query is asked anew."""
        ask = pb.Ask(
            fingerprint=ready.manifest.fingerprint, kind=query.kind, k=query.k, tokens=pack(WORD, tokens)
        )
        content = query.SerializeToString()
        last_start = time.monotonic() + 2 * limits.REDIAL_SECONDS
        for pause in _PAUSES:
            replies = None
            try:
                replies = await self._once(ready, ask, content, own, by)
                if all(outcome.absence != pb.ABSENCE_INTERRUPTED for outcome in replies.result.outcomes):
                    return replies
            except UnavailableError as error:
                problem = error
            if not pause or time.monotonic() > last_start:
                break
            if await self._site.changed.until(lambda: ask.fingerprint not in self._builds, pause):
                raise BuildEndedError(f"The build of study {ready.manifest.study.name} has ended.")
        if not replies:
            raise problem
        return replies

    async def _once(self, ready: Ready, ask: pb.Ask, query: bytes, own: str | None, by: str) -> Replies:
        site, manifest = self._site, ready.manifest
        await site.link.reach()
        ask.query_id = query_id = secrets.token_bytes(16)
        build = self._builds.get(manifest.fingerprint)
        if not build:
            raise UnavailableError("That build has ended.")
        # The coordinator's word is not enough: one restored from a backup has forgotten who was revoked.
        for member in manifest.members.keys() - build.left:
            ask.sealed[member] = ready.keys.seal(Purpose.QUERY, member, query_id, query)
        with site.store.change(durable=False) as change:
            what = pb.Kind.Name(ask.kind).removeprefix("KIND_").lower()
            change.log(by, "ask", manifest.study.name, f"{what}, k = {ask.k}" if ask.k else what)
        if own:
            self._own_records[query_id] = own
        try:
            async with asyncio.timeout(limits.QUERY_SECONDS + 2):
                result = (await site.link.call(Call(ask=ask))).result
        except TimeoutError:
            raise UnavailableError("The coordinator did not answer in time.") from None
        finally:
            self._own_records.pop(query_id, None)
        rows = {pb.KIND_NEIGHBOURS: 1, pb.KIND_CLUSTERS: len(result.buckets) // RUN.itemsize}.get(ask.kind, 0)
        # A member that the coordinator leaves out is named too, whatever the reason.
        findings, missing = {}, dict.fromkeys(manifest.members, "it has left the study")
        for outcome in result.outcomes:
            if outcome.site in build.left or missing.pop(outcome.site, None) is None:
                continue
            if outcome.absence:
                missing[outcome.site] = _REASONS.get(outcome.absence, "it gave no reason")
            elif outcome.sealed:
                try:
                    content = ready.keys.open(Purpose.FINDINGS, outcome.site, query_id, outcome.sealed)
                    findings[outcome.site] = _checked_findings(content, rows * ready.shared.features.width)
                except RefusedError:
                    missing[outcome.site] = _REASONS[pb.ABSENCE_REFUSED]
        return Replies(result, findings, missing)


def _checked_findings(content: bytes, size: int) -> pb.Findings:
    """One site's bad findings must cost only its own part of the result."""
    found = decode(pb.Findings, content)
    unpack(COUNT, found.counts, least=size, most=size)
    sums = unpack(FLOAT, found.sums, least=size, most=size)
    if (size and not np.isfinite(sums).all()) or not re.fullmatch(STEM, found.reference_stem):
        raise RefusedError("The findings are malformed.")
    return found
