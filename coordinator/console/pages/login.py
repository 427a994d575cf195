"""Logging in and out, by password or by a one-time link."""

import re

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from coordinator.console.visit import Anyone, Operator, Visit, status_of
from kinhash_protocol.errors import KinhashError, StudyError

router = APIRouter()
_OWN_PAGE = re.compile(r"(/[A-Za-z0-9][A-Za-z0-9_.-]*){1,3}")


@router.get("/login")
async def login_page(visit: Anyone) -> Response:
    return RedirectResponse(_next(visit), 303) if visit.known else visit.render("login")


@router.post("/login")
async def log_in(visit: Anyone) -> Response:
    try:
        secret = await visit.access.log_in(visit.field("name"), visit.field("password"), visit.peer)
    except KinhashError as error:
        return visit.render("login", status_of(error), error=str(error))
    return visit.enter(secret, _next(visit))


@router.post("/logout")
async def log_out(visit: Operator) -> Response:
    return visit.enter("", "/login")


@router.head("/link/{secret}")
async def check_link(visit: Anyone, secret: str) -> Response:
    """FastAPI would hand HEAD to the page below, and a link checker would use the link up."""
    visit.access.link(secret, enrolling=False)
    return Response()


@router.get("/link/{secret}")
async def follow_link(visit: Anyone, secret: str) -> Response:
    if visit.known and secret not in visit.access.links:  # a second click on the same link
        return RedirectResponse("/", 303)
    return visit.enter(await visit.access.follow(secret, visit.peer))


@router.get("/enrol/{secret}")
async def enrol_page(visit: Anyone, secret: str) -> Response:
    return visit.render("enrol", name=visit.access.link(secret, enrolling=True).enrols)


@router.post("/enrol/{secret}")
async def enrol(visit: Anyone, secret: str) -> Response:
    name = visit.access.link(secret, enrolling=True).enrols
    try:
        return visit.enter(
            await visit.access.enrol(secret, visit.field("name"), new_password(visit), visit.peer)
        )
    except KinhashError as error:
        return visit.render("enrol", status_of(error), name=name, error=str(error))


def new_password(visit: Visit) -> str:
    if visit.field("password") != visit.field("again"):
        raise StudyError("The two passwords differ. Type them again.")
    return visit.field("password")


def _next(visit: Visit) -> str:
    path = visit.request.query_params.get("next", "")
    return path if _OWN_PAGE.fullmatch(path) else "/"
