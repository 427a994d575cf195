"""Runs a node in its home."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing, contextmanager
from functools import partial
from pathlib import Path

from kinhash.hosting import background, working
from kinhash.hosting.homes import Home
from kinhash.hosting.state import databases
from kinhash.hosting.state.locking import locked
from kinhash_server.interface.calls import Calls
from kinhash_server.interface.loopback import listening
from kinhash_server.web.host import WebOptions
from platform_node import metrics
from platform_node.network import joining
from platform_node.node import Node
from platform_node.pages.host import LinkCalls, pages_host
from platform_node.records.folder import DataFolder
from platform_node.service import Service
from platform_node.service.jobs import JobCalls
from platform_node.service.workshop import Workshop
from platform_node.storage.store import Store


def join(home: Home, invite: str, by: str, contact: str = "", proxy: str | None = None) -> dict[str, str]:
    async def enrol() -> dict[str, str]:
        with _store(home) as store:
            return await joining.join(store, invite, by, contact, proxy)

    with locked(home, create=True):
        return background.run(enrol())


def has_joined(home: Home) -> bool:
    with locked(home, create=True), _store(home) as store:
        return "site" in store.settings()


@contextmanager
def serving(
    home: Home,
    settings: Mapping[str, str] | None = None,
    monitor: str | None = None,
    pages: WebOptions | None = None,
    data_folder: Path | None = None,
) -> Iterator[Node]:
    """`settings` (address, proxy, contact) replace the stored ones from now on.

    With no `pages`, they start on a free port of this machine when a link is first asked for.
    """
    if folder := DataFolder(data_folder) if data_folder else None:
        folder.check_apart_from(home.path)
    with (
        locked(home),
        background.entered(_running(home, settings or {}, single_command=False)) as node,
        background.entered(_reachable(home, node, monitor, pages, folder)),
    ):
        yield node


@contextmanager
def for_one_command(home: Home) -> Iterator[Service]:
    with locked(home), background.entered(_running(home, {}, single_command=True)) as node:
        yield Service(node)


@contextmanager
def _store(home: Home) -> Iterator[Store]:
    with databases.opened(home) as engine, closing(Store(engine)) as store:
        yield store


@asynccontextmanager
async def _running(home: Home, settings: Mapping[str, str], *, single_command: bool) -> AsyncIterator[Node]:
    async with AsyncExitStack() as stack:
        store = stack.enter_context(_store(home))
        if settings:
            with store.change() as change:
                change.set(**settings)
        node = Node(home.path, store, approve_only=single_command)
        await stack.enter_async_context(node.running())
        yield node


@asynccontextmanager
async def _reachable(
    home: Home, node: Node, monitor: str | None, pages: WebOptions | None, folder: DataFolder | None
) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        workshop = Workshop(node, partial(working.work, home), home.path / "downloads")
        jobs = JobCalls(Service(node), await stack.enter_async_context(workshop.open()), folder)
        host = await stack.enter_async_context(aclosing(pages_host(jobs, pages)))
        if pages:
            await host.start()
        if monitor:
            from kinhash_server.web import monitoring

            problems, collect = partial(metrics.problems, node), metrics.Metrics(node).collect
            await stack.enter_async_context(monitoring.serving(monitor, problems, collect))
        await stack.enter_async_context(listening(home.control, Calls(jobs.service, jobs, LinkCalls(host))))
        yield
