"""Makes calls over HTTP. A result comes back as plain data: a dataclass as a dict, and arrays as arrays."""

import json
import ssl
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from socket import socket
from typing import Any, Protocol

from httptools import HttpParserError, HttpResponseParser

from kinhash_protocol import errors
from kinhash_server.interface import wire


class Caller(Protocol):
    """Whatever makes a service's calls by name. `by` is the actor's name, where the caller may choose it."""

    def call(self, name: str, /, *, by: str | None = None, **arguments: Any) -> Any: ...


class HttpClient(ABC):
    """Safe to share between threads. It keeps connections open, and makes new ones after a restart."""

    def __init__(self, peer: str, host: str, prefix: str = wire.PREFIX) -> None:
        """`peer` is what errors call the other end."""
        self._peer, self._host, self._prefix = peer, host, prefix
        self._idle: list[socket] = []

    @abstractmethod
    def _connect(self) -> socket:
        """A new connection, already open. Failures are raised as Kinhash errors."""

    @abstractmethod
    def _identity(self, by: str | None) -> str:
        """The header line that says who is calling. Nothing here escapes it."""

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def call(self, name: str, /, *, by: str | None = None, **arguments: Any) -> Any:
        body, reply = wire.Body(arguments, _encode), _Reply()
        head = (
            f"POST {self._prefix}/{name} HTTP/1.1\r\nhost: {self._host}\r\n{self._identity(by)}\r\n"
            f"accept: {wire.ARRAYS}, {wire.JSON}\r\n"
            f"content-type: {body.content_type}\r\ncontent-length: {body.length}\r\n\r\n"
        )
        chunks, connection = iter(body), self._connection()
        try:
            connection.sendall(head.encode() + next(chunks))
            for chunk in chunks:
                connection.sendall(chunk)
            reply.read(connection)
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError | HttpParserError):
                raise errors.UnavailableError(f"The {self._peer} stopped before it replied.") from None
            raise
        self._idle.append(connection) if reply.keep_alive else connection.close()
        if isinstance(reply.body, memoryview):
            return wire.unpack(reply.body)
        if reply.headers.get("content-type") != wire.JSON:  # such as a proxy's error page
            raise errors.UnavailableError(f"HTTP status {reply.status} came in place of the {self._peer}.")
        result = json.loads(reply.body)
        if reply.status != 200:
            raise errors.by_name(result["error"])(result["message"])
        return result

    def _connection(self) -> socket:
        with suppress(IndexError):
            while not _is_open(connection := self._idle.pop()):
                connection.close()
            return connection
        return self._connect()


class _Reply:
    """Filled in by httptools' parser. With the standard library's, a call would take twice as long."""

    def __init__(self) -> None:
        self.headers: dict[str, str] = {}
        self.body: bytearray | memoryview = bytearray()
        self.status, self.keep_alive = 0, False
        self._filled = 0

    def read(self, connection: socket) -> None:
        self._parser: HttpResponseParser | None = HttpResponseParser(self)
        while self._parser:
            if not (data := connection.recv(2**16)):
                raise ConnectionResetError
            self._parser.feed_data(data)

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if self.headers.get("content-type") == wire.ARRAYS:
            self.body = wire.new_buffer(int(self.headers["content-length"]))

    def on_body(self, data: bytes) -> None:
        self.body[self._filled : self._filled + len(data)] = data
        self._filled += len(data)

    def on_message_complete(self) -> None:
        assert self._parser
        self.status, self.keep_alive = self._parser.get_status_code(), self._parser.should_keep_alive()
        self._parser = None  # it refers back to this reply, whose body would otherwise linger


def _encode(arguments: object, fallback: Callable[[Any], object]) -> bytes:
    return json.dumps(arguments, default=fallback).encode()


def _is_open(connection: socket) -> bool:
    """Checked before a call is sent, since one that may have arrived cannot safely be sent again."""
    connection.setblocking(False)
    try:
        connection.recv(1)
    except (ssl.SSLWantReadError, BlockingIOError):
        connection.setblocking(True)
        return True
    except OSError:
        pass
    return False
