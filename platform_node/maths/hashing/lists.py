"""Sorting a site's own records into lists of close ones, by k-means in two levels.

The lists follow the real records, unlike the shared tree, and never leave the site.
"""

import math

import numpy as np

from platform_node.maths.cells import Floats, Integers

_LENGTH = 256  # records in an average list
_MOST = 16_384  # lists; past that they grow longer
_SAMPLE = 32  # records for each centre that is fitted
_ROUNDS = 3
_SCORES = 2**17  # that stay in the cache


def sort_into_lists(positions: Floats, rows: Integers) -> list[Integers]:
    """`rows` must be in random order, which each list keeps. No list is empty."""
    length = max(_LENGTH, len(rows) // _MOST)
    return [
        short
        for long in _cluster(positions, rows, math.isqrt(len(rows) // length))
        for short in _cluster(positions, long, len(long) // length)
    ]


def _cluster(positions: Floats, rows: Integers, count: int) -> list[Integers]:
    if count < 2:
        return [rows]
    sample = positions.take(rows[: _SAMPLE * count], axis=0)
    centres = sample[:count]
    for _ in range(_ROUNDS):
        labels = _closest(sample, centres)
        members = (labels == np.unique(labels)[:, None]).astype(np.float32)
        centres = members @ sample / members.sum(axis=1, keepdims=True)
    step = _SCORES // count
    labels = np.concatenate(
        [_closest(positions.take(rows[at : at + step], axis=0), centres) for at in range(0, len(rows), step)]
    )
    parts = np.split(rows[np.argsort(labels, kind="stable")], np.cumsum(np.bincount(labels))[:-1])
    return [part for part in parts if len(part)]


def _closest(points: Floats, centres: Floats) -> Integers:
    closeness = points @ centres.T
    closeness -= (centres**2).sum(axis=1) / 2
    labels: Integers = closeness.argmax(axis=1).astype(np.int16)
    return labels
