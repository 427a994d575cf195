"""A site's hash tables, and the tokens that stand for their buckets."""

import secrets
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from kinhash_protocol.packing import spread
from platform_node.maths.cells import Arrays, Integers
from platform_node.maths.randomness import Stream, subkey

# Multiplying by one of these scrambles 32-bit numbers, and by the other restores them.
_SCRAMBLE, _RESTORE = np.uint32(0x9E3779B1), np.uint32(pow(0x9E3779B1, -1, 2**32))


@dataclass(frozen=True)
class Hashed:
    """Pairs sorted by table and then token. A pair's position is its record id."""

    tokens: NDArray[np.uint64]  # one for each run of pairs
    counts: NDArray[np.uint32]  # the length of each run
    rows: NDArray[np.uint32]  # for each record id, its row of the site's cells

    def candidates(self, record_ids: Integers, exclude: int | None) -> tuple[Integers, Integers]:
        """The distinct rows behind record ids, and how often each occurs.

        They come scrambled. Otherwise ties would go to the top of a file, which may be sorted by an outcome.
        """
        rows = self.rows.take(record_ids)
        if exclude is not None:
            rows = rows[rows != exclude]
        rows *= _SCRAMBLE
        rows.sort()
        edges = _run_edges(rows)
        return (rows.take(edges[:-1]) * _RESTORE).astype(np.int64), edges[1:] - edges[:-1]

    def arrays(self) -> Arrays:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Hashed":
        # A plain view, since NumPy's memmap subclass slows every lookup.
        return cls(*(np.asarray(arrays[field.name]) for field in fields(cls)))


class Indexer:
    """Turns buckets into tokens and records' buckets into sorted tables, under one key."""

    def __init__(self, key: bytes) -> None:
        # ECB is right here: each block is a separate input to a keyed permutation.
        self._cipher = Cipher(algorithms.AES(subkey(key, "hashing/tokens")), modes.ECB())

    def tokens(self, tables: Integers | int, buckets: Integers) -> NDArray[np.uint64]:
        blocks = np.empty((len(buckets), 2), "<u8")
        blocks[:, 0], blocks[:, 1] = tables, buckets
        return np.frombuffer(self._cipher.encryptor().update(blocks.tobytes()), "<u8")[::2].copy()

    def index(self, buckets: Integers) -> Hashed:
        """`buckets` is tables by rows. Record ids are new in each upload, and in no order of the file's."""
        words = Stream(secrets.token_bytes(32), "hashing/shuffle").words(buckets.shape[1])
        shuffled = _sorting(words >> np.uint64(32)).astype(np.uint32)
        rows = np.empty((len(buckets), len(shuffled)), np.uint32)
        tokens, counts = [], []
        for table, labels in enumerate(buckets):
            labels = labels.take(shuffled)
            order, edges = _runs(labels)
            found = self.tokens(table, labels[order[edges[:-1]]])
            runs = np.argsort(found)
            sizes = np.diff(edges)[runs]
            rows[table] = shuffled.take(order.take(spread(edges[runs], sizes)))
            tokens.append(found[runs])
            counts.append(sizes.astype(np.uint32))
        return Hashed(np.concatenate(tokens), np.concatenate(counts), rows.ravel())


def bucket_type(bits: int) -> np.dtype[Any]:
    return np.min_scalar_type(2**bits - 1)


def pack_buckets(bits: NDArray[np.bool_]) -> Integers:
    """Tables by bits by records become tables by records. A table's first bit is the lowest."""
    kind = bucket_type(bits.shape[1])
    places = (1 << np.arange(bits.shape[1])).astype(kind)
    buckets: Integers = (bits * places[:, None]).sum(axis=1, dtype=kind)
    return buckets


def _runs(labels: Integers) -> tuple[Integers, Integers]:
    order = _sorting(labels)
    return order, _run_edges(labels.take(order))


def _run_edges(ascending: Integers) -> Integers:
    """Where each run of equal values starts, and where the last one ends."""
    edge = np.ones(len(ascending) + 1, bool)
    np.not_equal(ascending[1:], ascending[:-1], out=edge[1:-1])
    return edge.nonzero()[0]


def _sorting(keys: Integers) -> Integers:
    """A stable argsort. Sorting each key with its position attached is several times faster."""
    if int(keys.max(initial=0)) >> 32:
        return np.argsort(keys, kind="stable")
    packed = keys.astype(np.uint64) << np.uint64(32)
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    packed &= np.uint64(2**32 - 1)
    return packed.view(np.int64)
