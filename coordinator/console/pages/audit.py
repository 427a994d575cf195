"""The coordinator's audit log, and the check of its chain."""

import asyncio
from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Query, Response
from sqlalchemy import select

from coordinator.console.visit import Operator
from coordinator.storage import schema
from coordinator.storage.store import Store
from kinhash_protocol import audit_chain
from kinhash_protocol.audit_chain import Entry
from kinhash_protocol.errors import RefusedError

router = APIRouter()
PAGE = 50
CHECKED_UNASKED = 5_000  # a longer log is checked on request, so that a view's cost does not grow with it
_BATCH = 2_000  # a long read would hold up changes to an SQLite file


@router.get("/audit")
async def audit(
    visit: Operator, upto: Annotated[int | None, Query(ge=1, lt=2**31)] = None, noted: str | None = None
) -> Response:
    store, asked, noted = visit.coordinator.store, noted is not None, (noted or "").strip().lower()
    entries = await asyncio.to_thread(_page, store, upto)
    last, broken = None, ""
    short = all(entry.number <= CHECKED_UNASKED for entry in entries)
    if not upto and not visit.polling and (asked or short):
        try:
            last = await asyncio.to_thread(audit_chain.verify, _whole(store), noted)
        except RefusedError as error:
            broken = str(error)
    return visit.render(
        "audit",
        entries=entries[:PAGE],
        older=entries[PAGE].number if len(entries) > PAGE else None,
        newer=upto and (upto + PAGE if await asyncio.to_thread(store.audit, upto + PAGE, 1) else 0),
        first_page=not upto,
        last=last,
        broken=broken,
        noted=noted,
    )


def _page(store: Store, upto: int | None) -> list[Entry]:
    """Newest first, with one entry more than a page holds."""
    number = schema.audit.c.number
    query = select(schema.audit).order_by(number.desc()).limit(PAGE + 1)
    with store.engine.connect() as connection:
        return [Entry(*row) for row in connection.execute(query.where(number <= upto) if upto else query)]


def _whole(store: Store) -> Iterator[Entry]:
    after = 0
    while batch := store.audit(after, _BATCH):
        yield from batch
        after = batch[-1].number
