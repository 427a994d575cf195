"""The audit log, and the check of its chain."""

import re
from collections.abc import Iterator
from typing import Any, Protocol

from anyio import from_thread
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.responses import Response

from kinhash_protocol import audit_chain
from kinhash_protocol.audit_chain import Entry
from kinhash_protocol.errors import KinhashError, RefusedError
from kinhash_server.web.routes import Pages
from kinhash_server.web.visit import Visit

pages = Pages()
PAGE = 50
CHECKED_UNASKED = 5_000  # a longer log is checked on request, so that a view's cost does not grow with it
_BATCH = 2_000  # a long read would hold up changes to an SQLite file


class AuditReader(Protocol):
    """An application's audit log."""

    async def after(self, number: int, most: int) -> list[Entry]:
        """The first entries after that one, in order."""

    async def newest(self, upto: int | None, most: int) -> list[Entry]:
        """Newest first, from entry `upto` or from the last."""


@pages.get("/audit")
async def audit(visit: Visit[Any]) -> Response:
    if not re.fullmatch(r"[0-9]{0,9}", visit.query("upto")):
        raise HTTPException(400, "That is not the number of an entry.")
    log, upto, noted = visit.app.audit, int(visit.query("upto") or 0) or None, visit.query("noted").strip()
    entries = await log.newest(upto, PAGE + 1)
    last, broken, mistyped = None, "", ""
    short = all(entry.number <= CHECKED_UNASKED for entry in entries)
    if not upto and not visit.polling and (short or "noted" in visit.request.query_params):
        try:
            last = await run_in_threadpool(audit_chain.verify, _whole(log), noted.lower())
        except RefusedError as error:
            broken = str(error)
        except KinhashError as error:
            mistyped = str(error)
    return visit.render(
        "audit",
        entries=entries[:PAGE],
        older=entries[PAGE].number if len(entries) > PAGE else None,
        newer=upto and (upto + PAGE if await log.after(upto + PAGE, 1) else 0),
        first_page=not upto,
        last=last,
        broken=broken,
        mistyped=mistyped,
        noted=noted,
    )


def _whole(log: AuditReader) -> Iterator[Entry]:
    """For a worker thread, which hashes while the event loop reads."""
    after = 0
    while batch := from_thread.run(log.after, after, _BATCH):
        yield from batch
        after = batch[-1].number
