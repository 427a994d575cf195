"""This site's studies: what the coordinator offers, what the steward approved, and keeping the two in step.

The node does nothing for a manifest until its steward has approved that fingerprint, and each
fingerprint allows one build, ever.
"""

import asyncio
import logging
import secrets
from contextlib import suppress
from typing import Any

from kinhash_protocol.audit_chain import timestamp
from kinhash_protocol.errors import (
    KinhashError,
    NotFoundError,
    RefusedError,
    UnavailableError,
    describe_fault,
)
from kinhash_protocol.manifest import Manifest, is_fingerprint, show_fingerprint
from kinhash_protocol.v1 import study_pb2 as pb
from kinhash_protocol.v1.service_pb2 import Call
from kinhash_server.retrying import Backoff
from platform_node.maths.cells import Records
from platform_node.privacy.ledger import check_policy
from platform_node.storage import referrals
from platform_node.storage.answers import oldest_reference
from platform_node.storage.builds import LIVE, BuildRow, Standing, build_rows
from platform_node.studies.build import Build, forget_patients
from platform_node.studies.context import Context
from platform_node.studies.serving import ReleaseLostError

log = logging.getLogger(__name__)

NEWS_SECONDS = 1.0  # how long word of a change may take to come from the coordinator
_MOST_BUILDS = 200


class Studies:
    """The builds that this site takes part in, and the offers that await its steward."""

    def __init__(self, node: Context, *, approve_only: bool) -> None:
        self._node, self._approve_only = node, approve_only
        self.builds: dict[bytes, Build] = {}
        self.offers: dict[bytes, Manifest] = {}
        self.refused_offers: dict[bytes, str] = {}
        self.in_step = False  # whether the coordinator has been heard since the start
        self._tasks: dict[bytes, asyncio.Task[None]] = {}
        self._approving = asyncio.Lock()
        for row in build_rows(node.store):
            try:
                if row.standing in LIVE:
                    self.builds[row.fingerprint] = Build(node, row)
            except ReleaseLostError as error:
                log.error("%s This site leaves that build; the operator must amend the study.", error)
                self._end(row, "node", "lose build", Standing.LOST)
        self.expire()
        node.arrays.sweep({row.fingerprint: row.array_sets for row in build_rows(node.store)})

    def of(self, study: str) -> list[Build]:
        """Oldest first: at most one that serves, then one that amends it."""
        builds = [build for build in self.builds.values() if build.study.name == study]
        return sorted(builds, key=lambda build: build.manifest.revision)  # a clock can be set back

    async def run(self) -> None:
        for build in self.builds.values():
            self._pursue(build)
        version, backoff = 0, Backoff(1.0)
        try:
            while True:
                await self._node.link.online(None)
                sync = pb.Sync(version=version, progress=self._progress(), contact=self._node.contacts.own)
                try:
                    standing = (await self._node.link.call(Call(sync=sync))).standing
                    await self._follow(standing)
                    version = standing.version
                    backoff.reset()
                except Exception as error:
                    if not isinstance(error, KinhashError):
                        log.error("%s", describe_fault(error))
                    version = 0
                    await backoff.wait(0 if isinstance(error, UnavailableError) else 1)
        finally:
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def catch_up(self) -> None:
        """Just after the start, wait to hear from the coordinator, if it can be reached."""
        if not self.in_step:
            with suppress(UnavailableError):
                await self._node.link.reach()
                await self._node.changed.until(lambda: self.in_step, 5 * NEWS_SECONDS)

    async def manifest(self, study: str, typed: str | None = None) -> Manifest:
        """The study's newest manifest, or the one whose fingerprint was typed."""

        def known() -> list[Manifest]:
            offers = [offer for offer in self.offers.values() if offer.study.name == study]
            return [build.manifest for build in self.of(study)] + offers

        def found() -> list[Manifest]:
            return [each for each in known() if typed is None or is_fingerprint(typed, each.fingerprint)]

        link = self._node.link
        await self.catch_up()
        if await self._node.changed.until(found, NEWS_SECONDS):
            return found()[-1]
        if known():
            # The right one is not shown: a steward must take it from the other stewards, not from this error.
            raise RefusedError(
                f"That is not the fingerprint of study {study} as the coordinator offers it to this site. "
                f"Run `kinhash node review {study}`, and compare again with the other sites' stewards."
            )
        if not link.exchange:
            raise link.problem
        refused = "".join(f" It refused an offer: {reason}" for reason in self.refused_offers.values())
        raise NotFoundError(
            f"This node is offered no study {study!r}; `kinhash node status` lists them.{refused}"
        )

    async def approve(
        self, manifest: Manifest, records: Records, origin: dict[str, Any], asked: bool | None, by: str
    ) -> Build:
        """`asked` says whether to answer routed queries; None keeps the steward's last choice."""
        node, fingerprint, name = self._node, manifest.fingerprint, manifest.study.name
        async with self._approving:
            answers = self.answers_queries(manifest) if asked is None else asked
            queries = "answers" if answers else "declines"
            detail = f"{show_fingerprint(fingerprint)}, {len(records):,} records, {queries} routed queries"
            if build := self.builds.get(fingerprint):
                # Approving again changes the source or the answer to routed queries, and spends nothing.
                await build.refresh(records, origin, by)
                build.record(by, "approve", detail, answers_queries=answers)
                return build
            if manifest.outdated:
                raise RefusedError(
                    f"An earlier release of Kinhash drew up this offer of study {name}. "
                    "The operator must amend the study, even with no change."
                )
            check_policy(node.policy.current(), node.store, manifest)
            node.arrays.make_room(fingerprint)
            try:
                row = BuildRow(
                    fingerprint,
                    name,
                    Standing.APPROVED,
                    manifest.study.epsilon,
                    charged=False,
                    approved_at=timestamp(),
                    approved_by=by,
                    answers_queries=answers,
                    manifest=manifest.content,
                    secret=secrets.token_bytes(32),
                    records_name=await asyncio.to_thread(node.arrays.put, fingerprint, records.arrays()),
                    **origin,
                )
                with node.store.change() as change:
                    row.insert(change)
                    change.log(by, "approve", name, detail)
            except Exception:
                node.arrays.clear(fingerprint)  # no records stay without an approval
                raise
            build = self.builds[fingerprint] = Build(node, row)
            build.state = pb.BuildState(phase=pb.PHASE_PROPOSED, unapproved=manifest.members)
            self.offers.pop(fingerprint, None)
            self._pursue(build)
            for other in self.of(name):
                other.note_left(other.manifest.members.keys() - manifest.members.keys())
            return build

    async def withdraw(self, study: str, by: str) -> bool:
        """Delete all that the node holds for the study. True if the coordinator has deleted the index too."""
        rows = [row for row in build_rows(self._node.store) if row.study == study]
        if builds := self.of(study):
            rows = [build.row for build in builds]
            for build in builds:
                self._drop(build, by, "withdraw", Standing.WITHDRAWN)
        elif rows and rows[-1].standing != Standing.WITHDRAWN:
            # A study that was closed or lost has left its references and referrals.
            rows = [self._end(rows[-1], by, "withdraw", Standing.WITHDRAWN)]
            self._node.store.erase_history()
        else:
            raise NotFoundError(f"This site takes no part in a study {study!r}.")
        try:
            for row in rows:
                await self._node.link.call(Call(leave=pb.Leave(fingerprint=row.fingerprint)))
        except UnavailableError:
            return False  # `_follow` tells it when the link is back
        return True

    def serving(self, study: str) -> Build | None:
        return next((build for build in self.of(study) if build.row.standing == Standing.SERVING), None)

    def answers_queries(self, manifest: Manifest) -> bool:
        """The steward's standing choice. A build that has ended still shows what the steward wanted."""
        study = manifest.study.name
        if known := self.builds.get(manifest.fingerprint) or self.serving(study):
            return known.row.answers_queries
        earlier = [row for row in build_rows(self._node.store) if row.study == study and row.manifest]
        return earlier[-1].answers_queries if earlier else True

    def decline_queries(self, study: str, by: str) -> None:
        """A no holds at once, for every build of the study."""
        for build in self.of(study):
            if build.row.answers_queries:
                build.record(
                    by, "decline queries", show_fingerprint(build.fingerprint), answers_queries=False
                )

    def expire(self) -> None:
        """Delete what amended builds kept for their references, once none of those can resolve."""
        node = self._node
        for row in build_rows(node.store):
            if row.reference_keys and ((row.ended_at or 0) < oldest_reference() or not self.of(row.study)):
                with node.store.change() as change:
                    row.updated(change, reference_keys=None, model_name=None)
                node.arrays.clear(row.fingerprint)

    def _progress(self) -> list[pb.Progress]:
        # A problem's text can name a path or a setting, so it stays at the site.
        return [
            pb.Progress(
                fingerprint=key, stage="stuck: see the node's status" if build.problem else build.stage
            )
            for key, build in self.builds.items()
        ]

    def _pursue(self, build: Build) -> None:
        self._tasks[build.fingerprint] = asyncio.create_task(build.pursue(approve_only=self._approve_only))

    async def _follow(self, standing: pb.Standing) -> None:
        node = self._node
        states = {state.fingerprint: state for state in standing.builds[:_MOST_BUILDS]}
        for build in list(self.builds.values()):
            build.state = states.get(build.fingerprint)
            build.forgotten = not build.state
            if not build.state:
                continue
            if build.state.phase == pb.PHASE_ENDED:
                self._drop(build, "coordinator", "end", Standing.ENDED)
            elif build.state.upload and not build.serving:
                # This machine was set back to before its release, which it must not draw again.
                self._drop(build, "node", "lose build", Standing.LOST)
            else:
                build.note_left(build.state.left)
                node.contacts.hear(standing.contacts, build.manifest.members)
        for build in list(self.builds.values()):
            if build.row.standing == Standing.BUILT and build.state and build.state.phase == pb.PHASE_SERVING:
                self._serve(build)
        offered = [
            key for key, state in states.items() if key not in self.builds and state.phase != pb.PHASE_ENDED
        ]
        self.offers = {key: offer for key, offer in self.offers.items() if key in offered}
        self.refused_offers = {key: reason for key, reason in self.refused_offers.items() if key in offered}
        node.changed.fire()
        for fingerprint in set(offered) - self.offers.keys() - self.refused_offers.keys():
            if fingerprint in self.builds:
                continue
            if any(row.fingerprint == fingerprint for row in build_rows(node.store)):
                # Its one build is used up.
                await node.link.call(Call(leave=pb.Leave(fingerprint=fingerprint)))
                continue
            content = (
                await node.link.call(Call(get_manifest=pb.GetManifest(fingerprint=fingerprint)))
            ).manifest
            try:
                manifest = Manifest.read(content, fingerprint)
                manifest.check_own_keys(node.identity.member)
                self.offers[fingerprint] = manifest
            except KinhashError as error:
                log.warning("Refused a study that the coordinator offered: %s", error)
                self.refused_offers[fingerprint] = str(error)
        self.in_step = True
        node.changed.fire()

    def _serve(self, build: Build) -> None:
        node, name = self._node, build.study.name
        # Whatever the coordinator says of them, earlier builds end now, and so does what only they allowed.
        approved = list(self.builds.values())
        for other in self.of(name):
            if other.forgotten or approved.index(other) < approved.index(build):
                self._drop(other, "coordinator", "end", Standing.ENDED)
        assert build.serving
        # This build's export may lack patients whom an earlier one had.
        removed = build.serving.absent(
            list(node.answers.patients(name) | referrals.patients(node.store, name))
        )
        with build.changing(standing=Standing.SERVING) as change:
            node.journal.clear(change, build.fingerprint)  # every member has all the totals by now
            forget_patients(node, change, name, removed)
        node.store.erase_history()
        log.info("Study %s is ready", name)

    def _drop(self, build: Build, actor: str, action: str, standing: Standing) -> None:
        kept: dict[str, Any] = {}
        amended = standing == Standing.ENDED and len(self.of(build.study.name)) > 1
        if amended and build.serving and build.row.release_name:
            keys = build.serving.shared.keys.references
            kept = {"reference_keys": keys.to_bytes(), "model_name": build.row.model_name}
        build.row = self._end(build.row, actor, action, standing, **kept)
        self._tasks.pop(build.fingerprint).cancel()
        del self.builds[build.fingerprint]
        build.ended = True
        self.expire()
        self._node.store.erase_history()
        self._node.changed.fire()

    def _end(self, row: BuildRow, actor: str, action: str, standing: Standing, **kept: Any) -> BuildRow:
        node = self._node
        with node.store.change() as change:
            row = row.ended(change, standing, charged=row.charged or standing == Standing.LOST, **kept)
            if standing == Standing.WITHDRAWN:
                forget_patients(node, change, row.study, None)
            change.log(actor, action, row.study, show_fingerprint(row.fingerprint))
        node.arrays.clear(row.fingerprint, row.array_sets)
        return row
