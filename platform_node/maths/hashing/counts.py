"""The noisy count of each bucket: all that a site's index says about its patients."""

import hashlib
import math

import numpy as np

from platform_node.maths.accounting import cost_of
from platform_node.maths.cells import Integers
from platform_node.maths.hashing.tree import Tree
from platform_node.maths.randomness import Stream


def noisy_counts(tree: Tree, buckets: Integers, epsilon: float, share: float, secret: bytes) -> Integers:
    """A whole number from 0 up for every bucket, empty ones included. `buckets` has an entry per record.

    A record adds 1 to one count, so the sensitivity is 1. This site's noise is enough alone. It follows from
    the site's `secret` and the counts, so a machine that is rolled back to a snapshot sends the same again.
    """
    counts = np.bincount(buckets, minlength=tree.size).astype("<i8")
    noise = Stream(secret, f"index/noise/{hashlib.sha256(counts.tobytes()).hexdigest()}").normal(tree.size)
    return _never_negative(counts + np.rint(noise / math.sqrt(share * cost_of(epsilon))).astype(np.int64))


def _never_negative(noisy: Integers) -> Integers:
    """Counts from 0 up that keep each branch's noisy total, as far as its parent's total allows.

    Raising each negative count to 0 would invent people wherever a site has none: in a deep tree, enough to
    pass for a crowded region. Here the total is dealt out from the root down, and only noisy counts are read.
    """
    levels = [noisy]
    while len(levels[-1]) > 1:
        levels.append(levels[-1][::2] + levels[-1][1::2])
    dealt: Integers = np.maximum(levels.pop(), 0)
    for level in reversed(levels):
        # Each half bears half of what its parent was moved by. An odd one goes left and right in turn.
        left = np.clip((dealt + level[::2] - level[1::2] + np.arange(len(dealt)) % 2) // 2, 0, dealt)
        dealt = np.column_stack([left, dealt - left]).ravel()
    return dealt
