"""An analyst's whole tables: clusters, the filled table and draws, made in the background to download."""

from typing import Any, get_args

from starlette.responses import FileResponse, RedirectResponse, Response

from kinhash_protocol import limits
from kinhash_protocol.errors import KinhashError, StudyError
from kinhash_server import charts
from kinhash_server.web.routes import Pages
from platform_node.pages import jobs
from platform_node.pages.backend import ANALYSTS, NodeVisit, actor, whole_number
from platform_node.service.jobs import Format
from platform_node.service.workshop import Job

pages = Pages("/analysis", ANALYSTS)


@pages.get("")
async def analysis(visit: NodeVisit) -> Response:
    return visit.render("analysis", **await _overview(visit, visit.query("study")))


@pages.post("", limits.STUDY_FILE_BYTES)
async def start(visit: NodeVisit) -> Response:
    try:
        return RedirectResponse(jobs.path_of(await _started(visit)), 303)
    except KinhashError as error:
        return visit.refuse("analysis", error, **await _overview(visit, visit.field("study")))


@pages.get("/{id}")
async def result(visit: NodeVisit, id: str) -> Response:
    job = await visit.backend.jobs.job(actor(visit), id)
    if visit.request.scope["path"] != jobs.path_of(job):
        return RedirectResponse(jobs.path_of(job), 303)
    sizes = job.result.get("sizes", [])
    rows = [
        charts.Row(f"Cluster {number}", size, f"{size:,} ({size / (sum(sizes) or 1):.0%})")
        for number, size in enumerate(sizes, 1)
    ]
    return visit.render("result", **jobs.about(job), sizes=charts.bars("People in each cluster", rows))


@pages.get("/{id}/{name}")
async def download(visit: NodeVisit, id: str, name: str) -> Response:
    path = visit.backend.jobs.download(actor(visit), id, name)
    return FileResponse(path, filename=name, media_type="application/octet-stream")


@pages.post("/{id}/discard")
async def discard(visit: NodeVisit, id: str) -> Response:
    await visit.backend.jobs.discard_job(actor(visit), id)
    return visit.done("/analysis", "That work is stopped, and its files are deleted.")


async def _overview(visit: NodeVisit, name: str) -> dict[str, Any]:
    who = actor(visit)
    ready = [study for study in await visit.backend.service.catalogue(who) if study.ready]
    chosen = next((study for study in ready if study.name == name), ready[0] if ready else None)
    own = [jobs.about(job) for job in await visit.backend.jobs.jobs(who)]
    return {
        "studies": ready,
        "chosen": chosen,
        "study": await visit.backend.study(who, chosen.name) if chosen else None,
        "results": [each for each in own if each["here"].startswith("/analysis/")],
    }


async def _started(visit: NodeVisit) -> Job:
    calls, who, study = visit.backend.jobs, actor(visit), visit.field("study")
    form: Any = visit.field("format")
    if form not in get_args(Format):
        raise StudyError("Choose a kind of file.")
    columns = [line.strip() for line in visit.field("columns").splitlines() if line.strip()] or None
    match visit.field("kind"):
        case "cluster":
            k = whole_number(visit.field("k"), "The number of clusters")
            return await calls.start_clusters(who, study, k, form)
        case "draw":
            seed = whole_number(visit.field("seed"), "The seed") if visit.field("seed").strip() else None
            draws = whole_number(visit.field("draws"), "The number of draws")
            return await calls.start_draws(who, study, draws, seed, form, columns)
        case _:
            return await calls.start_fill(
                who, study, form, bool(visit.field("flags")), bool(visit.field("outcomes")), columns
            )
