"""CSV and TSV. Everything is read as text, since guessing types loses leading zeros and late decimals."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from kinhash_protocol import limits
from kinhash_protocol.errors import DataError
from platform_node.records.report import Finding
from platform_node.records.sources.header import Header, find_header, without_blank_rows
from platform_node.records.sources.unpacking import read_utf8
from platform_node.records.table import Field, Request, Table, blank, check_size, matching

_DELIMITERS = ",;\t|"
_MOST_BAD_ROWS = 100_000


def read_delimited(path: Path, request: Request) -> Table:
    content = read_utf8(path, request.mapping.encoding).rstrip(b"\x1a")
    if b"\0" in content:
        raise DataError(
            "it is not a text table or any other kind of file that Kinhash reads. Export it as CSV, or, if it "
            'is UTF-16 with no byte order mark, put encoding = "utf-16-le" in the mapping file.'
        )
    head = content[: limits.ROW_BYTES].decode(errors="ignore")
    tries = [(delimiter, *_first_rows(head, delimiter)) for delimiter in _DELIMITERS]
    header, delimiter, rows, ends = max(
        ((find_header(rows, request), delimiter, rows, ends) for delimiter, rows, ends in tries),
        key=lambda found: found[0].score,
    )
    if not any(map(str.strip, header.names)):
        raise DataError("it is empty, or its first row is too long to be a header. Export it again.")
    start = len(head[: ends[header.start]].encode())
    width = _width(header, rows[header.start :])
    read = [place for place, name in enumerate(header.names[:width]) if request.wants(name)]
    check_size(max(content.count(b"\n"), content.count(b"\r") if b"\r" in content else 0), len(read), width)
    table = Table(header.names, [], delimiter=delimiter)
    if not read:
        return table
    body = pa.py_buffer(content)[start:]
    quoted = content.find(b'"', start) >= 0
    if quoted:
        _check_quotes(body, delimiter, header.start)
    unnamed = list(range(len(header.names), width))
    columns, numbers = _parse(body, delimiter, quoted, width, read + unnamed, header.start, table.problems)
    table.fields = [Field(header.names[place].strip(), columns[str(place)], numbers) for place in read]
    for place in unnamed:
        if not (empty := blank(columns[str(place)])).all():
            table.problems.append(_wrong_width(numbers[~empty].tolist(), width, len(header.names)))
    return without_blank_rows(table)


def _first_rows(head: str, delimiter: str) -> tuple[list[list[str]], list[int]]:
    """Enough rows to hold the header and some records, and where in the text each one starts."""
    text, rows, ends = io.StringIO(head, newline=""), [], [0]
    with suppress(csv.Error):  # with the wrong delimiter, a row can be one overlong field
        reader = csv.reader(iter(text.readline, ""), delimiter=delimiter, skipinitialspace=True)
        for row in islice(reader, limits.TITLE_ROWS + 20):
            check_size(0, 0, len(row))
            rows.append(row)
            ends.append(text.tell())
    return rows, ends


def _width(header: Header, rows: list[list[str]]) -> int:
    """Fields in a row. Some programs end the header, or every record, with a spare delimiter."""
    widths = Counter(len(row) for row in rows if any(map(str.strip, row)))
    usual = max(widths, key=widths.__getitem__, default=len(header.names))
    spare = header.names[usual:] + [cell for row in rows for cell in row[len(header.names) :]]
    return len(header.names) if any(map(str.strip, spare)) else usual


def _check_quotes(body: Any, delimiter: str, before: int) -> None:
    """A quote that is never closed would silently swallow the rows after it."""
    mark = re.escape(delimiter) if delimiter != "\t" else r"\t"
    cell = rf'(?:"[^"]*(?:""[^"]*)*" *|[^"{mark}\r\n][^{mark}\r\n]*|)'
    offsets = pa.py_buffer(np.array([0, body.size], np.int64))
    text = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, body])
    if matching(text, rf"(?:{cell}[{mark}\r\n])*{cell}")[0]:
        return
    row = before + 1
    with suppress(csv.Error):
        lines = io.TextIOWrapper(pa.BufferReader(body), "utf-8", newline="")
        for _ in csv.reader(lines, delimiter=delimiter, strict=True):
            row += 1
    raise DataError(
        f'in row {row}, a quote (") opens a field and does not close it. '
        'Close it, and write any quote inside a quoted field twice ("").'
    )


def _parse(
    body: Any, delimiter: str, quoted: bool, width: int, read: list[int], before: int, problems: list[Finding]
) -> tuple[Any, Any]:
    """The columns that are read, by position, and the number of each row."""
    names = list(map(str, read))
    if not body.size:
        return dict.fromkeys(names, pa.nulls(0, pa.string())), np.zeros(0, np.int64)
    skipped: list[int] = []
    uneven: dict[int, list[int]] = {}

    def note(row: Any) -> str:
        skipped.append(row.number - 1)
        if row.text.strip(f'{delimiter}" \t\u00a0'):
            uneven.setdefault(row.actual_columns, []).append(before + row.number)
        return "skip" if len(skipped) < _MOST_BAD_ROWS else "error"

    def parse(careful: bool) -> Any:
        return arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(
                column_names=list(map(str, range(width))),
                use_threads=not careful,
                block_size=limits.ROW_BYTES,
            ),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=note if careful else None,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=names,
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )

    try:
        columns = parse(careful=False)
    except pa.ArrowInvalid:
        try:
            columns = parse(careful=True)  # only a single thread knows a row's number
        except pa.ArrowInvalid:
            if len(skipped) < _MOST_BAD_ROWS:
                raise DataError(f"a row is longer than the limit of {limits.ROW_BYTES:,} bytes.") from None
            first = [_wrong_width(rows, found, width) for found, rows in uneven.items()][:1]
            cause = f"reading stopped after {_MOST_BAD_ROWS:,} rows that do not fit the header."
            raise DataError(" ".join([cause, *map(str, first)])) from None
    problems += [_wrong_width(rows, found, width) for found, rows in uneven.items()]
    return columns, np.delete(np.arange(len(columns) + len(skipped)), skipped) + before + 1


def _wrong_width(rows: list[int], found: int, width: int) -> Finding:
    if found < width:
        cause, remedy = "short", "Add the empty fields, or remove the row if it is not a record."
    else:
        cause, remedy = "long", "Put quotes around any value that holds the delimiter."
    return Finding.at(rows, f"the row is too {cause}: {found} fields where the header has {width}", remedy)
