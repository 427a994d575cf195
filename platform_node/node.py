"""The node as a whole: what a steward can ask of it, and its life as a process."""

import asyncio
import hashlib
import logging
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from kinhash_protocol.errors import NotFoundError, RefusedError, describe_fault
from kinhash_protocol.exchange import Signal
from kinhash_protocol.manifest import Manifest, show_fingerprint
from kinhash_protocol.signing import Identity
from kinhash_protocol.v1.service_pb2 import Call, Reply
from kinhash_protocol.v1.study_pb2 import Welcome
from platform_node.maths.accounting import DELTA
from platform_node.maths.cells import Arrays, Records
from platform_node.maths.randomness import subkey
from platform_node.network.dialling import Route
from platform_node.network.link import SOFTWARE, Link
from platform_node.privacy import ledger
from platform_node.privacy.policy import PolicyFile
from platform_node.queries.answering import Answerer
from platform_node.queries.asking import Asker
from platform_node.queries.queries import Queries
from platform_node.queries.references import Answers
from platform_node.storage.arrays import ArrayStore
from platform_node.storage.store import Store
from platform_node.studies.approvals import NEWS_SECONDS, Studies
from platform_node.studies.build import Build, Site
from platform_node.studies.journal import Journal
from platform_node.studies.status import study_status

log = logging.getLogger(__name__)


class Node:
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
        self.site = Site(identity, store, ArrayStore(home / "builds"), Journal(store), link, policy, Signal())
        self.studies = Studies(self.site, approve_only=approve_only)
        self.answers = Answers(store, identity.site, subkey(secret, "references"))
        self._approve_only = approve_only
        self._answerer = Answerer(self.site, self.answers, settings.get("contact", ""))
        self.queries = Queries(
            self.site, self.studies, Asker(self.site, self.studies.builds, self._answerer.own_records)
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        tasks = [
            asyncio.create_task(job) for job in (self.site.link.run(), self.studies.run(), self._keep_up())
        ]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def status(self) -> dict[str, Any]:
        site, studies = self.site, self.studies
        await studies.catch_up()
        builds = [study_status(build.manifest, build) for build in studies.builds.values()]
        return {
            "site": site.name,
            "version": SOFTWARE,
            "running": not self._approve_only,
            "coordinator": site.link.route.address,
            "connected": site.link.exchange is not None,
            "problems": ([] if site.link.exchange else [str(site.link.problem)])
            + [*studies.refused_offers.values()],
            "total_epsilon": _finite(ledger.total_epsilon(site.store)),
            "studies": builds + [study_status(offer, None) for offer in studies.offers.values()],
        }

    async def review(self, study: str, fingerprint: str | None = None) -> dict[str, Any]:
        """The facts that a steward needs before approving."""
        site, manifest = self.site, await self.studies.manifest(study, fingerprint)
        after, policy = ledger.total_epsilon(site.store, manifest), site.policy.current()
        earlier = [
            Manifest.read(row["manifest"], row["fingerprint"])
            for row in site.store.builds()
            if row["study"] == study and row["manifest"] and row["fingerprint"] != manifest.fingerprint
        ]
        return {
            "site": site.name,
            "coordinator": site.link.route.address,
            **_summary(manifest),
            "approved": manifest.fingerprint in self.studies.builds,
            "previous": _summary(max(earlier, key=lambda each: each.revision)) if earlier else None,
            "total_epsilon_before": _finite(ledger.total_epsilon(site.store)),
            "total_epsilon_after": _finite(after),
            "delta": DELTA,
            "quota": policy.quota(manifest.study),
            "objections": policy.objections(manifest.study, after),
        }

    async def approve(
        self,
        study: str,
        fingerprint: str,
        arrays: Arrays,
        origin: dict[str, Any],
        answers_queries: bool | None,
        by: str,
    ) -> dict[str, Any]:
        """`origin` has the `source`, `mapping` and `data_at` of the records in `arrays`."""
        manifest = await self.studies.manifest(study, fingerprint)
        build = await self.studies.approve(manifest, Records.from_arrays(arrays), origin, answers_queries, by)
        await self.site.changed.until(
            lambda: build.state and self.site.name not in build.state.unapproved, 3 * NEWS_SECONDS
        )
        return study_status(manifest, build)

    def sources(self, study: str | None = None) -> list[dict[str, Any]]:
        """Where each build's records come from. The caller reads them, so no file can stall the node."""
        builds = self._builds(study) if study else self.studies.builds.values()
        return [
            _summary(build.manifest) | {name: build.row[name] for name in ("source", "mapping")}
            for build in builds
        ]

    async def refresh(
        self,
        study: str,
        fingerprint: str,
        arrays: Arrays,
        origin: dict[str, Any],
        allow_shorter: bool,
        by: str,
    ) -> dict[str, Any]:
        build = next(
            (each for each in self._builds(study) if show_fingerprint(each.fingerprint) == fingerprint), None
        )
        if not build:
            raise NotFoundError(f"Study {study} was amended meanwhile. Refresh it again.")
        await build.refresh(Records.from_arrays(arrays), origin, by, allow_shorter=allow_shorter)
        if build.ready and not self._approve_only:
            await self.site.changed.until(
                lambda: build.uploaded or build.problem or not self.site.link.exchange, 120
            )
        return study_status(build.manifest, build)

    def note_failed_refresh(self, study: str) -> None:
        """A schedule has nobody watching, so its failure shows in the status and the audit log."""
        for build in self.studies.of(study):
            build.refresh_failed = True
        with self.site.store.change() as change:
            change.log("schedule", "refuse refresh", study, "the old index keeps serving")

    async def wait_until_built(self, study: str, fingerprint: str, seconds: float) -> dict[str, Any]:
        """The build's status, as soon as it serves or is stuck."""
        build = self.studies.builds[(await self.studies.manifest(study, fingerprint)).fingerprint]
        await self.site.changed.until(
            lambda: build.problem or (build.row["standing"] == "serving" and build.uploaded), seconds
        )
        return study_status(build.manifest, build)

    def _builds(self, study: str) -> list[Build]:
        if not (builds := self.studies.of(study)):
            raise NotFoundError(
                f"This site has not approved a study {study!r}. `kinhash node status` lists them."
            )
        return builds

    async def _serve(self, call: Call) -> Reply:
        if call.HasField("question"):
            return Reply(
                answer=self._answerer.answer(
                    self.studies.builds.get(call.question.fingerprint), call.question
                )
            )
        if call.HasField("fetch") and call.fetch.fingerprint in self.studies.builds:
            return Reply(part=await self.site.journal.serve(call.fetch))
        raise RefusedError(f"Site {self.site.name} has not approved that build, or does not know that call.")

    def _on_welcome(self, welcome: Welcome) -> None:
        ledger.recover_approvals(self.site.store, welcome)

    async def _keep_up(self) -> None:
        while True:
            await asyncio.sleep(60)
            try:
                self.answers.expire()
                self.site.store.erase_history()
            except Exception as error:  # such as a full disk; the next day tries again
                log.error("%s", describe_fault(error))
            await asyncio.sleep(24 * 3_600)


def _summary(manifest: Manifest) -> dict[str, Any]:
    return {
        "fingerprint": show_fingerprint(manifest.fingerprint),
        "revision": manifest.revision,
        "definition": manifest.study.as_mapping(),
        "members": {
            site: show_fingerprint(hashlib.sha256(member.signing_key + member.receiving_key).digest())
            for site, member in manifest.members.items()
        },
    }


def _finite(epsilon: float) -> float | str:
    """JSON has no infinity."""
    return "unlimited" if math.isinf(epsilon) else epsilon
