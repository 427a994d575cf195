"""Long work that reads or writes files. A worker does each job in a process of its own.

Invariants:
- No file can stall or swell the node: it never opens an export, or writes a table.
- A job's files hold patients. They lie in the home, and go within the hour, at a stop, and as soon as the
  records that they came from are refreshed or withdrawn.
"""

import asyncio
import secrets
import shutil
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from kinhash_protocol import limits
from kinhash_protocol.audit_chain import timestamp
from kinhash_protocol.errors import KinhashError, NotFoundError, RefusedError, public_name
from kinhash_server.interface.actors import Actor
from kinhash_server.interface.calls import explained
from platform_node.node import Node

Kind = Literal["check", "approve", "refresh", "fill", "draw", "cluster"]
_SWEEP_SECONDS = 5


@dataclass(frozen=True)
class Order:
    """What a worker is to do, in the name of `by`. Files that it makes go in `folder`."""

    kind: Kind
    study: str
    by: str
    folder: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Progress:
    """A job has finished `step` of its `steps`, and is now at `stage`."""

    stage: str
    step: int = 0
    steps: int = 1


# It returns the job's result or raises a KinhashError, and stops the work when it is cancelled.
Worker = Callable[[Order, Callable[[Progress], None]], Awaitable[dict[str, Any]]]


@dataclass
class Job:
    """Long work, and how far it has come. Only the person who started it sees it."""

    id: str
    kind: Kind
    study: str
    by: str
    started_at: str
    export: str | None  # its name in the data folder, if one was chosen
    state: Literal["running", "done", "failed"] = "running"
    progress: Progress = field(default_factory=lambda: Progress("Waiting for its turn"))
    result: dict[str, Any] = field(default_factory=dict)
    files: dict[str, int] = field(default_factory=dict)  # each one's size in bytes
    error: str = ""
    error_class: str = ""

    def fail(self, error: KinhashError) -> None:
        self.state, self.error, self.error_class = "failed", str(error), public_name(error)


@dataclass
class _Held:
    job: Job
    order: Order
    records: frozenset[str | None]  # which version of the study's records there was at the start
    task: "asyncio.Task[None] | None" = None
    ended: float | None = None


class Workshop:
    """The node's jobs, which live in memory."""

    def __init__(self, node: Node, worker: Worker, folder: Path) -> None:
        self._node, self._worker, self._folder = node, worker, folder
        self._held: dict[str, _Held] = {}
        self._turn = asyncio.Semaphore(limits.JOBS_AT_ONCE)

    @asynccontextmanager
    async def open(self) -> AsyncIterator["Workshop"]:
        shutil.rmtree(self._folder, ignore_errors=True)  # what a crash left
        sweeping = asyncio.create_task(self._keep_sweeping())
        try:
            yield self
        finally:
            tasks = [sweeping, *(held.task for held in self._held.values() if held.task)]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            shutil.rmtree(self._folder, ignore_errors=True)

    def start(self, actor: Actor, kind: Kind, study: str, export: str | None = None, **arguments: Any) -> Job:
        own = [job for job in self.jobs(actor) if job.state != "running"]
        if len(self.jobs(actor)) - len(own) >= limits.JOBS_WAITING:
            raise RefusedError(f"You have {limits.JOBS_WAITING} jobs under way. Wait for one, or stop one.")
        for old in own[limits.JOBS_KEPT - 1 :]:
            self.discard(actor, old.id)
        job = Job(secrets.token_hex(8), kind, study, actor.name, timestamp(), export)
        order = Order(kind, study, actor.name, str(self._folder / job.id), arguments)
        held = self._held[job.id] = _Held(job, order, self._records(study))
        held.task = asyncio.create_task(self._run(held))
        return job

    def jobs(self, actor: Actor) -> list[Job]:
        """Newest first."""
        self._sweep()
        return [held.job for held in reversed(self._held.values()) if held.job.by == actor.name]

    def job(self, actor: Actor, id: str) -> Job:
        for job in self.jobs(actor):
            if job.id == id:
                return job
        raise NotFoundError(
            "That result is no longer kept. Results go after an hour, at a restart, and when the study's "
            "records change. Start it again."
        )

    async def wait(self, job: Job, seconds: float) -> None:
        if task := self._held[job.id].task:
            await asyncio.wait([task], timeout=seconds)

    def file(self, job: Job, name: str) -> Path:
        if name not in job.files:
            raise NotFoundError("That job made no such file.")
        return self._folder / job.id / name

    def discard(self, actor: Actor, id: str) -> None:
        self._drop(self._held[self.job(actor, id).id])

    async def _run(self, held: _Held) -> None:
        job, folder = held.job, self._folder / held.job.id
        try:
            async with self._turn, asyncio.timeout(limits.JOB_SECONDS):
                job.progress = Progress("Starting")
                self._folder.mkdir(mode=0o700, exist_ok=True)
                folder.mkdir(mode=0o700)
                job.result = await self._worker(held.order, lambda now: setattr(job, "progress", now))
            job.files = {file.name: file.stat().st_size for file in sorted(folder.iterdir())}
            job.state = "done"
        except TimeoutError:
            job.fail(RefusedError(f"It was stopped after {limits.JOB_SECONDS // 60} minutes."))
        except Exception as error:
            job.fail(error if isinstance(error, KinhashError) else explained(error))
        finally:
            held.ended = time.monotonic()
            if job.state != "done":
                shutil.rmtree(folder, ignore_errors=True)

    def _records(self, study: str) -> frozenset[str | None]:
        return frozenset(build.row.records_name for build in self._node.studies.of(study))

    def _sweep(self) -> None:
        for held in list(self._held.values()):
            old = held.ended and time.monotonic() - held.ended > limits.JOB_SECONDS
            if old or (held.job.files and not held.records <= self._records(held.job.study)):
                self._drop(held)

    def _drop(self, held: _Held) -> None:
        del self._held[held.job.id]
        if held.task:
            held.task.cancel()
        shutil.rmtree(held.order.folder, ignore_errors=True)

    async def _keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            self._sweep()
