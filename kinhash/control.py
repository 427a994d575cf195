"""The way from a command or a Python program to the node or coordinator that is running in a home.

It is mutual TLS on loopback. Both ends hold the one key in the home's control file, which only the home's
owner can read and which is new at each start. A message is its length, JSON, and then any arrays' bytes.
This module loads quickly, since every command needs it.
"""

import json
import socket
import ssl
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from kinhash.hosting.homes import Home
from kinhash_protocol import errors

LENGTH = struct.Struct(">I")
JSON_BYTES = 256 * 2**20
CHUNK_BYTES = 2**20
_HANDSHAKE_SECONDS = 10


class Caller(Protocol):
    def call(self, command: str, /, **arguments: Any) -> Any: ...


class NotRunningError(errors.UnavailableError):
    def __init__(self, home: Home) -> None:
        super().__init__(
            f"No {home.side} is running in {home.path}. Start it with `kinhash {home.side} serve`, "
            "or name its folder with --home or KINHASH_HOME."
        )


def tls_context(file: Path, *, server: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # the one trusted certificate is the identity
    context.verify_mode = ssl.CERT_REQUIRED
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_cert_chain(file)
    context.load_verify_locations(file)
    return context


def encode(message: Mapping[str, Any]) -> Iterator[bytes | memoryview]:
    """NumPy arrays, under the key "arrays", travel as they lie in memory."""
    arrays = message.get("arrays")
    layout = (
        {"arrays": {name: [array.dtype.str, array.shape] for name, array in arrays.items()}} if arrays else {}
    )
    text = json.dumps({**message, **layout}).encode()
    yield LENGTH.pack(len(text)) + text
    for array in arrays.values() if arrays else ():
        yield from _chunks(array.ravel())


def decode(text: bytes | bytearray) -> tuple[dict[str, Any], list[memoryview]]:
    """The message, and the buffers that the bytes after it must fill."""
    message = json.loads(text)
    if not message.get("arrays"):
        return message, []
    import numpy as np

    arrays = message["arrays"] = {
        name: np.empty(shape, kind) for name, (kind, shape) in message["arrays"].items()
    }
    return message, [chunk for array in arrays.values() for chunk in _chunks(array.reshape(-1))]


def _chunks(flat: Any) -> Iterator[memoryview]:
    whole = memoryview(flat.view("u1"))  # NumPy refuses this for an array of objects
    return (whole[at : at + CHUNK_BYTES] for at in range(0, len(whole), CHUNK_BYTES))


class Client:
    """Safe to share between threads, and it finds a node again after a restart."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._idle: list[ssl.SSLSocket] = []

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def call(self, command: str, /, **arguments: Any) -> Any:
        message = list(encode({"command": command, **arguments}))
        connection = self._connection()
        try:
            for chunk in message:
                connection.sendall(chunk)
            (length,) = LENGTH.unpack(_read(connection, bytearray(LENGTH.size)))
            reply, buffers = decode(_read(connection, bytearray(length)))
            for buffer in buffers:
                _read(connection, buffer)
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError):
                raise errors.UnavailableError(f"The {self.home.side} stopped before it replied.") from None
            raise
        self._idle.append(connection)
        if "error" in reply:
            raise errors.by_name(reply["error"])(reply["message"])
        return reply["result"] | {"arrays": reply["arrays"]} if "arrays" in reply else reply["result"]

    def is_running(self) -> bool:
        try:
            self._idle.append(self._connection())
        except NotRunningError:
            return False
        return True

    def _connection(self) -> ssl.SSLSocket:
        with suppress(IndexError):
            while not _is_open(connection := self._idle.pop()):
                connection.close()
            return connection
        try:
            port = int(self.home.control.read_text().partition("\n")[0])
            context = tls_context(self.home.control, server=False)
            plain = socket.create_connection(("127.0.0.1", port), _HANDSHAKE_SECONDS)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection = context.wrap_socket(plain)
        except PermissionError:
            raise errors.RefusedError(f"Only a user who can read {self.home.path} may use it.") from None
        except TimeoutError:
            raise errors.UnavailableError(
                f"The {self.home.side} in {self.home.path} does not reply."
            ) from None
        except (OSError, ValueError):
            raise NotRunningError(self.home) from None
        connection.settimeout(None)
        return connection


def _is_open(connection: ssl.SSLSocket) -> bool:
    connection.setblocking(False)
    try:
        connection.recv(1)
    except ssl.SSLWantReadError:
        connection.setblocking(True)
        return True
    except OSError:
        pass
    return False


def _read(connection: ssl.SSLSocket, buffer: Any) -> Any:
    rest = memoryview(buffer)
    while rest:
        if not (count := connection.recv_into(rest)):
            raise ConnectionResetError
        rest = rest[count:]
    return buffer
