"""Runs a coordinator in its home."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from coordinator import metrics
from coordinator.commands import Commands, ServingCommands
from coordinator.console.host import console_host
from coordinator.console.operators import operators
from coordinator.coordinator import Coordinator, initialise
from kinhash.hosting import background
from kinhash.hosting.homes import Home
from kinhash.hosting.state import databases
from kinhash.hosting.state.locking import locked
from kinhash_server.interface.calls import Calls
from kinhash_server.interface.loopback import listening
from kinhash_server.web.host import WebOptions


@dataclass(frozen=True)
class Options:
    database_url: str | None = None
    listen: str | None = None
    tls_files: tuple[Path, Path] | None = None
    console: WebOptions | None = None
    monitor: str | None = None


def init(home: Home, address: str, trusted_ca: str | None, by: str, database_url: str | None = None) -> None:
    with locked(home, create=True), databases.opened(home, database_url) as engine:
        initialise(engine, address, trusted_ca, by)


@contextmanager
def serving(home: Home, options: Options) -> Iterator[Coordinator]:
    with (
        _opened(home, options.database_url) as coordinator,
        background.entered(_running(home, coordinator, options)),
    ):
        yield coordinator


@contextmanager
def for_one_command(home: Home, database_url: str | None) -> Iterator[Commands]:
    with _opened(home, database_url) as coordinator:
        yield Commands(coordinator, operators(coordinator.registry))


@contextmanager
def _opened(home: Home, database_url: str | None) -> Iterator[Coordinator]:
    with (
        locked(home, create=bool(database_url)),
        databases.opened(home, database_url) as engine,
    ):
        yield Coordinator(engine)


@asynccontextmanager
async def _running(home: Home, coordinator: Coordinator, options: Options) -> AsyncIterator[None]:
    accounts, readiness = operators(coordinator.registry), metrics.Readiness(coordinator)
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(coordinator.serving(options.listen, options.tls_files))
        console = await stack.enter_async_context(
            aclosing(console_host(coordinator, accounts, options.console))
        )
        if options.console:
            await console.start()
        if options.monitor:
            from kinhash_server.web import monitoring

            collect = partial(metrics.collect, coordinator)
            await stack.enter_async_context(monitoring.serving(options.monitor, readiness.problems, collect))
        calls = Calls(Commands(coordinator, accounts), ServingCommands(console, readiness))
        await stack.enter_async_context(listening(home.control, calls))
        yield
