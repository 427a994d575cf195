"""CSV and TSV. No type is guessed, since guessing loses leading zeros and late decimals."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from kinhash_protocol import limits
from kinhash_protocol.errors import DataError
from platform_node.records.notation import notation_of
from platform_node.records.report import Finding
from platform_node.records.sources.header import Header, find_header, without_blank_rows
from platform_node.records.sources.unpacking import read_utf8
from platform_node.records.spelling import GAPS, heading_key
from platform_node.records.table import (
    SAMPLE,
    Field,
    Request,
    Table,
    blank,
    check_size,
    distinct,
    from_numpy,
    matching,
    one_text,
    too_long,
)

_DELIMITERS = ",;\t|"
_MOST_BAD_ROWS = 100_000
_GAPS = sorted({spell(gap) for gap in GAPS for spell in (str.lower, str.upper, str.title)} | {"NaN"})
_LARGE = 4_000_000  # bytes from which parsing numbers directly saves more than the trial run costs


def read_delimited(path: Path, request: Request) -> Table:
    content = read_utf8(path, request.mapping.encoding).rstrip(b"\x1a")
    if b"\0" in content:
        raise DataError(
            "it holds NUL bytes, so it is not text, nor another kind of file that Kinhash reads. "
            "Export it as CSV, or, if it is UTF-16 with no byte order mark, "
            'put encoding = "utf-16-le" in the mapping file.'
        )
    head, cut = content[: limits.ROW_BYTES].decode(errors="ignore"), len(content) > limits.ROW_BYTES
    text = io.StringIO(head, newline="")
    present = [delimiter for delimiter in _DELIMITERS if delimiter in head] or [","]
    tries = [(delimiter, *_first_rows(text, delimiter)) for delimiter in present]
    header, delimiter, rows, ends = max(
        ((find_header(rows, request), delimiter, rows, ends) for delimiter, rows, ends in tries),
        key=lambda found: found[0].score,
    )
    if not any(map(str.strip, header.names)) or (ends[header.start] == len(head) and cut):
        raise DataError("it is empty, or its first row is too long to be a header. Export it again.")
    start, width = len(head[: ends[header.start]].encode()), _width(header, rows[header.start :])
    read = {place: name.strip() for place, name in enumerate(header.names[:width]) if request.wants(name)}
    table = Table(header.names, [], delimiter=delimiter)
    if not read:
        return table
    lines = _check_lines(content, start, len(read), width)
    unnamed = list(range(len(header.names), width))
    quoted = content.find(b'"', start) >= 0
    body = _Body(pa.py_buffer(content)[start:], delimiter, quoted, width, header.start, [*read, *unnamed])
    columns, numbers = _with_numbers(body, lines, read, table, request) or body.as_text(table.problems)
    table.fields = [
        Field(name, columns[str(place)], numbers, title=header.title(place)) for place, name in read.items()
    ]
    for place in unnamed:
        if not (empty := blank(columns[str(place)])).all():
            table.problems.append(_wrong_width(numbers[~empty].tolist(), width, len(header.names)))
    return without_blank_rows(table)


def _first_rows(text: io.StringIO, delimiter: str) -> tuple[list[list[str]], list[int]]:
    """Enough rows to hold the header and some records, and where in the text each one starts."""
    rows, ends = [], [text.seek(0)]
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


def _check_lines(content: bytes, start: int, columns: int, width: int) -> int | None:
    """The number of lines from `start`, if all end in the same way and none is very long."""
    letters, step = np.frombuffer(content, np.uint8)[start:], 1 << 18
    parts = [letters[at : at + step] for at in range(0, len(letters), step)]
    counts = [[np.count_nonzero(part == end) for part in parts] for end in b"\r\n" if end in content]
    totals = {int(sum(own)) for own in counts}
    lines = max(totals, default=0) + (not content.endswith((b"\r", b"\n")))
    check_size(lines, columns, width)
    # An empty line takes one byte in the file, and a cell in every column once it is parsed.
    if lines * columns > 4 * len(content) + limits.EXPANSION_FREE_BYTES:
        raise DataError("nearly all of its lines are empty. Remove them.")
    return lines if len(totals) == 1 and all(counts[0][:-1]) else None


class _Numbers(NamedTuple):
    """The columns that the parser is to read as numbers."""

    kinds: dict[int, Any]
    decimal: str = "."
    gaps: Collection[str] = ("",)


@dataclass(frozen=True)
class _Body:
    """The rows after the header. Columns are named by position, since headings may repeat."""

    text: Any
    delimiter: str
    quoted: bool
    width: int
    before: int  # rows above it
    read: list[int]
    block: int = limits.ROW_BYTES // 2  # the parser refuses a row that spans more than two blocks

    def parse(self, size: int, numbers: _Numbers, on_uneven: Any = None) -> Any:
        kinds = {str(place): numbers.kinds.get(place, pa.string()) for place in self.read}
        return arrow_csv.read_csv(
            pa.BufferReader(self.text[:size]),
            arrow_csv.ReadOptions(
                column_names=list(map(str, range(self.width))),
                use_threads=on_uneven is None,  # only a single thread knows a row's number
                block_size=self.block,
            ),
            arrow_csv.ParseOptions(
                delimiter=self.delimiter,
                newlines_in_values=self.quoted,
                ignore_empty_lines=False,
                invalid_row_handler=on_uneven,
            ),
            arrow_csv.ConvertOptions(
                column_types=kinds,
                include_columns=list(kinds),
                null_values=sorted(numbers.gaps) if numbers.kinds else [""],
                strings_can_be_null=not numbers.kinds,  # in text, a gap's spelling may be a level
                decimal_point=numbers.decimal,
                check_utf8=False,
            ),
        )

    def with_numbers(self, numbers: _Numbers, lines: int | None) -> Any:
        """If every line gives a row, no quote has swallowed a line end, and only the last can be open."""
        if lines:
            # No row is near the limit, so a wide file can have larger blocks, and fewer pieces in a column.
            plain = replace(self, quoted=False, block=min(max(self.block, 12_000 * self.width), 1 << 23))
            if not self.quoted:
                return plain.parse(self.text.size, numbers)
            with suppress(pa.ArrowInvalid):
                columns = plain.parse(self.text.size, numbers)
                tail = self.text[max(self.text.size - self.block, 0) :].to_pybytes().rstrip(b"\r\n")
                if len(columns) == lines and self._closes_quotes(tail[max(map(tail.rfind, b"\r\n")) + 1 :]):
                    return columns
        if self.quoted:
            self.check_quotes()
        return self.parse(self.text.size, numbers)

    def as_text(self, problems: list[Finding]) -> tuple[Any, Any]:
        """The columns, and the number of each row."""
        if self.quoted:
            self.check_quotes()
        skipped: list[int] = []
        uneven: dict[int, list[int]] = {}

        def note(row: Any) -> str:
            skipped.append(row.number - 1)
            if row.text.strip(f'{self.delimiter}" \t\u00a0'):
                uneven.setdefault(row.actual_columns, []).append(self.before + row.number)
            return "skip" if len(skipped) < _MOST_BAD_ROWS else "error"

        if not self.text.size:
            return {str(place): pa.nulls(0, pa.string()) for place in self.read}, np.zeros(0, np.int64)
        try:
            columns = self.parse(self.text.size, _Numbers({}), on_uneven=note)
        except pa.ArrowInvalid:
            if len(skipped) < _MOST_BAD_ROWS:
                if self.block > limits.ROW_BYTES:
                    raise
                self._check_lengths()
                return replace(self, block=limits.ROW_BYTES + 2).as_text(problems)
            first = [_wrong_width(rows, found, self.width) for found, rows in uneven.items()][:1]
            cause = f"reading stopped after {_MOST_BAD_ROWS:,} rows that do not fit the header."
            raise DataError(" ".join([cause, *map(str, first)])) from None
        problems += [_wrong_width(rows, found, self.width) for found, rows in uneven.items()]
        return columns, np.delete(np.arange(len(columns) + len(skipped)), skipped) + self.before + 1

    @property
    def _row(self) -> str:
        """The pattern of a row, without its line end."""
        mark = re.escape(self.delimiter) if self.delimiter != "\t" else r"\t"
        cell = rf'(?:"[^"]*(?:""[^"]*)*" *|[^"{mark}\r\n][^{mark}\r\n]*|)'
        return f"{cell}(?:{mark}{cell})*"

    def _closes_quotes(self, text: object) -> bool:
        return bool(matching(one_text(text), rf"(?:{self._row}[\r\n])*{self._row}")[0])

    def _check_lengths(self) -> None:
        # Possessive, so that the search keeps no state for each cell of a long row.
        rows = re.finditer(
            rf"({self._row.replace('*', '*+')})(?:\r\n?|\n|\Z)".encode(), memoryview(self.text)
        )
        for number, row in enumerate(rows, self.before + 1):
            if row.end(1) - row.start() > limits.ROW_BYTES:
                raise too_long(number)

    def check_quotes(self) -> None:
        """A quote that is never closed would silently swallow the rows after it."""
        if self._closes_quotes(self.text):
            return
        row = self.before + 1
        with suppress(csv.Error):
            lines = io.TextIOWrapper(pa.BufferReader(self.text), "utf-8", newline="")
            for _ in csv.reader(lines, delimiter=self.delimiter, strict=True):
                row += 1
        raise DataError(
            f'in row {row}, a quote (") opens a field and does not close it. '
            'Close it, and write any quote inside a quoted field twice ("").'
        )


def _with_numbers(
    body: _Body, lines: int | None, read: dict[int, str], table: Table, request: Request
) -> tuple[Any, Any] | None:
    """As `as_text`, but twice as fast, with the study's numbers parsed directly. None if anything is odd."""
    if body.text.size < _LARGE:
        return None
    with suppress(pa.ArrowInvalid):
        start = body.text[: min(_LARGE, 1_000_000, SAMPLE * 4 * body.width)].to_pybytes()
        size = max(map(start.rfind, b"\r\n")) + 1  # never in the middle of a letter
        first = body.parse(size, _Numbers({}), on_uneven=lambda row: "skip")
        measures = [
            Field(name, first[str(place)], np.zeros(0, np.int64))
            for place, name in read.items()
            if heading_key(name) in request.measures
        ]
        notation = notation_of(table, measures, request.mapping.decimal)
        mark = notation.decimal or "."
        # All columns in one call, since compiling a pattern costs more than matching a column.
        chunks = [chunk for place in read for chunk in first[str(place)].chunks]
        spelt, places = distinct(pa.chunked_array(chunks, pa.string()))
        gap = matching(spelt, "|".join(map(re.escape, _GAPS)).replace("\\ ", " "))
        numbers, codes = (
            (matching(spelt, shape) | gap | blank(spelt))[places].reshape(len(read), len(first))
            for shape in (f"[+-]?[0-9]*(?:[{mark}][0-9]*)?(?:[eE][+-]?[0-9]+)?", "-?[0-9]{1,3}")
        )
        kinds = {}
        for (place, name), number, code in zip(read.items(), numbers, codes, strict=True):
            if notation.decimal and number.all() and (key := heading_key(name)) in request.numeric:
                kinds[place] = pa.int16() if code.all() and key not in request.measures else pa.float64()
        # The parser is slower for each spelling of a gap that it must know.
        gaps = {"", "NA", *spelt.take(from_numpy(np.flatnonzero(gap))).to_pylist()}
        broken = start.count(b"\n", 0, size) > len(first)  # some values hold line breaks
        columns = body.with_numbers(_Numbers(kinds, mark, gaps), None if broken else lines)
        table.notation = notation if notation.decimal else None
        return columns, np.arange(len(columns)) + body.before + 1
    return None


def _wrong_width(rows: list[int], found: int, width: int) -> Finding:
    if found < width:
        cause, remedy = "short", "Add the empty fields, or remove the row if it is not a record."
    else:
        cause, remedy = "long", "Put quotes around any value that holds the delimiter."
    return Finding.at(rows, f"the row is too {cause}: {found} fields where the header has {width}", remedy)
