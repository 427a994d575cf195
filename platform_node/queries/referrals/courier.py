"""Delivers referrals and replies. Each waits at its sender, across restarts, until it has arrived."""

import asyncio
import logging
import time
from collections.abc import Iterable

from kinhash_protocol import limits
from kinhash_protocol.errors import KinhashError, describe_fault
from kinhash_protocol.v1 import query_pb2 as pb
from platform_node.queries.asking import REASONS, ask
from platform_node.queries.desk import Desk
from platform_node.queries.referrals.messages import outgoing
from platform_node.storage.referrals import ReferralRow, expire, referral_rows

log = logging.getLogger(__name__)
_SOON = {REASONS[absence] for absence in (pb.ABSENCE_OFFLINE, pb.ABSENCE_LATE, pb.ABSENCE_INTERRUPTED)}
_AFTER_REFUSAL_SECONDS = 60.0


class Courier:
    """Each try is sealed under the build that serves at that moment, so an amendment loses nothing."""

    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._delays: dict[tuple[str, str], tuple[str, float]] = {}  # why a row waits, and until when
        self._waiting = True  # whether the database may hold any

    def delay(self, row: ReferralRow) -> str | None:
        """Why the other site does not have it yet."""
        return (
            self._delays.get((row.id, row.site), ("it has not been tried yet", 0))[0]
            if row.undelivered
            else None
        )

    async def run(self) -> None:
        store = self._desk.node.store
        while True:
            await asyncio.sleep(limits.RETRY_SECONDS / 4)
            try:
                if self._waiting:
                    expire(store)
                    rows = referral_rows(store, undelivered=True)
                    self._waiting = bool(rows)
                    self._delays = {
                        key: self._delays[key] for row in rows if (key := (row.id, row.site)) in self._delays
                    }
                    await self._deliver_due(rows)
            except Exception as error:  # such as a full disk
                log.error("%s", describe_fault(error))
                await asyncio.sleep(limits.RETRY_SECONDS)

    async def deliver(self, rows: Iterable[ReferralRow]) -> None:
        """Try once, now. What does not arrive is tried again later."""
        try:
            await asyncio.gather(*map(self._try, rows))
        finally:
            self._waiting = True

    async def _deliver_due(self, rows: list[ReferralRow]) -> None:
        due = [row for row in rows if self._delays.get((row.id, row.site), ("", 0))[1] <= time.monotonic()]
        await asyncio.gather(*map(self._try, reversed(due)))

    async def _try(self, row: ReferralRow) -> None:
        key = (row.id, row.site)
        first = key not in self._delays
        self._delays[key] = ("it is on its way", time.monotonic() + 4 * limits.QUERY_SECONDS)
        why: str | None = "it was interrupted"
        pause = limits.RETRY_SECONDS
        try:
            why = await self._send(row, first=first)
            pause = limits.RETRY_SECONDS / 4 if why in _SOON else _AFTER_REFUSAL_SECONDS
            if not why:
                with self._desk.node.store.change() as change:
                    # A reply can come in before the referral's receipt does, so only this field is written.
                    row.updated(change, undelivered=False)
        except KinhashError as error:
            why, pause = str(error).rstrip("."), limits.RETRY_SECONDS
        except Exception as error:
            # Such as a full disk. The row is stored, so an error would have its sender make a second one.
            log.error("%s", describe_fault(error))
            why, pause = "this node met an error, which its log names", limits.RETRY_SECONDS
        finally:
            if why:
                self._delays[key] = (why, time.monotonic() + pause)
            else:
                self._delays.pop(key, None)

    async def _send(self, row: ReferralRow, *, first: bool) -> str | None:
        """None once it has arrived, and otherwise why not."""
        build = self._desk.studies.serving(row.study)
        if not build or not build.serving or row.site not in build.manifest.members or row.site in build.left:
            return "the two sites have no build in common"
        request = self._desk.request(build, build.serving, row.person)
        request.check_routable()
        if self._desk.node.policy.current().shuts_out(row.site):
            return "this site's policy shuts it out"
        # Word of who is offline comes with the heartbeat, so it can be stale for a first try.
        if build.state and row.site in build.state.offline and not first:
            return REASONS[pb.ABSENCE_OFFLINE]
        replies = await ask(request, pb.KIND_REFERRAL, {row.site: outgoing(row)})
        return replies.checked(lambda _: None).missing.get(row.site)
