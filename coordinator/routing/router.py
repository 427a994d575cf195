"""Routes a query: checks it, asks the sites that its kind calls for, and passes their sealed answers on."""

import asyncio
import time
from collections import Counter

from coordinator.members.presence import Presence
from coordinator.routing.kinds import ROUTES
from coordinator.routing.route import Request, Route
from coordinator.routing.traffic import Traffic
from coordinator.storage.state import Build, State
from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError, UnavailableError
from kinhash_protocol.packing import WORD, unpack
from kinhash_protocol.v1 import query_pb2 as pb
from kinhash_protocol.v1.service_pb2 import Call

_REASONS = {
    pb.ABSENCE_OFFLINE: "offline",
    pb.ABSENCE_LATE: "too slow",
    pb.ABSENCE_INTERRUPTED: "its link was cut",
    pb.ABSENCE_OVER_QUOTA: "over the daily quota",
    pb.ABSENCE_DECLINED: "declined",
    pb.ABSENCE_REFUSED: "a message failed a check",
    pb.ABSENCE_NO_ROOM: "no room in the message",
}


class Router:
    """It knows nothing of what a query or an answer holds."""

    def __init__(self, presence: Presence, traffic: Traffic) -> None:
        self._presence = presence
        self._traffic = traffic
        self._in_flight: Counter[str] = Counter()

    async def route(self, state: State, asker: str, ask: pb.Ask) -> pb.Result:
        if self._in_flight[asker] >= limits.QUERIES_IN_FLIGHT:
            raise UnavailableError(f"More than {limits.QUERIES_IN_FLIGHT} queries at once from one site.")
        started = time.monotonic()
        build = state.build_for(asker, ask.fingerprint)
        route = _plan(build, asker, ask)
        result = route.result
        questions = [
            pb.Question(
                fingerprint=ask.fingerprint,
                query_id=ask.query_id,
                asker=asker,
                upload=build.memberships[site].upload or "",
                candidates=candidates,
                sealed=ask.sealed[site],
            )
            for site, candidates in route.candidates.items()
        ]
        self._in_flight[asker] += 1
        try:
            answers = await asyncio.gather(*map(self._ask, route.candidates, questions))
        finally:
            self._in_flight[asker] -= 1
        _add_answers(result, dict(zip(route.candidates, answers, strict=True)))
        absent = {
            each.site: _REASONS.get(each.absence, "no reason given")
            for each in result.outcomes
            if each.absence
        }
        self._traffic.record(build.manifest.study.name, asker, ask.kind, time.monotonic() - started, absent)
        return result

    async def _ask(self, site: str, question: pb.Question) -> pb.Answer:
        try:
            async with asyncio.timeout(limits.QUERY_SECONDS):
                exchange = await self._presence.reach(site)
                if not exchange:
                    return pb.Answer(absence=pb.ABSENCE_OFFLINE)
                return (await exchange.call(Call(question=question))).answer
        except TimeoutError:
            return pb.Answer(absence=pb.ABSENCE_LATE)
        except UnavailableError:
            return pb.Answer(absence=pb.ABSENCE_INTERRUPTED)
        except RefusedError:
            return pb.Answer(absence=pb.ABSENCE_REFUSED)


def _plan(build: Build, asker: str, ask: pb.Ask) -> Route:
    """Its result has an outcome for each member that the asker named."""
    study = build.manifest.study
    if build.manifest.outdated:
        raise RefusedError(f"Study {study.name} takes routed queries again once it is amended.")
    if not build.merged:
        raise UnavailableError("The build is not ready.")
    if not (kind := ROUTES.get((study.hashing.scheme, ask.kind))):
        raise RefusedError("This study does not take that kind of query.")
    tokens = unpack(WORD, ask.tokens, most=limits.TOKENS)
    if len(ask.query_id) != 16 or (tokens[1:] <= tokens[:-1]).any():
        raise RefusedError("The query is malformed.")
    named = [site for site in build.merged.sites if site in ask.sealed and site != asker]
    # A site that declines queries still gets the replies to its own referrals.
    declining = [] if ask.kind == pb.KIND_REFERRAL else build.declining
    route = kind(
        Request(study, build.merged, [site for site in named if site not in declining], tokens, ask.k)
    )
    answered = {outcome.site for outcome in route.result.outcomes}
    for site in named:
        if site not in answered:
            route.result.outcomes.add(site=site, absence=pb.ABSENCE_DECLINED if site in declining else None)
    return route


def _add_answers(result: pb.Result, answers: dict[str, pb.Answer]) -> None:
    room = limits.MESSAGE_BYTES - 1_024 * len(result.outcomes) - 4_096
    for outcome in result.outcomes:
        if not (answer := answers.get(outcome.site)):
            continue
        if answer.absence:
            outcome.absence = answer.absence
        elif not 0 < len(answer.sealed) <= limits.FINDINGS_BYTES:
            outcome.absence = pb.ABSENCE_REFUSED
        elif len(answer.sealed) > room:
            outcome.absence = pb.ABSENCE_NO_ROOM
        else:
            outcome.sealed, room = answer.sealed, room - len(answer.sealed)
