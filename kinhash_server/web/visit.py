"""One request: who makes it, the form that it sends, and the page that it gets."""

import hashlib
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from urllib.parse import urlencode

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from kinhash_protocol.errors import KinhashError, NotFoundError
from kinhash_server.web.access import Access, Notice, Session, ThrottledError
from kinhash_server.web.accounts import new_secret

if TYPE_CHECKING:
    from kinhash_server.web.application import Application

Backend = TypeVar("Backend")


class LoggedOutError(Exception):
    """The page needs a login, and this browser has none."""


def status_of(error: KinhashError) -> int:
    return 429 if isinstance(error, ThrottledError) else 404 if isinstance(error, NotFoundError) else 400


class Visit(Generic[Backend]):
    """What a page is given. Templates see it as `visit`."""

    def __init__(self, request: Request) -> None:
        self.app: Application[Backend] = request.app.state.application
        self.backend: Backend = self.app.backend
        self.access: Access = self.app.access
        self.request = request
        self.form = FormData()
        self.peer = request.client.host if request.client else ""
        self.polling = "kinhash-poll" in request.headers  # a page that updates itself
        # Cookies do not tell ports apart, so two applications on one host need two names.
        own = hashlib.sha256((self.app.identity + self.app.address.url).encode()).hexdigest()[:8]
        self._cookie = f"{'__Host-' if self.app.address.secure else ''}kinhash-{own}"
        self.secret = request.cookies.get(self._cookie, "")
        self.known: Session | None = self.access.session(self.secret, in_use=not self.polling)
        # Before a login there is no session to hold the forms' token, so a cookie does.
        self.csrf = (
            self.known.csrf if self.known else request.cookies.get(f"{self._cookie}-form") or new_secret()
        )
        # The second part tells a form that is sent twice from one that is filled in again.
        self.token = f"{self.csrf}.{new_secret()[:16]}"

    @property
    def session(self) -> Session:
        if not self.known:
            raise LoggedOutError
        return self.known

    @property
    def by(self) -> str:
        return self.session.name

    @property
    def role(self) -> str:
        return self.session.role

    def may(self, roles: Collection[str]) -> bool:
        """No roles means anyone who has logged in."""
        return not roles or self.role in roles

    def field(self, name: str) -> str:
        value = self.form.get(name)
        return value if isinstance(value, str) else ""

    def query(self, name: str) -> str:
        return self.request.query_params.get(name, "")

    def render(self, page: str, status: int = 200, /, **values: Any) -> Response:
        notice = None
        if self.known and not self.polling and status == 200:
            notice, self.known.notice = self.known.notice, None
        template = self.app.templates.get_template(f"{page}.html")
        response = HTMLResponse(template.render({"error": "", **values}, visit=self, notice=notice), status)
        if not self.known and not self.request.cookies.get(f"{self._cookie}-form"):
            self._set_cookie(response, f"{self._cookie}-form", self.csrf)
        return response

    def refuse(self, page: str, error: KinhashError, /, **values: Any) -> Response:
        """A form's page again, under what was wrong with it."""
        return self.render(page, status_of(error), error=self.app.wording.error(str(error)), **values)

    def done(self, path: str, text: str, secret: str = "", file: str = "") -> Response:
        """Go on to `path`, which shows `text` once, with a `secret` to copy or to save as `file`."""
        self.session.notice = Notice(text, secret, file)
        return RedirectResponse(path, 303)

    def enter(self, secret: str, path: str = "/", text: str = "") -> Response:
        """Put a new session in place of any that this browser had."""
        self.access.sessions.pop(self.secret, None)
        self.known = self.access.sessions.get(secret)
        response = self.done(path, text) if text else RedirectResponse(path, 303)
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
        response.set_cookie(name, value, secure=self.app.address.secure, httponly=True, samesite="lax")
