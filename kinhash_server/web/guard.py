"""What every request must pass before any page sees it, and the headers that every reply carries."""

import logging

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kinhash_protocol.errors import describe_fault
from kinhash_server.web.address import Address

log = logging.getLogger(__name__)

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # with none at all, browsers hide a form's Origin too
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Guard:
    """Middleware around a whole application, its HTTP interface included."""

    def __init__(self, app: ASGIApp, address: Address) -> None:
        self._app, self._address = app, address

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            await (self._refusal(scope) or self._app)(scope, receive, with_headers)
        except ClientDisconnect:
            pass
        except Exception as error:  # the application has replied with 500 already
            log.error("%s", describe_fault(error))

    def _refusal(self, scope: Scope) -> PlainTextResponse | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if not self._address.answers_to(host):
            return PlainTextResponse(
                f"This host name is not known here. If it should be, give {self._address.option}-url.",
                421,
            )
        if scope["method"] in ("GET", "HEAD"):
            return None
        # SameSite cookies do not tell one port from another; the origin does.
        if headers.get("origin") not in (None, f"{scope['scheme']}://{host}", self._address.origin):
            return PlainTextResponse("This form was sent from another site.", 403)
        return None
