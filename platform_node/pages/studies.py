"""A steward's studies: reviewing an offer, checking an export, approving, refreshing and withdrawing."""

import asyncio
from dataclasses import asdict
from pathlib import Path
from typing import Any

from starlette.responses import RedirectResponse, Response

from kinhash_protocol.errors import KinhashError, NotFoundError, RefusedError
from kinhash_server import charts
from kinhash_server.web.routes import Pages
from platform_node.pages import jobs
from platform_node.pages.backend import STEWARDS, NodeVisit, actor
from platform_node.service.results import StudyStatus
from platform_node.wording.review import describe

pages = Pages("/studies", STEWARDS)
_CHOICES = {"answer": True, "decline": False}


@pages.get("")
async def studies(visit: NodeVisit) -> Response:
    service, who = visit.backend.service, actor(visit)
    return visit.render("studies", status=await service.status(who), spending=await service.spending(who))


@pages.get("/{name}")
async def study_page(visit: NodeVisit, name: str) -> Response:
    return visit.render("study", **await _study(visit, name))


@pages.get("/{name}/review")
async def review_page(visit: NodeVisit, name: str) -> Response:
    return visit.render("review", **await _review(visit, name))


@pages.post("/{name}/review")
async def check(visit: NodeVisit, name: str) -> Response:
    try:
        job = await visit.backend.jobs.start_check(
            actor(visit), name, visit.field("export"), visit.field("seen")
        )
    except KinhashError as error:
        return visit.refuse("review", error, **await _review(visit, name))
    choice = f"?queries={visit.query('queries')}" if visit.query("queries") in _CHOICES else ""
    return RedirectResponse(jobs.path_of(job) + choice, 303)


@pages.get("/{name}/jobs/{id}")
async def job_page(visit: NodeVisit, name: str, id: str) -> Response:
    return visit.render("reading", **await _reading(visit, name, id))


@pages.post("/{name}/jobs/{id}")
async def approve(visit: NodeVisit, name: str, id: str) -> Response:
    """From the page of a check that passed."""
    page, who, typed = await _reading(visit, name, id), actor(visit), visit.field("fingerprint")
    checked = page["job"].result
    try:
        if (await visit.backend.service.check_approval(who, name, typed)).fingerprint != checked.get(
            "fingerprint"
        ):
            raise RefusedError("That is the fingerprint of another revision. Open the study's review again.")
        choice = _CHOICES.get(visit.field("queries"))
        job = await visit.backend.jobs.start_approval(who, name, typed, page["job"].export or "", choice)
    except KinhashError as error:
        return visit.refuse("reading", error, **page)
    return RedirectResponse(jobs.path_of(job), 303)


@pages.post("/{name}/jobs/{id}/discard")
async def discard(visit: NodeVisit, name: str, id: str) -> Response:
    await visit.backend.jobs.discard_job(actor(visit), id)
    return visit.done("/studies", "That work is stopped. Whatever the node had stored by then stays.")


@pages.post("/{name}/refresh")
async def refresh(visit: NodeVisit, name: str) -> Response:
    allowed = bool(visit.field("shorter")), bool(visit.field("changed"))
    try:
        job = await visit.backend.jobs.start_refresh(
            actor(visit), name, visit.field("export") or None, *allowed
        )
    except KinhashError as error:
        return visit.refuse("study", error, **await _study(visit, name))
    return RedirectResponse(jobs.path_of(job), 303)


@pages.get("/{name}/withdraw")
async def confirm_withdrawal(visit: NodeVisit, name: str) -> Response:
    return visit.render("withdraw", name=name, seen=await _approved(visit, name))


@pages.post("/{name}/withdraw")
async def withdraw(visit: NodeVisit, name: str) -> Response:
    if visit.field("seen") != await _approved(visit, name):
        raise RefusedError("The study has changed since that page was loaded, so this site stays in it.")
    left = await visit.backend.service.withdraw(actor(visit), name)
    index = "has deleted its index" if left.index_deleted else "deletes its index when the node next connects"
    return visit.done("/studies", f"This site has left study {name}. The coordinator {index}.")


async def _approved(visit: NodeVisit, name: str) -> str:
    return (await visit.backend.service.studies(actor(visit), name))[-1].fingerprint


async def _revisions(visit: NodeVisit, name: str) -> list[StudyStatus]:
    status = await visit.backend.service.status(actor(visit))
    if not (revisions := [each for each in status.studies if each.study == name]):
        raise NotFoundError("This site takes no part in such a study, and is offered none.")
    return revisions


async def _study(visit: NodeVisit, name: str) -> dict[str, Any]:
    revisions = await _revisions(visit, name)
    approved = any(each.approved_at for each in revisions)
    exports = await _exports(visit, name, approved) if approved and not visit.polling else {}
    return {"name": name, "revisions": revisions, "approved": approved, **exports}


async def _review(visit: NodeVisit, name: str) -> dict[str, Any]:
    service, who, revisions = visit.backend.service, actor(visit), await _revisions(visit, name)
    asked = visit.query("revision") or None
    facts = await service.review(who, name, asked, _CHOICES.get(visit.query("queries")))
    review = await asyncio.to_thread(lambda: describe(asdict(facts), None, ""))
    return review | await _exports(visit, name, any(each.approved_at for each in revisions))


async def _reading(visit: NodeVisit, name: str, id: str) -> dict[str, Any]:
    job = await visit.backend.jobs.job(actor(visit), id)
    if visit.request.scope["path"] != jobs.path_of(job):
        raise NotFoundError("That work is not of this study.")
    rows = [
        charts.Row(each["column"], each["share"], f"{each['share']:.1%}")
        for each in job.result.get("coverage", [])
    ]
    page = jobs.about(job) | {"name": name, "coverage": rows and charts.bars("Records with a value", rows)}
    if job.kind == "check" and job.state == "done":
        choice = _CHOICES.get(visit.field("queries") or visit.query("queries"))
        page |= vars(
            await visit.backend.service.review(actor(visit), name, job.result["fingerprint"], choice)
        )
    if job.kind == "refresh" and job.state == "failed":
        page |= await _exports(visit, name, approved=True)
    return page


async def _exports(visit: NodeVisit, name: str, approved: bool) -> dict[str, Any]:
    """What the data folder holds or why that is not known, and which export the study reads now."""
    calls, who = visit.backend.jobs, actor(visit)
    try:
        exports, problem = await calls.exports(who), ""
    except KinhashError as error:
        exports, problem = [], str(error)
    source = (await calls.service.sources(who, name))[-1].source if approved else None
    folder = calls.folder.path if calls.folder else Path()
    current = next((each.name for each in exports if str(folder / each.name) == source), None)
    return {"exports": exports, "no_exports": problem, "current": current}
