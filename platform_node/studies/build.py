"""One approved build at this site, from its approval to a serving index, and through each refresh.

What to do next follows from the stored row and from what the coordinator last said. So after a crash or
a cut link, the same loop simply goes on.

Invariants:
- The release is stored, with its charge, before any of it is sent. The secret that its noise came from is
  deleted in the same transaction, so nothing can draw it again.
- In the tuned scheme, a refresh changes nothing that the node sends by itself.
"""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator, Set
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from kinhash_protocol import limits, signing
from kinhash_protocol.audit_chain import timestamp
from kinhash_protocol.errors import KinhashError, RefusedError, UnavailableError, describe_fault
from kinhash_protocol.manifest import Manifest, show_fingerprint
from kinhash_protocol.packing import NO_INDEX, RUN, pack, split
from kinhash_protocol.v1.service_pb2 import Call
from kinhash_protocol.v1.study_pb2 import Approval, BuildState
from kinhash_server.retrying import Backoff
from platform_node.maths import models
from platform_node.maths.budget import shares_of
from platform_node.maths.cells import Arrays, Records
from platform_node.maths.model import Model
from platform_node.privacy.ledger import check_policy
from platform_node.storage import referrals
from platform_node.storage.builds import BuildRow, Standing
from platform_node.storage.store import Change, failure_to_store
from platform_node.studies.baseline import baseline_of, outgrown
from platform_node.studies.context import Context
from platform_node.studies.keys import BuildKeys
from platform_node.studies.serving import PaperIndex, Release, ServingBuild, SharedBuild
from platform_node.studies.sum_session import SumSession
from platform_node.studies.uploading import upload

log = logging.getLogger(__name__)


class Build:
    def __init__(self, node: Context, row: BuildRow) -> None:
        self._node, self.row = node, row
        self.fingerprint = row.fingerprint
        self.manifest = Manifest.read(row.manifest or b"", self.fingerprint)
        self.study = self.manifest.study
        self.state: BuildState | None = None  # as the coordinator last gave it
        self.ended = False
        self.forgotten = False  # by a coordinator that was restored to before it
        self.left: set[str] = set(json.loads(row.sites_left or "[]"))  # members that are out for good
        self.stage = ""
        self.problem: str | None = None
        self.serving: ServingBuild | None = self._load(row) if row.index_name else None
        self.retiring: ServingBuild | None = None  # the paper index that the coordinator may still route to
        self._working = asyncio.Lock()
        self._announced = ""  # the last upload in the audit log

    @property
    def upload_name(self) -> str | None:
        """The upload that the coordinator should hold."""
        if not self.serving:
            return None
        return (self.row.release_name or self.row.index_name) if self.row.answers_queries else NO_INDEX

    @property
    def uploaded(self) -> bool:
        if self.manifest.outdated:
            return bool(self.serving)
        return bool(self.state and self.state.upload == self.upload_name)

    @contextmanager
    def changing(self, **values: Any) -> Iterator[Change]:
        """The one way in which the row changes: in memory, only once it is stored."""
        with self._node.store.change() as change:
            row = self.row.updated(change, **values)
            yield change
        self.row = row
        self._node.changed.fire()

    def record(self, actor: str, action: str, detail: str, **values: Any) -> None:
        with self.changing(**values) as change:
            change.log(actor, action, self.study.name, detail)

    def note_left(self, sites: Iterable[str]) -> None:
        """A coordinator that forgets a revocation, as after a restore, cannot bring the site back."""
        self.left |= self.manifest.members.keys() & set(sites) - {self._node.site}
        if self.left and (text := json.dumps(sorted(self.left))) != self.row.sites_left:
            with self.changing(sites_left=text):
                pass

    def records(self) -> Records:
        if self.serving:
            return self.serving.records
        return Records.from_arrays(self._node.arrays.get(self.fingerprint, self.row.records_name))

    def may_have_lost_values(self) -> bool:
        """Whether an earlier release read the records, and took values outside a range for gaps."""
        lossy = any(column.out_of_range == "missing" for column in self.study.variables.values())
        return lossy and self.records().may_have_lost_values

    async def pursue(self, *, approve_only: bool) -> None:
        node, backoff = self._node, Backoff()
        while True:
            await node.changed.until(lambda: self._next_step(approve_only), None)
            try:
                if step := self._next_step(approve_only):
                    await step()
                self.problem = None
                backoff.reset()
                node.changed.fire()
            except Exception as error:
                if not isinstance(error, UnavailableError):
                    self._note_problem(error)
                node.changed.fire()
                await backoff.wait()

    async def refresh(self, records: Records, origin: dict[str, Any], by: str) -> None:
        """Swap in new records. `origin` holds the row's fields that say where they came from.

        Sums that are under way go on from the records in memory. Each is bounded for one person whichever
        records it sees, and none is ever made twice.
        """
        async with self._working:
            if self.ended:
                return
            try:
                values, new, removed = await asyncio.to_thread(self._stored, records)
                if self.ended:
                    return
                was_uploaded = self.uploaded
                with self.changing(**origin, **values, refresh_failed=False) as change:
                    change.log(by, "refresh", self.study.name, f"{len(records):,} records")
                    forget_patients(self._node, change, self.study.name, removed)
                if new and new.shared.paper and was_uploaded:
                    self.retiring = self.serving
                self.serving = new
                self._node.store.erase_history()
            except (OSError, RefusedError):
                if not self.ended:  # an amendment that takes over deletes the folder
                    raise
            finally:
                await asyncio.to_thread(self._node.arrays.clear, self.fingerprint, self.row.array_sets)

    def _stored(self, records: Records) -> tuple[dict[str, Any], ServingBuild | None, Set[str]]:
        """Write a refresh's arrays. Returns the row's new values, what will serve, and who was removed."""
        before = self.records()
        removed = _removed_ids(before, records)
        values: dict[str, Any] = {"records_name": self._put(records.arrays())}
        if not self.serving:
            return values, None, removed
        shared = self.serving.shared
        baseline = self.row.baseline or baseline_of(shared, before)
        values |= {"baseline": baseline, "outgrown": outgrown(shared, baseline, records)}
        values["index_name"] = self._put(shared.index(records))
        # The old arrays go once the new are recorded, so first the new must be seen to load.
        return values, self._load(replace(self.row, **values), shared), removed

    def _next_step(self, approve_only: bool) -> Callable[[], Awaitable[None]] | None:
        if not self.state or self.manifest.outdated:
            return None
        if self._node.site in self.state.unapproved:
            return self._send_approval
        # An index is taken down even by a node that runs for one command.
        if self.uploaded or (approve_only and self.upload_name != NO_INDEX):
            return None
        if self.serving:
            return self._upload
        return None if self.state.unapproved or self.left else self._build

    async def _send_approval(self) -> None:
        approval = Approval(fingerprint=self.fingerprint, study=self.study.name, epsilon=self.study.epsilon)
        approval.signature = self._node.identity.sign(signing.approval_context(approval))
        await self._node.link.call(Call(approve=approval))
        if self.state and self._node.site in self.state.unapproved:
            self.state.unapproved.remove(self._node.site)

    async def _build(self) -> None:
        node, secret = self._node, self.row.secret
        assert secret
        # The policy may have changed since the approval.
        check_policy(node.policy.current(), node.store, self.manifest)
        session = SumSession(node, self.manifest, secret, lambda: self.changing(charged=True))
        if not self.row.keys:
            self._report("agreeing on keys")
            agreed = (await session.agree_keys()).to_bytes()
            self.record("node", "agree keys", f"with {', '.join(self.manifest.members)}", keys=agreed)
        keys, model = BuildKeys.from_bytes(node.site, self.manifest, self.row.keys or b""), None
        if self.study.hashing.scheme == "tuned":
            rounds = models.fit(self.study, self.records().cells, session.budget, keys.model_key)
            model = await session.run(rounds, keys, self._report)
        async with self._working:
            self._report("hashing")
            try:
                values = await asyncio.to_thread(self._finish, keys, model, secret)
                serving = await asyncio.to_thread(self._load, replace(self.row, **values))
                with self.changing(
                    **values, standing=Standing.BUILT, built_at=timestamp(), secret=None
                ) as change:
                    if model:
                        shares = shares_of(self.study)
                        parts = {"counts": shares.index, "groups": shares.groups, "outcomes": shares.outcomes}
                        for label, share in parts.items():
                            if share:
                                change.log(
                                    "node", "release", self.study.name, f"{label}: {share:.2%} of the budget"
                                )
                    change.log("node", "build", self.study.name, show_fingerprint(self.fingerprint))
            except Exception:
                node.arrays.clear(self.fingerprint, self.row.array_sets)
                raise
            self.serving = serving

    def _finish(self, keys: BuildKeys, model: Model | None, secret: bytes) -> dict[str, Any]:
        """Write the model, the release and the index, all from one snapshot. Returns the row's new values."""
        records, release, positions, values = self.records(), None, None, {}
        if model:
            positions = model.embed(records.cells)
            release = Release.make(self.manifest, keys, model, records, positions, secret)
            values = {"model_name": self._put(model.arrays()), "release_name": self._put(release.arrays())}
        shared = SharedBuild(self.manifest, keys, model, release)
        index_name = self._put(shared.index(records, positions))
        return values | {"index_name": index_name, "baseline": baseline_of(shared, records)}

    async def _upload(self) -> None:
        link = self._node.link
        self._report("uploading")
        await link.online(None)
        name = self.upload_name
        assert self.serving and name
        tokens, counts = _runs(self.serving) if name != NO_INDEX else (np.empty(0), np.empty(0))
        parts = split(pack(RUN, tokens, counts))
        if self._announced != name:  # a retry sends the same bytes
            detail = f"{int(counts.sum()):,} (record id, index) pairs, {sum(map(len, parts)):,} bytes"
            with self._node.store.change() as change:
                change.log("node", "upload", self.study.name, detail)
            self._announced = name
        await upload(link, self.fingerprint, name, parts)
        if self.state:
            self.state.upload = name
        self._report("uploaded")
        asyncio.get_running_loop().call_later(limits.QUERY_SECONDS, self._retire)

    def _retire(self) -> None:
        if self.uploaded:
            self.retiring = None

    def _put(self, arrays: Arrays) -> str:
        return self._node.arrays.put(self.fingerprint, arrays)

    def _load(self, row: BuildRow, shared: SharedBuild | None = None) -> ServingBuild:
        return ServingBuild.load(self._node.site, self._node.arrays, row, shared)

    def _report(self, stage: str) -> None:
        self.stage = stage
        self._node.changed.fire()

    def _note_problem(self, error: Exception) -> None:
        described = str(error) if isinstance(error, KinhashError) else describe_fault(error)
        problem = failure_to_store(error) or described.partition("\n")[0]
        if problem != self.problem:
            log.error("Study %s: %s", self.study.name, described)
        self.problem = problem


def _removed_ids(before: Records, after: Records) -> set[str]:
    if len(before) <= len(after) and np.array_equal(before.ids, after.ids[: len(before)]):
        return set()  # the usual export only grows
    return {patient.decode() for patient in set(before.ids.tolist()).difference(after.ids.tolist())}


def forget_patients(node: Context, change: Change, study: str, removed: Set[str] | None) -> None:
    """Take these patients, or with None all of the study's, out of references and referrals."""
    if removed is None or removed:
        node.answers.forget(change, study, removed)
        referrals.forget(change, study, removed)


def _runs(serving: ServingBuild) -> tuple[np.ndarray, np.ndarray]:
    """The site's pairs, as each token and how many record ids it has."""
    if isinstance(serving.index, PaperIndex):
        return serving.index.hashed.tokens, serving.index.hashed.counts
    assert serving.index
    tokens, counts = serving.shared.tokens, serving.index.release.counts
    order = np.argsort(tokens)  # in the tree's order, they would show which buckets are neighbours
    order = order[counts[order] > 0]
    return tokens[order], counts[order]
