"""Packed little-endian arrays, which travel far faster than a message per entry."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError

WORD = np.dtype("<u8")  # a token, or an entry of a masked sum
SINGLE = np.dtype("<f4")  # a coordinate or a distance
COUNT = np.dtype("<u4")
FLOAT = np.dtype("<f8")
RUN = np.dtype([("token", WORD), ("count", COUNT)])  # the pairs that share one index
RANGE = np.dtype([("first", COUNT), ("count", COUNT)])  # consecutive record ids
NO_INDEX = "0"  # the name of the empty upload of a site that declines queries


def pack(kind: np.dtype[Any], *fields: ArrayLike) -> bytes:
    """Pack one array, or one array for each field of RUN or RANGE."""
    if not kind.names:
        return np.asarray(fields[0], kind).tobytes()
    packed = np.empty(np.size(fields[0]), kind)
    for name, field in zip(kind.names, fields, strict=True):
        packed[name] = field
    return packed.tobytes()


def unpack(kind: np.dtype[Any], content: bytes, *, most: int, least: int = 0) -> NDArray[Any]:
    entries, remainder = divmod(len(content), kind.itemsize)
    if remainder or not least <= entries <= most:
        raise RefusedError("A packed array has the wrong length.")
    return np.frombuffer(content, kind)


def split(content: bytes) -> list[bytes]:
    """Cut a long message into parts. There is always at least one."""
    return [content[at : at + limits.PART_BYTES] for at in range(0, len(content) or 1, limits.PART_BYTES)]


def spread(starts: NDArray[np.integer[Any]], counts: NDArray[np.integer[Any]]) -> NDArray[np.int64]:
    """The ranges start, ..., start + count - 1, end to end."""
    counts = counts.astype(np.int64)
    ranges: NDArray[np.int64] = np.repeat(starts - (np.cumsum(counts) - counts), counts)
    ranges += np.arange(len(ranges))
    return ranges
