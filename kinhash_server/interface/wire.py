"""The two forms of a request's or a reply's body.

One is plain JSON. The other carries NumPy arrays as they lie in memory: the length of a JSON text in 8 bytes,
that text with {"$array": [dtype, shape]} in each array's place, and then the arrays' bytes in the same order.
The text and each array are padded to a multiple of 8 bytes, so that the reader can use them where they lie.
"""

import json
import math
from collections.abc import Callable, Iterator
from typing import Any

from kinhash_protocol import limits

PREFIX = "/api/v1"
JSON = "application/json"
ARRAYS = "application/vnd.kinhash.arrays"
ACTOR_HEADER = "kinhash-actor"  # percent-encoded; only the home's own port believes it

_WORD = 8
_CHUNK_BYTES = 2**20


class Body:
    """A value, encoded by `dumps(value, fallback)`. It is in the binary form only if it holds arrays."""

    def __init__(self, value: object, dumps: Callable[[object, Callable[[Any], object]], bytes]) -> None:
        self.arrays: list[Any] = []
        self._text = dumps(value, self._set_aside)
        if self.arrays:
            padded = self._text + b" " * (-len(self._text) % _WORD)
            self._text = len(padded).to_bytes(_WORD) + padded
        self.content_type = ARRAYS if self.arrays else JSON
        self.length = len(self._text) + sum(_padded(array.nbytes) for array in self.arrays)

    def __iter__(self) -> Iterator[bytes | memoryview]:
        yield self._text
        for array in self.arrays:
            whole = memoryview(array.ravel().view("u1"))
            yield from (whole[at : at + _CHUNK_BYTES] for at in range(0, len(whole), _CHUNK_BYTES))
            yield bytes(-len(whole) % _WORD)

    def _set_aside(self, array: Any) -> object:
        if not array.shape or array.dtype.hasobject:
            return array.tolist()
        self.arrays.append(array)
        return {"$array": [array.dtype.str, array.shape]}


def new_buffer(length: int) -> memoryview:
    """Room for a body in the binary form. It takes memory only as it is filled."""
    import numpy as np

    return np.empty(length, np.uint8).data


def unpack(body: memoryview) -> Any:
    """Reads the binary form. Its arrays share the body's memory."""
    import numpy as np

    start = end = _WORD + int.from_bytes(body[:_WORD])
    if start > limits.INTERFACE_JSON_BYTES:
        raise ValueError("The JSON part is too long.")

    def with_arrays(members: dict[str, Any]) -> Any:
        nonlocal end
        if "$array" not in members:
            return members
        kind, shape = members["$array"]
        if not all(type(size) is int for size in shape):
            raise ValueError("A shape is not whole numbers.")
        array = np.frombuffer(body, np.dtype(kind), math.prod(shape), end).reshape(shape)  # refuses objects
        end += _padded(array.nbytes)
        return array

    return json.loads(bytes(body[_WORD:start]), object_hook=with_arrays)


def _padded(length: int) -> int:
    return length + -length % _WORD
