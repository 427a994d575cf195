"""Reads and writes the node's SQLite database, from the event loop's thread alone."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from typing import Any

from sqlalchemy import Connection, Engine, Executable, Table, insert, select
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import OperationalError

from kinhash_protocol import audit_chain
from kinhash_server.storage import audit
from platform_node.storage import schema


@cache
def _insertion(table: Table) -> str:
    return str(insert(table).compile(dialect=sqlite.dialect(paramstyle="named")))


def failure_to_store(error: Exception) -> str | None:
    """The cause and the remedy, if the error came from the disk. Neither kind quotes a value."""
    if isinstance(error, OperationalError | OSError):
        cause = error.orig if isinstance(error, OperationalError) else error.strerror
        return f"the node cannot use its home ({cause}); once that is mended, it goes on by itself"
    return None


class Change(audit.Appender):
    """One transaction. Its audit entry is stored with it or not at all."""

    def __init__(self, connection: Connection, last: audit_chain.Entry | None) -> None:
        super().__init__(connection, last, self.add)
        self.execute = connection.execute
        self._driver = connection.connection.dbapi_connection

    def add(self, table: Table, row: dict[str, Any]) -> None:
        """A whole row, straight to SQLite: every query adds some, and SQLAlchemy would double their cost."""
        assert self._driver
        self._driver.execute(_insertion(table), row)

    def set(self, **settings: str) -> None:
        for name, value in settings.items():
            self.execute(insert(schema.settings).prefix_with("OR REPLACE"), {"name": name, "value": value})


class Store:
    def __init__(self, engine: Engine) -> None:
        self._connection = engine.connect()
        self._durable = True
        self.history_left = False
        self._last: audit_chain.Entry | None = None  # kept, so that a query's entry needs no read

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def change(self, *, durable: bool = True) -> Iterator[Change]:
        """Every change survives a crash of the process. A durable one also waits for the disk."""
        if durable != self._durable:
            self._pragma(f"synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        change = Change(self._connection, self._last)
        with self._connection.begin():
            yield change
        self._last = change.last

    def erase_history(self) -> None:
        """Empty the write-ahead log, which still holds what was just deleted.

        A backup that is reading, or a full disk, is not waited for: `history_left` stays true.
        """
        self.history_left = True
        (patience,) = self._pragma("busy_timeout")
        self._pragma("busy_timeout = 0")
        with suppress(sqlite3.OperationalError):
            self.history_left = bool(self._pragma("wal_checkpoint(TRUNCATE)")[0])
        self._pragma(f"busy_timeout = {patience}")

    def rows(self, query: Executable) -> list[dict[str, Any]]:
        with self._connection.begin():
            return [dict(row) for row in self._connection.execute(query).mappings()]

    def settings(self) -> dict[str, str]:
        return {row["name"]: row["value"] for row in self.rows(select(schema.settings))}

    def audit(self, after: int, most: int) -> list[audit_chain.Entry]:
        with self._connection.begin():
            return audit.entries(self._connection, after, most)

    def _pragma(self, text: str) -> Any:
        with closing(self._connection.connection.cursor()) as cursor:  # not inside a transaction
            cursor.execute(f"PRAGMA {text}")
            return cursor.fetchone()
