"""The calls that start long work on files, and follow it."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from kinhash_protocol import limits
from kinhash_protocol.errors import NotFoundError, RefusedError, SetupError, StudyError
from kinhash_protocol.manifest import show_fingerprint
from kinhash_server.interface.actors import Actor, Role
from kinhash_server.interface.calls import call
from platform_node.queries.request import check_k
from platform_node.records.folder import DataFolder, ExportFile
from platform_node.service import Service
from platform_node.service.workshop import Job, Workshop

Format = Literal["csv", "xlsx", "parquet"]


@dataclass
class JobCalls:
    """A steward's jobs read exports, from the data folder alone. An analyst's make files to download."""

    service: Service
    workshop: Workshop
    folder: DataFolder | None

    @call(Role.STEWARD)
    async def exports(self, actor: Actor) -> list[ExportFile]:
        """What is in the node's data folder, newest first."""
        return await asyncio.to_thread(self._folder().exports)

    @call(Role.STEWARD)
    async def start_check(self, actor: Actor, study: str, export: str, fingerprint: str | None = None) -> Job:
        """Check an export of the data folder against a study's newest revision, or the one named."""
        manifest = await self.service.node.studies.manifest(study, fingerprint)
        files = await self._opened(export)
        with self.service.node.context.store.change() as change:
            change.log(actor.name, "check export", study)
        return self.workshop.start(
            actor, "check", study, export, fingerprint=show_fingerprint(manifest.fingerprint), **files
        )

    @call(Role.STEWARD)
    async def start_approval(
        self, actor: Actor, study: str, fingerprint: str, export: str, answers_queries: bool | None = None
    ) -> Job:
        """Take part in a study with an export of the data folder."""
        revision = await self.service.check_approval(actor, study, fingerprint)
        choice = {"fingerprint": revision.fingerprint, "answers_queries": answers_queries}
        return self.workshop.start(actor, "approve", study, export, **choice, **await self._opened(export))

    @call(Role.STEWARD)
    async def start_refresh(
        self,
        actor: Actor,
        study: str,
        export: str | None = None,
        allow_shorter: bool = False,
        allow_changed: bool = False,
    ) -> Job:
        """Read the study's export again, if it is in the data folder, or another from there in its place."""
        folder, builds = self._folder(), await self.service.sources(actor, study)
        source = builds[-1].source or ""
        if export is None and not await asyncio.to_thread(folder.holds, source):
            raise RefusedError(
                f"The records of study {study} did not come from the data folder. Choose an export there."
            )
        files = await self._opened(source if export is None else export)
        for build in () if files["mapping"] else builds:  # with none beside it, a build's last one is read
            await self._opened(files["data"] or "", build.mapping)
        allowed = {"allow_shorter": allow_shorter, "allow_changed": allow_changed}
        return self.workshop.start(actor, "refresh", study, export, **files, **allowed)

    @call(Role.ANALYST)
    async def start_fill(
        self,
        actor: Actor,
        study: str,
        format: Format = "csv",
        flags: bool = False,
        outcomes: bool = False,
        columns: list[str] | None = None,
    ) -> Job:
        """Write this site's table with best guesses in its gaps."""
        self.service.node.desk.builds(study)
        return self.workshop.start(
            actor, "fill", study, format=format, flags=flags, outcomes=outcomes, columns=columns
        )

    @call(Role.ANALYST)
    async def start_draws(
        self,
        actor: Actor,
        study: str,
        draws: int = 20,
        seed: int | None = None,
        format: Format = "csv",
        columns: list[str] | None = None,
    ) -> Job:
        """Write multiple imputations of this site's table, as R's mice::as.mids reads them."""
        self.service.node.desk.builds(study)
        if not 1 <= draws <= limits.DRAWS:
            raise StudyError(f"Ask for 1 to {limits.DRAWS} draws.")
        return self.workshop.start(
            actor, "draw", study, draws=draws, seed=seed, format=format, columns=columns
        )

    @call(Role.ANALYST)
    async def start_clusters(self, actor: Actor, study: str, k: int = 5, format: Format = "csv") -> Job:
        """Write the report of k clusters, their profiles, and this site's members of each."""
        self.service.node.desk.builds(study)
        check_k(k, limits.CLUSTERS)
        return self.workshop.start(actor, "cluster", study, k=k, format=format)

    @call(Role.ANALYST)
    async def jobs(self, actor: Actor) -> list[Job]:
        """The caller's jobs, newest first."""
        return self.workshop.jobs(actor)

    @call(Role.ANALYST)
    async def job(self, actor: Actor, id: str, seconds: Annotated[float, Field(ge=0, le=600)] = 0) -> Job:
        """One of the caller's jobs, as soon as it has ended or `seconds` have passed."""
        job = self.workshop.job(actor, id)
        if seconds:
            await self.workshop.wait(job, seconds)
        return job

    @call(Role.ANALYST)
    async def discard_job(self, actor: Actor, id: str) -> None:
        """Stop a job, and delete its files. An approval or a refresh that has been stored stays."""
        self.workshop.discard(actor, id)

    def download(self, actor: Actor, id: str, name: str) -> Path:
        """One of a job's files, for a page to send. Over HTTP, `fill`, `draw` and `cluster` give the data."""
        actor.require(Role.ANALYST)
        path = self.workshop.file(job := self.workshop.job(actor, id), name)
        with self.service.node.context.store.change() as change:
            change.log(actor.name, "download", job.study, name)
        return path

    def _folder(self) -> DataFolder:
        if not self.folder:
            raise SetupError(
                "This node has no data folder, so no export can be read from here. Its IT staff can set one."
            )
        return self.folder

    async def _opened(self, export: str, mapping: str | None = None) -> dict[str, str | None]:
        if not export:
            raise NotFoundError("Choose an export.")
        try:
            data, found = await asyncio.to_thread(self._folder().open, export, mapping)
        except OSError as error:
            raise NotFoundError(f"That export cannot be read: {error.strerror}.") from None
        return {"data": str(data), "mapping": str(found) if found else None}
