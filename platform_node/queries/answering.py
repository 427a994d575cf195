"""Answers another site's query: the checks that all kinds share, and then the kind's own `answer`."""

import time
from collections.abc import Awaitable, Callable

from kinhash_protocol.decoding import decode
from kinhash_protocol.errors import RefusedError, StudyError
from kinhash_protocol.signing import Purpose
from kinhash_protocol.v1 import query_pb2 as pb
from platform_node.queries import clusters, exact_search, groups, sim_sets
from platform_node.queries.desk import Desk
from platform_node.queries.question import NoAnswerError, Question
from platform_node.queries.referrals import messages as referrals
from platform_node.queries.request import OvertakenError, Request
from platform_node.studies.build import Build

# By the study's scheme and the query's body.
_ANSWERS: dict[tuple[str, str | None], Callable[[Question], Awaitable[pb.Findings]]] = {
    ("tuned", "groups"): groups.answer,
    ("tuned", "exact"): exact_search.answer,
    ("tuned", "referral"): referrals.receive,
    ("tuned", "referral_reply"): referrals.receive_reply,
    ("paper", "sim_set"): sim_sets.answer,
    ("paper", "clusters"): clusters.answer,
}


class Answerer:
    """Nothing leaves here but an absence, or findings that are sealed to the asker."""

    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._logged: dict[tuple[bytes, str, str], float] = {}

    async def answer(self, question: pb.Question) -> pb.Answer:
        # 1. The steward approved this build and, in the paper scheme, the record ids are ones that we hold.
        build = self._desk.studies.builds.get(question.fingerprint)
        held = [each for each in (build.serving, build.retiring) if each] if build else []
        serving = next((each for each in held if not each.shared.paper or each.name == question.upload), None)
        if not build or not serving or build.manifest.outdated:
            return pb.Answer(absence=pb.ABSENCE_INTERRUPTED)
        keys, request = serving.shared.keys, self._desk.request(build, serving, question.asker)
        try:
            # 2. A member sealed this query, to this site, under this query id.
            query = decode(
                pb.Query, keys.open(Purpose.QUERY, question.asker, question.query_id, question.sealed)
            )
            # 3. The study has that kind of query.
            body = query.WhichOneof("body")
            if not (kind := _ANSWERS.get((build.study.hashing.scheme, body))):
                raise RefusedError("This study does not take that kind of query.")
            # 4. The steward and the policy allow an answer to this member.
            _check_allowed(request, is_reply=body == "referral_reply")
            # 5. The kind checks its own limits, and the quota, and refuses a replay.
            findings = await kind(Question(request, question.query_id, question.candidates, query))
        except OvertakenError:
            return pb.Answer(absence=pb.ABSENCE_INTERRUPTED)
        except NoAnswerError as refusal:
            self._log_hourly(build, question.asker, "refuse", str(refusal))
            return pb.Answer(absence=refusal.absence)
        except RefusedError:
            # Anyone on the way could have forged or replayed it, so the member that it names is not blamed.
            self._log_hourly(build, "coordinator", "refuse", "refused")
            return pb.Answer(absence=pb.ABSENCE_REFUSED)
        if body == "groups":
            self._log_hourly(
                build, question.asker, "answer", f"frozen groups of region {query.groups.region}"
            )
        content = findings.SerializeToString()
        return pb.Answer(sealed=keys.seal(Purpose.FINDINGS, question.asker, question.query_id, content))

    def _log_hourly(self, build: Build, actor: str, action: str, detail: str) -> None:
        """For what no quota limits. Otherwise anyone could fill this site's disk."""
        key = (build.fingerprint, actor, detail)
        if time.monotonic() >= self._logged.get(key, 0):
            with self._desk.node.store.change(durable=False) as change:
                change.log(actor, action, build.study.name, f"{detail}; the same is not logged for an hour")
            self._logged[key] = time.monotonic() + 3_600


def _check_allowed(request: Request, *, is_reply: bool) -> None:
    """A reply to this site's own referral asks for nothing, so it is taken whatever the site declines."""
    build = request.build
    if request.by in build.left or request.by == request.node.site:
        raise NoAnswerError(pb.ABSENCE_REFUSED)
    if is_reply:
        return
    try:
        policy = request.node.policy.current()
    except StudyError:
        raise NoAnswerError(pb.ABSENCE_DECLINED) from None
    if (
        not build.row.answers_queries
        or policy.objections_to_answering(build.study)
        or policy.shuts_out(request.by)
    ):
        raise NoAnswerError(pb.ABSENCE_DECLINED)
