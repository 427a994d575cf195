"""Studies: adding, following a build, amending and closing."""

import asyncio
from typing import Any
from weakref import WeakKeyDictionary

from fastapi import APIRouter, Response
from starlette.datastructures import UploadFile

from coordinator.console import charts
from coordinator.console.access import Draft
from coordinator.console.visit import Operator, Visit, status_of
from coordinator.coordinator import Coordinator
from coordinator.members.overview import definition
from coordinator.storage.merged_tables import MergedTables
from kinhash_protocol.differences import differences
from kinhash_protocol.errors import KinhashError, NotFoundError, RefusedError, StudyError
from kinhash_protocol.study import Study

router = APIRouter(prefix="/studies")
_plotted: WeakKeyDictionary[MergedTables, charts.Buckets | None] = WeakKeyDictionary()


def study_rows(coordinator: Coordinator) -> list[dict[str, Any]]:
    """Open studies first."""
    rows = [_row(coordinator, name) for name in coordinator.registry.state.studies]
    return sorted(rows, key=lambda row: row["state"] == "closed")


@router.get("")
async def studies(visit: Operator) -> Response:
    return visit.render("studies", studies=study_rows(visit.coordinator))


@router.post("")
async def add(visit: Operator) -> Response:
    try:
        study = await _uploaded(visit)
        await visit.coordinator.add_study(study, visit.by)
    except KinhashError as error:
        return visit.render(
            "studies", status_of(error), studies=study_rows(visit.coordinator), error=str(error)
        )
    return visit.done(f"/studies/{study.name}", f"Study {study.name} is added.")


@router.get("/{name}")
async def study_page(visit: Operator, name: str) -> Response:
    coordinator = visit.coordinator
    state = coordinator.registry.state
    if name not in state.studies:
        raise NotFoundError("There is no such study.")
    study, row, serving = definition(state.studies[name]), _row(coordinator, name), state.serving(name)
    buckets = None
    if serving and (merged := serving.merged):
        if merged not in _plotted:
            _plotted[merged] = await asyncio.to_thread(charts.bucket_charts, merged.sizes)
        buckets = _plotted[merged]
    absent = (
        [site for site in study.sites if not state.member(site)] if state.studies[name].awaits_sites else []
    )
    return visit.render("study", study=study, row=row, buckets=buckets, absent=absent)


@router.get("/{name}/amend")
async def amend_page(visit: Operator, name: str) -> Response:
    visit.coordinator.registry.state.open_study(name)
    return visit.render("amend", name=name)


@router.post("/{name}/amend")
async def compare(visit: Operator, name: str) -> Response:
    """Changes nothing yet."""
    entry = visit.coordinator.registry.state.open_study(name)
    try:
        study = await _uploaded(visit)
        if study.name != name:
            raise StudyError(f"That file is for study {study.name}, not {name}. Choose another file.")
    except KinhashError as error:
        return visit.render("amend", status_of(error), name=name, error=str(error))
    before = definition(entry)
    serving = visit.coordinator.registry.state.serving(name)
    draft = visit.session.draft = Draft(study, entry.revision)
    return visit.render(
        "amendment",
        name=name,
        draft=draft,
        changes=await asyncio.to_thread(differences, before, study),
        dropped=[site for site in (serving.uploads if serving else ()) if site not in study.sites],
    )


@router.post("/{name}/amendment")
async def amend(visit: Operator, name: str) -> Response:
    draft, entry = visit.session.draft, visit.coordinator.registry.state.open_study(name)
    if not draft or (draft.key, draft.study.name, draft.replaces) != (
        visit.field("draft"),
        name,
        entry.revision,
    ):
        raise RefusedError("That comparison is out of date, so nothing was changed. Choose the file again.")
    visit.session.draft = None
    amended = await visit.coordinator.amend_study(draft.study, visit.by)
    return visit.done(f"/studies/{name}", f"Revision {amended['revision']} is offered to the sites.")


@router.get("/{name}/close")
async def confirm_close(visit: Operator, name: str) -> Response:
    visit.coordinator.registry.state.open_study(name)
    return visit.render("close", name=name)


@router.post("/{name}/close")
async def close(visit: Operator, name: str) -> Response:
    await visit.coordinator.close_study(name, visit.by)
    return visit.done("/studies", f"Study {name} is closed, and its indexes are deleted.")


def _row(coordinator: Coordinator, name: str) -> dict[str, Any]:
    row = coordinator.study(name)
    members = row["serving"]["members"] if row["serving"] else None
    totals = {key: members and sum(part[key] or 0 for part in members) for key in ("records", "index_bytes")}
    proposed = row["proposed"]["members"] if row["proposed"] else []
    stuck = [part["site"] for part in proposed if part["stage"].startswith("stuck")]
    left = [part["site"] for part in proposed if part["left"]]
    return row | totals | {"ready": row["state"].startswith("ready"), "stuck": stuck, "left": left}


async def _uploaded(visit: Visit) -> Study:
    file = visit.form.get("file")
    if not isinstance(file, UploadFile) or not file.filename:
        raise StudyError("Choose a study file.")
    return await asyncio.to_thread(Study.from_toml, await file.read(), file.filename[:200])
