"""Gives pages their addresses, and stands the checks of login, role and form before each."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from kinhash_protocol import limits
from kinhash_server.web import forms
from kinhash_server.web.visit import LoggedOutError, Visit

Handler = Callable[..., Awaitable[Response]]  # of a Visit, and of the path's parameters by name


@dataclass(frozen=True)
class Pages:
    """Pages under one prefix, for one audience: these `roles`, or with none anyone who has logged in."""

    prefix: str = ""
    roles: Collection[str] = ()
    public: bool = False  # no login is needed
    handlers: list[tuple[str, str, Handler, int]] = field(default_factory=list)

    def get(self, path: str) -> Callable[[Handler], Handler]:
        return self._adding("GET", path, 0)

    def post(self, path: str, more_bytes: int = 0) -> Callable[[Handler], Handler]:
        """`more_bytes` makes room for a file, or for a form with very many fields."""
        return self._adding("POST", path, limits.FORM_BYTES + more_bytes)

    def routes(self) -> list[Route]:
        return [
            Route(self.prefix + path, self._guarded(handler, most_bytes), methods=[method])
            for method, path, handler, most_bytes in self.handlers
        ]

    def _adding(self, method: str, path: str, most_bytes: int) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            self.handlers.append((method, path, handler, most_bytes))
            return handler

        return add

    def _guarded(self, handler: Handler, most_bytes: int) -> Handler:
        async def endpoint(request: Request) -> Response:
            visit: Visit[Any] = Visit(request)
            if request.method != "POST":
                self._admit(visit)
                return await handler(visit, **request.path_params)

            async def act() -> Response:
                self._admit(visit)
                forms.check_token(visit)
                return await handler(visit, **request.path_params)

            # A stranger cannot upload. A small form is read first: it may repeat one that ended the session.
            if forms.stated_length(visit, most_bytes) > limits.FORM_BYTES:
                self._admit(visit)
            async with request.form(max_files=1, max_fields=limits.FORM_FIELDS) as visit.form:
                return await visit.app.repeats.once(visit, act)

        return endpoint

    def _admit(self, visit: Visit[Any]) -> None:
        # Asked afresh, since a session can end while its form is on the way.
        if not self.public and visit.access.why_ended(visit.secret):
            raise LoggedOutError
        if not visit.may(self.roles):
            raise HTTPException(
                403, f"This page is for the role {' or '.join(self.roles)}, not {visit.role}."
            )
