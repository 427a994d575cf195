"""A pandas DataFrame, whose id may be a column or its index."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from kinhash_protocol.errors import DataError
from platform_node.records.sources.header import without_blank_rows
from platform_node.records.spelling import heading_key, text_key
from platform_node.records.table import Field, Request, Table, Values, check_size, simplified, typed


def read_frame(frame: object, request: Request) -> Table:
    if not isinstance(frame, pd.DataFrame):
        raise DataError(f"it is a {type(frame).__name__}. Give a pandas DataFrame, a path or a database URL.")
    columns: list[tuple[str, pd.Series | pd.Index]] = [(str(name), column) for name, column in frame.items()]
    keys = {text_key(name) for name, _ in columns}
    for level, name in enumerate(frame.index.names):
        if name is not None and text_key(name) not in keys:
            columns.insert(0, (str(name), frame.index.get_level_values(level)))
    unnamed = frame.index.name is None and pd.api.types.infer_dtype(frame.index) == "string"
    if unnamed and heading_key(request.id) not in {heading_key(name) for name, _ in columns}:
        columns.insert(0, (request.id, frame.index))  # unlike row numbers, text is there to name the rows
    wanted = [(name, column) for name, column in columns if request.wants(name)]
    check_size(len(frame), len(wanted))
    rows = np.arange(1, len(frame) + 1)
    fields = [Field(name, frame_values(column), rows) for name, column in wanted]
    return without_blank_rows(Table([name for name, _ in columns], fields))


def frame_values(column: "pd.Series | pd.Index") -> Values:
    # Among mixed objects, pyarrow would make True 1.0, and round long whole numbers.
    mixed = column.dtype == object and pd.api.types.infer_dtype(column) not in (
        "string",
        "boolean",
        "integer",
    )
    if not mixed and not isinstance(column.dtype, pd.SparseDtype):
        with suppress(pa.ArrowException, OverflowError):  # such as categories of mixed types
            return simplified(pa.array(column, from_pandas=True))
    return typed([None if gap else value for value, gap in zip(column, column.isna(), strict=True)])
