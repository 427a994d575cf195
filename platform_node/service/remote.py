"""What changes for a caller with a token, who has a role but not the run of the node's machine."""

from dataclasses import dataclass, replace

from kinhash_server.interface.actors import Actor, Role
from kinhash_server.interface.calls import call
from platform_node.maths.cells import Arrays
from platform_node.service import Service
from platform_node.service.results import Export, Origin, Refreshed, Source, StudyStatus


@dataclass
class RemoteCalls:
    """These take the place of the service's own.

    A source is a path or a URL that the node's schedule will read. So such a caller can set none, and sees
    none, since a URL can hold a password.
    """

    service: Service

    @call(Role.STEWARD)
    async def sources(self, actor: Actor, study: str | None = None) -> list[Source]:
        """Each approved revision, with the date of its records. `source` and `mapping` are withheld."""
        return [replace(each, source=None, mapping=None) for each in await self.service.sources(actor, study)]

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
        """Take part in a study with these records. Of `origin`, only the date is kept."""
        return await self.service.approve(actor, study, fingerprint, arrays, _dated(origin), answers_queries)

    @call(Role.STEWARD)
    async def refresh(
        self,
        actor: Actor,
        study: str,
        exports: list[Export],
        allow_shorter: bool = False,
        allow_changed: bool = False,
    ) -> list[Refreshed]:
        """Swap in these records. Of each `origin` only the date is kept, so no schedule reads it again."""
        exports = [replace(export, origin=_dated(export.origin)) for export in exports]
        return await self.service.refresh(actor, study, exports, allow_shorter, allow_changed)


def _dated(origin: Origin) -> Origin:
    return replace(origin, source=None, mapping=None)
