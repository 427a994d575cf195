"""The calls that look after a node: its status, and reviewing, approving, refreshing and leaving studies."""

import hashlib
import math
from dataclasses import asdict, dataclass
from typing import Annotated

from pydantic import Field

from kinhash_protocol.audit_chain import Entry
from kinhash_protocol.errors import NotFoundError, RefusedError
from kinhash_protocol.manifest import Manifest, show_fingerprint
from kinhash_server.interface.actors import Actor, Role
from kinhash_server.interface.calls import call
from platform_node import metrics
from platform_node.maths.accounting import DELTA
from platform_node.maths.cells import Arrays, Records
from platform_node.network.link import SOFTWARE
from platform_node.node import Node
from platform_node.privacy import ledger
from platform_node.service.results import (
    Epsilon,
    Origin,
    Resolved,
    Review,
    Revision,
    Source,
    Status,
    StudyStatus,
    Withdrawal,
)
from platform_node.studies.approvals import NEWS_SECONDS
from platform_node.studies.build import Build
from platform_node.studies.status import study_status

_Count = Annotated[int, Field(ge=0, lt=2**63)]


@dataclass
class StewardingCalls:
    """Only a steward may see paths, offers and the audit log, or change what the site takes part in."""

    node: Node

    @call(Role.CLINICIAN)
    async def ping(self, actor: Actor) -> None:
        """Replies as long as the node is alive."""

    @call(Role.CLINICIAN)
    async def problems(self, actor: Actor) -> list[str]:
        """Why the node is not ready, if it is not."""
        return await metrics.problems(self.node)

    @call(Role.CLINICIAN)
    async def studies(self, actor: Actor, study: str | None = None) -> list[Revision]:
        """The approved revisions of one study, oldest first, or of all."""
        return [_revision(build.manifest) for build in self._builds(study)]

    @call(Role.STEWARD)
    async def status(self, actor: Actor) -> Status:
        """The link to the coordinator, the studies, and the privacy spent."""
        site, studies = self.node.site, self.node.studies
        await studies.catch_up()
        offers = [StudyStatus(**study_status(offer, None)) for offer in studies.offers.values()]
        unlinked = [] if site.link.exchange else [str(site.link.problem)]
        return Status(
            site=site.name,
            version=SOFTWARE,
            running=not self.node.approve_only,
            coordinator=site.link.route.address,
            connected=not unlinked,
            problems=[*unlinked, *studies.refused_offers.values()],
            total_epsilon=_finite(ledger.total_epsilon(site.store)),
            studies=[*map(_status, studies.builds.values()), *offers],
        )

    @call(Role.STEWARD)
    async def review(
        self, actor: Actor, study: str, fingerprint: str | None = None, answers_queries: bool | None = None
    ) -> Review:
        """What a steward needs before approving. `answers_queries` asks what that choice would mean."""
        site, studies = self.node.site, self.node.studies
        manifest = await studies.manifest(study, fingerprint)
        after, policy = ledger.total_epsilon(site.store, manifest), site.policy.current()
        earlier = [
            Manifest.read(row["manifest"], row["fingerprint"])
            for row in site.store.builds()
            if row["study"] == study and row["manifest"] and row["fingerprint"] != manifest.fingerprint
        ]
        standing = studies.last_choice(study, studies.builds.get(manifest.fingerprint))
        answers = standing if answers_queries is None else answers_queries
        return Review(
            **vars(_revision(manifest)),
            site=site.name,
            coordinator=site.link.route.address,
            approved=manifest.fingerprint in studies.builds,
            previous=_revision(max(earlier, key=lambda each: each.revision)) if earlier else None,
            total_epsilon_before=_finite(ledger.total_epsilon(site.store)),
            total_epsilon_after=_finite(after),
            delta=DELTA,
            quota=policy.quota(manifest.study),
            objections=policy.objections(manifest.study, after),
            policy=policy.model_dump(exclude_defaults=True),
            answers_queries=answers,
            what_if=answers != standing,
        )

    @call(Role.STEWARD)
    async def check_approval(self, actor: Actor, study: str, fingerprint: str) -> Revision:
        """Refuses what `approve` would refuse whatever the records, before a large export is read."""
        site, manifest = self.node.site, await self._compared(study, fingerprint)
        if manifest.fingerprint not in self.node.studies.builds:
            ledger.check_policy(site.policy.current(), site.store, manifest)
        return _revision(manifest)

    @call(Role.STEWARD)
    async def approve(
        self,
        actor: Actor,
        study: str,
        fingerprint: str,
        arrays: Arrays,
        origin: Origin,
        answers_queries: bool | None = None,
    ) -> StudyStatus:
        """Take part in a study with these records. With no `answers_queries`, the last choice stands."""
        site, manifest = self.node.site, await self._compared(study, fingerprint)
        build = await self.node.studies.approve(
            manifest, Records.from_arrays(arrays), asdict(origin), answers_queries, actor.name
        )
        await site.changed.until(
            lambda: build.state and site.name not in build.state.unapproved, 3 * NEWS_SECONDS
        )
        return _status(build)

    @call(Role.STEWARD)
    async def sources(self, actor: Actor, study: str | None = None) -> list[Source]:
        """Where each build's records come from. The caller reads them, so no file can stall the node."""
        return [
            Source(**vars(_revision(each.manifest)), source=each.row["source"], mapping=each.row["mapping"])
            for each in self._builds(study)
        ]

    @call(Role.STEWARD)
    async def refresh(
        self,
        actor: Actor,
        study: str,
        fingerprint: str,
        arrays: Arrays,
        origin: Origin,
        allow_shorter: bool = False,
    ) -> StudyStatus:
        """Put these records in the place of a build's. It spends no privacy."""
        site = self.node.site
        builds = {show_fingerprint(each.fingerprint): each for each in self._builds(study)}
        if not (build := builds.get(fingerprint)):
            raise NotFoundError(f"Study {study} was amended meanwhile. Refresh it again.")
        records = Records.from_arrays(arrays)
        await build.refresh(records, asdict(origin), actor.name, allow_shorter=allow_shorter)
        if build.ready and not self.node.approve_only:
            await site.changed.until(lambda: build.uploaded or build.problem or not site.link.exchange, 120)
        return _status(build)

    @call(Role.STEWARD)
    async def note_failed_refresh(self, actor: Actor, study: str) -> None:
        """A schedule has nobody watching, so its failure shows in the status and the audit log."""
        for build in self.node.studies.of(study):
            build.refresh_failed = True
        with self.node.site.store.change() as change:
            change.log(actor.name, "refuse refresh", study, "the old index keeps serving")

    @call(Role.STEWARD)
    async def wait_until_built(
        self, actor: Actor, study: str, fingerprint: str, seconds: float
    ) -> StudyStatus:
        """The build's status, as soon as it serves or is stuck, or the time is up."""
        manifest = await self.node.studies.manifest(study, fingerprint)
        if not (build := self.node.studies.builds.get(manifest.fingerprint)):
            raise NotFoundError(f"This site has not approved that revision of study {study}.")
        await self.node.site.changed.until(
            lambda: build.problem or (build.row["standing"] == "serving" and build.uploaded), seconds
        )
        return _status(build)

    @call(Role.STEWARD)
    async def withdraw(self, actor: Actor, study: str) -> Withdrawal:
        """Leave a study. The node deletes its copy of the records, and the coordinator its index."""
        return Withdrawal(study, await self.node.studies.withdraw(study, actor.name))

    @call(Role.STEWARD)
    async def resolve(self, actor: Actor, text: str) -> Resolved:
        """This site's patient behind a reference."""
        return Resolved(**self.node.answers.resolve(text, actor.name))

    @call(Role.STEWARD)
    async def audit(self, actor: Actor, after: _Count = 0, most: _Count = 1_000) -> list[Entry]:
        """The audit log's first `most` entries after entry number `after`."""
        return self.node.site.store.audit(after, most)

    async def _compared(self, study: str, fingerprint: str) -> Manifest:
        # With no fingerprint, the newest offer would be approved unseen.
        if not fingerprint:
            raise RefusedError("An approval needs the study's fingerprint, as compared with the other sites.")
        return await self.node.studies.manifest(study, fingerprint)

    def _builds(self, study: str | None) -> list[Build]:
        if study is None:
            return list(self.node.studies.builds.values())
        if not (builds := self.node.studies.of(study)):
            raise NotFoundError(
                f"This site has not approved a study {study!r}. `kinhash node status` lists them."
            )
        return builds


def _status(build: Build) -> StudyStatus:
    return StudyStatus(**study_status(build.manifest, build))


def _revision(manifest: Manifest) -> Revision:
    members = {
        site: show_fingerprint(hashlib.sha256(member.signing_key + member.receiving_key).digest())
        for site, member in manifest.members.items()
    }
    fingerprint = show_fingerprint(manifest.fingerprint)
    return Revision(fingerprint, manifest.revision, manifest.study.as_mapping(), members)


def _finite(epsilon: float) -> Epsilon:
    return "unlimited" if math.isinf(epsilon) else epsilon
