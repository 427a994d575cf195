"""SPSS, Stata and SAS transport files, with their value labels and user-missing codes."""

import codecs
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from kinhash_protocol.errors import DataError
from platform_node.records.sources.header import without_blank_rows
from platform_node.records.sources.unpacking import WESTERN, check_unpacked, damaged
from platform_node.records.spelling import Key, heading_key, key_of
from platform_node.records.table import Field, Request, Table, check_size, typed

_TRANSPORT_RECORD = 80
_TRIAL = (
    "import json, sys, pyreadstat; getattr(pyreadstat, sys.argv[1])(sys.argv[2], **json.loads(sys.argv[3]))"
)


def read_statistics(path: Path, kind: str, request: Request) -> Table:
    if encoding := request.mapping.encoding:
        return _read(path, kind, request, codecs.lookup(encoding).name)  # iconv knows fewer aliases
    try:
        return _read(path, kind, request, None)
    except UnicodeDecodeError:  # SAS transport and older files do not state their encoding
        return _read(path, kind, request, WESTERN)


def _read(path: Path, kind: str, request: Request, encoding: str | None) -> Table:
    try:
        import pyreadstat
    except ImportError:
        raise DataError("SPSS, Stata and SAS files need an extra: pip install 'kinhash[stats]'.") from None
    packed = path.stat().st_size
    if kind == "xport" and packed % _TRANSPORT_RECORD:  # the format has no row count that would show this
        raise damaged(EOFError("its last record is incomplete"))
    options: dict[str, Any] = {"output_format": "dict", "encoding": encoding}
    if kind != "xport":
        options["user_missing"] = True
    read = getattr(pyreadstat, f"read_{kind}")
    try:
        _try_header(path, kind, options)
        _, about = read(str(path), metadataonly=True, **options)
        headings = list(about.column_names)
        wanted = list(filter(request.wants, headings))
        count = about.number_rows or 0
        check_size(count, len(wanted), len(headings))
        check_unpacked(count * sum(about.variable_storage_width.values()) // 8, packed)
        if not wanted:
            return Table(headings, [])
        # A compressed SPSS file need not state its rows, so it is read only as far as its size can explain.
        most = count or max(packed, 100_000)
        columns, about = read(str(path), usecols=wanted, row_limit=0 if count else most, **options)
    except UnicodeError:
        raise
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        OverflowError,
        LookupError,
        ValueError,
    ) as error:
        raise (UnicodeError() if "encoding" in str(error) else damaged(error)) from None
    rows = np.arange(1, len(columns[wanted[0]]) + 1)
    if not count and len(rows) == most:
        raise DataError("it unpacks to more rows than its size can explain. Save it as CSV.")
    fields = [_field(name, list(columns[name]), rows, about, request) for name in wanted]
    return without_blank_rows(Table(headings, fields))


def _try_header(path: Path, kind: str, options: dict[str, Any]) -> None:
    """Some damaged headers crash ReadStat, so it meets each one in another process first."""
    arguments = [f"read_{kind}", str(path), json.dumps(options | {"metadataonly": True})]
    trial = subprocess.run([sys.executable, "-P", "-c", _TRIAL, *arguments], capture_output=True)
    if trial.returncode not in (0, 1):  # 1 is an ordinary error, which the real reading will name
        raise damaged(ValueError("its header cannot be read"))


def _field(name: str, values: list[Any], rows: Any, about: Any, request: Request) -> Field:
    if about.readstat_variable_types.get(name) == "float":  # Stata's default holds 2.3 as 2.2999999523
        values = [np.float32(value) if isinstance(value, float) else value for value in values]
    missing: set[Key] = set(map(key_of, about.missing_user_values.get(name, ())))
    labels = about.variable_value_labels.get(name, {})
    for span in about.missing_ranges.get(name, ()):
        comparable = (value for value in {*values, *labels} if isinstance(value, type(span["lo"])))
        missing |= {key_of(value) for value in comparable if span["lo"] <= value <= span["hi"]}
    if missing and heading_key(name) == heading_key(request.id):  # such a code names nobody
        values = [None if key_of(value) in missing else value for value in values]
    return Field(
        name,
        typed(values),
        rows,
        title=about.column_names_to_labels.get(name) or "",
        labels={key_of(code): label for code, label in labels.items() if label.strip()},
        user_missing=frozenset(missing),
    )
