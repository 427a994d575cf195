"""The calls that put new records in the place of a study's, and keep the schedule's account of that."""

import asyncio
import time
from dataclasses import asdict, dataclass
from datetime import datetime

from kinhash_protocol.errors import NotFoundError
from kinhash_protocol.manifest import show_fingerprint
from kinhash_server.interface.actors import Actor, Role
from kinhash_server.interface.calls import call
from platform_node.maths.cells import Records
from platform_node.node import Node
from platform_node.service.results import Export, Refreshed, Source, revision_of, status_of
from platform_node.studies.changes import check_refresh


@dataclass
class RefreshCalls:
    """The caller reads the exports, so that no file can stall the node."""

    node: Node

    @call(Role.STEWARD)
    async def sources(self, actor: Actor, study: str | None = None) -> list[Source]:
        """Where each build's records come from."""
        return [
            Source(
                **vars(revision_of(build.manifest)),
                source=build.row.source,
                mapping=build.row.mapping,
                data_as_of=build.row.data_at,
                scheduled_at=build.row.scheduled_at
                or int(datetime.fromisoformat(build.row.approved_at).timestamp()),
                needs_rereading=build.may_have_lost_values(),
            )
            for build in self.node.desk.builds(study)
        ]

    @call(Role.STEWARD)
    async def refresh(
        self,
        actor: Actor,
        study: str,
        exports: list[Export],
        allow_shorter: bool = False,
        allow_changed: bool = False,
    ) -> list[Refreshed]:
        """Swap the records of the serving build and of any amendment, once all have passed the checks."""
        node = self.node.context
        builds = {show_fingerprint(build.fingerprint): build for build in self.node.desk.builds(study)}
        # An export for a build that has ended since is not needed, but no build may keep its old records.
        fresh = {export.fingerprint: export for export in exports}
        if builds.keys() - fresh.keys():
            raise NotFoundError(f"Study {study} was amended meanwhile. Refresh it again.")
        records = {key: Records.from_arrays(fresh[key].arrays) for key in builds}
        allowed = {"shorter": allow_shorter, "changed": allow_changed}
        notes = {
            key: await asyncio.to_thread(check_refresh, builds[key], records[key], **allowed)
            for key in builds
        }
        for key, build in builds.items():
            await build.refresh(records[key], asdict(fresh[key].origin), actor.name)
        if not self.node.approve_only:  # in the paper scheme, a refresh is another upload
            waiting = [build for build in builds.values() if build.serving and build.state]
            await node.changed.until(
                lambda: (
                    not node.link.exchange
                    or all(each.uploaded or each.problem or each.ended for each in waiting)
                ),
                120,
            )
        return [
            Refreshed(**vars(status_of(build.manifest, build)), notes=notes[key])
            for key, build in builds.items()
        ]

    @call(Role.STEWARD)
    async def note_scheduled_refresh(self, actor: Actor, study: str, failed: bool) -> None:
        """A schedule has nobody watching, so its last try is stored, and a failure shows in the status."""
        for number, build in enumerate(self.node.studies.of(study)):
            with build.changing(scheduled_at=int(time.time()), refresh_failed=failed) as change:
                if failed and not number:
                    change.log(actor.name, "refuse refresh", study, "the old records keep serving")
