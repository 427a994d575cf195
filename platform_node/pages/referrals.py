"""Referrals: following those that went out and, for a steward, answering those that came in."""

from dataclasses import dataclass
from typing import Any

from starlette.responses import RedirectResponse, Response

from kinhash_protocol import limits
from kinhash_protocol.errors import KinhashError, RefusedError
from kinhash_server.web.routes import Pages
from platform_node.pages.backend import NodeVisit, actor, kept, ticked, typed_text, whole_number
from platform_node.queries.references import Resolved
from platform_node.queries.referrals.actions import ReferredMatch

pages = Pages("/referrals")
_SHOWN = 4  # of this site's closest patients, until the steward asks for more


@dataclass(frozen=True)
class Reply:
    """What a steward has chosen to send back, and has yet to confirm."""

    referral: str
    site: str
    study: str
    accepts: bool
    text: str
    matches: list[ReferredMatch]
    columns: list[str]


@pages.get("")
async def referrals(visit: NodeVisit) -> Response:
    return visit.render("referrals", referrals=await visit.backend.service.referrals(actor(visit)))


@pages.post("/resolve", limits.REFERRAL_BYTES)
async def resolve(visit: NodeVisit) -> Response:
    service, who = visit.backend.service, actor(visit)
    try:
        found = await service.resolve(who, "".join(visit.field("reference").split()))
    except KinhashError as error:
        return visit.refuse("referrals", error, referrals=await service.referrals(who))
    return RedirectResponse(f"/referrals/resolved/{visit.session.keep(found)}", 303)


@pages.get("/resolved/{key}")
async def resolved(visit: NodeVisit, key: str) -> Response:
    return visit.render("resolved", found=kept(visit, key, Resolved))


@pages.get("/{referral}")
async def referral_page(visit: NodeVisit, referral: str) -> Response:
    draft = kept(visit, visit.query("draft"), Reply) if visit.query("draft") else None
    page = await _page(visit, referral, visit.query("k"))
    return visit.render(page["first"].direction, **page, draft=draft)


@pages.post("/{referral}", limits.REFERRAL_BYTES + limits.STUDY_FILE_BYTES)
async def draft_reply(visit: NodeVisit, referral: str) -> Response:
    """Sends nothing yet."""
    page, accepts = await _page(visit, referral, visit.field("k")), visit.field("answer") == "accept"
    first, share = page["first"], ticked(visit, "share") if accepts else []
    matches = [match for match in page["details"].matches if match.id in share]
    columns = [name for name in page["study"].columns if accepts and name in ticked(visit, "column")]
    reply = Reply(
        first.referral, first.site, first.study, accepts, typed_text(visit, "reply"), matches, columns
    )
    if len(matches) < len(set(share)):
        error = RefusedError("The closest patients have changed since this page was loaded. Choose again.")
        return visit.refuse(first.direction, error, **page, draft=reply)
    if columns and not matches:
        error = RefusedError("Values are shared for the patients that you tick. Tick one, or no values.")
        return visit.refuse(first.direction, error, **page, draft=reply)
    return RedirectResponse(f"/referrals/reply/{visit.session.keep(reply)}?k={page['k']}", 303)


@pages.get("/reply/{key}")
async def reply_page(visit: NodeVisit, key: str) -> Response:
    reply = kept(visit, key, Reply)
    return visit.render(
        "reply", key=key, reply=reply, study=await visit.backend.study(actor(visit), reply.study)
    )


@pages.post("/reply/{key}")
async def send_reply(visit: NodeVisit, key: str) -> Response:
    service, who, reply = visit.backend.service, actor(visit), kept(visit, key, Reply)
    if not reply.accepts:
        await service.decline(who, reply.referral, reply.text)
        return visit.done("/referrals", f"The referral from {reply.site} is declined.")
    if reply.matches:
        now = {
            match.id: match.values
            for match in (await service.referral(who, reply.referral, limits.MATCHES)).matches
        }
        if any(now.get(match.id) != match.values for match in reply.matches):
            raise RefusedError("Nothing was sent, since the records have changed. Open the referral again.")
    await service.accept(
        who, reply.referral, reply.text, [match.id or "" for match in reply.matches], reply.columns
    )
    return visit.done(
        "/referrals", f"The referral from {reply.site} is accepted, and your reply is on its way."
    )


async def _page(visit: NodeVisit, referral: str, k: str) -> dict[str, Any]:
    who, count = actor(visit), whole_number(k, "The number of patients") if k else _SHOWN
    details = await visit.backend.service.referral(who, referral, count)
    first = details.entries[0]
    study = await visit.backend.study(who, first.study)
    given = {
        name for values in (details.patient, *(match.values for match in details.matches)) for name in values
    }
    names = [name for name in study.columns if name in given] + sorted(given - study.columns.keys())
    return {"details": details, "first": first, "study": study, "names": names, "k": count}
