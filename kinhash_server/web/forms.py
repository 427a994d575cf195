"""Reads a form within its limits, checks its token, and carries it out once however often it is sent."""

import asyncio
import hashlib
import secrets
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.responses import Response

from kinhash_protocol import limits
from kinhash_server.web.access import Notice, Session
from kinhash_server.web.visit import Visit


def stated_length(visit: Visit[Any], most: int) -> int:
    if "transfer-encoding" in visit.request.headers:
        raise HTTPException(411, "A form must state its length.")
    if (length := int(visit.request.headers.get("content-length", 0))) > most:
        raise HTTPException(413, f"This form is larger than the limit of {most:,} bytes.")
    return length


def check_token(visit: Visit[Any]) -> None:
    if not secrets.compare_digest(ascii(visit.field("csrf").rpartition(".")[0]), ascii(visit.csrf)):
        raise HTTPException(403, "This form is out of date. Load its page again, then send it again.")


class _Done(NamedTuple):
    redirect: Response
    session: Session | None
    notice: Notice | None


class Repeats:
    """A double click sends a form twice, and the browser shows only the second reply.

    So a form that ended in a redirect gets that same reply when it comes again, cookie and notice included.
    It must match in every field, and so in its token, which only the page that it came from has.
    """

    def __init__(self) -> None:
        self._recent: dict[bytes, asyncio.Future[_Done | None]] = {}

    async def once(self, visit: Visit[Any], act: Callable[[], Awaitable[Response]]) -> Response:
        key, loop = await _digest(visit.request.scope["path"], visit.form), asyncio.get_running_loop()
        while key in self._recent:
            if done := await asyncio.shield(self._recent[key]):
                if done.session:
                    done.session.notice = done.notice
                return done.redirect
        outcome = self._recent[key] = loop.create_future()
        done = None
        try:
            response = await act()
            if response.status_code == 303:
                done = _Done(response, visit.known, visit.known.notice if visit.known else None)
            return response
        finally:
            outcome.set_result(done)
            if done:
                loop.call_later(limits.REPEAT_SECONDS, self._recent.pop, key)
            else:
                del self._recent[key]


async def _digest(path: str, form: FormData) -> bytes:
    digest = hashlib.sha256(ascii(path).encode())
    for name, value in form.multi_items():
        digest.update(ascii((name, value.size if isinstance(value, UploadFile) else value)).encode())
        if isinstance(value, UploadFile):
            digest.update(await value.read())
            await value.seek(0)
    return digest.digest()
