"""One approved build at this site, from its approval to a serving index, and through each refresh.

What to do next follows from the stored row and from what the coordinator last said. So after a crash or
a cut link, the same loop simply goes on.
"""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

from kinhash_protocol import limits, signing
from kinhash_protocol.audit_chain import timestamp
from kinhash_protocol.errors import KinhashError, UnavailableError, describe_fault
from kinhash_protocol.exchange import Signal
from kinhash_protocol.manifest import Manifest, show_fingerprint
from kinhash_protocol.packing import RUN, pack, split
from kinhash_protocol.signing import Identity
from kinhash_protocol.v1.service_pb2 import Call
from kinhash_protocol.v1.study_pb2 import Approval, BuildState
from platform_node.maths import models
from platform_node.maths.cells import Arrays, Records
from platform_node.network.link import Link
from platform_node.privacy.ledger import check_policy
from platform_node.privacy.policy import PolicyFile
from platform_node.storage.arrays import ArrayStore
from platform_node.storage.store import Store, failure_to_store
from platform_node.studies.index import Index, Shared, check_not_much_shorter, index_arrays
from platform_node.studies.journal import Journal
from platform_node.studies.keys import BuildKeys
from platform_node.studies.sum_session import SumSession
from platform_node.studies.uploading import upload

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Site:
    """What every part of a running node works with."""

    identity: Identity
    store: Store
    arrays: ArrayStore
    journal: Journal
    link: Link
    policy: PolicyFile
    changed: Signal

    @property
    def name(self) -> str:
        return self.identity.site


@dataclass(frozen=True)
class Ready:
    """A built build. A query holds on to one of these, so a refresh cannot change it halfway."""

    manifest: Manifest
    keys: BuildKeys
    shared: Shared
    index: Index
    data_at: str
    built_at: str


class Build:
    def __init__(self, site: Site, row: dict[str, Any], serving: Callable[[str], "Build | None"]) -> None:
        """`serving` finds the build that serves a study, which this one may be about to replace."""
        self._site, self._serving = site, serving
        self.row = row
        self.fingerprint: bytes = row["fingerprint"]
        self.manifest = Manifest.read(row["manifest"], self.fingerprint)
        self.study = self.manifest.study
        self.state: BuildState | None = None  # as the coordinator last gave it
        self.left: set[str] = set(json.loads(row["sites_left"] or "[]"))  # members that are out for good
        self.stage = ""
        self.problem: str | None = None
        self.refresh_failed = False
        self.ready: Ready | None = None
        self.retiring: Ready | None = None  # what the coordinator may still be routing to
        self._working = asyncio.Lock()
        self._announced = ""  # the last upload in the audit log
        if row["index_name"]:
            self.ready = self._load(row)

    @property
    def shelved(self) -> list[str | None]:
        return [self.row[name] for name in ("records_name", "model_name", "index_name")]

    @property
    def uploaded(self) -> bool:
        return bool(self.ready and self.state and self.state.upload == self.ready.index.name)

    def record(self, actor: str, action: str, detail: str, **values: Any) -> None:
        with self._site.store.change() as change:
            change.update_build(self.fingerprint, **values)
            change.log(actor, action, self.study.name, detail)
        self.row |= values

    def note_left(self, sites: Iterable[str]) -> None:
        """A coordinator that forgets a revocation, as after a restore, cannot bring the site back."""
        self.left |= self.manifest.members.keys() & set(sites) - {self._site.name}
        if self.left and (text := json.dumps(sorted(self.left))) != self.row["sites_left"]:
            with self._site.store.change() as change:
                change.update_build(self.fingerprint, sites_left=text)
            self.row["sites_left"] = text

    async def pursue(self, *, approve_only: bool) -> None:
        site, pause = self._site, 0.0
        while True:
            await site.changed.until(lambda: self._next_step(approve_only), None)
            try:
                if step := self._next_step(approve_only):
                    await step()
                pause, self.problem = 0.0, None
            except UnavailableError:
                pause = min(2 * pause + 0.1, limits.RETRY_SECONDS)
            except Exception as error:
                self._note_problem(error)
                pause = min(2 * pause + 0.5, limits.RETRY_SECONDS)
            site.changed.fire()
            await asyncio.sleep(pause)

    async def refresh(self, records: Records, facts: dict[str, Any], by: str, *, allow_shorter: bool) -> None:
        """Swap in new records. `facts` are the columns that say where they came from."""
        if not self.ready and (self._working.locked() or self.row["charged"]):
            raise UnavailableError(f"Study {self.study.name} is being built. Refresh it when that has ended.")
        async with self._working:
            if not allow_shorter:
                await asyncio.to_thread(check_not_much_shorter, self.study, self._records(), records)
            try:
                names = {"records_name": await self._put(records.arrays)}
                if old := self.ready:
                    names["index_name"] = await self._put(
                        lambda: index_arrays(old.shared, records, (old.shared, old.index))
                    )
                # The old arrays go once the new are recorded, so first the new must be seen to load.
                new = await asyncio.to_thread(self._load, self.row | facts | names, old) if old else None
                self.record(by, "refresh", f"{len(records):,} records", **facts, **names)
                self.retiring = old if self.uploaded else self.retiring
                self.ready, self.refresh_failed = new, False
            finally:
                await asyncio.to_thread(self._site.arrays.clear, self.fingerprint, self.shelved)
        self._site.changed.fire()

    def _next_step(self, approve_only: bool) -> Callable[[], Awaitable[None]] | None:
        if not self.state:
            return None
        if self._site.name in self.state.unapproved:
            return self._send_approval
        if approve_only or self.uploaded:
            return None
        if self.ready:
            return self._upload
        return None if self.state.unapproved or self.left else self._build

    async def _send_approval(self) -> None:
        approval = Approval(fingerprint=self.fingerprint, study=self.study.name, epsilon=self.study.epsilon)
        approval.signature = self._site.identity.sign(signing.approval_context(approval))
        await self._site.link.call(Call(approve=approval))
        if self.state and self._site.name in self.state.unapproved:
            self.state.unapproved.remove(self._site.name)

    async def _build(self) -> None:
        site = self._site
        # The policy may have changed since the approval.
        check_policy(site.policy.current(), site.store, self.manifest)
        session = SumSession(
            site.identity, self.manifest, self.row["secret"], site.store, site.journal, site.link
        )
        if not self.row["keys"]:
            self._report("agreeing on keys")
            keys = await session.agree_keys()
            self.record(
                "node", "agree keys", f"with {', '.join(self.manifest.members)}", keys=keys.to_bytes()
            )
        keys = BuildKeys.from_bytes(site.name, self.manifest, self.row["keys"])
        async with self._working:
            records, model, names = self._records(), None, {}
            try:
                if self.study.hashing.scheme == "tuned":
                    self.row["charged"] = True  # from here on, the records must stay as they are
                    rounds = models.fit(self.study, records.cells, session.budget, keys.model_key)
                    model = await session.run(rounds, keys, self._report)
                    names["model_name"] = await self._put(model.arrays)
                self._report("hashing")
                shared = Shared.of(self.study, keys.hashing_key, model)
                # Grouping the same values again would let an asker compare two groupings.
                old = serving.ready if (serving := self._serving(self.study.name)) else None
                before = (old.shared, old.index) if old else None
                names["index_name"] = await self._put(lambda: index_arrays(shared, records, before))
                built = names | {"standing": "built", "built_at": timestamp(), "secret": None}
                ready = await asyncio.to_thread(self._load, self.row | built)
                self.record("node", "build", show_fingerprint(self.fingerprint), **built)
            except Exception:
                site.arrays.clear(self.fingerprint, self.shelved)
                raise
            self.ready = ready

    async def _upload(self) -> None:
        assert self.ready
        link, index = self._site.link, self.ready.index
        self._report("uploading")
        await link.online(None)
        parts = split(pack(RUN, index.hashed.tokens, index.hashed.counts))
        detail = f"{len(index.hashed.rows):,} (record id, index) pairs, {sum(map(len, parts)):,} bytes"
        if self._announced != index.name:  # a retry sends the same bytes
            with self._site.store.change() as change:
                change.log("node", "upload", self.study.name, detail)
            self._announced = index.name
        await upload(link, self.fingerprint, index.name, parts)
        if self.state:
            self.state.upload = index.name
        self._report("uploaded")
        asyncio.get_running_loop().call_later(limits.QUERY_SECONDS, self._retire)

    def _retire(self) -> None:
        if self.uploaded:
            self.retiring = None

    def _records(self) -> Records:
        return Records.from_arrays(self._site.arrays.get(self.fingerprint, self.row["records_name"]))

    async def _put(self, make: Callable[[], dict[str, Any]]) -> str:
        return await asyncio.to_thread(lambda: self._site.arrays.put(self.fingerprint, make()))

    def _load(self, row: dict[str, Any], before: Ready | None = None) -> Ready:
        def get(column: str) -> Arrays:
            return self._site.arrays.get(self.fingerprint, row[column])

        if before:
            keys, shared = before.keys, before.shared
        else:
            keys = BuildKeys.from_bytes(self._site.name, self.manifest, row["keys"])
            model = models.from_arrays(self.study, get("model_name")) if row["model_name"] else None
            shared = Shared.of(self.study, keys.hashing_key, model)
        index = Index.from_arrays(
            row["index_name"], Records.from_arrays(get("records_name")), get("index_name")
        )
        return Ready(self.manifest, keys, shared, index, row["data_at"], row["built_at"])

    def _report(self, stage: str) -> None:
        self.stage = stage
        self._site.changed.fire()

    def _note_problem(self, error: Exception) -> None:
        described = str(error) if isinstance(error, KinhashError) else describe_fault(error)
        problem = failure_to_store(error) or described.partition("\n")[0]
        if problem != self.problem:
            log.error("Study %s: %s", self.study.name, described)
        self.problem = problem
