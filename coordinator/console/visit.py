"""One request: who makes it, the form that it sends, and the page that it gets."""

import hashlib
import secrets
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Depends, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.datastructures import FormData

from coordinator.console.access import Access, Notice, Session, ThrottledError, new_secret
from coordinator.console.address import Address
from coordinator.console.rendering import templates
from coordinator.coordinator import Coordinator
from kinhash_protocol.errors import KinhashError, NotFoundError


class LoggedOutError(Exception):
    pass


def status_of(error: KinhashError) -> int:
    return 429 if isinstance(error, ThrottledError) else 404 if isinstance(error, NotFoundError) else 400


class Visit:
    coordinator: Coordinator
    access: Access
    address: Address
    known: Session | None

    def __init__(self, request: Request) -> None:
        self.coordinator, self.access, self.address = request.app.state.parts
        self.request = request
        self.form = FormData()
        self.peer = request.client.host if request.client else ""
        self.polling = "kinhash-poll" in request.headers  # a page that updates itself
        # Cookies do not tell ports apart, so two consoles on one host need two names.
        own = hashlib.sha256((self.coordinator.settings["ca_certificate"] + self.address.url).encode())
        self._cookie = f"{'__Host-' * self.address.secure}kinhash-{own.hexdigest()[:8]}"
        self.secret = request.cookies.get(self._cookie, "")
        self.known = self.access.session(self.secret, in_use=not self.polling)
        # Before a login there is no session to hold the forms' token, so a cookie does.
        self.csrf = (
            self.known.csrf if self.known else request.cookies.get(f"{self._cookie}-form") or new_secret()
        )

    @property
    def session(self) -> Session:
        if not self.known:
            raise LoggedOutError
        return self.known

    @property
    def by(self) -> str:
        return self.session.name

    def field(self, name: str) -> str:
        value = self.form.get(name)
        return value if isinstance(value, str) else ""

    def render(self, page: str, status: int = 200, /, **values: Any) -> Response:
        notice = None
        if self.known and not self.polling and status == 200:
            notice, self.known.notice = self.known.notice, None
        response = HTMLResponse(
            templates.get_template(f"{page}.html").render(
                visit=self, notice=notice, **{"error": "", **values}
            ),
            status,
        )
        if not self.known and not self.request.cookies.get(f"{self._cookie}-form"):
            self._set_cookie(response, f"{self._cookie}-form", self.csrf)
        return response

    def done(self, path: str, text: str, secret: str = "", file: str = "") -> Response:
        self.session.notice = Notice(text, secret, file)
        return RedirectResponse(path, 303)

    def enter(self, secret: str, path: str = "/") -> Response:
        """Put a new session in place of any that this browser had."""
        self.access.sessions.pop(self.secret, None)
        response = RedirectResponse(path, 303)
        self._set_cookie(response, self._cookie, secret)
        return response

    def to_login(self) -> Response:
        if self.polling:
            return Response(status_code=401)
        path = self.request.scope["path"]
        back = f"?{urlencode({'next': path})}" if self.request.method == "GET" and path != "/" else ""
        return RedirectResponse(f"/login{back}", 303)

    def _set_cookie(self, response: Response, name: str, value: str) -> None:
        # Lax, since a link that is opened from a notebook or a mail must keep its login.
        response.set_cookie(name, value, secure=self.address.secure, httponly=True, samesite="lax")


async def _anyone(request: Request) -> Visit:
    return await _with_form(Visit(request))


async def _operator(request: Request) -> Visit:
    visit = Visit(request)
    if not visit.known:  # before the body is read, so a stranger cannot upload
        raise LoggedOutError
    return await _with_form(visit)


async def _with_form(visit: Visit) -> Visit:
    if visit.request.method == "POST":
        visit.form = await visit.request.form(max_files=1, max_fields=8)  # the guard has limited its size
        if not secrets.compare_digest(ascii(visit.field("csrf")), ascii(visit.csrf)):
            raise HTTPException(403, "This form is out of date. Load its page again, then send it again.")
    return visit


# A page takes one of these, and so cannot see a form whose token was not checked.
Anyone = Annotated[Visit, Depends(_anyone)]
Operator = Annotated[Visit, Depends(_operator)]
