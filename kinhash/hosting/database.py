"""Opens a side's database, and brings its schema up to date.

Invariants:
- A new schema, or all the steps of a migration, are one transaction with the version that they lead to.
- A database whose version this Kinhash does not know is never written to.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from importlib import resources
from itertools import islice
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Column, Connection, Engine, MetaData, String, Table, create_engine, event, inspect
from sqlalchemy.exc import DBAPIError

from kinhash.hosting import postgres
from kinhash.hosting.homes import Home
from kinhash_protocol.errors import NotFoundError, RefusedError, UnavailableError

STEPS = {
    "node": Path(str(resources.files("platform_node.storage.migrations"))),
    "coordinator": Path(str(resources.files("coordinator.storage.migrations"))),
}
# Laid out as Alembic expects, so that an up-to-date database opens without loading Alembic.
VERSION = Table("schema_version", MetaData(), Column("version_num", String(32), primary_key=True))
_BATCH = 200  # a row can hold a quarter of a megabyte


@contextmanager
def opened(home: Home, metadata: MetaData, url: str | None = None) -> Iterator[Engine]:
    """SQLite in the home, unless a PostgreSQL URL is given. The caller holds the home's lock."""
    engine = postgres.engine_for(url) if url else sqlite(home.database, write_ahead=home.side == "node")
    with ExitStack() as stack:
        stack.callback(engine.dispose)
        with explained(engine):
            if url:
                stack.enter_context(postgres.alone(engine))
            migrate(engine, home.side, metadata)
        yield engine


@contextmanager
def looked_at(home: Home, url: str | None = None, *, older_too: bool = False) -> Iterator[Connection]:
    """The database as it is at one moment, for reading only, whether or not its side is running."""
    where = "the database. Check KINHASH_DATABASE_URL" if url else f"{home.path}. Check --home"
    missing = NotFoundError(f"There is no {home.side} in {where}.")
    if not url and not home.database.exists():
        raise missing
    engine = postgres.engine_for(url) if url else sqlite(home.database)
    try:
        with explained(engine), engine.connect() as connection:
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ" if url else "BEGIN")
            if not (version := _known_version(connection, home.side)):
                raise missing
            if version != versions(home.side)[-1] and not older_too:
                raise RefusedError(
                    f"The database is from an older Kinhash. Restart the {home.side}, which migrates it."
                )
            yield connection
    finally:
        engine.dispose()


def sqlite(file: Path, *, write_ahead: bool = False) -> Engine:
    if not file.exists():
        file.touch(mode=0o600)  # SQLite gives its journal the same mode
    engine = create_engine(
        URL.create("sqlite", database=str(file)),
        hide_parameters=True,
        connect_args={"timeout": 60},  # a writer may have to wait while a backup reads
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute("PRAGMA secure_delete = ON")  # a withdrawn index or key is overwritten
        connection.execute("PRAGMA synchronous = FULL")
        if write_ahead:
            connection.execute("PRAGMA journal_mode = WAL")  # a node commits for every query

    return engine


@contextmanager
def explained(engine: Engine) -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        place = "/".join(filter(None, [engine.url.host, engine.url.database]))  # never the password
        raise UnavailableError(f"Cannot use the database {place}: {error.orig}") from None


def is_damaged(file: Path) -> bool:
    with closing(sqlite3.connect(file)) as connection:
        try:
            return bool(connection.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",))
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                return True
            raise UnavailableError(f"Cannot use the database {file}: {error}") from None


def rows(connection: Connection, table: Table, **where: Any) -> Iterator[dict[str, Any]]:
    """In the order of their keys, and a few at a time, since a table can be larger than memory."""
    query = table.select().filter_by(**where).order_by(*table.primary_key)
    with connection.execute(query.execution_options(yield_per=_BATCH)) as result:
        yield from map(dict, result.mappings())


def settings_in(connection: Connection, table: Table) -> dict[str, str]:
    return {row["name"]: row["value"] for row in rows(connection, table)}


def add_rows(connection: Connection, table: Table, new: Iterable[Mapping[str, Any]]) -> None:
    rest = iter(new)
    while batch := list(islice(rest, _BATCH)):
        connection.execute(table.insert(), batch)


def versions(side: str) -> list[str]:
    return sorted(step.name[1:5] for step in STEPS[side].glob("v[0-9][0-9][0-9][0-9]_*.py"))


def migrate(engine: Engine, side: str, metadata: MetaData) -> None:
    with engine.begin() as connection:
        stored, newest = _known_version(connection, side), versions(side)[-1]
        if stored == newest:
            return
        if engine.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")  # its driver would commit each table by itself
        if stored:
            run_steps(connection, side, stored)
        elif taken := metadata.tables.keys() & inspect(connection).get_table_names():
            raise RefusedError(
                f"The database has a table {min(taken)!r} but no Kinhash schema version. "
                f"Give the {side} a database of its own."
            )
        else:
            metadata.create_all(connection, checkfirst=False)
            VERSION.create(connection, checkfirst=True)
            connection.execute(VERSION.insert().values(version_num=newest))


def run_steps(connection: Connection, side: str, stored: str | None) -> None:
    from alembic.migration import MigrationContext
    from alembic.operations import Operations
    from alembic.script import ScriptDirectory

    steps = ScriptDirectory(STEPS[side], version_locations=[STEPS[side]])
    context = MigrationContext.configure(connection, opts={"version_table": VERSION.name})
    with Operations.context(context):
        for step in reversed(list(steps.iterate_revisions("head", stored))):
            step.module.upgrade()
    context.stamp(steps, "head")


def _known_version(connection: Connection, side: str) -> str | None:
    """None for an empty database."""
    stored = connection.scalar(VERSION.select()) if inspect(connection).has_table(VERSION.name) else None
    if stored is not None and stored not in versions(side):
        raise RefusedError(
            f"The {side}'s data was written by a newer Kinhash: its schema version is {stored}, and this one "
            f"knows up to {versions(side)[-1]}. Nothing was changed. Install the newer Kinhash."
        )
    return stored
