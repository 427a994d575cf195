"""Sends a query through the coordinator, and opens what comes back."""

import asyncio
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from kinhash_protocol import limits
from kinhash_protocol.decoding import decode
from kinhash_protocol.errors import RefusedError, StudyError, UnavailableError
from kinhash_protocol.packing import WORD, pack
from kinhash_protocol.signing import Purpose
from kinhash_protocol.v1 import query_pb2 as pb
from kinhash_protocol.v1.service_pb2 import Call
from platform_node.queries.request import OvertakenError, Request

REASONS = {
    pb.ABSENCE_OFFLINE: "it is offline",
    pb.ABSENCE_LATE: "it did not answer in time",
    pb.ABSENCE_INTERRUPTED: "its link was cut",
    pb.ABSENCE_OVER_QUOTA: "this site has used up its daily quota there",
    pb.ABSENCE_DECLINED: "it declines routed queries",
    pb.ABSENCE_REFUSED: "a message failed a check",
    pb.ABSENCE_NO_ROOM: "the other sites' answers filled the message",
}
FAILED = REASONS[pb.ABSENCE_REFUSED]
_NAMING = (pb.KIND_COUNTS, pb.KIND_GROUPS, pb.KIND_SIM_SET)  # the kinds that name a region or buckets
_PAUSES = (0.05, 0.25, 0)  # after each try


@dataclass(frozen=True)
class Replies:
    """A site that is in neither `findings` nor `missing` was answered for by the coordinator."""

    result: pb.Result
    findings: dict[str, pb.Findings]
    missing: dict[str, str]  # by site: why it gave no answer

    def checked(self, check: Callable[[pb.Findings], object]) -> "Replies":
        """For a query that every site must answer. One site's bad findings cost only its own part."""
        findings, missing = {}, dict(self.missing)
        for site in (outcome.site for outcome in self.result.outcomes if outcome.site not in missing):
            try:
                if site not in self.findings:
                    raise RefusedError("The answer is missing.")
                check(self.findings[site])
                findings[site] = self.findings[site]
            except RefusedError:
                missing[site] = FAILED
        return Replies(self.result, findings, missing)


async def ask(
    request: Request,
    kind: pb.Kind.ValueType,
    queries: Mapping[str, pb.Query | None],
    tokens: ArrayLike = (),
    k: int = 0,
) -> Replies:
    """Ask these sites. A site answers a query id once, so after a cut the query is asked anew."""
    if kind in _NAMING and (objections := request.node.policy.current().objections_to_asking(request.study)):
        raise StudyError(f"This site's policy refuses that query: {'; '.join(objections)}.")
    message = pb.Ask(fingerprint=request.build.fingerprint, kind=kind, k=k)
    message.tokens = pack(WORD, np.sort(np.asarray(tokens, WORD)))
    async with request.room:
        last_start = time.monotonic() + 2 * limits.REDIAL_SECONDS
        for pause in _PAUSES:
            replies = None
            try:
                replies = await _once(request, message, queries)
                if all(outcome.absence != pb.ABSENCE_INTERRUPTED for outcome in replies.result.outcomes):
                    return replies
            except UnavailableError as error:
                problem = error
            if not pause or time.monotonic() > last_start:
                break
            if await request.node.changed.until(lambda: request.build.ended, pause):
                raise OvertakenError(f"The build of study {request.study.name} has ended.")
    if not replies:
        raise problem
    return replies


async def _once(request: Request, message: pb.Ask, queries: Mapping[str, pb.Query | None]) -> Replies:
    link, keys = request.node.link, request.serving.shared.keys
    await link.reach()
    if request.build.ended:
        raise UnavailableError("That build has ended.")
    message.query_id = query_id = secrets.token_bytes(16)
    message.ClearField("sealed")
    for site in queries.keys() - request.build.left:
        query = queries[site]
        message.sealed[site] = (
            keys.seal(Purpose.QUERY, site, query_id, query.SerializeToString()) if query else b""
        )
    try:
        async with asyncio.timeout(limits.QUERY_SECONDS + 2):
            given = (await link.call(Call(ask=message))).result
    except TimeoutError:
        raise UnavailableError("The coordinator did not answer in time.") from None
    # A member that the coordinator leaves out is named too, whatever the reason.
    result, findings, missing = (
        pb.Result(buckets=given.buckets),
        {},
        dict.fromkeys(queries, "it has left the study"),
    )
    for outcome in {each.site: each for each in given.outcomes if each.site in message.sealed}.values():
        result.outcomes.append(outcome)
        del missing[outcome.site]
        if outcome.absence:
            missing[outcome.site] = REASONS.get(outcome.absence, "it gave no reason")
        elif outcome.sealed:
            try:
                content = keys.open(Purpose.FINDINGS, outcome.site, query_id, outcome.sealed)
                findings[outcome.site] = decode(pb.Findings, content)
            except RefusedError:
                missing[outcome.site] = FAILED
    return Replies(result, findings, missing)
