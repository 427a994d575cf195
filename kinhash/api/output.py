"""Writes a result table as a file that is safe to open in a spreadsheet."""

import math
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kinhash_protocol.errors import KinhashError
from kinhash_server.storage.files import written_whole
from platform_node.records.spelling import FORMULA, FORMULA_SIGNS, PLAIN_NUMBER
from platform_node.records.table import Values, is_text

SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
_SHEET_ROWS, _SHEET_COLUMNS = 1_048_576, 16_384
_BATCH_CELLS = 1_000_000


def check_output_path(path: Path) -> None:
    """Refuse a path that `write_table` would, so that a command can do so before long work."""
    if path.suffix.lower() not in SUFFIXES:
        raise KinhashError(f"{path} cannot be written: end its name with one of {', '.join(SUFFIXES)}.")
    if not path.parent.is_dir():
        raise KinhashError(f"{path} cannot be written: there is no folder {path.parent}. Create it first.")


def write_table(table: pd.DataFrame, path: Path, *, for_r: bool = False) -> None:
    """Write the kind of file that the suffix names, all or nothing, for its owner's eyes only.

    `for_r` writes text as R's read.csv expects it: NA for a gap, TRUE and FALSE, and no byte order mark.
    """
    path = Path(path)
    check_output_path(path)
    index = [(name, level) for level, name in enumerate(table.index.names) if name is not None]
    columns = [
        (name, table.index.get_level_values(level)) for name, level in index if name not in table.columns
    ]
    named: list[tuple[Any, Any]] = [*columns, *table.items()]
    arrow = pa.Table.from_arrays([_values(column) for _, column in named], [str(name) for name, _ in named])
    suffix = path.suffix.lower()
    try:
        with written_whole(path) as draft, draft.open("wb") as file:
            if suffix == ".parquet":
                import pyarrow.parquet as pq

                pq.write_table(arrow, file)
            elif suffix == ".xlsx":
                _write_sheet(arrow, file, str(draft.parent))
            else:
                _write_text(arrow, file, "," if suffix == ".csv" else "\t", for_r=for_r)
    except OSError as error:
        raise KinhashError(f"{path} cannot be written: {error.strerror or error}.") from None


def _values(column: Any) -> Values:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    # A column can mix types, as predictions for numbers and for categories do. pyarrow would make True 1.0.
    if pd.api.types.infer_dtype(column) not in ("mixed", "mixed-integer"):
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(column, from_pandas=True)
    cells = zip(column, pd.isna(column), strict=True)
    return pa.array([None if gap else _spelt(value) for value, gap in cells], pa.string())


def _spelt(value: object) -> str:
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return str(value).lower() if pd.api.types.is_bool(value) else str(value)


def _cells(values: Values, delimiter: str) -> Values:
    """A column as the text of its cells."""
    if pa.types.is_floating(values.type):
        # Left alone, pyarrow writes a whole number of 11 digits with an exponent.
        whole = pc.and_(pc.equal(values, pc.floor(values)), pc.less(pc.abs(values), 1e15))
        if pc.any(pc.and_(whole, pc.greater_equal(pc.abs(values), 1e10))).as_py():
            digits = pc.if_else(whole, values, 0).cast(pa.int64()).cast(pa.string())
            return pc.if_else(whole, digits, values.cast(pa.string()))
    text = values.cast(pa.string())
    special = f'[{FORMULA_SIGNS}",;\t\r\n]'
    if not is_text(values) or not pc.any(pc.match_substring_regex(pc.unique(text), special)).as_py():
        return text
    guarded = pc.replace_substring_regex(text, FORMULA, r"\1'\2")
    text = pc.if_else(pc.match_substring_regex(text, f"^{PLAIN_NUMBER}$"), text, guarded)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, f'["{delimiter};\t\r\n]'), quoted, text)


def _write_text(table: Any, file: IO[bytes], delimiter: str, *, for_r: bool) -> None:
    # pyarrow's writer quotes either all text or none, and its numbers cannot be mended.
    header = _cells(pa.array(table.column_names, pa.string()), delimiter).to_pylist()
    encoding, gap = ("utf-8", "NA") if for_r else ("utf-8-sig", "")  # Excel needs the mark to see UTF-8
    file.write((delimiter.join(header) + "\r\n").encode(encoding))
    for batch in table.to_batches(_BATCH_CELLS // max(table.num_columns, 1) + 1):
        cells = [
            pc.if_else(column, "TRUE", "FALSE")
            if for_r and column.type == pa.bool_()
            else _cells(column, delimiter)
            for column in batch.columns
        ]
        rows = pc.binary_join_element_wise(*cells, delimiter, null_handling="replace", null_replacement=gap)
        lines = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\r\n")
        file.writelines([lines[0].as_buffer(), b"\r\n"] if len(rows) else [])


def _write_sheet(table: Any, file: IO[bytes], folder: str) -> None:
    import xlsxwriter

    if len(table) >= _SHEET_ROWS or table.num_columns > _SHEET_COLUMNS:
        raise KinhashError(
            f"An Excel sheet holds {_SHEET_ROWS - 1:,} rows and {_SHEET_COLUMNS:,} columns, and this table "
            f"has {len(table):,} and {table.num_columns:,}. Write a .csv or .parquet file."
        )
    with xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": folder, "use_zip64": True}) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        for place, name in enumerate(table.column_names):
            sheet.set_column(place, place, min(max(len(name) + 2, 12), 40))
            _write_words(sheet, 0, place, name)
        batches = table.to_batches(_BATCH_CELLS // max(table.num_columns, 1) + 1)
        rows = (row for batch in batches for row in zip(*(c.to_pylist() for c in batch.columns), strict=True))
        for number, row in enumerate(rows, 1):
            for place, value in enumerate(row):
                if isinstance(value, bool):
                    sheet.write_boolean(number, place, value)
                elif isinstance(value, int | float) and math.isfinite(value) and abs(value) < 1e15:
                    sheet.write_number(number, place, value)
                elif value is not None:
                    _write_words(sheet, number, place, str(value))


def _write_words(sheet: Any, row: int, place: int, text: str) -> None:
    """A text cell is never run, and keeps every digit."""
    if text.startswith("<r>"):  # XlsxWriter would copy this into the sheet as XML
        sheet.write_rich_string(row, place, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, place, text)
