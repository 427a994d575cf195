"""A site's cells as an earlier revision of its study would have held them."""

import numpy as np

from kinhash_protocol.study import Column, Study, fold
from platform_node.maths.cells import Cells, Floats, SparseCells


def convert(cells: Cells, study: Study, earlier: Study) -> Cells:
    """Columns, items and levels go by name. What has no twin in the same unit becomes a gap."""
    places = {fold(name): place for place, name in enumerate(earlier.variables)}
    twins = np.array([places.get(fold(name), -1) for name in study.variables])
    shape = (len(cells), len(places))
    if isinstance(cells, SparseCells) and study.items and earlier.items:
        items, values = twins[cells.items], _recoded(cells.values, study.items, earlier.items)
        kept = (items >= 0) & ~np.isnan(values)
        return SparseCells.from_entries(cells.rows[kept], items[kept], values[kept], shape)
    if earlier.items:
        nothing = np.empty(0, np.intp)
        return SparseCells.from_entries(nothing, nothing, np.empty(0), shape)
    converted, columns = np.full(shape, np.nan), list(earlier.columns.values())
    if not isinstance(cells, SparseCells):
        for place, (column, twin) in enumerate(zip(study.columns.values(), twins, strict=True)):
            if twin >= 0:
                converted[:, twin] = _recoded(cells[:, place], column, columns[twin])
    return converted


def _recoded(values: Floats, column: Column, earlier: Column) -> Floats:
    if not column.choices:
        return values if not earlier.choices and column.unit == earlier.unit else np.full_like(values, np.nan)
    codes = {fold(choice): code for code, choice in enumerate(earlier.choices)}
    twins = np.array([*(codes.get(fold(choice), np.nan) for choice in column.choices), np.nan])
    return twins[np.where(np.isnan(values), -1, values).astype(np.intp)]
