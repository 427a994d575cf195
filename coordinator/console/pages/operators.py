"""Operators: who can log in, and one's own password."""

from fastapi import APIRouter, Response

from coordinator.console.access import Notice
from coordinator.console.pages.login import new_password
from coordinator.console.visit import Operator, Visit, status_of
from kinhash_protocol.errors import KinhashError, RefusedError

router = APIRouter()


@router.get("/operators")
async def operators(visit: Operator) -> Response:
    return visit.render("operators")


@router.post("/operators")
async def invite(visit: Operator) -> Response:
    access, by = visit.access, visit.by
    try:
        name = access.operators.free_name(visit.field("name"))
    except KinhashError as error:
        return visit.render("operators", status_of(error), error=str(error))
    await visit.coordinator.registry.apply(lambda _, change: change.log(by, "invite operator", detail=name))
    return visit.done(
        "/operators",
        f"Send this link privately to {name}, who chooses a password there. It works once, within an hour.",
        f"{visit.address.url}/enrol/{access.new_link(visit.session, enrols=name)}",
    )


@router.get("/operators/{name}/remove")
async def confirm_remove(visit: Operator, name: str) -> Response:
    return visit.render("remove", name=_someone_else(visit, name))


@router.post("/operators/{name}/remove")
async def remove(visit: Operator, name: str) -> Response:
    name = await visit.access.operators.remove(_someone_else(visit, name), visit.by)
    return visit.done("/operators", f"Operator {name} is removed.")


@router.get("/password")
async def password_page(visit: Operator) -> Response:
    visit.access.operators.known_name(visit.by)
    return visit.render("password")


@router.post("/password")
async def change_password(visit: Operator) -> Response:
    access, name = visit.access, visit.by
    try:
        password = new_password(visit)
        if not await access.knows(name, visit.field("current"), visit.peer):
            raise RefusedError("That is not your current password.")
        await access.operators.set_password(name, password, name)
    except KinhashError as error:
        return visit.render("password", status_of(error), error=str(error))
    session = access.session_for(name)
    session.notice = Notice("Your password is changed, and your other sessions have ended.")
    return visit.enter(await access.open(session, f"from {visit.peer}"), "/operators")


def _someone_else(visit: Visit, typed: str) -> str:
    if (name := visit.access.operators.known_name(typed)) == visit.by:
        raise RefusedError("You cannot remove yourself. Ask another operator.")
    return name
