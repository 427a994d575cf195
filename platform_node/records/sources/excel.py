"""Excel workbooks. A cell is read as its sheet shows it where that changes its meaning: 007, 21%, #DIV/0!."""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from kinhash_protocol import limits
from kinhash_protocol.errors import DataError
from platform_node.records.sources.header import Header, find_header, without_blank_rows
from platform_node.records.sources.unpacking import check_unpacked, damaged
from platform_node.records.sources.xlsx import Markup, Place
from platform_node.records.spelling import as_text, listed, text_key
from platform_node.records.table import Field, Request, Table, check_size, typed

_UNCALCULATED = "#FORMULA WITHOUT A SAVED RESULT"


@dataclass(frozen=True)
class _Sheet:
    rows: list[list[Any]]  # from cell A1, all of one length, with None for an empty cell
    merged: list[tuple[Place, Place]]  # the first and last cell of each merged range


def read_excel(path: Path, request: Request) -> Table:
    content = path.read_bytes()
    try:
        sheets, load = (_open_xlsx if content.startswith(b"PK") else _open_xls)(content)
        return _table(*_choose(sheets, load, request), request, len(content))
    except DataError:
        raise
    except Exception as error:  # these libraries have no one error for a damaged file
        raise damaged(error) from None


def _choose(
    sheets: dict[str, bool], load: Callable[[str], _Sheet], request: Request
) -> tuple[_Sheet, Header]:
    names = [name for name, visible in sheets.items() if visible]
    if (given := request.mapping.sheet) is not None:
        names = [name for name in sheets if text_key(name) == text_key(given)]
        if not names:
            raise DataError(
                f"it has no sheet {given!r}. In the mapping file, name one of {listed([*sheets])}."
            )
    best, scores = (_Sheet([], []), Header([], 0, (0, 0))), {}
    for name in names:
        _fill_merged(sheet := load(name))
        header = _header(sheet, request)
        best, scores[name] = max(best, (sheet, header), key=lambda found: found[1].score), header.score[0]
    fitting = [name for name, score in scores.items() if score and score == best[1].score[0]]
    if len(fitting) > 1:
        raise DataError(
            f'the sheets {listed([*fitting])} fit equally. Name one in the mapping file: sheet = "...".'
        )
    return best


def _fill_merged(sheet: _Sheet) -> None:
    """A merged cell holds for each of its rows. Across columns it would invent a value for the others."""
    spare = sum(map(len, sheet.rows))
    for (top, left), (bottom, _) in sheet.merged:
        below = sheet.rows[top + 1 : bottom + 1]
        if below and left < len(below[0]):
            if (spare := spare - len(below)) < 0:
                raise ValueError("its merged cells overlap")
            for row in below:
                row[left] = sheet.rows[top][left]


def _header(sheet: _Sheet, request: Request) -> Header:
    rows = [[as_text(cell) or "" for cell in row] for row in sheet.rows[: limits.TITLE_ROWS + 2]]
    header = find_header(rows, request)
    # Under a heading that is merged downwards, the other columns have their own names in the lower rows.
    ends = (bottom + 1 for (top, _), (bottom, _) in sheet.merged if top < header.start <= bottom)
    for row in rows[header.start : max(ends, default=0)]:
        names = [lower or upper for upper, lower in zip(header.names, row, strict=False)]
        header = replace(header, names=names, start=header.start + 1)
    return header


def _table(sheet: _Sheet, header: Header, request: Request, packed: int) -> Table:
    records = sheet.rows[header.start :]
    names = header.names[: len(sheet.rows[0])] if sheet.rows else []
    places = [place for place, name in enumerate(names) if name and request.wants(name)]
    check_size(len(records), len(places))
    numbers, merged = np.arange(len(records)) + header.start + 1, {left for (_, left), _ in sheet.merged}
    fields, size = [], 0
    for place in places:
        cells = [row[place] for row in records]
        if place in merged:  # one long text, stored once, can stand in every row
            size += sum(len(cell) for cell in cells if isinstance(cell, str))
            check_unpacked(size, packed, limits.WORKBOOK_BYTES)
        fields.append(Field(names[place].strip(), typed(cells), numbers, title=header.title(place)))
    return without_blank_rows(Table(header.names, fields))


def _shown_as(number_format: str) -> Callable[[float], object] | None:
    """How to read a number in this format, if the format changes its meaning."""
    plain = re.sub(r'"[^"]*"|[\\_*].|\[[^]]*\]', "", number_format.partition(";")[0])
    if "%" in plain:
        return cache(lambda number: f"{as_text(round(number * 100.0, 12))}%")
    if re.fullmatch("00+", digits := number_format.partition(";")[0]):
        return lambda number: f"{number:0{len(digits)}.0f}" if number % 1 == 0 and number < 1e15 else number
    return None


def _open_xlsx(content: bytes) -> tuple[dict[str, bool], Callable[[str], _Sheet]]:
    markup = Markup(content)
    readers = {style: read for style, form in enumerate(markup.formats) if (read := _shown_as(form))}
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))

    def load(name: str) -> _Sheet:
        marks = markup.marks(name, readers)  # first, since it refuses what would not fit in memory
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        rows: list[list[Any]] = sheet.to_python(
            skip_empty_area=False, preserve_errors=True, empty_as_none=True
        )
        for row, column in marks.uncalculated:  # calamine ends the sheet at its last value
            rows += [[] for _ in range(row + 1 - len(rows))]
            rows[row] += [None] * (column + 1 - len(rows[row]))
            rows[row][column] = _UNCALCULATED
        width = max(map(len, rows), default=0)
        for cells in rows:
            cells += [None] * (width - len(cells))
        for row, column, style in marks.styled:
            if row < len(rows) and column < width and type(rows[row][column]) in (int, float):
                rows[row][column] = readers[style](rows[row][column])
        return _Sheet(rows, sheet.merged_cell_ranges)

    sheets = (sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet)
    return {sheet.name: sheet.visible == SheetVisibleEnum.Visible for sheet in sheets}, load


def _open_xls(content: bytes) -> tuple[dict[str, bool], Callable[[str], _Sheet]]:
    import xlrd  # calamine reads this format too, but not the number formats that make 7 the id 007

    book = xlrd.open_workbook(file_contents=content, formatting_info=True, logfile=io.StringIO())
    readers = [_shown_as(book.format_map[style.format_key].format_str or "") for style in book.xf_list]

    def value(cell: Any) -> object:
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        if cell.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, book.datemode)
        if cell.ctype == xlrd.XL_CELL_NUMBER and (read := readers[cell.xf_index]):
            return read(cell.value)
        return None if cell.value == "" else cell.value

    def load(name: str) -> _Sheet:
        sheet = book.sheet_by_name(name)
        rows = [[*map(value, row)] for row in sheet.get_rows()]
        size = sum(len(cell) for row in rows for cell in row if isinstance(cell, str))
        check_unpacked(size, len(content), limits.WORKBOOK_BYTES)
        return _Sheet(rows, [((top, left), (end - 1, left)) for top, end, left, _ in sheet.merged_cells])

    return {sheet.name: not sheet.visibility for sheet in book.sheets()}, load
