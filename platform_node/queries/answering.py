"""Answers a routed query. Nothing but distances and sealed findings leaves here."""

import time

import numpy as np

from kinhash_protocol import limits
from kinhash_protocol.decoding import decode
from kinhash_protocol.errors import RefusedError, StudyError
from kinhash_protocol.packing import COUNT, DISTANCE, FLOAT, RANGE, pack, spread, unpack
from kinhash_protocol.signing import Purpose
from kinhash_protocol.v1 import query_pb2 as pb
from platform_node.maths.cells import Floats, Integers
from platform_node.maths.frozen_groups import neighbour_sums
from platform_node.queries.references import Answers
from platform_node.studies.build import Build, Ready, Site

_NOTHING = np.empty(0, np.intp)


class Answerer:
    def __init__(self, site: Site, answers: Answers, contact: str) -> None:
        self._site, self._answers, self._contact = site, answers, contact
        self.own_records: dict[bytes, str] = {}  # by query: the record that this site is asking about
        self._refusals: dict[tuple[bytes, str, int], float] = {}

    def answer(self, build: Build | None, question: pb.Question) -> pb.Answer:
        # 1. The steward approved this build, and the record ids are those of an index that we hold.
        held = (build.ready, build.retiring) if build else ()
        ready = next((each for each in held if each and each.index.name == question.upload), None)
        if not build or not ready:
            return pb.Answer(absence=pb.ABSENCE_INTERRUPTED)
        try:
            # 2. A member sealed this query, to this site, under this query id.
            query = decode(
                pb.Query, ready.keys.open(Purpose.QUERY, question.asker, question.query_id, question.sealed)
            )
            # 3. The steward, the policy and the quota allow an answer.
            if absence := self._objection(build, question.asker):
                return self._refuse(build, question.asker, absence)
            # 4. It is answered once: `Answers.record` refuses a replay before anything is sealed.
            return self._find(ready, question, query)
        except RefusedError:
            # Anyone on the way could have forged or replayed it, so the member that it names is not blamed.
            return self._refuse(build, "coordinator", pb.ABSENCE_REFUSED)

    def _objection(self, build: Build, asker: str) -> pb.Absence.ValueType:
        if asker == self._site.name:
            return pb.ABSENCE_UNSPECIFIED
        try:
            policy = self._site.policy.current()
        except StudyError:
            return pb.ABSENCE_DECLINED
        if not build.row["answers_queries"] or policy.objections_to_answering(build.study):
            return pb.ABSENCE_DECLINED
        if asker in build.left:
            return pb.ABSENCE_REFUSED
        if self._answers.used(build.study.name, asker) >= policy.quota(build.study):
            return pb.ABSENCE_OVER_QUOTA
        return pb.ABSENCE_UNSPECIFIED

    def _refuse(self, build: Build, asker: str, absence: pb.Absence.ValueType) -> pb.Answer:
        # One entry an hour for each reason: otherwise anyone could fill this site's disk.
        key = (build.fingerprint, asker, absence)
        if time.monotonic() >= self._refusals.get(key, 0):
            with self._site.store.change(durable=False) as change:
                reason = pb.Absence.Name(absence).removeprefix("ABSENCE_").lower().replace("_", " ")
                change.log(asker, "refuse", build.study.name, f"{reason}; the same is not logged for an hour")
            self._refusals[key] = time.monotonic() + 3_600
        return pb.Answer(absence=absence)

    def _find(self, ready: Ready, question: pb.Question, query: pb.Query) -> pb.Answer:
        study, index = ready.manifest.study, ready.index
        paper = study.hashing.scheme == "paper"
        ranges = _checked_ranges(ready, question, query)
        ids: list[str] = []
        distances: Integers = _NOTHING
        tallies: list[tuple[Floats, Integers]] = [(np.empty(0), _NOTHING)]
        if query.kind == pb.KIND_CLUSTERS:
            buckets = [index.hashed.rows[first : first + count] for first, count in ranges.tolist()]
            found = [neighbour_sums(index.frozen, rows, [len(rows)]) for rows in buckets]
            if found:
                tallies = [
                    (np.vstack([sums for sums, _ in found]), np.vstack([counts for _, counts in found]))
                ]
            detail = f"means of {len(buckets)} clusters"
        else:
            record_ids = spread(ranges["first"], ranges["count"])
            k = (
                (None if paper else limits.NEIGHBOURS)
                if query.kind == pb.KIND_NEIGHBOURS
                else query.k or None
            )
            own = self.own_records.get(question.query_id) if question.asker == self._site.name else None
            own_row = int(index.rows_of(np.array([own.encode()]))[0]) if own else -1
            rows, distances = ready.shared.scheme.rank(
                index.hashed, record_ids, query.sketch, k, own_row if own_row >= 0 else None
            )
            if query.kind == pb.KIND_NEIGHBOURS:
                stops = [len(rows)] if paper else [min(stop, len(rows)) for stop in limits.NEIGHBOUR_STOPS]
                tallies = list(zip(*neighbour_sums(index.frozen, rows, stops), strict=True))
                distances = _NOTHING if paper else distances
                detail = f"group means over {len(rows):,} neighbours"
            else:
                rows, distances = rows[: limits.SIM_SET], distances[: limits.SIM_SET]
                ids = [patient.decode() for patient in index.records.ids[rows].tolist()]
                detail = f"{len(ids):,} similar records"
        stem = self._answers.record(
            question.fingerprint, study.name, question.asker, question.query_id, ids, detail
        )
        answer = pb.Answer(distances=pack(DISTANCE, distances))
        findings = pb.Findings(reference_stem=stem, contact=self._contact, data_day=ready.data_at[:10])
        for sums, counts in tallies:
            findings.sums, findings.counts = pack(FLOAT, sums), pack(COUNT, counts)
            content = findings.SerializeToString()
            answer.sealed.append(
                ready.keys.seal(Purpose.FINDINGS, question.asker, question.query_id, content)
            )
        return answer


def _checked_ranges(ready: Ready, question: pb.Question, query: pb.Query) -> np.ndarray:
    """Neither the asker nor the coordinator can make this site do more than the study allows."""
    hashing, pairs = ready.manifest.study.hashing, len(ready.index.hashed.rows)
    paper = hashing.scheme == "paper"
    allowed = {
        pb.KIND_SIMILAR: (not paper) <= query.k <= limits.MATCHES,
        pb.KIND_NEIGHBOURS: True,
        pb.KIND_CLUSTERS: paper and query.k <= limits.CLUSTERS,
    }
    ranges = unpack(
        RANGE, question.candidates, most=query.k if query.kind == pb.KIND_CLUSTERS else limits.PROBES
    )
    counts = ranges["count"].astype(np.int64)
    if (
        not allowed.get(query.kind)
        or len(query.sketch) != (0 if paper else limits.SKETCH_BITS // 8)
        or counts.sum() > (pairs if paper else hashing.candidates)
        or (ranges["first"] + counts).max(initial=0) > pairs
    ):
        raise RefusedError("The query is outside the study's limits.")
    return ranges
