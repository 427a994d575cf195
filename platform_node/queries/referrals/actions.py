"""What people do with referrals: send one, look at them, and accept or decline one."""

import secrets
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kinhash_protocol import limits
from kinhash_protocol.audit_chain import timestamp
from kinhash_protocol.errors import NotFoundError, RefusedError, StudyError
from kinhash_protocol.packing import SINGLE, pack
from platform_node.maths.hashing.similarity import similarity
from platform_node.queries.desk import Desk
from platform_node.queries.patients import Label, Patients, check_matchable, column_positions, values_of
from platform_node.queries.references import closest, reference
from platform_node.queries.referrals.courier import Courier
from platform_node.queries.referrals.messages import ID_CHARS, as_text, unpadded
from platform_node.queries.request import Request, check_k
from platform_node.storage.referrals import LIFE_SECONDS, Direction, ReferralRow, State, expire, referral_rows
from platform_node.storage.store import Store
from platform_node.studies.serving import TreeIndex


@dataclass(frozen=True)
class Referral:
    """One referral between this site and another. `delay` says why that site has not got it, or its reply."""

    referral: str
    direction: Direction
    site: str
    state: State
    message: str
    reply: str
    study: str
    sent_by: str
    replied_by: str
    sent_at: str
    expires_at: str
    delay: str | None


@dataclass(frozen=True)
class ReferredMatch:
    """A patient of `site`. Only this site's own have an `id`, and only shared ones a `reference`."""

    site: str
    id: str | None
    reference: str | None
    similarity: float
    values: dict[str, Label]


@dataclass(frozen=True)
class ReferralDetails:
    """A referral, with an entry for each site that it went to, its patient, and its matches."""

    entries: list[Referral]
    patient: dict[str, Label]
    patient_id: str | None  # at the sender, for one of its own records
    matches: list[ReferredMatch]


@dataclass(frozen=True)
class Disclosure:
    """All that a referral would send beside its message, and the sites that it could go to."""

    patient: dict[str, Label]  # empty in a study of items, where only the patient's position goes
    sites: list[str]
    unavailable: dict[str, str]


def disclosure(request: Request, patient: Patients) -> Disclosure:
    request.check_routable()
    if not isinstance(request.serving.index, TreeIndex):
        raise StudyError('A study with scheme = "paper" has no referrals. Hand the site a reference.')
    check_matchable(request.serving, patient)
    matched = [at for at, column in enumerate(request.study.columns.values()) if column.weight]
    values = values_of(request.serving, patient, matched)
    heard = request.recipients()
    return Disclosure(
        {name: value for name, value in values.items() if value is not None}, heard.sites, dict(heard.missing)
    )


async def refer(
    request: Request, courier: Courier, patient: Patients, to: list[str], message: str
) -> list[Referral]:
    node, index, sent = request.node, request.serving.index, disclosure(request, patient)
    assert isinstance(index, TreeIndex)
    sites, now = _recipients(request, sent, to), int(time.time())
    letters = "".join(secrets.choice("abcdefghjkmnpqrstuvwxyz23456789") for _ in range(ID_CHARS))
    row = ReferralRow(
        f"{node.site}-{letters}",
        "",
        request.study.name,
        "sent",
        request.by,
        _checked_text(message),
        undelivered=True,
        sent_at=now,
        fingerprint=request.build.fingerprint,
        position=pack(SINGLE, index.model.embed(patient.cells)),
        patient_values=sent.patient,
        patient=request.serving.ids_of(patient.rows)[0],
    )
    _check_size(row)
    rows = [replace(row, site=site) for site in sites]
    with node.store.change() as change:
        for each in rows:
            each.insert(change)
        change.log(request.by, "refer", row.study, f"{row.id}, to {', '.join(sites)}")
    await courier.deliver(rows)
    return listing(node.store, courier, id=row.id)


def listing(store: Store, courier: Courier, **where: Any) -> list[Referral]:
    """Newest first."""
    expire(store)
    return [_entry(row, courier) for row in referral_rows(store, **where)]


def find(store: Store, referral: str) -> list[ReferralRow]:
    expire(store)
    if rows := [row for row in referral_rows(store) if row.id.lower() == referral.strip().lower()]:
        return rows
    raise NotFoundError(
        f"This site has no referral {referral[:100]!r}. One is deleted {limits.REFERRAL_DAYS} days after "
        "it closes."
    )


async def details(desk: Desk, courier: Courier, rows: list[ReferralRow], k: int, by: str) -> ReferralDetails:
    """For a referral that came in, the matches are the k closest of this site's present records."""
    check_k(k, limits.MATCHES)
    first = rows[0]
    matches = [
        ReferredMatch(
            row.site if row.direction == "sent" else desk.node.site,
            match.get("id"),
            match["reference"],
            match["similarity"],
            match["values"],
        )
        for row in rows
        for match in row.shared
    ]
    if first.direction == "received" and first.position:

        async def search(request: Request) -> list[ReferredMatch]:
            columns = list(range(len(request.study.columns)))
            found = await _closest(request, first, k, columns)
            request.log("search", f"for referral {first.id}")
            return found

        try:
            found = await desk.run(first.study, by, search, routed=False)
        except NotFoundError:
            if first.state == "waiting":
                raise
            found = []  # what was shared can still be seen once its build has gone
        shared = {match.id: match for match in matches}
        matches = [
            replace(match, reference=shared.pop(match.id).reference) if match.id in shared else match
            for match in found
        ]
        matches += shared.values()
    return ReferralDetails(
        [_entry(row, courier) for row in rows], first.patient_values, first.patient, matches
    )


async def accept(
    request: Request, courier: Courier, row: ReferralRow, reply: str, share: list[str], names: list[str]
) -> Referral:
    """Send back the reply and, for each patient to `share`, a reference, a similarity and these columns."""
    node, reply = request.node, _checked_text(reply)
    _check_answerable(row)
    if names and not share:
        raise StudyError("Columns are shared for chosen patients, so name those too.")
    columns, chosen = column_positions(request.serving, names), {patient.strip() for patient in share}
    matches = (
        [match for match in await _closest(request, row, limits.MATCHES, columns) if match.id in chosen]
        if share
        else []
    )
    if strangers := chosen - {match.id for match in matches}:
        raise NotFoundError(
            f"{min(strangers)[:200]!r} is not among the {limits.MATCHES} closest patients to referral "
            f"{row.id}."
        )
    request.check_current()
    stem = node.answers.stem(request.build.fingerprint, row.site, secrets.token_bytes(16))
    shared = [
        {
            "id": match.id,
            "reference": reference(node.site, stem, place),
            "similarity": match.similarity,
            "values": match.values,
        }
        for place, match in enumerate(matches)
    ]
    _check_size(replace(row, reply=reply, replier=request.by, shared=shared))
    _check_answerable(find(node.store, row.id)[0])  # another steward may have answered meanwhile
    what = ", ".join(list(request.study.variables)[at] for at in columns) or "no columns"
    with node.store.change() as change:
        node.answers.add(change, stem, request.build.manifest, row.site, [match.id for match in matches])
        row = row.closed(change, "accepted", undelivered=True, reply=reply, replier=request.by, shared=shared)
        change.log(
            request.by,
            "accept referral",
            row.study,
            f"{row.id}, from {row.site}: {len(shared)} matches as {stem}, {what}",
        )
    await courier.deliver([row])
    return listing(node.store, courier, id=row.id)[0]


async def decline(store: Store, courier: Courier, row: ReferralRow, reply: str, by: str) -> Referral:
    """The other site's patient is deleted here at once."""
    _check_answerable(row)
    with store.change() as change:
        values: dict[str, Any] = {
            "reply": _checked_text(reply),
            "replier": by,
            "position": None,
            "patient_values": {},
        }
        row = row.closed(change, "declined", undelivered=True, **values)
        change.log(by, "decline referral", row.study, f"{row.id}, from {row.site}")
    store.erase_history()
    await courier.deliver([row])
    return listing(store, courier, id=row.id)[0]


async def _closest(request: Request, row: ReferralRow, k: int, columns: list[int]) -> list[ReferredMatch]:
    serving = request.serving
    if not isinstance(serving.index, TreeIndex):
        raise NotFoundError('The study now has scheme = "paper", which finds no matches for a referral.')
    rows, distances = await closest(request, row.fingerprint, np.frombuffer(row.position or b"", SINGLE), k)
    patients = Patients(serving.records.cells[rows], rows)
    alike = similarity(serving.index.tree, distances).tolist()
    return [
        ReferredMatch(
            request.node.site, patient, None, alike[at], values_of(serving, patients[at : at + 1], columns)
        )
        for at, patient in enumerate(serving.ids_of(rows))
    ]


def _recipients(request: Request, sent: Disclosure, to: list[str]) -> list[str]:
    known = {site.lower(): site for site in (*sent.sites, *sent.unavailable)}
    others = f"The other sites are {', '.join(known.values())}." if known else "The study has no other site."
    if not to:
        raise StudyError(f"Name the sites that the referral goes to. {others}")
    sites = []
    quota, recent = request.study.privacy.queries_per_day, time.time() - 24 * 3_600
    for name in dict.fromkeys(name.strip() for name in to):
        if not (site := name if name in sent.sites else known.get(name.lower())):
            raise NotFoundError(f"{name[:80]!r} is not another site of study {request.study.name}. {others}")
        if site in sent.unavailable:
            raise RefusedError(
                f"Site {site} cannot be sent a referral: {sent.unavailable[site]}. Nothing was sent."
            )
        earlier = referral_rows(request.node.store, study=request.study.name, site=site, direction="sent")
        if sum(row.sent_at > recent for row in earlier) >= quota:
            raise RefusedError(
                f"The study allows {quota:,} referrals a day to site {site}. Nothing was sent."
            )
        sites.append(site)
    return list(dict.fromkeys(sites))


def _checked_text(text: str) -> str:
    if len(text) > limits.MESSAGE_CHARS:
        raise RefusedError(
            f"A message or a reply may have {limits.MESSAGE_CHARS:,} characters. Nothing was sent."
        )
    return as_text(text)


def _check_size(row: ReferralRow) -> None:
    if unpadded(row).ByteSize() > limits.REFERRAL_BYTES:
        raise RefusedError(
            f"That would be more than {limits.REFERRAL_BYTES:,} bytes: too many patients or columns. "
            "Nothing was sent."
        )


def _check_answerable(row: ReferralRow) -> None:
    if row.direction == "sent":
        raise RefusedError(f"This site sent referral {row.id}, so it is for {row.site} to answer.")
    if row.state != "waiting":
        raise RefusedError(f"Referral {row.id} is {row.state} already.")


def _entry(row: ReferralRow, courier: Courier) -> Referral:
    times = timestamp(row.sent_at), timestamp(row.sent_at + LIFE_SECONDS)
    return Referral(
        row.id,
        row.direction,
        row.site,
        row.state,
        row.message,
        row.reply,
        row.study,
        row.person,
        row.replier,
        *times,
        courier.delay(row),
    )
