"""Opens a side's database, and brings its schema up to date."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import URL, Engine, MetaData, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from kinhash.homes import Home
from kinhash_protocol.errors import StudyError, UnavailableError


@contextmanager
def opened(home: Home, metadata: MetaData, url: str | None = None) -> Iterator[Engine]:
    """SQLite in the home, unless a PostgreSQL URL is given."""
    engine = _postgres(url) if url else _sqlite(home)
    try:
        try:
            metadata.create_all(engine)
        except DBAPIError as error:
            raise UnavailableError(f"Cannot open the database {engine.url}: {error.orig}") from None
        yield engine
    finally:
        engine.dispose()


def _sqlite(home: Home) -> Engine:
    home.database.touch(mode=0o600)  # SQLite gives its journal the same mode
    engine = create_engine(URL.create("sqlite", database=str(home.database)), hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute("PRAGMA secure_delete = ON")  # a withdrawn index or key is overwritten
        connection.execute("PRAGMA synchronous = FULL")
        if home.side == "node":
            connection.execute("PRAGMA journal_mode = WAL")  # it commits for every query

    return engine


def _postgres(text: str) -> Engine:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = None
    if not url or url.get_backend_name() not in ("postgresql", "postgres"):
        raise StudyError("The database URL must look like postgresql://user:password@host/name.")
    try:
        return create_engine(
            url.set(drivername="postgresql+psycopg"), pool_pre_ping=True, hide_parameters=True
        )
    except ImportError:
        raise StudyError("PostgreSQL needs a driver. Install Kinhash with its `postgres` extra.") from None
