"""All sites' hash tables as one sorted array of tokens, and the look-up of candidates in it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError
from kinhash_protocol.packing import RANGE, RUN, spread, unpack


def read_runs(content: bytes) -> NDArray[Any]:
    return unpack(RUN, content, most=limits.UPLOAD_BYTES // RUN.itemsize)


def count_records(runs: NDArray[Any], tables: int) -> int:
    """Check an upload, and return how many records it stands for."""
    records, remainder = divmod(int(runs["count"].sum(dtype=np.uint64)), tables)
    tokens = np.sort(runs["token"])
    # A repeated token would let one site make every look-up of that bucket as slow as it likes.
    if remainder or records > limits.RECORDS or not runs["count"].all() or np.any(tokens[1:] == tokens[:-1]):
        raise RefusedError("The upload is not one (record id, index) pair for each record and table.")
    return records


class MergedTables:
    """A token covers its table too, so the buckets of all tables share one array."""

    def __init__(self, uploads: Mapping[str, NDArray[Any]], tables: int) -> None:
        self.sites = list(uploads)
        self._records = {site: int(runs["count"].sum()) // tables for site, runs in uploads.items()}
        self.records = sum(self._records.values())
        tokens = np.concatenate([np.empty(0, np.uint64), *(runs["token"] for runs in uploads.values())])
        ranges = np.empty(len(tokens), RANGE)
        in_first_table = np.empty(len(tokens), bool)
        at = 0
        for runs in uploads.values():
            own = slice(at, at := at + len(runs))
            ranges["count"][own] = runs["count"]
            ranges["first"][own] = np.cumsum(runs["count"]) - runs["count"]
            in_first_table[own] = ranges["first"][own] < runs["count"].sum() // tables
        order = np.argsort(tokens, kind="stable")
        tokens = tokens[order]
        self._ranges = ranges[order]
        self._owners = np.repeat(np.arange(len(uploads), dtype=np.uint8), list(map(len, uploads.values())))[
            order
        ]
        starts = np.flatnonzero(np.r_[True, tokens[1:] != tokens[:-1]][: len(tokens)])
        self._tokens = tokens[starts]
        self._starts = np.r_[starts, len(tokens)].astype(np.uint32)
        self.sizes: NDArray[np.uint32] = np.add.reduceat(self._ranges["count"], starts, dtype=np.uint32)
        first = np.flatnonzero(in_first_table[order][starts])
        self._largest = first[
            np.argsort(-self.sizes[first].astype(np.int64), kind="stable")[: limits.CLUSTERS]
        ]

    def candidates(self, tokens: NDArray[np.uint64], most: int | None, asker: str) -> dict[str, NDArray[Any]]:
        """Each site's ranges of record ids in these buckets, taken in order up to a cap.

        The asker's rows and the others' have a cap each: `most` for whichever has most of the records, and
        otherwise half. Under one cap, the cut in its own rows would tell the asker the others' bucket sizes.
        """
        buckets = np.empty(0, np.intp)
        if len(self._tokens):
            buckets = np.minimum(np.searchsorted(self._tokens, tokens), len(self._tokens) - 1)
            buckets = buckets[self._tokens[buckets] == tokens]
        widths = self._starts[buckets + 1] - self._starts[buckets]
        runs = spread(self._starts[buckets], widths)
        ranges, owners = self._ranges[runs], self._owners[runs]
        if most is not None:
            sides = (self.records - self._records[asker], self._records[asker])
            caps = np.array([most if 2 * records > self.records else -(-most // 2) for records in sides])
            slots = np.arange(0, 2 * len(buckets), 2).repeat(widths) + (owners == self.sites.index(asker))
            sizes = np.bincount(slots, ranges["count"], 2 * len(buckets)).astype(np.int64).reshape(-1, 2)
            room = np.minimum(np.maximum(caps + sizes - sizes.cumsum(axis=0), 0), sizes)
            # Every site gives up the same share of the last bucket.
            ranges["count"] = counts = -(-room.take(slots) * ranges["count"] // sizes.take(slots))
            ranges, owners = ranges[counts > 0], owners[counts > 0]
        return {site: ranges[owners == number] for number, site in enumerate(self.sites)}

    def largest_buckets(self, k: int, smallest: int) -> tuple[NDArray[Any], dict[str, NDArray[Any]]]:
        """The first table's k largest buckets as runs, and each site's one range in each."""
        buckets = self._largest[self.sizes[self._largest] >= smallest][:k]
        runs = np.empty(len(buckets), RUN)
        runs["token"], runs["count"] = self._tokens[buckets], self.sizes[buckets]
        ranges = np.zeros((len(self.sites), len(buckets)), RANGE)
        for place, bucket in enumerate(buckets):
            own = slice(self._starts[bucket], self._starts[bucket + 1])
            ranges[self._owners[own], place] = self._ranges[own]
        return runs, dict(zip(self.sites, ranges, strict=True))
