"""Picks the source for what the user named. Each source is imported only when it is needed."""

import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from kinhash_protocol.errors import DataError
from platform_node.records.mapping import SiteMap, mapping_beside
from platform_node.records.sources.redcap import DICTIONARY_IDS, dictionary_entries, labelled
from platform_node.records.sources.unpacking import check_unpacked, damaged, suffix_of
from platform_node.records.table import Request, Table, check_rows

FHIR_SUFFIXES = (".ndjson", ".jsonl", ".json")


def is_url(data: object) -> bool:
    return isinstance(data, str) and bool(re.match(r"\s*[A-Za-z][\w+:]+://", data))


def describe(data: object) -> str:
    """A name for the data that is safe to print. A mistyped URL can hold a password too."""
    if not isinstance(data, str | Path):
        return "The DataFrame"
    if not is_url(data) and os.path.exists(data):  # noqa: PTH110 (Path.exists raises for an overlong name)
        return str(data)
    text = re.sub(r"(?is)\b(password|pwd)\s*=.*", r"\1=***", str(data))
    return re.sub(r"(?s)(?<=:)(/*).*@", r"\1***@", text).partition("?")[0][:500]


def find_mapping(data: object) -> Path | None:
    if not isinstance(data, str | Path) or is_url(data):
        return None
    with explained(data):
        return mapping_beside(_path(data))


@contextmanager
def explained(data: object) -> Iterator[None]:
    """Turn whatever stops a file from being read into one message that names it."""
    try:
        yield
        return
    except DataError as error:
        cause = str(error)
    except UnicodeError:
        cause = "its text is not in the expected encoding. Give the right `encoding` in the mapping file."
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, pa.ArrowException) as error:
        system = getattr(error, "strerror", None)
        cause = f"{system}. Check the path and its permissions." if system else str(damaged(error))
    raise DataError(f"{describe(data)} cannot be read: {cause}") from None


def open_table(data: object, request: Request) -> Table:
    with explained(data):
        table = _read(data, request)
        if not table.delimiter:  # in a text file, whole lines have been measured
            check_rows(table)
        _refuse_unused_settings(table, request.mapping)
    if path := request.mapping.dictionary:
        whole = Request(DICTIONARY_IDS[0], DICTIONARY_IDS, SiteMap(), everything=True)
        entries = dictionary_entries(open_table(path, whole))
        if not entries:
            raise DataError(
                f"{path} is not a REDCap data dictionary. Correct `dictionary` in the mapping file."
            )
        table = replace(table, fields=labelled(table, entries))
    return table


def _path(data: str | Path) -> Path:
    return Path(os.path.expanduser(data))  # noqa: PTH111 (Path's own raises for an unknown user)


def _read(data: object, request: Request) -> Table:
    if is_url(data):
        from platform_node.records.sources.database import read_database

        return read_database(str(data).strip(), request)
    if not isinstance(data, str | Path):
        from platform_node.records.sources.frames import read_frame

        return read_frame(data, request)
    path = _path(data)
    if not path.is_dir():
        return _read_file(path, request)
    files = sorted(file for file in path.iterdir() if file.is_file() and not file.name.startswith("."))
    tables = [file for file in files if suffix_of(file) not in (*FHIR_SUFFIXES, ".toml")]
    if any(file.name.lower().startswith("person.") for file in tables):
        from platform_node.records.sources.omop import read_omop

        return read_omop(tables, request, open_table)
    if resources := [file for file in files if suffix_of(file) in FHIR_SUFFIXES]:
        from platform_node.records.sources.fhir.export import read_fhir

        return read_fhir(resources, request)
    raise DataError(
        "the folder has neither FHIR files (*.ndjson) nor OMOP's PERSON table. Name the export itself."
    )


def _read_file(path: Path, request: Request) -> Table:
    size = path.stat().st_size
    check_unpacked(size, size)
    if not path.is_file():
        raise DataError("it is not a regular file. Save the export as a file.")
    with path.open("rb") as file:
        start = file.read(32)
    # Contents count for more than names: many systems call a tab-separated file .xls.
    if start.startswith(b"PAR1") and not start[4:5].decode("latin-1").isprintable():
        from platform_node.records.sources.parquet import read_parquet

        return read_parquet(path, request)
    if start.startswith(b"\xd0\xcf\x11\xe0") or (start.startswith(b"PK\x03\x04") and _is_workbook(path)):
        from platform_node.records.sources.excel import read_excel

        return read_excel(path, request)
    if start.startswith(b"SQLite format 3"):
        from platform_node.records.sources.database import read_sqlite_file

        return read_sqlite_file(path, request)
    kinds = {b"$FL2": "sav", b"$FL3": "sav", b"<stata_dta>": "dta", b"HEADER RECORD*": "xport"}
    kind = next((kind for magic, kind in kinds.items() if start.startswith(magic)), None)
    if kind or suffix_of(path) == ".dta":
        from platform_node.records.sources.statistics import read_statistics

        return read_statistics(path, kind or "dta", request)
    if suffix_of(path) in FHIR_SUFFIXES:
        from platform_node.records.sources.fhir.export import read_fhir

        return read_fhir([path], request)
    from platform_node.records.sources.delimited import read_delimited

    return read_delimited(path, request)


def _refuse_unused_settings(table: Table, mapping: SiteMap) -> None:
    """A filter or a conversion that was asked for must never be skipped in silence."""
    if mapping.sql and not table.queried:
        raise DataError("it is not a database, so `sql` in the mapping file cannot apply. Remove it.")
    if not table.coded and any(own.code or own.unit for own in mapping.columns.values()):
        raise DataError(
            "`code` and `unit` in the mapping file are for FHIR and OMOP. Use `from` and `factor`."
        )


def _is_workbook(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return "[Content_Types].xml" in archive.namelist()
