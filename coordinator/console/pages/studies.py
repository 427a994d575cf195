"""Studies: adding, following a build, amending and closing."""

import asyncio
from difflib import get_close_matches
from typing import Any
from weakref import WeakKeyDictionary

from starlette.datastructures import UploadFile
from starlette.responses import Response

from coordinator.console import charts
from coordinator.coordinator import Coordinator
from coordinator.members import enrolment
from coordinator.members.overview import definition
from coordinator.storage.merged_tables import MergedTables
from coordinator.storage.state import State
from kinhash_protocol import limits
from kinhash_protocol.differences import differences
from kinhash_protocol.errors import KinhashError, NotFoundError, RefusedError, StudyError
from kinhash_protocol.study import Study
from kinhash_server.web.routes import Pages
from kinhash_server.web.visit import Visit

pages = Pages("/studies")
_plotted: WeakKeyDictionary[MergedTables, charts.Buckets | None] = WeakKeyDictionary()


def study_rows(coordinator: Coordinator) -> list[dict[str, Any]]:
    """Open studies first."""
    rows = [_row(coordinator, name) for name in coordinator.registry.state.studies]
    return sorted(rows, key=lambda row: row["state"] == "closed")


@pages.get("")
async def studies(visit: Visit[Coordinator]) -> Response:
    return visit.render("studies", studies=study_rows(visit.backend))


@pages.post("", limits.STUDY_FILE_BYTES)
async def add(visit: Visit[Coordinator]) -> Response:
    try:
        study = await _uploaded(visit)
        await visit.backend.add_study(study, visit.by)
    except KinhashError as error:
        return visit.refuse("studies", error, studies=study_rows(visit.backend))
    return visit.done(f"/studies/{study.name}", f"Study {study.name} is added.")


@pages.get("/{name}")
async def study_page(visit: Visit[Coordinator], name: str) -> Response:
    coordinator = visit.backend
    state = coordinator.registry.state
    if name not in state.studies:
        raise NotFoundError("There is no such study.")
    study, row, serving = definition(state.studies[name]), _row(coordinator, name), state.serving(name)
    buckets = None
    if serving and (merged := serving.merged):
        if merged not in _plotted:
            _plotted[merged] = await asyncio.to_thread(charts.bucket_charts, merged.sizes)
        buckets = _plotted[merged]
    absent = _absent(state, study) if state.studies[name].awaits_sites else {}
    return visit.render("study", study=study, row=row, buckets=buckets, absent=absent)


@pages.get("/{name}/amend")
async def amend_page(visit: Visit[Coordinator], name: str) -> Response:
    visit.backend.registry.state.open_study(name)
    return visit.render("amend", name=name)


@pages.post("/{name}/amend", limits.STUDY_FILE_BYTES)
async def compare(visit: Visit[Coordinator], name: str) -> Response:
    """Changes nothing yet."""
    entry = visit.backend.registry.state.open_study(name)
    try:
        study = await _uploaded(visit)
        if study.name != name:
            raise StudyError(f"That file is for study {study.name}, not {name}. Choose another file.")
    except KinhashError as error:
        return visit.refuse("amend", error, name=name)
    before = definition(entry)
    state = visit.backend.registry.state
    serving = state.serving(name)
    dropped = [site for site in before.sites if site not in study.sites]
    return visit.render(
        "amendment",
        name=name,
        draft=visit.session.keep(study),
        seen=entry.revision,
        changes=await asyncio.to_thread(differences, before, study),
        dropped=dropped,
        deleted=[site for site in (serving.uploads if serving else ()) if site not in study.sites],
        absent=_absent(state, study),
    )


@pages.post("/{name}/amendment")
async def amend(visit: Visit[Coordinator], name: str) -> Response:
    draft = visit.session.kept.get(visit.field("draft"))
    if not isinstance(draft, Study) or draft.name != name:
        raise RefusedError("That comparison is out of date, so nothing was changed. Choose the file again.")
    amended = await visit.backend.amend_study(draft, visit.by, visit.field("seen"))
    return visit.done(f"/studies/{name}", f"Revision {amended['revision']} is offered to the sites.")


@pages.get("/{name}/close")
async def confirm_close(visit: Visit[Coordinator], name: str) -> Response:
    return visit.render("close", name=name, seen=visit.backend.registry.state.open_study(name).revision)


@pages.post("/{name}/close")
async def close(visit: Visit[Coordinator], name: str) -> Response:
    await visit.backend.close_study(name, visit.by, visit.field("seen"))
    return visit.done("/studies", f"Study {name} is closed, and its indexes are deleted.")


def _row(coordinator: Coordinator, name: str) -> dict[str, Any]:
    row = coordinator.study(name)
    serving, proposed = row["serving"] or {}, row["proposed"] or {}
    members, building = serving.get("members", []), proposed.get("members", [])
    staying = [part for part in members if not part["left"]]
    return row | {
        "records": sum(part["records"] or 0 for part in staying) if staying else None,
        "index_bytes": sum(part["index_bytes"] or 0 for part in staying) if staying else None,
        "noisy": serving.get("noisy_counts", False),
        "ready": row["state"].startswith("ready"),
        "staying": len(staying),  # sites that the serving build still has
        "lost": [part["site"] for part in members if part["left"]],
        "outdated": bool(staying) and serving["outdated"],
        "amending": bool(proposed) or coordinator.registry.state.studies[name].awaits_sites,
        "stuck": [part["site"] for part in building if part["stage"].startswith("stuck")],
        "left": [part["site"] for part in building if part["left"]],
        "halted": proposed.get("outdated")
        or any(part["left"] or part["stage"].startswith("stuck") for part in building),
    }


def _absent(state: State, study: Study) -> dict[str, str]:
    """Why each of the study's sites that is not a member is not. A misspelt name shows here."""
    others = {name.lower(): name for name in state.sites if state.member(name) and name not in study.sites}
    found = {}
    for site in (site for site in study.sites if not state.member(site)):
        if site not in state.sites:
            alike = get_close_matches(site.lower(), others, 1)
            found[site] = "was never invited" + (f". Did you mean {others[alike[0]]}?" if alike else ".")
        elif enrolment.has_invite(state, site):
            found[site] = "is invited, but has not joined yet."
        else:
            found[site] = "needs a new invite."
    return found


async def _uploaded(visit: Visit[Coordinator]) -> Study:
    file = visit.form.get("file")
    if not isinstance(file, UploadFile) or not file.filename:
        raise StudyError("Choose a study file.")
    return await asyncio.to_thread(Study.from_toml, await file.read(), file.filename[:200])
