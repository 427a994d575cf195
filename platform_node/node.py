"""The node as a whole: its parts, and its life as a process. `platform_node.service` has its calls."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from kinhash_protocol import limits
from kinhash_protocol.errors import NotFoundError, RefusedError, describe_fault
from kinhash_protocol.exchange import Signal
from kinhash_protocol.signing import Identity
from kinhash_protocol.v1.service_pb2 import Call, Reply
from kinhash_protocol.v1.study_pb2 import Welcome
from platform_node.maths.randomness import subkey
from platform_node.network.contacts import Contacts
from platform_node.network.dialling import Route
from platform_node.network.link import Link
from platform_node.privacy import ledger
from platform_node.privacy.policy import PolicyFile
from platform_node.queries.answering import Answerer
from platform_node.queries.desk import Desk
from platform_node.queries.referrals.courier import Courier
from platform_node.storage import referrals
from platform_node.storage.answers import Answers
from platform_node.storage.arrays import ArrayStore
from platform_node.storage.store import Store
from platform_node.studies.approvals import Studies
from platform_node.studies.context import Context
from platform_node.studies.journal import Journal

log = logging.getLogger(__name__)


class Node:
    """A site's node, made of the parts that share its store and its link to the coordinator."""

    def __init__(self, home: Path, store: Store, *, approve_only: bool = False) -> None:
        """With `approve_only`, for one command while no node is running, it starts no build or upload."""
        settings = store.settings()
        if "site" not in settings:
            raise NotFoundError(f"The node in {home} has not joined. Run `kinhash node join INVITE` first.")
        secret = bytes.fromhex(settings["secret"])
        identity = Identity(settings["site"], secret)
        route = Route(settings["address"], settings["trusted_ca"], settings.get("proxy"))
        link = Link(route, identity, self._serve, self._on_welcome)
        policy = PolicyFile(home / "policy.toml")
        self.context = Context(
            identity,
            store,
            ArrayStore(home / "builds"),
            Journal(store),
            Answers(store, subkey(secret, "references")),
            link,
            Contacts(identity, store),
            policy,
            Signal(),
        )
        self.approve_only = approve_only
        self.studies = Studies(self.context, approve_only=approve_only)
        self.desk = Desk(self.context, self.studies)
        self.courier = Courier(self.desk)
        self._answerer = Answerer(self.desk)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        jobs = (self.context.link.run(), self.studies.run(), self.courier.run(), self._keep_up())
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _serve(self, call: Call) -> Reply:
        if call.HasField("question"):
            return Reply(answer=await self._answerer.answer(call.question))
        if call.HasField("fetch") and call.fetch.fingerprint in self.studies.builds:
            return Reply(part=await self.context.journal.serve(call.fetch))
        raise RefusedError(
            f"Site {self.context.site} has not approved that build, or does not know that call."
        )

    def _on_welcome(self, welcome: Welcome) -> None:
        ledger.recover_approvals(self.context.store, welcome)

    async def _keep_up(self) -> None:
        store, due = self.context.store, time.monotonic() + 60
        while True:
            await asyncio.sleep(limits.RETRY_SECONDS)
            try:
                if time.monotonic() >= due:
                    due += 24 * 3_600
                    self.context.answers.expire()
                    referrals.expire(store)
                    self.studies.expire()
                    store.erase_history()
                elif store.history_left:
                    store.erase_history()
            except Exception as error:  # such as a full disk; the next day tries again
                log.error("%s", describe_fault(error))
