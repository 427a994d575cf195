"""Excel workbooks. A cell is read as its sheet shows it where that changes its meaning: 007, 21%, #DIV/0!."""

import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from kinhash_protocol import limits
from kinhash_protocol.errors import DataError
from platform_node.records.sources.header import Header, find_header, without_blank_rows
from platform_node.records.sources.unpacking import check_archive, check_unpacked, damaged
from platform_node.records.spelling import as_text, listed, text_key
from platform_node.records.table import Field, Request, Table, check_size, texts

_SHEET_ROWS = 1_048_576
_UNCALCULATED = "#FORMULA WITHOUT A SAVED RESULT"

# Given a sheet's name and the columns that are wanted (all, for None), the text of each row.
Rows = Callable[[str, list[int] | None], Iterator[list[str]]]


def read_excel(path: Path, request: Request) -> Table:
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        modern, size = file.peek(2)[:2] == b"PK", path.stat().st_size
        try:
            sheets, rows = (_open_xlsx if modern else _open_xls)(file, size)
            return _table(*_choose(sheets, rows, request), rows, request, size)
        except DataError:
            raise
        except Exception as error:  # these libraries have no error of their own for a damaged file
            raise damaged(error) from None


def _choose(sheets: dict[str, bool], rows: Rows, request: Request) -> tuple[str, Header]:
    names = [name for name, visible in sheets.items() if visible]
    if (given := request.mapping.sheet) is not None:
        names = [name for name in sheets if text_key(name) == text_key(given)]
        if not names:
            raise DataError(
                f"it has no sheet {given!r}. In the mapping file, name one of {listed([*sheets])}."
            )
    headers = {
        name: find_header([*islice(rows(name, None), limits.TITLE_ROWS + 2)], request) for name in names
    }
    best = max(header.score for header in headers.values())
    fitting = [name for name, header in headers.items() if header.score[0] == best[0]]
    if best[0] and len(fitting) > 1:
        raise DataError(
            f'the sheets {listed([*fitting])} fit equally. Name one in the mapping file: sheet = "...".'
        )
    return max(headers.items(), key=lambda sheet: sheet[1].score)


def _table(sheet: str, header: Header, rows: Rows, request: Request, packed: int) -> Table:
    places = [place for place, name in enumerate(header.names) if name and request.wants(name)]
    found, numbers, size = [], [], 0
    for number, row in enumerate(islice(rows(sheet, places), _SHEET_ROWS) if places else (), 1):
        if number > header.start and any(row):
            found.append(row)
            numbers.append(number)
            check_size(len(found), len(places))
            size += sum(map(len, row))  # one long text, stored once, can stand in every cell
            check_unpacked(size, packed, limits.WORKBOOK_BYTES)
    numbered = np.array(numbers, np.int64)
    fields = [
        Field(header.names[place].strip(), texts(row[column] or None for row in found), numbered)
        for column, place in enumerate(places)
    ]
    return without_blank_rows(Table(header.names, fields))


def _text(value: object, number_format: str) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        if "%" in number_format and "%" in re.sub(r'"[^"]*"|\\.', "", number_format):
            return f"{as_text(round(value * 100.0, 12))}%"
        value = float(value)  # a sheet keeps 15 digits, however many a whole number shows
        if re.fullmatch("00+", number_format) and value.is_integer() and abs(value) < 1e15:
            return str(int(value)).zfill(len(number_format))
    return as_text(value) or ""


def _open_xlsx(file: Any, size: int) -> tuple[dict[str, bool], Rows]:
    import openpyxl
    from openpyxl.utils.escape import unescape

    check_archive(zipfile.ZipFile(file), size, limits.WORKBOOK_BYTES)
    books: dict[bool, Any] = {}

    def cells(name: str, results: bool, width: int | None) -> Any:
        if results not in books:
            books[results] = openpyxl.load_workbook(file, read_only=True, data_only=results, keep_links=False)
        books[results][name].reset_dimensions()  # some programs state a size that leaves rows out
        return books[results][name].iter_rows(max_col=width)

    def text(cell: Any) -> str:
        if cell.value is None or isinstance(cell.value, str):
            return str(unescape(cell.value or ""))
        return _text(cell.value, cell.number_format)

    def rows(name: str, places: list[int] | None) -> Iterator[list[str]]:
        # Asked for results alone, openpyxl gives an empty cell for a formula that was never calculated.
        width, results, taken = max(places) + 1 if places else None, None, 0
        for number, row in enumerate(cells(name, False, width), 1):
            wanted = places or range(len(row))
            line = [text(row[place]) for place in wanted]
            if formulas := [(at, place) for at, place in enumerate(wanted) if row[place].data_type == "f"]:
                results = results or cells(name, True, width)
                saved, taken = next(islice(results, number - taken - 1, None)), number
                for at, place in formulas:
                    never = saved[place].value is None and saved[place].data_type == "n"
                    line[at] = _UNCALCULATED if never else text(saved[place])
            yield line

    books[False] = openpyxl.load_workbook(file, read_only=True, keep_links=False)
    return {sheet.title: sheet.sheet_state == "visible" for sheet in books[False].worksheets}, rows


def _open_xls(file: Any, size: int) -> tuple[dict[str, bool], Rows]:
    import xlrd

    book = xlrd.open_workbook(
        file_contents=file.read(), formatting_info=True, ragged_rows=True, logfile=io.StringIO()
    )

    def text(cell: Any) -> str:
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return str(xlrd.error_text_from_code[cell.value])
        if cell.ctype == xlrd.XL_CELL_DATE:
            return str(xlrd.xldate_as_datetime(cell.value, book.datemode))
        return _text(cell.value, book.format_map[book.xf_list[cell.xf_index].format_key].format_str or "")

    def rows(name: str, places: list[int] | None) -> Iterator[list[str]]:
        for row in book.sheet_by_name(name).get_rows():
            yield [text(row[place]) if place < len(row) else "" for place in places or range(len(row))]

    return {sheet.name: not sheet.visibility for sheet in book.sheets()}, rows
