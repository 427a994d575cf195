"""Parquet. Its sizes are checked from the footer, before anything is unpacked."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from platform_node.records.sources.header import without_blank_rows
from platform_node.records.sources.unpacking import check_unpacked
from platform_node.records.spelling import heading_key
from platform_node.records.table import (
    Field,
    Request,
    Table,
    Values,
    check_size,
    from_numpy,
    is_text,
    simplified,
)

_UNNAMED = "__index_level_0__"


def read_parquet(path: Path, request: Request) -> Table:
    packed, footer = path.stat().st_size, pq.read_metadata(path)
    schema = pq.read_schema(path)
    # Lists and structures are never a column of a study, and the footer does not bound their size.
    headings = [column.name for column in schema if not pa.types.is_nested(column.type)]
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    names = {heading: heading for heading in headings}
    # As in a DataFrame, an index of text with no name is there to name the rows.
    named = heading_key(request.id) in map(heading_key, headings)
    if indexes == [_UNNAMED] and _UNNAMED in names and not named and is_text(schema.field(_UNNAMED)):
        names[_UNNAMED] = request.id
    wanted = [heading for heading, name in names.items() if request.wants(name)]
    groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
    count = sum(group.num_rows for group in groups)
    check_size(count, len(wanted), len(schema))
    chunks = (group.column(number) for group in groups for number in range(group.num_columns))
    size = sum(chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema in wanted)
    widths = sum(getattr(column.type, "byte_width", 0) for column in schema if _is_fixed(column, wanted))
    check_unpacked(size + count * (8 + len(wanted) + widths), packed)  # a run of equal values takes no room
    # One long text, stored once, can stand in every row: keep it stored once until that is ruled out.
    with pq.ParquetFile(path, metadata=footer, read_dictionary=wanted) as file:
        table = file.read(wanted)
    check_unpacked(sum(map(_text_bytes, table.columns)), packed)
    rows = np.arange(1, count + 1)
    fields = [
        Field(names[name], simplified(values), rows)
        for name, values in zip(table.column_names, table.columns, strict=True)
    ]
    for name, numbers in _ranges(indexes):
        # Other programs copy this note when they drop rows, and then it no longer tells whose row is whose.
        if name not in names and len(numbers) == count:
            names[name] = name
            if request.wants(name):
                values = from_numpy(np.arange(numbers.start, numbers.stop, numbers.step))
                fields.insert(0, Field(name, values, rows))
    return without_blank_rows(Table([*names.values()], fields))


def _ranges(indexes: list[Any]) -> Iterator[tuple[str, range]]:
    """pandas keeps an index of evenly spaced numbers as a note, not as a column."""
    for index in indexes:
        if isinstance(index, dict) and index.get("kind") == "range" and index.get("name"):
            yield str(index["name"]), range(index["start"], index["stop"], index["step"])


def _is_fixed(column: Values, wanted: list[str]) -> bool:
    return column.name in wanted and pa.types.is_fixed_size_binary(column.type)


def _text_bytes(values: Values) -> int:
    if not pa.types.is_dictionary(values.type):
        return 0
    return sum(
        pc.sum(pc.binary_length(part.dictionary).take(part.indices)).as_py() or 0 for part in values.chunks
    )
