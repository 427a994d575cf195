"""Runs a coordinator in its home."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from coordinator import schema
from coordinator.coordinator import Coordinator, initialise
from kinhash.control import Caller
from kinhash.homes import Home
from kinhash.hosting import background, database
from kinhash.hosting.control_port import Commands, Direct, listening
from kinhash.hosting.locking import locked
from kinhash_protocol.study import Study


@dataclass(frozen=True)
class Options:
    database_url: str | None = None
    listen: str | None = None
    tls_files: tuple[Path, Path] | None = None


def init(home: Home, address: str, trusted_ca: str | None, by: str, database_url: str | None = None) -> None:
    with locked(home, create=True), database.opened(home, schema.metadata, database_url) as engine:
        initialise(engine, address, trusted_ca, by)


@contextmanager
def serving(home: Home, options: Options) -> Iterator[Coordinator]:
    with (
        _opened(home, options.database_url) as coordinator,
        background.entered(_running(home, coordinator, options)),
    ):
        yield coordinator


@contextmanager
def for_one_command(home: Home, database_url: str | None) -> Iterator[Caller]:
    with _opened(home, database_url) as coordinator:
        yield Direct(_commands(coordinator))


def _commands(coordinator: Coordinator) -> Commands:
    return {
        "status": coordinator.status,
        "invite": coordinator.invite,
        "revoke": coordinator.revoke,
        "add_study": lambda definition, by: coordinator.add_study(
            Study.from_mapping(definition, "the study"), by
        ),
        "amend_study": lambda definition, by: coordinator.amend_study(
            Study.from_mapping(definition, "the study"), by
        ),
        "close_study": coordinator.close_study,
        "definition": lambda name: coordinator.registry.state.open_study(name).study_json,
        "audit": coordinator.store.audit,
    }


@contextmanager
def _opened(home: Home, database_url: str | None) -> Iterator[Coordinator]:
    with (
        locked(home, create=bool(database_url)),
        database.opened(home, schema.metadata, database_url) as engine,
    ):
        yield Coordinator(engine)


@asynccontextmanager
async def _running(home: Home, coordinator: Coordinator, options: Options) -> AsyncIterator[None]:
    async with (
        coordinator.serving(options.listen, options.tls_files),
        listening(home, _commands(coordinator)),
    ):
        yield
