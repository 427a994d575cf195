"""A referral and its reply on the wire, and what a site does when one arrives."""

import json
import re
import time
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from kinhash_protocol import limits
from kinhash_protocol.decoding import printable
from kinhash_protocol.errors import RefusedError
from kinhash_protocol.v1 import query_pb2 as pb
from platform_node.queries.question import Question
from platform_node.storage.answers import STEM
from platform_node.storage.referrals import LIFE_SECONDS, ReferralRow, referral_rows

ID_CHARS = 10
_Text = Annotated[str, Field(max_length=limits.NAME_CHARS)]
_Values = Annotated[dict[_Text, bool | int | float | _Text | None], Field(max_length=limits.ITEMS)]
_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False, strict=True, defer_build=True)


class _SharedMatch(BaseModel):
    model_config = _STRICT

    reference: Annotated[str, Field(pattern=rf"^[\w.-]{{1,63}}:{STEM}-[0-9]{{1,2}}$")]
    similarity: Annotated[float, Field(ge=0, le=1)]
    values: _Values


def as_text(text: str) -> str:
    """A person's words, without what could steer a terminal or hide other words."""
    lines = text[: limits.MESSAGE_CHARS].replace("\r\n", "\n").split("\n")
    return "\n".join(printable(re.sub(r"\s", " ", line), limits.MESSAGE_CHARS) for line in lines)


def outgoing(row: ReferralRow) -> pb.Query:
    """What is sent for a row, padded: sealing hides no length, and `true` is shorter than `false`."""
    query = unpadded(row)
    size = min(max(limits.PADDED_BYTES, 1 << query.ByteSize().bit_length()), limits.REFERRAL_BYTES)
    # JSON may end in spaces. They can lengthen the fields' headers too, so the last few go in singly.
    while (room := size - query.ByteSize()) > 0:
        if query.HasField("referral"):
            query.referral.values_json += " " * max(room - 4, 1)
        else:
            query.referral_reply.matches_json += " " * max(room - 4, 1)
    return query


def unpadded(row: ReferralRow) -> pb.Query:
    """The referral that this site made, or its reply to one that came."""
    if row.direction == "sent":
        return pb.Query(
            referral=pb.Referral(
                id=row.id,
                person=row.person,
                message=row.message,
                fingerprint=row.fingerprint,
                position=row.position or b"",
                values_json=json.dumps(row.patient_values),
                age_seconds=max(int(time.time()) - row.sent_at, 0),
            )
        )
    matches = [{name: match[name] for name in _SharedMatch.model_fields} for match in row.shared]  # no `id`
    return pb.Query(
        referral_reply=pb.ReferralReply(
            id=row.id,
            person=row.replier,
            reply=row.reply,
            accepted=row.state == "accepted",
            matches_json=json.dumps(matches),
        )
    )


async def receive(question: Question) -> pb.Findings:
    request, referral = question.request, question.query.referral
    # With its sender's name in it, no member can take the id of another's referral.
    if not re.fullmatch(rf"{re.escape(request.by)}-[a-z0-9]{{{ID_CHARS}}}", referral.id):
        raise RefusedError("The referral's id is malformed.")
    if (
        referral.ByteSize() > limits.REFERRAL_BYTES
        or len(referral.fingerprint) != 32
        or len(referral.position) % 4
    ):
        raise RefusedError("The referral is malformed.")
    if referral_rows(request.node.store, id=referral.id):  # its receipt was lost
        return pb.Findings()
    row = ReferralRow(
        referral.id,
        request.by,
        request.study.name,
        "received",
        printable(referral.person, limits.NAME_CHARS),
        as_text(referral.message),
        undelivered=False,
        sent_at=int(time.time()) - min(referral.age_seconds, LIFE_SECONDS),
        fingerprint=referral.fingerprint,
        position=referral.position,
        patient_values=_parsed(_Values, referral.values_json),
    )
    with question.recording(1, durable=True) as change:
        row.insert(change)
        change.log(request.by, "receive referral", row.study, f"{row.id}, sent by {row.person}")
    return pb.Findings()


async def receive_reply(question: Question) -> pb.Findings:
    request, reply = question.request, question.query.referral_reply
    if reply.ByteSize() > limits.REFERRAL_BYTES:
        raise RefusedError("The reply is malformed.")
    matches = _parsed(Annotated[list[_SharedMatch], Field(max_length=limits.MATCHES)], reply.matches_json)
    wanted = {"id": reply.id, "site": request.by, "study": request.study.name, "direction": "sent"}
    # A repeat, or a reply that comes too late, is acknowledged and changes nothing.
    for row in referral_rows(request.node.store, **wanted, state="waiting"):
        person, shared = printable(reply.person, limits.NAME_CHARS), matches if reply.accepted else []
        with request.node.store.change() as change:
            row = row.closed(
                change,
                "accepted" if reply.accepted else "declined",
                undelivered=False,
                replier=person,
                reply=as_text(reply.reply),
                shared=[match.model_dump() for match in shared],
            )
            change.log(
                request.by,
                "receive reply",
                row.study,
                f"{row.id}, {row.state} by {person}, {len(shared)} matches",
            )
    return pb.Findings()


def _parsed(kind: Any, text: str) -> Any:
    try:
        config = ConfigDict(allow_inf_nan=False, strict=True)
        return TypeAdapter(kind, config=config).validate_json(text)
    except ValidationError:
        raise RefusedError("A referral's values are malformed.") from None
