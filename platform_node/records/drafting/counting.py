"""How many patients have each value. A draft names only what many share."""

import numpy as np

from platform_node.maths.cells import Integers

COMMON = 10  # patients who must share a value before a draft names it


def patients_with(places: Integers, people: Integers, count: int) -> Integers:
    """How many patients, not rows, have each distinct value."""
    if people.max(initial=0) + 1 < len(people):
        places = np.unique(people.astype(np.int64) * count + places) % count
    return np.bincount(places, minlength=count)
