"""All sites' hash tables merged into one, and the look-up of candidates in it."""

import secrets
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError
from kinhash_protocol.packing import RANGE, RUN, spread, unpack

_ENTRY = np.dtype([("key", "u8"), ("first", "u4"), ("count", "u4"), ("site", "u1")])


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
    """A hash table of every site's runs. A token covers its table too, so all tables share it."""

    def __init__(self, uploads: Mapping[str, NDArray[Any]], tables: int) -> None:
        self.sites = list(uploads)
        self._records = [int(runs["count"].sum()) // tables for runs in uploads.values()]
        self.records = sum(self._records)
        # The secret factor keeps a site from crowding one slot, which would slow every look-up there.
        self._factor = np.uint64(secrets.randbits(64) | 1)
        runs = np.empty(sum(map(len, uploads.values())), _ENTRY)
        at = 0
        for number, upload in enumerate(uploads.values()):
            own = runs[at : (at := at + len(upload))]
            own["key"], own["site"] = upload["token"] * self._factor, number
            own["first"], own["count"] = np.cumsum(upload["count"]) - upload["count"], upload["count"]
        self._runs = runs = runs.take(np.argsort(runs["key"]))
        bits = (len(runs) // 4).bit_length() + 1
        self._shift = np.uint64(64 - bits)
        self._slots = np.zeros(2**bits + 1, np.uint32)  # where each slot's runs start
        np.cumsum(
            np.bincount((runs["key"] >> self._shift).view(np.int64), minlength=2**bits), out=self._slots[1:]
        )

        starts = np.flatnonzero(np.r_[True, runs["key"][1:] != runs["key"][:-1]][: len(runs)])
        self.sizes: NDArray[np.uint32] = np.add.reduceat(runs["count"], starts, dtype=np.uint32)
        leading = runs[starts]
        in_first_table = leading["first"] < np.array(self._records)[leading["site"]]
        first = np.empty(np.count_nonzero(in_first_table), RUN)
        first["token"] = leading["key"][in_first_table] * np.uint64(pow(int(self._factor), -1, 2**64))
        first["count"] = self.sizes[in_first_table]
        self._largest = first[np.lexsort((first["token"], ~first["count"]))[: limits.CLUSTERS]]

    def counts(self, tokens: NDArray[np.uint64]) -> dict[str, NDArray[Any]]:
        """How many pairs each site has under each token."""
        return {site: ranges["count"] for site, ranges in self.candidates(tokens).items()}

    def candidates(self, tokens: NDArray[np.uint64]) -> dict[str, NDArray[Any]]:
        """Each site's one range of record ids under each token. It is empty where the site has none."""
        runs, places = self._find(tokens)
        ranges = np.zeros((len(self.sites), len(tokens)), RANGE)
        ranges[runs["site"], places] = runs[["first", "count"]]
        return dict(zip(self.sites, ranges, strict=True))

    def largest_buckets(self, k: int, smallest: int) -> NDArray[Any]:
        """The first table's k largest buckets, as runs."""
        buckets: NDArray[Any] = self._largest[self._largest["count"] >= smallest][:k]
        return buckets

    def _find(self, tokens: NDArray[np.uint64]) -> tuple[NDArray[Any], NDArray[np.intp]]:
        """The runs that have these tokens, in their order, and each run's place among the tokens."""
        keys = tokens * self._factor
        slots = (keys >> self._shift).view(np.int64)
        starts = self._slots.take(slots)
        widths = self._slots.take(slots + 1) - starts
        runs, places = self._runs.take(spread(starts, widths)), np.arange(len(keys)).repeat(widths)
        found = np.flatnonzero(runs["key"] == keys.take(places))
        return runs.take(found), places.take(found)
