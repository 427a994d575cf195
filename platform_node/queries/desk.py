"""Finds the build that a query should use, and runs the query on it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar
from weakref import WeakKeyDictionary

from kinhash_protocol import limits
from kinhash_protocol.errors import NotFoundError, UnavailableError
from platform_node.queries.kept import KeptRegions
from platform_node.queries.request import OvertakenError, Request
from platform_node.storage.builds import Standing, build_rows
from platform_node.studies.approvals import NEWS_SECONDS, Studies
from platform_node.studies.build import Build
from platform_node.studies.context import Context
from platform_node.studies.serving import ServingBuild
from platform_node.studies.status import describe

_Result = TypeVar("_Result")
_BUILD_SECONDS = 120  # a query that comes during a build waits for it this long


class Desk:
    """Where every query starts, whether a person here or another site asks it."""

    def __init__(self, node: Context, studies: Studies) -> None:
        self.node, self.studies = node, studies
        self._room = asyncio.Semaphore(limits.QUERIES_IN_FLIGHT // 2)
        self._kept: WeakKeyDictionary[Build, KeptRegions] = WeakKeyDictionary()

    def request(self, build: Build, serving: ServingBuild, by: str) -> Request:
        if build not in self._kept:
            self._kept[build] = KeptRegions()
        return Request(self.node, build, serving, by, self._kept[build], self._room)

    async def run(
        self, study: str, by: str, query: Callable[[Request], Awaitable[_Result]], *, routed: bool = True
    ) -> _Result:
        """A query that is not `routed` can use a build that other members are still finishing."""
        try:
            return await query(await self._start(study, by, routed=routed))
        except OvertakenError:
            return await query(await self._start(study, by, routed=routed))

    async def _start(self, study: str, by: str, *, routed: bool) -> Request:
        studies, changed = self.studies, self.node.changed

        def usable() -> Build | None:
            built = (build for build in studies.of(study) if build.serving and not routed)
            return studies.serving(study) or next(built, None)

        if not usable() and studies.of(study):
            await changed.until(usable, NEWS_SECONDS)
            await changed.until(lambda: usable() or all(map(_is_stalled, studies.of(study))), _BUILD_SECONDS)
        if (build := usable()) and build.serving:
            return self.request(build, build.serving, by)
        raise UnavailableError(f"Study {study} is not ready: {describe(self.builds(study)[-1])}.")

    def builds(self, study: str | None) -> list[Build]:
        """One study's approved builds, oldest first, or with None every study's."""
        if study is None:
            return list(self.studies.builds.values())
        if not (builds := self.studies.of(study)):
            raise self._no_such_study(study)
        return builds

    def _no_such_study(self, study: str) -> NotFoundError:
        if any(offer.study.name == study for offer in self.studies.offers.values()):
            return NotFoundError(
                f"This site has not approved study {study}. Its steward must review it first."
            )
        if rows := [row for row in build_rows(self.node.store) if row.study == study]:
            cause = {
                Standing.WITHDRAWN: "this site withdrew from it",
                Standing.LOST: "this node lost its build, so the operator must amend the study",
            }.get(rows[-1].standing, "the operator closed it, or amended it without this site")
            return NotFoundError(f"Study {study} has ended here: {cause}.")
        names = sorted({build.study.name for build in self.studies.builds.values()})
        own = f"Its studies are {', '.join(names)}." if names else "It has no studies yet."
        return NotFoundError(f"This site takes no part in a study {study!r}. {own}")


def _is_stalled(build: Build) -> bool:
    state = build.state
    return bool(
        build.problem
        or build.manifest.outdated
        or not state
        or state.unapproved
        or build.left
        or state.offline
    )
