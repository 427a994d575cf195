"""Routes a query: finds its candidates, asks each site, and merges the answers."""

import asyncio
import time
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coordinator.members.presence import Presence
from coordinator.routing.traffic import Traffic
from coordinator.storage.state import Build, State
from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError, UnavailableError
from kinhash_protocol.packing import DISTANCE, WORD, unpack
from kinhash_protocol.study import Study
from kinhash_protocol.v1 import query_pb2 as pb
from kinhash_protocol.v1.service_pb2 import Call

_STOPS = np.array([0, *limits.NEIGHBOUR_STOPS])
_SEALED_QUERY_BYTES = 1_024
_UNRELATED = limits.SKETCH_BITS // 2  # the distance between two sketches of unrelated records
_RULING = _UNRELATED / 80


class Router:
    def __init__(self, presence: Presence, traffic: Traffic) -> None:
        self._presence = presence
        self._traffic = traffic
        self._in_flight: Counter[str] = Counter()

    async def route(self, state: State, asker: str, ask: pb.Ask) -> pb.Result:
        if self._in_flight[asker] >= limits.QUERIES_IN_FLIGHT:
            raise UnavailableError(f"More than {limits.QUERIES_IN_FLIGHT} queries at once from one site.")
        started = time.monotonic()
        build = state.build_for(asker, ask.fingerprint)
        result = pb.Result()
        candidates = _candidates(build, asker, ask, result)
        uploads = build.uploads
        questions = [
            pb.Question(
                fingerprint=ask.fingerprint,
                query_id=ask.query_id,
                asker=asker,
                upload=uploads[site],
                candidates=ranges.tobytes(),
                sealed=ask.sealed.get(site, b""),
            )
            for site, ranges in candidates.items()
        ]
        self._in_flight[asker] += 1
        try:
            answers = await asyncio.gather(*map(self._ask, candidates, questions))
        finally:
            self._in_flight[asker] -= 1
        _merge(build.manifest.study, asker, ask, dict(zip(candidates, answers, strict=True)), result)
        absent = [outcome.site for outcome in result.outcomes if outcome.absence]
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


def _candidates(build: Build, asker: str, ask: pb.Ask, result: pb.Result) -> dict[str, NDArray[Any]]:
    if not build.merged:
        raise UnavailableError("The build is not ready.")
    study = build.manifest.study
    paper = study.hashing.scheme == "paper"
    if len(ask.query_id) != 16 or any(len(sealed) > _SEALED_QUERY_BYTES for sealed in ask.sealed.values()):
        raise RefusedError("The query is malformed.")
    if ask.kind == pb.KIND_CLUSTERS and paper:
        buckets, ranges = build.merged.largest_buckets(ask.k, study.privacy.min_group)
        result.buckets = buckets.tobytes()
        return ranges
    if ask.kind == pb.KIND_NEIGHBOURS or (
        ask.kind == pb.KIND_SIMILAR and (not paper) <= ask.k <= limits.MATCHES
    ):
        # A Sim set is whole or it is wrong, so the paper scheme has no cap on candidates.
        tokens = unpack(WORD, ask.tokens, most=study.hashing.table_count if paper else limits.PROBES)
        if not np.diff(np.sort(tokens)).all():
            raise RefusedError("The query repeats a token.")
        result.capped = not paper and build.merged.records > study.hashing.candidates
        return build.merged.candidates(tokens, None if paper else study.hashing.candidates, asker)
    raise RefusedError("This study does not take that kind of query.")


def _merge(study: Study, asker: str, ask: pb.Ask, answers: dict[str, pb.Answer], result: pb.Result) -> None:
    paper = study.hashing.scheme == "paper"
    by_stops = ask.kind == pb.KIND_NEIGHBOURS and not paper
    k = limits.NEIGHBOURS if by_stops else ask.k
    distances: list[NDArray[Any]] = []
    for site, answer in answers.items():
        outcome = result.outcomes.add(site=site, absence=answer.absence)
        whole = len(answer.sealed) == (len(limits.NEIGHBOUR_STOPS) if by_stops else 1)
        whole &= len(answer.distances) % 2 == 0 and len(answer.distances) <= 2 * (k or limits.SIM_SET)
        whole &= max(map(len, answer.sealed), default=0) <= limits.FINDINGS_BYTES
        if not outcome.absence and not whole:
            outcome.absence = pb.ABSENCE_REFUSED
        own = np.frombuffer(b"" if outcome.absence else answer.distances, DISTANCE)
        # The asker knows its own distances. Kept exact, they would be a ruler for those ranked between them.
        # They are never whole numbers afterwards, since a tie would show an exact distance too.
        distances.append(np.rint(own / _RULING) * _RULING - 0.01 if site == asker and not paper else own)
    owners = np.repeat(np.arange(len(answers), dtype=np.uint8), list(map(len, distances)))
    everyone = np.concatenate(distances)
    # Ties are dealt out across sites, so that a site's name does not favour its records.
    places = np.concatenate([np.arange(len(own)) for own in distances])
    best = np.lexsort((places, everyone))[: k or None]
    stops = [1] * len(answers)
    if by_stops:
        shares = np.bincount(owners[best], minlength=len(answers))
        covered = np.minimum(_STOPS, np.array(list(map(len, distances)))[:, None])
        stops = np.abs(shares[:, None] - covered).argmin(axis=1).clip(min=shares > 0).tolist()
    elif ask.kind == pb.KIND_SIMILAR:
        # The asker gets twentieths: exact distances would let it triangulate a record.
        unrelated = study.hashing.table_count if paper else _UNRELATED
        twentieths = np.rint(20 * (1 - everyone[best] / unrelated)).clip(0, 20)
        result.match_sites = owners[best].tobytes()
        result.similarities = twentieths.astype(np.uint8).tobytes()
    room = limits.MESSAGE_BYTES - 1_024 * len(answers) - 2 * len(result.similarities) - 4_096
    for outcome, answer, stop in zip(result.outcomes, answers.values(), stops, strict=True):
        if stop and not outcome.absence:
            if len(sealed := answer.sealed[stop - 1]) > room:
                outcome.absence = pb.ABSENCE_NO_ROOM
            else:
                outcome.sealed, room = sealed, room - len(sealed)
