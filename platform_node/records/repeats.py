"""Several rows for one record: which of them count, and when that cannot be told."""

import numpy as np
from numpy.typing import NDArray

from platform_node.maths.cells import Floats, Integers


def repeated(slots: Integers) -> NDArray[np.bool_]:
    """Which rows share their slot with another."""
    ordered = np.sort(slots)
    return np.isin(slots, ordered[1:][ordered[1:] == ordered[:-1]])


def latest(slots: Integers, order: Floats) -> NDArray[np.bool_]:
    """The latest rows of each slot, ties included. A row with no date cannot be ruled out, so it stays."""
    names, places = np.unique(slots, return_inverse=True)
    newest = np.full(len(names), -np.inf)
    np.fmax.at(newest, places, order)
    kept: NDArray[np.bool_] = ~(order < newest[places])
    return kept


def merged(places: Integers, said: Floats, count: int) -> tuple[Integers, NDArray[np.bool_]]:
    """For each place a row that says something there, or -1; and the rows that disagree on their place."""
    rows = np.flatnonzero(~np.isnan(said))
    chosen = np.full(count, -1)
    chosen[places[rows]] = rows
    disputed = np.zeros(count, np.bool_)
    disputed[places[rows[said[chosen[places[rows]]] != said[rows]]]] = True
    return chosen, disputed[places] & ~np.isnan(said)
