"""Opens a SQLite database, and reads and copies the tables of any database."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event
from sqlalchemy.exc import DBAPIError

from kinhash_protocol.errors import UnavailableError

_BATCH = 200  # a row can hold a quarter of a megabyte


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
