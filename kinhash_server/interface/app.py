"""The ASGI application: `POST .../NAME` makes that call, and `GET .../openapi.json` describes them all.

Arguments travel in the body, so no patient's id or value is ever in a URL.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import cached_property
from typing import Any

from pydantic_core import to_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from kinhash_protocol import errors, limits
from kinhash_server.interface import openapi, wire
from kinhash_server.interface.actors import Actor, Role, UnidentifiedError
from kinhash_server.interface.calls import Calls, explained

Authenticate = Callable[[Request], Awaitable[Actor]]  # raises UnidentifiedError

_NO_STORE = {"cache-control": "no-store"}
_STATUSES = {
    UnidentifiedError: 401,
    errors.RefusedError: 403,
    errors.NotFoundError: 404,
    errors.StudyError: 400,
    errors.SetupError: 409,
    errors.DataError: 422,
    errors.UnavailableError: 503,
    errors.KinhashError: 500,
}


class Interface:
    """Serve it, or mount it, at `wire.PREFIX`."""

    def __init__(self, calls: Calls, authenticate: Authenticate, title: str = "Kinhash") -> None:
        self._calls, self._authenticate, self._title = calls, authenticate, title

    @cached_property
    def description(self) -> dict[str, Any]:
        return openapi.describe(self._calls, self._title)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._reply(Request(scope, receive))
        except ClientDisconnect:
            return
        except Exception as error:
            response = _refusal(error if isinstance(error, errors.KinhashError) else explained(error))
        await response(scope, receive, send)

    async def _reply(self, request: Request) -> Response:
        name = request.scope["path"].rpartition("/")[2]
        if (request.method, name) == ("GET", "openapi.json"):
            return Response(json.dumps(self.description), media_type=wire.JSON)
        actor = await self._authenticate(request)
        call = self._calls[name]
        if request.method != "POST":
            return _refusal(errors.StudyError("Use POST, with the arguments in the body."), 405, allow="POST")
        actor.require(call.role)  # before the body is read
        result = await call.perform(actor, await _arguments(request, actor))
        body = wire.Body(result, encode)
        if not body.arrays:
            return Response(b"".join(body), 200, _NO_STORE, wire.JSON)
        if wire.ARRAYS in request.headers.get("accept", ""):
            headers = _NO_STORE | {"content-length": str(body.length)}
            return StreamingResponse(_streamed(body), 200, headers, wire.ARRAYS)
        return Response(await asyncio.to_thread(encode, result, _as_lists), 200, _NO_STORE, wire.JSON)


def encode(result: object, fallback: Callable[[Any], object] | None = None) -> bytes:
    """JSON has no NaN or infinity, so outside the binary form's arrays they become null."""
    return to_json(result, fallback=fallback, inf_nan_mode="null", bytes_mode="utf8")


def _as_lists(array: Any) -> object:
    return array.tolist()


async def _streamed(body: wire.Body) -> AsyncIterator[bytes | memoryview]:
    for chunk in body:
        yield chunk


async def _arguments(request: Request, actor: Actor) -> Any:
    # A form on another web site cannot send either type, so it cannot act with a browser's credentials.
    content_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if content_type not in (wire.JSON, wire.ARRAYS):
        raise errors.StudyError(f"Send the arguments with Content-Type: {wire.JSON}.")
    whole_export = content_type == wire.ARRAYS and actor.may(Role.STEWARD)
    most = limits.INTERFACE_EXPORT_BYTES if whole_export else limits.INTERFACE_JSON_BYTES
    length, filled = int(request.headers.get("content-length", 0)), 0
    body = bytearray() if content_type == wire.JSON else wire.new_buffer(min(length, most))
    async for chunk in request.stream():
        if max(length, filled + len(chunk)) > most:
            raise errors.RefusedError(f"A request may hold at most {most:,} bytes.")
        if isinstance(body, memoryview) and filled + len(chunk) > length:
            raise errors.StudyError("The binary form needs a Content-Length.")
        body[filled : filled + len(chunk)] = chunk
        filled += len(chunk)
    try:
        return wire.unpack(body) if isinstance(body, memoryview) else json.loads(body or b"{}")
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise errors.StudyError(f"The request's body is not valid {content_type}.") from None


def _refusal(error: errors.KinhashError, status: int | None = None, **headers: str) -> Response:
    status = status or next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
    if status == 401:
        headers["www-authenticate"] = "Bearer"
    content = json.dumps({"error": errors.public_name(error), "message": str(error)})
    return Response(content, status, _NO_STORE | headers, wire.JSON)
