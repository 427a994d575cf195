"""Keeps frozen group means when a site's records or its study change.

Groups keep a column's exact sum. If the same values were grouped twice, with one record added in between,
the two sums would differ by that record's value. So a value keeps its first group for as long as it stays
the same, and only values without one are ever grouped.
"""

from dataclasses import dataclass

import numpy as np

from kinhash_protocol.study import Study
from platform_node.maths import frozen_groups
from platform_node.maths.cells import Cells, Floats, Integers, SparseCells
from platform_node.maths.features import Features


@dataclass(frozen=True)
class Earlier:
    features: Features
    cells: Cells
    frozen: Cells
    rows: Integers  # for each of today's records, its row then, or -1


def carried_over(earlier: Earlier, features: Features, cells: Cells) -> Cells:
    """The earlier group means of the values that are still the same. Any other value has none."""
    columns = _earlier_columns(earlier.features.study, features.study)
    if isinstance(cells, SparseCells):
        rows, items = earlier.rows[cells.rows], columns[cells.items]
        same = _entries(earlier.cells, rows, items) == cells.values
        return cells.holding(np.where(same, _entries(earlier.frozen, rows, items), np.nan))
    frozen = np.full((len(cells), features.width), np.nan)
    known = columns[features.column_of] >= 0
    if known.any():
        assert not isinstance(earlier.cells, SparseCells) and not isinstance(earlier.frozen, SparseCells)
        within = np.arange(features.width) - features.starts[features.column_of]
        places = np.where(known, earlier.features.starts[columns[features.column_of]] + within, 0)
        for block in np.array_split(np.flatnonzero(earlier.rows >= 0), 1 + frozen.size // 2**17):
            rows = earlier.rows[block]
            same = (earlier.cells[rows][:, columns] == cells[block]) & (columns >= 0)
            frozen[block] = np.where(same[:, features.column_of], earlier.frozen[rows][:, places], np.nan)
    return frozen


def completed(frozen: Cells, features: Features, cells: Cells, order: Integers) -> Cells:
    """Group the values that have no group yet, among themselves."""
    size = features.study.privacy.min_group
    if isinstance(cells, SparseCells):
        kept = _entries(frozen, cells.rows, cells.items)
        rest = cells.holding(np.where(np.isnan(kept), cells.values, np.nan))
        added = _entries(frozen_groups.freeze(features, rest, order, size), cells.rows, cells.items)
        return cells.holding(np.fmax(kept, added))
    assert not isinstance(frozen, SparseCells)
    ungrouped = np.where(np.isnan(frozen[:, features.starts[:-1]]), cells, np.nan)
    new = frozen_groups.freeze(features, ungrouped, order, size)
    assert not isinstance(new, SparseCells)
    whole: Floats = np.fmax(frozen, new, out=new)
    return whole


def _earlier_columns(then: Study, now: Study) -> Integers:
    """Each column's earlier position, or -1 if it is new or its cells now mean something else."""
    if bool(then.items) != bool(now.items) or then.privacy.min_group != now.privacy.min_group:
        return np.full(len(now.variables), -1)
    places = {(name, each.type, *each.levels): at for at, (name, each) in enumerate(then.variables.items())}
    return np.array([places.get((name, each.type, *each.levels), -1) for name, each in now.variables.items()])


def _entries(cells: Cells, rows: Integers, items: Integers) -> Floats:
    """The value at each row and item, or NaN."""
    if not isinstance(cells, SparseCells) or not len(cells.values):
        return np.full(len(rows), np.nan)
    keys, wanted = cells.rows * cells.width + cells.items, rows.astype(np.int64) * cells.width + items
    places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where((keys[places] == wanted) & (items >= 0), cells.values[places], np.nan)
