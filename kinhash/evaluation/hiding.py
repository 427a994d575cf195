"""Hides known cells, so that estimates of them can be scored."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from platform_node.maths.cells import Cells, Floats, Integers, SparseCells
from platform_node.maths.features import Features

_MOST_NEWCOMERS = 0.2  # of the records


@dataclass(frozen=True)
class Hidden:
    """What an estimator may see, and an entry for each cell to score, in order of row."""

    shown: Cells
    rows: Integers
    columns: Integers
    values: Floats

    def only(self, entries: Integers) -> "Hidden":
        return Hidden(self.shown, self.rows[entries], self.columns[entries], self.values[entries])


def hide(
    features: Features,
    cells: Cells,
    share: float = 0.1,
    seed: int = 0,
    turn: int = 0,
    blocks: Integers | None = None,
) -> Hidden:
    """Blank a random share of the observed cells. With one seed, no two turns hide the same cell.

    `blocks` gives each column the first column of its block, and a record loses a whole block at once.
    Kinhash never fills an empty record, or a cell that is not known to apply. So a record that would lose
    all its values keeps them, and a cell whose `applies_if` went with it is blanked but not scored.
    """
    values = cells.values if isinstance(cells, SparseCells) else cells
    chosen = _coins(values.shape, share, seed, turn) < share
    if isinstance(cells, SparseCells):
        rows = cells.rows
        chosen &= np.bincount(rows[~chosen], minlength=len(cells))[rows] > 0
        starts = np.r_[0, np.cumsum(~chosen)][cells.starts]
        rest = replace(cells, starts=starts, items=cells.items[~chosen], values=values[~chosen])
        return Hidden(rest, rows[chosen], cells.items[chosen], values[chosen])
    observed = ~np.isnan(cells)
    chosen = chosen if blocks is None else chosen[:, blocks]
    chosen &= observed & (observed & ~chosen).any(axis=1, keepdims=True)
    shown = np.where(chosen, np.nan, cells)
    rows, columns = np.nonzero(chosen & features.applicable(shown))
    return Hidden(shown, rows, columns, cells[rows, columns])


def newcomers(shape: tuple[int, ...], share: float, seed: int, turn: int, column: int) -> NDArray[np.bool_]:
    """Records to keep out of a build. They are those that lose this column, so the build loses less of it."""
    return _coins(shape, share, seed, turn)[:, column] < min(share, _MOST_NEWCOMERS)


def _coins(shape: tuple[int, ...], share: float, seed: int, turn: int) -> Floats:
    return (np.random.default_rng(seed).random(shape) - turn * share) % 1
