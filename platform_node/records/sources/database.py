"""The mapping file's `sql` query, run read-only. No message holds the password."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import sqlalchemy as sa

from kinhash_protocol.errors import DataError
from platform_node.records.sources.header import without_blank_rows
from platform_node.records.sources.unpacking import check_unpacked
from platform_node.records.table import Field, Request, Table, check_size, typed

_BATCH = 10_000
_CONNECT_SECONDS = "20"


def read_sqlite_file(path: Path, request: Request) -> Table:
    return _read(sa.URL.create("sqlite", database=str(path)), request)


def read_database(address: str, request: Request) -> Table:
    try:
        url = sa.make_url(address)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    # With a bare @ in the password, the rest of it would be looked up, and printed, as the host.
    if url is None or (
        address.count("@") > 1 and url.password and "@" in address.rpartition(f"{url.password}@")[2]
    ):
        raise DataError(
            "it is not a database URL such as postgresql://user:password@host/name. "
            "In a password, write @ as %40."
        )
    return _read(url, request)


def _read(url: sa.URL, request: Request) -> Table:
    if not request.mapping.sql:
        raise DataError('a database needs a mapping file (--map) with its query: sql = "select ...".')
    try:
        engine = sa.create_engine(_read_only(url), poolclass=sa.NullPool)
    except (ImportError, sa.exc.ArgumentError):
        postgres = url.drivername.startswith("postgres")
        remedy = (
            "pip install 'kinhash[postgres]'"
            if postgres
            else "check the URL, or install its SQLAlchemy driver"
        )
        raise DataError(f"there is no driver for {url.drivername}: {remedy}.") from None
    try:
        # Nothing is committed, so a database with no read-only mode still rolls back.
        with engine.connect() as connection:
            connection.execution_options(postgresql_readonly=True, stream_results=True, no_parameters=True)
            return _table(connection.exec_driver_sql(request.mapping.sql), request)
    except (sa.exc.SQLAlchemyError, ValueError, TypeError) as error:
        cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
        hidden = (
            url.normalized_query[key] for key in url.query if re.search("(?i)pass|pwd|odbc|secret|token", key)
        )
        for secret in filter(None, [url.password, *(value for values in hidden for value in values)]):
            cause = cause.replace(secret, "***")
        raise DataError(f"{cause.rstrip('.')}. Check the URL, and `sql` in the mapping file.") from None


def _read_only(url: sa.URL) -> sa.URL:
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        query = {"connect_timeout": _CONNECT_SECONDS, **url.query}
        return url.set(drivername="postgresql+psycopg", query=query)
    if (
        url.get_backend_name() == "sqlite" and url.database
    ):  # left alone, SQLite creates a file that is not there
        name = url.database if "uri" in url.query else f"file:{quote(url.database)}"
        return url.set(database=name).update_query_dict({"mode": "ro", "uri": "true"})
    return url


def _table(result: sa.CursorResult[Any], request: Request) -> Table:
    headings = list(result.keys())
    columns: dict[int, list[object]] = {
        place: [] for place, name in enumerate(headings) if request.wants(name)
    }
    count = size = 0
    for batch in result.partitions(_BATCH) if columns else ():
        count += len(batch)
        size += len(batch) * sum(8 + len(str(batch[0][place])) for place in columns)
        check_size(count, len(columns), len(headings))
        check_unpacked(size, size)
        for place, values in enumerate(zip(*batch, strict=True)):
            if place in columns:
                columns[place] += values
    rows = np.arange(1, count + 1)
    fields = [Field(headings[place], typed(values), rows) for place, values in columns.items()]
    return without_blank_rows(Table(headings, fields, queried=True))
