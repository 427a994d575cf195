"""Logging in and out, by password or by a one-time link, and changing one's own password."""

import re
from typing import Any

from starlette.responses import RedirectResponse, Response

from kinhash_protocol.errors import KinhashError, RefusedError
from kinhash_server.web.routes import Pages
from kinhash_server.web.visit import Visit

pages = Pages(public=True)
own_pages = Pages()
_OWN_PAGE = re.compile(r"(/[A-Za-z0-9][A-Za-z0-9_.-]*){1,4}")


@pages.get("/login")
async def login_page(visit: Visit[Any]) -> Response:
    if visit.known:
        return RedirectResponse(_next(visit), 303)
    return visit.render("login", ended=visit.secret and visit.access.why_ended(visit.secret))


@pages.post("/login")
async def log_in(visit: Visit[Any]) -> Response:
    try:
        secret = await visit.access.log_in(visit.field("name"), visit.field("password"), visit.peer)
    except KinhashError as error:
        return visit.refuse("login", error, ended="")
    return visit.enter(secret, _next(visit))


@own_pages.post("/logout")
async def log_out(visit: Visit[Any]) -> Response:
    await visit.access.log_out(visit.secret, visit.peer)
    return visit.enter("", "/login")


@pages.get("/link/{secret}")
async def follow_link(visit: Visit[Any], secret: str) -> Response:
    if visit.request.method == "HEAD":  # a link checker must not use the link up
        visit.access.link(secret, enrols=False)
        return Response()
    if visit.known and secret not in visit.access.links:  # a second click on the same link
        return RedirectResponse("/", 303)
    return visit.enter(await visit.access.follow(secret, visit.peer))


@pages.get("/enrol/{secret}")
async def enrol_page(visit: Visit[Any], secret: str) -> Response:
    return visit.render("enrol", name=visit.access.invited_name(secret))


@pages.post("/enrol/{secret}")
async def enrol(visit: Visit[Any], secret: str) -> Response:
    name = visit.access.invited_name(secret)
    try:
        return visit.enter(
            await visit.access.enrol(secret, visit.field("name"), _new_password(visit), visit.peer)
        )
    except KinhashError as error:
        return visit.refuse("enrol", error, name=name)


@own_pages.get("/password")
async def password_page(visit: Visit[Any]) -> Response:
    visit.access.accounts.known(visit.by)
    return visit.render("password")


@own_pages.post("/password")
async def change_password(visit: Visit[Any]) -> Response:
    access, name = visit.access, visit.access.accounts.known(visit.by).name
    invited = [row.name for row, link in access.accounts.invited() if link.works and link.by == visit.by]
    try:
        password = _new_password(visit)
        if not await access.knows(name, visit.field("current"), visit.peer):
            raise RefusedError("That is not your current password.")
        await access.accounts.set_password(name, password, name)
    except KinhashError as error:
        return visit.refuse("password", error)
    text = "Your password is changed, and your other sessions have ended."
    if invited:
        text += f" So have the links that you made for {', '.join(invited)}: make new ones."
    return visit.enter(await access.open(name, f"from {visit.peer}"), "/", text)


def _new_password(visit: Visit[Any]) -> str:
    if visit.field("password") != visit.field("again"):
        raise RefusedError("The two passwords differ. Type them again.")
    return visit.field("password")


def _next(visit: Visit[Any]) -> str:
    return visit.query("next") if _OWN_PAGE.fullmatch(visit.query("next")) else "/"
