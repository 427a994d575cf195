"""The console as one web application."""

import logging
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from sqlalchemy.exc import DBAPIError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from coordinator.console.access import Access
from coordinator.console.address import Address
from coordinator.console.guard import Guard
from coordinator.console.pages import audit, home, login, operators, sites, studies, traffic
from coordinator.console.visit import LoggedOutError, Visit, status_of
from coordinator.coordinator import Coordinator
from kinhash_protocol.errors import KinhashError, describe_fault

log = logging.getLogger(__name__)


def make_app(coordinator: Coordinator, access: Access, address: Address) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.parts = coordinator, access, address
    for page in (login, home, sites, studies, traffic, audit, operators):
        app.include_router(page.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    for kind in (LoggedOutError, KinhashError, HTTPException, RequestValidationError, DBAPIError):
        app.add_exception_handler(kind, _explain)
    return Guard(app, address)


async def _explain(request: Request, error: Exception) -> Response:
    visit = Visit(request)
    match error:
        case LoggedOutError():
            return visit.to_login()
        case KinhashError():
            status, text = status_of(error), str(error)
        case HTTPException(status_code=404 | 405):
            status, text = error.status_code, "There is no such page."
        case HTTPException():
            status, text = error.status_code, error.detail
        case DBAPIError():
            log.error("%s", describe_fault(error))
            status, text = 503, "The coordinator's database does not answer, or its disk is full."
        case _:
            status, text = 400, "The console does not understand that address."
    return visit.render("problem", status, problem=text)
