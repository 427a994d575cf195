"""Opens a home's database: SQLite in the home, unless a PostgreSQL URL is given."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from sqlalchemy import Connection, Engine

from coordinator.storage import schema as coordinator_schema
from kinhash.hosting.homes import Home
from kinhash_protocol.errors import NotFoundError, RefusedError
from kinhash_server.storage import database, postgres
from kinhash_server.storage.migrating import Schema
from platform_node.storage import schema as node_schema

SCHEMAS = {
    "node": Schema.of("node", node_schema),
    "coordinator": Schema.of("coordinator", coordinator_schema),
}


@contextmanager
def opened(home: Home, url: str | None = None) -> Iterator[Engine]:
    """Brought up to date, for writing. The caller holds the home's lock."""
    write_ahead = home.side == "node"
    engine = postgres.engine_for(url) if url else database.sqlite(home.database, write_ahead=write_ahead)
    with ExitStack() as stack:
        stack.callback(engine.dispose)
        with database.explained(engine):
            if url:
                stack.enter_context(postgres.alone(engine))
            SCHEMAS[home.side].migrate(engine)
        yield engine


@contextmanager
def looked_at(home: Home, url: str | None = None, *, older_too: bool = False) -> Iterator[Connection]:
    """The database as it is at one moment, for reading only, whether or not its side is running."""
    where = "the database. Check KINHASH_DATABASE_URL" if url else f"{home.path}. Check --home"
    missing, schema = NotFoundError(f"There is no {home.side} in {where}."), SCHEMAS[home.side]
    if not url and not home.database.exists():
        raise missing
    engine = postgres.engine_for(url) if url else database.sqlite(home.database)
    try:
        with database.explained(engine), engine.connect() as connection:
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ" if url else "BEGIN")
            if not (version := schema.stored_version(connection)):
                raise missing
            if version != schema.versions[-1] and not older_too:
                raise RefusedError(
                    f"The database is from an older Kinhash. Restart the {home.side}, which migrates it."
                )
            yield connection
    finally:
        engine.dispose()
