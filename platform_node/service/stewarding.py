"""The calls that look after a node: its status, and reviewing, approving and leaving studies."""

import asyncio
from dataclasses import asdict, dataclass
from typing import Annotated

from pydantic import Field

from kinhash_protocol.audit_chain import Entry
from kinhash_protocol.errors import NotFoundError, RefusedError
from kinhash_protocol.manifest import Manifest
from kinhash_server.interface.actors import Actor, Role
from kinhash_server.interface.calls import call
from platform_node import metrics
from platform_node.maths.accounting import DELTA
from platform_node.maths.cells import Arrays, Records
from platform_node.network.link import SOFTWARE
from platform_node.node import Node
from platform_node.privacy import ledger
from platform_node.queries.references import Resolved, resolve
from platform_node.service.results import (
    Origin,
    Review,
    Revision,
    Status,
    StudyStatus,
    Withdrawal,
    finite,
    revision_of,
    status_of,
)
from platform_node.storage.builds import Standing, build_rows
from platform_node.studies.approvals import NEWS_SECONDS
from platform_node.studies.changes import check_refresh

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
        return [revision_of(build.manifest) for build in self.node.desk.builds(study)]

    @call(Role.STEWARD)
    async def status(self, actor: Actor) -> Status:
        """The link to the coordinator, the studies, and the privacy spent."""
        node, studies = self.node.context, self.node.studies
        await studies.catch_up()
        offers = [status_of(offer, None) for offer in studies.offers.values()]
        unlinked = [] if node.link.exchange else [str(node.link.problem)]
        return Status(
            site=node.site,
            version=SOFTWARE,
            running=not self.node.approve_only,
            coordinator=node.link.route.address,
            connected=not unlinked,
            problems=[*unlinked, *studies.refused_offers.values()],
            total_epsilon=finite(ledger.total_epsilon(node.store)),
            studies=[*(status_of(build.manifest, build) for build in studies.builds.values()), *offers],
        )

    @call(Role.STEWARD)
    async def review(
        self, actor: Actor, study: str, fingerprint: str | None = None, answers_queries: bool | None = None
    ) -> Review:
        """What a steward needs before approving. `answers_queries` asks what that choice would mean."""
        node, studies = self.node.context, self.node.studies
        manifest = await studies.manifest(study, fingerprint)
        after, policy = ledger.total_epsilon(node.store, manifest), node.policy.current()
        earlier = [
            Manifest.read(row.manifest, row.fingerprint)
            for row in build_rows(node.store)
            if row.study == study and row.manifest and row.fingerprint != manifest.fingerprint
        ]
        standing = studies.answers_queries(manifest)
        answers = standing if answers_queries is None else answers_queries
        return Review(
            **vars(revision_of(manifest)),
            site=node.site,
            coordinator=node.link.route.address,
            approved=manifest.fingerprint in studies.builds,
            previous=revision_of(max(earlier, key=lambda each: each.revision)) if earlier else None,
            total_epsilon_before=finite(ledger.total_epsilon(node.store)),
            total_epsilon_after=finite(after),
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
        node, manifest = self.node.context, await self._compared(study, fingerprint)
        if manifest.fingerprint not in self.node.studies.builds:
            ledger.check_policy(node.policy.current(), node.store, manifest)
        return revision_of(manifest)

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
        node, manifest = self.node.context, await self._compared(study, fingerprint)
        studies, records = self.node.studies, Records.from_arrays(arrays)
        if answers_queries is False:  # a no holds at once, even if the rest should fail
            studies.decline_queries(study, actor.name)
        if (known := studies.builds.get(manifest.fingerprint)) and known.serving:
            await asyncio.to_thread(check_refresh, known, records, shorter=False, changed=False)
        build = await studies.approve(manifest, records, asdict(origin), answers_queries, actor.name)

        def heard() -> bool:
            # An index that goes up or comes down with the answer to queries is waited for too.
            uploading = [
                each for each in studies.of(study) if each.serving and each.state and not each.uploaded
            ]
            return bool(build.state and node.site not in build.state.unapproved and not uploading)

        await node.changed.until(heard, 3 * NEWS_SECONDS)
        return status_of(build.manifest, build)

    @call(Role.STEWARD)
    async def wait_until_built(
        self, actor: Actor, study: str, fingerprint: str, seconds: float
    ) -> StudyStatus:
        """The build's status, as soon as it serves or is stuck, or the time is up."""
        manifest = await self.node.studies.manifest(study, fingerprint)
        if not (build := self.node.studies.builds.get(manifest.fingerprint)):
            raise NotFoundError(f"This site has not approved that revision of study {study}.")
        await self.node.context.changed.until(
            lambda: build.problem or (build.row.standing == Standing.SERVING and build.uploaded), seconds
        )
        return status_of(build.manifest, build)

    @call(Role.STEWARD)
    async def withdraw(self, actor: Actor, study: str) -> Withdrawal:
        """Leave a study. The node deletes its copy of the records, and the coordinator its index."""
        return Withdrawal(study, await self.node.studies.withdraw(study, actor.name))

    @call(Role.STEWARD)
    async def resolve(self, actor: Actor, text: str) -> Resolved:
        """This site's patient behind a reference."""
        return await resolve(self.node.desk, text, actor.name)

    @call(Role.STEWARD)
    async def audit(self, actor: Actor, after: _Count = 0, most: _Count = 1_000) -> list[Entry]:
        """The audit log's first `most` entries after entry number `after`."""
        return self.node.context.store.audit(after, most)

    async def _compared(self, study: str, fingerprint: str) -> Manifest:
        # With no fingerprint, the newest offer would be approved unseen.
        if not fingerprint:
            raise RefusedError("An approval needs the study's fingerprint, as compared with the other sites.")
        return await self.node.studies.manifest(study, fingerprint)
