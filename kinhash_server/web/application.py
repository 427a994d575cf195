"""Puts an application's own pages together with those that every application has."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files
from typing import Any, Generic, NamedTuple

from sqlalchemy.exc import DBAPIError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from kinhash_protocol.errors import KinhashError, describe_fault
from kinhash_server import charts
from kinhash_server.web import rendering
from kinhash_server.web.access import Access, SpentLinkError
from kinhash_server.web.address import Address
from kinhash_server.web.forms import Repeats
from kinhash_server.web.guard import Guard
from kinhash_server.web.pages import accounts, audit, login
from kinhash_server.web.routes import Pages
from kinhash_server.web.visit import Backend, LoggedOutError, Visit, status_of

log = logging.getLogger(__name__)
_AUDIT_ICON = "M6 3h9l4 4v14H6zM9.5 11h6M9.5 15h6"
_ACCOUNTS_ICON = "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8zM4.5 21a7.5 6 0 0 1 15 0"


class MenuItem(NamedTuple):
    """`icon` is an SVG path on a square of 24."""

    path: str
    label: str
    icon: str
    roles: Collection[str] = ()


@dataclass(frozen=True)
class Wording:
    """What the shared pages say differently in each application. Backticks mark commands."""

    name: str  # "Log in to ..."
    no_password: str  # under the login form
    new_link: str  # how to replace a link that does not work
    audit_export: str  # under the audit log
    removal: Sequence[str] = ()  # what else ends with an account
    new_role: Sequence[str] = ()  # and with a change of its role
    error: Callable[[str], str] = str  # rewords a remedy that suits only the command line


@dataclass
class Application(Generic[Backend]):
    """`package` holds `templates/`, and may hold `static/`, whose style sheets every page then loads."""

    backend: Backend
    access: Access
    address: Address
    audit: audit.AuditReader
    package: str
    pages: Sequence[Pages]
    menu: Sequence[MenuItem]
    wording: Wording
    identity: str = field(default="", repr=False)  # tells apart two that are tunnelled from one address
    api: ASGIApp | None = None  # served under /api. It checks its own tokens and limits its own bodies.

    def __post_init__(self) -> None:
        people = self.access.accounts
        managers = [people.manager_role] if people.roles else []
        self.accounts_path = f"/{people.noun}s"
        self.pages = [
            *self.pages,
            login.pages,
            login.own_pages,
            replace(audit.pages, roles=managers),
            replace(accounts.pages, prefix=self.accounts_path, roles=managers),
        ]
        self.menu = [
            *self.menu,
            MenuItem("/audit", "Audit log", _AUDIT_ICON, managers),
            MenuItem(self.accounts_path, f"{people.noun.capitalize()}s", _ACCOUNTS_ICON, managers),
        ]
        self.repeats = Repeats()
        self.templates = rendering.templates(self.package)
        static = files(self.package) / "static"
        self._static = sorted(file.name for file in static.iterdir()) if static.is_dir() else []
        self.styles = ["frame.css", "charts.css", "content.css"]
        self.styles += [name for name in self._static if name.endswith(".css")]

    def asgi(self) -> ASGIApp:
        routes: list[BaseRoute] = [Mount("/api", self.api)] if self.api else []
        routes += [route for pages in self.pages for route in pages.routes()]
        packages: list[Any] = [__package__, charts.__name__, *([self.package] if self._static else [])]
        routes.append(Mount("/static", StaticFiles(packages=[(name, "static") for name in packages])))
        explained = (LoggedOutError, KinhashError, HTTPException, DBAPIError)
        app = Starlette(routes=routes, exception_handlers=dict.fromkeys(explained, _explain))
        app.router.redirect_slashes = False
        app.state.application = self
        return Guard(app, self.address)


async def _explain(request: Request, error: Exception) -> Response:
    visit: Visit[Any] = Visit(request)
    match error:
        case LoggedOutError():
            return visit.to_login()
        case SpentLinkError():
            status, text = 400, f"{error} {visit.app.wording.new_link}"
        case KinhashError():
            status, text = status_of(error), visit.app.wording.error(str(error))
        case HTTPException(status_code=404 | 405):
            status, text = error.status_code, "There is no such page."
        case HTTPException():
            status, text = error.status_code, error.detail
        case _:
            log.error("%s", describe_fault(error))
            status, text = 503, "The database does not answer, or its disk is full."
    return visit.render("problem", status, problem=text)
