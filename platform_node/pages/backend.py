"""What every page works with."""

from typing import TypeAlias, TypeVar

from kinhash_protocol.errors import NotFoundError, StudyError
from kinhash_protocol.study import Study
from kinhash_server.interface.actors import Actor, Role
from kinhash_server.web.visit import Visit
from platform_node.service.jobs import JobCalls

ANALYSTS, STEWARDS = (Role.ANALYST.value, Role.STEWARD.value), (Role.STEWARD.value,)
_Kept = TypeVar("_Kept")


class Backend:
    """The node's calls."""

    def __init__(self, jobs: JobCalls) -> None:
        self.service, self.jobs, self.site = jobs.service, jobs, jobs.service.node.context.site
        self._studies: dict[str, tuple[str, Study]] = {}  # checking a large study's file takes long

    async def study(self, actor: Actor, name: str) -> Study:
        """In the revision that answers queries."""
        serving = {each.name: each.fingerprint for each in await self.service.catalogue(actor)}.get(name)
        if name not in self._studies or self._studies[name][0] != serving:
            revisions = await self.service.studies(actor, name)
            revision = next((each for each in revisions if each.fingerprint == serving), revisions[0])
            self._studies[name] = (
                revision.fingerprint,
                Study.from_mapping(revision.definition, "the manifest"),
            )
        return self._studies[name][1]


NodeVisit: TypeAlias = Visit[Backend]


def actor(visit: NodeVisit) -> Actor:
    return Actor(visit.by, Role(visit.role))


def kept(visit: NodeVisit, key: str, kind: type[_Kept]) -> _Kept:
    """What an earlier page of this session put aside."""
    if not isinstance(found := visit.session.kept.get(key), kind):
        raise NotFoundError(
            "This page is no longer open. A page about a patient works only for whoever opened it, and until "
            "they log out. Start again."
        )
    return found


def ticked(visit: NodeVisit, name: str) -> list[str]:
    return [value for value in visit.form.getlist(name) if isinstance(value, str)]


def typed_text(visit: NodeVisit, name: str) -> str:
    """A browser counts a line break as one character, and sends it as two."""
    return visit.field(name).replace("\r\n", "\n").strip()


def whole_number(text: str, what: str) -> int:
    if not (text.strip().isascii() and text.strip().isdecimal() and len(text) < 19):
        raise StudyError(f"{what} must be a whole number.")
    return int(text)
