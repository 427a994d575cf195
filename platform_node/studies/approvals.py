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
from platform_node.maths.cells import Records
from platform_node.privacy.ledger import check_policy
from platform_node.storage import schema
from platform_node.studies.build import Build, Site

log = logging.getLogger(__name__)

LIVE = ("approved", "built", "serving")
NEWS_SECONDS = 1.0  # how long word of a change may take to come from the coordinator
_MOST_BUILDS = 200
FORGOTTEN = dict.fromkeys(("source", "mapping", "secret", "keys", "records_name", "model_name", "index_name"))


class Studies:
    def __init__(self, site: Site, *, approve_only: bool) -> None:
        self._site, self._approve_only = site, approve_only
        rows = site.store.builds()
        self.builds = {
            row["fingerprint"]: Build(site, row, self._serving) for row in rows if row["standing"] in LIVE
        }
        self.offers: dict[bytes, Manifest] = {}
        self.refused_offers: dict[bytes, str] = {}
        self.in_step = False  # whether the coordinator has been heard since the start
        self._tasks: dict[bytes, asyncio.Task[None]] = {}
        self._approving = asyncio.Lock()
        site.arrays.sweep({fingerprint: build.shelved for fingerprint, build in self.builds.items()})

    def of(self, study: str) -> list[Build]:
        """Oldest first: at most one that serves, then one that amends it."""
        builds = [build for build in self.builds.values() if build.study.name == study]
        return sorted(builds, key=lambda build: build.manifest.revision)  # a clock can be set back

    async def run(self) -> None:
        for build in self.builds.values():
            self._pursue(build)
        version = 0
        try:
            while True:
                await self._site.link.online(None)
                sync = pb.Sync(version=version, progress=self._progress())
                try:
                    standing = (await self._site.link.call(Call(sync=sync))).standing
                    await self._follow(standing)
                    version = standing.version
                except Exception as error:
                    if not isinstance(error, KinhashError):
                        log.error("%s", describe_fault(error))
                    version = 0
                    await asyncio.sleep(0.05 if isinstance(error, UnavailableError) else 1)
        finally:
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def catch_up(self) -> None:
        """Just after the start, wait to hear from the coordinator, if it can be reached."""
        if not self.in_step:
            with suppress(UnavailableError):
                await self._site.link.reach()
                await self._site.changed.until(lambda: self.in_step, 5 * NEWS_SECONDS)

    async def manifest(self, study: str, typed: str | None = None) -> Manifest:
        """The study's newest manifest, or the one whose fingerprint was typed."""

        def known() -> list[Manifest]:
            offers = [offer for offer in self.offers.values() if offer.study.name == study]
            return [build.manifest for build in self.of(study)] + offers

        def found() -> list[Manifest]:
            return [each for each in known() if typed is None or is_fingerprint(typed, each.fingerprint)]

        link = self._site.link
        await self.catch_up()
        if await self._site.changed.until(found, NEWS_SECONDS):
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
        self, manifest: Manifest, records: Records, facts: dict[str, Any], asked: bool | None, by: str
    ) -> Build:
        """`asked` says whether to answer routed queries; None keeps the steward's last choice."""
        site, fingerprint, name = self._site, manifest.fingerprint, manifest.study.name
        async with self._approving:
            build = self.builds.get(fingerprint)
            answers = self.last_choice(name, build) if asked is None else asked
            if asked is False:  # a no holds at once, for every build, even if the rest should fail
                self._decline_queries(name, by)
            queries = "answers" if answers else "declines"
            detail = f"{show_fingerprint(fingerprint)}, {len(records):,} records, {queries} routed queries"
            if build:
                # Approving again changes the source or the answer to routed queries, and spends nothing.
                await build.refresh(records, facts, by, allow_shorter=not build.ready)
                build.record(by, "approve", detail, answers_queries=answers)
                return build
            check_policy(site.policy.current(), site.store, manifest)
            site.arrays.make_room(fingerprint)
            row = facts | {
                "fingerprint": fingerprint,
                "study": name,
                "answers_queries": answers,
                "manifest": manifest.content,
                "standing": "approved",
                "epsilon": manifest.study.epsilon,
                "charged": False,
                "approved_at": timestamp(),
                "approved_by": by,
                "secret": secrets.token_bytes(32),
            }
            try:
                row["records_name"] = await asyncio.to_thread(site.arrays.put, fingerprint, records.arrays())
                with site.store.change() as change:
                    change.execute(schema.builds.insert(), row)
                    change.log(by, "approve", name, detail)
            except Exception:
                site.arrays.clear(fingerprint)  # no records stay without an approval
                raise
            build = self.builds[fingerprint] = Build(
                site, dict.fromkeys(schema.builds.c.keys()) | row, self._serving
            )
            build.state = pb.BuildState(phase=pb.PHASE_PROPOSED, unapproved=manifest.members)
            self.offers.pop(fingerprint, None)
            self._pursue(build)
            for other in self.of(name):
                other.note_left(other.manifest.members.keys() - manifest.members.keys())
            return build

    async def withdraw(self, study: str, by: str) -> bool:
        """Delete all that the node holds for the study. True if the coordinator has deleted the index too."""
        if not (builds := self.of(study)):
            raise NotFoundError(f"This site takes no part in a study {study!r}.")
        for build in builds:
            self._drop(build, by, "withdraw", "withdrawn")
        try:
            for build in builds:
                await self._site.link.call(Call(leave=pb.Leave(fingerprint=build.fingerprint)))
        except UnavailableError:
            return False  # `_follow` tells it when the link is back
        return True

    def _serving(self, study: str) -> Build | None:
        return next((build for build in self.of(study) if build.row["standing"] == "serving"), None)

    def last_choice(self, study: str, build: Build | None) -> bool:
        """Whether to answer routed queries. A build that has ended still shows what the steward wanted."""
        if known := build or self._serving(study):
            return bool(known.row["answers_queries"])
        earlier = [row for row in self._site.store.builds() if row["study"] == study and row["manifest"]]
        return bool(earlier[-1]["answers_queries"]) if earlier else True

    def _decline_queries(self, study: str, by: str) -> None:
        for build in self.of(study):
            if build.row["answers_queries"]:
                build.record(
                    by, "decline queries", show_fingerprint(build.fingerprint), answers_queries=False
                )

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
        site = self._site
        states = {state.fingerprint: state for state in standing.builds[:_MOST_BUILDS]}
        for build in list(self.builds.values()):
            build.state = states.get(build.fingerprint)
            if build.state and build.state.phase == pb.PHASE_ENDED:
                self._drop(build, "coordinator", "end", "ended")
            elif build.state:
                build.note_left(build.state.left)
        for build in list(self.builds.values()):
            if build.row["standing"] == "built" and build.state and build.state.phase == pb.PHASE_SERVING:
                self._serve(build)
        offered = [
            key for key, state in states.items() if key not in self.builds and state.phase != pb.PHASE_ENDED
        ]
        self.offers = {key: offer for key, offer in self.offers.items() if key in offered}
        self.refused_offers = {key: reason for key, reason in self.refused_offers.items() if key in offered}
        site.changed.fire()
        for fingerprint in set(offered) - self.offers.keys() - self.refused_offers.keys():
            if fingerprint in self.builds:
                continue
            if any(row["fingerprint"] == fingerprint for row in site.store.builds()):
                # Its one build is used up.
                await site.link.call(Call(leave=pb.Leave(fingerprint=fingerprint)))
                continue
            content = (
                await site.link.call(Call(get_manifest=pb.GetManifest(fingerprint=fingerprint)))
            ).manifest
            try:
                manifest = Manifest.read(content, fingerprint)
                manifest.check_own_keys(site.identity.member)
                self.offers[fingerprint] = manifest
            except KinhashError as error:
                log.warning("Refused a study that the coordinator offered: %s", error)
                self.refused_offers[fingerprint] = str(error)
        self.in_step = True
        site.changed.fire()

    def _serve(self, build: Build) -> None:
        with self._site.store.change() as change:
            change.update_build(build.fingerprint, standing="serving")
            self._site.journal.clear(change, build.fingerprint)  # every member has all the totals by now
        build.row["standing"] = "serving"
        log.info("Study %s is ready", build.study.name)
        for other in self.of(build.study.name):
            if not other.state:  # a coordinator that was restored from a backup has forgotten it
                self._drop(other, "coordinator", "end", "ended")

    def _drop(self, build: Build, actor: str, action: str, standing: str) -> None:
        site, fingerprint = self._site, build.fingerprint
        with site.store.change() as change:
            change.update_build(fingerprint, standing=standing, **FORGOTTEN)
            site.journal.clear(change, fingerprint)
            if standing == "withdrawn":  # the ids behind references go too
                change.execute(schema.answers.update().filter_by(study=build.study.name).values(ids=None))
            change.log(actor, action, build.study.name, show_fingerprint(fingerprint))
        self._tasks.pop(fingerprint).cancel()
        del self.builds[fingerprint]
        site.arrays.clear(fingerprint)
        site.store.erase_history()
        site.changed.fire()
