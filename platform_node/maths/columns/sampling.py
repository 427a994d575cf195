"""A sample of a large site's records that keeps every sum's sensitivity.

A coin that went by a record's position would change for all later records when one is added. This one goes
by the record's values and by how many identical records came before it, so adding a record to the site adds
at most one to the sample and removes none.
"""

import numpy as np
from numpy.typing import NDArray

from platform_node.maths.cells import Floats
from platform_node.maths.columns.layout import blocks
from platform_node.maths.randomness import Stream


def cell_digests(cells: Floats, factors: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """A word for each cell, from its value and column. Well mixed, but not a cryptographic hash."""
    factors, half = factors | np.uint64(1), np.uint64(32)
    words = np.ascontiguousarray(cells, np.float64).view(np.uint64)
    words = (words ^ words >> half) * factors
    mixed: NDArray[np.uint64] = (words ^ words >> half) * factors
    return mixed


def digests(cells: Floats, key: bytes, label: str) -> NDArray[np.uint64]:
    """A word for each record, from its values alone."""
    words, factors = np.empty(len(cells), np.uint64), Stream(key, label).words(cells.shape[1])
    for block in blocks(len(cells), 8 * cells.shape[1]):
        words[block] = cell_digests(cells[block], factors).sum(axis=1)
    return words


def sample(cells: Floats, rate: float, key: bytes) -> Floats:
    if rate >= 1 or not len(cells):
        return cells
    cells = np.ascontiguousarray(cells, np.float64)
    coins = digests(cells, key, "sample")
    # Members could craft records with equal coins, so repeats are told apart by the values themselves.
    order = np.argsort(coins)
    same = np.diff(coins[order]) == 0
    repeats = order[np.r_[same, False] | np.r_[False, same]]
    rows = cells[repeats].view(f"V{8 * cells.shape[1]}").ravel()
    order = np.argsort(rows, kind="stable")
    rows, places = rows[order], np.arange(len(order))
    firsts = np.maximum.accumulate(places * np.r_[True, rows[1:] != rows[:-1]][: len(order)])
    # Steps of the golden ratio spread a record's copies evenly over the coin's range.
    coins[repeats[order]] += (places - firsts).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return cells[coins < np.uint64(rate * 2.0**64)]
