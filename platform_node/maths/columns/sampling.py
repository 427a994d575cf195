"""A sample of a large site's records that keeps every sum's sensitivity.

A coin that went by a record's position would change for all later records when one is added. This one goes
by the record's values and by how many identical records came before it, so adding a record to the site adds
at most one to the sample and removes none.
"""

import numpy as np

from platform_node.maths.cells import Floats
from platform_node.maths.columns.layout import blocks
from platform_node.maths.randomness import Stream


def sample(cells: Floats, rate: float, key: bytes) -> Floats:
    if rate >= 1 or not len(cells):
        return cells
    cells = np.ascontiguousarray(cells, np.float64)
    factors = Stream(key, "sample").words(cells.shape[1]) | np.uint64(1)
    coins = np.empty(len(cells), np.uint64)
    for block in blocks(len(cells), 8 * cells.shape[1]):
        words = cells[block].view(np.uint64)
        words = (words ^ words >> np.uint64(32)) * factors
        coins[block] = (words ^ words >> np.uint64(32)) @ factors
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
