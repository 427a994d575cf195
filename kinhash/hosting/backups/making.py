"""Backs a side up, whether or not it is running. It takes no lock and changes nothing in the home."""

import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from coordinator.storage import schema as coordinator_schema
from kinhash.hosting.homes import Home
from kinhash.hosting.state import databases
from kinhash_protocol.errors import NotFoundError, RefusedError, UnavailableError
from kinhash_server.storage import backup_file, database
from kinhash_server.storage.files import written_whole
from platform_node.storage.builds import ARRAY_SETS

_PATIENCE_SECONDS = 600


class _SwappedError(Exception):
    """A refresh swapped the arrays during the backup."""


def back_up(home: Home, file: Path, database_url: str | None = None) -> dict[str, Any]:
    _check_target(file, home.side)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(_SwappedError):
            with written_whole(file) as draft:
                label = _write(home, database_url, draft)
            return {"file": str(file), "bytes": file.stat().st_size, "made_at": label.made_at}
    raise UnavailableError("The node's data kept changing during the backup. Try again between refreshes.")


def array_sets(connection: Connection) -> list[str]:
    """The folders of arrays that a node's database names, relative to its home."""
    # By name, since the database may be an earlier release's, with fewer columns.
    rows = connection.exec_driver_sql("SELECT * FROM builds ORDER BY fingerprint").mappings()
    return [
        f"builds/{row['fingerprint'].hex()}/{row[name]}"
        for row in rows
        for name in ARRAY_SETS
        if row.get(name)
    ]


def _check_target(file: Path, side: str) -> None:
    if file.is_dir() or not file.parent.is_dir():
        raise NotFoundError(f"Cannot write {file}. Name a file in a folder that exists.")
    if file.exists() and (file.stat().st_size or not file.is_file()):
        with suppress(RefusedError):
            if file.is_file() and backup_file.read_label(file, side):
                return
        raise RefusedError(f"{file} exists and is not a {side}'s backup. Choose another name.")


def _write(home: Home, url: str | None, draft: Path) -> backup_file.Label:
    copy = draft.with_name(backup_file.DATABASE)
    contents = {backup_file.DATABASE: copy}
    with databases.looked_at(home, url, older_too=not url) as source:
        (_copy_postgres if url else _copy_sqlite)(source, copy)
        sets = array_sets(source) if home.side == "node" else []
    if database.is_damaged(copy):
        raise RefusedError(f"The {home.side}'s database is damaged. Restore it from the last backup.")
    if home.side == "node":
        arrays = {name: sorted((home.path / name).glob("*.npy")) for name in sets}
        # A set is deleted only after the database has stopped naming it, so these lists are whole.
        _check_still_named(home, sets)
        if gone := [name for name, files in arrays.items() if not files]:
            raise RefusedError(f"{home.path / gone[0]} is missing. Restore the node from the last backup.")
        contents |= {f"{name}/{path.name}": path for name, files in arrays.items() for path in files}
        if (policy := home.path / backup_file.POLICY).exists():
            contents[backup_file.POLICY] = policy
    try:
        return backup_file.write(draft, home.side, contents)
    except FileNotFoundError:
        if sets:
            _check_still_named(home, sets)
        raise


def _check_still_named(home: Home, sets: list[str]) -> None:
    with databases.looked_at(home, older_too=True) as connection:
        if not set(sets) <= set(array_sets(connection)):
            raise _SwappedError


def _copy_sqlite(source: Connection, copy: Path) -> None:
    original = source.connection.driver_connection
    assert isinstance(original, sqlite3.Connection)
    try:
        with closing(sqlite3.connect(copy)) as target:
            original.backup(target)
            target.execute("PRAGMA journal_mode = DELETE")
    except sqlite3.Error as error:
        raise UnavailableError(f"The backup could not be written: {error}.") from None


def _copy_postgres(source: Connection, copy: Path) -> None:
    engine = database.sqlite(copy)
    try:
        with database.explained(engine):
            databases.SCHEMAS["coordinator"].migrate(engine)
            with engine.begin() as target:
                for table in coordinator_schema.metadata.sorted_tables:
                    database.add_rows(target, table, database.rows(source, table))
    finally:
        engine.dispose()
