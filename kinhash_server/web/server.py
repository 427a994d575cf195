"""Serves an ASGI application on the running event loop."""

import asyncio
import os
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kinhash_protocol import limits
from kinhash_protocol.addresses import split_address
from kinhash_protocol.errors import SetupError


def bind(address: str) -> socket.socket:
    host, port = split_address(address)
    try:
        return socket.create_server(
            (host, port),
            family=socket.AF_INET6 if ":" in host else socket.AF_INET,
            dualstack_ipv6=host == "::" and socket.has_dualstack_ipv6(),
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise SetupError(f"Cannot listen on {address}: {cause}. Choose another address.") from None


@asynccontextmanager
async def serving(
    app: ASGIApp, listener: socket.socket, tls_files: tuple[Path, Path] | None = None
) -> AsyncIterator[uvicorn.Config]:
    """Connections are kept alive. The application may take any time, and must limit bodies itself."""
    connections: dict[tuple[str, int], _Connection] = {}  # by peer
    plain = uvicorn.Config(app, ws="none", lifespan="off", log_config=None)
    plain.load()

    class Bounded(_Connection):
        def __init__(self, **options: Any) -> None:
            super().__init__(plain.http_protocol_class(**options), connections)

    async def watched(scope: Scope, receive: Receive, send: Send) -> None:
        if connection := connections.get(scope["client"]):  # or it has been cut already
            await connection.carry(app, scope, receive, send)

    config = uvicorn.Config(
        watched,
        interface="asgi3",
        http=Bounded,
        ws="none",
        lifespan="off",
        timeout_keep_alive=int(limits.WEB_REQUEST_SECONDS),
        server_header=False,
        proxy_headers=False,  # or any local user could pick the address that is throttled
        log_config=None,
        log_level="error",
        access_log=False,  # it would hold the one-time links
        timeout_graceful_shutdown=1,
        ssl_certfile=tls_files[0] if tls_files else None,
        ssl_keyfile=tls_files[1] if tls_files else None,
    )
    config.load()
    server = uvicorn.Server(config)
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield config
    finally:
        server.should_exit = True
        await task


class _Connection(asyncio.Protocol):
    """Stands before uvicorn, which by itself keeps any number of silent connections for ever.

    A clock runs whenever it is the peer's turn: to send a request, to send more of its body, or to read.
    """

    def __init__(self, http: asyncio.Protocol, connections: dict[tuple[str, int], "_Connection"]) -> None:
        self._http, self._connections = http, connections
        self._clock: asyncio.TimerHandle | None = None
        self._since = 0.0  # when the clock was last started
        self._head_bytes: int | None = 0  # None while the application has a request

    async def carry(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        more_body = True

        async def timed() -> Message:
            nonlocal more_body
            if not more_body:  # the application only listens for a disconnection
                return await receive()
            self._wait(True)
            message = await receive()
            self._wait(False)
            more_body = message.get("more_body", False)
            return message

        self._wait(False)
        self._head_bytes, self._request = None, scope
        try:
            await app(scope, timed, send)
        finally:
            if self._request is scope:  # or the next one has begun
                self._wait(True)
                self._head_bytes = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._peer = (transport.get_extra_info("peername") or ("", 0))[:2]
        self._http.connection_made(transport)
        self._connections[self._peer] = self
        self._wait(True)
        # Those that have kept us waiting longest make room, or they could keep a probe or a person out.
        if (excess := len(self._connections) - limits.WEB_CONNECTIONS) > 0:
            waiting = [each for each in self._connections.values() if each._clock]
            for longest in sorted(waiting, key=lambda each: each._since)[:excess]:
                longest._transport.abort()

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > limits.WEB_HEAD_BYTES:
                return self._transport.abort()
        return self._http.data_received(data)

    def pause_writing(self) -> None:
        self._wait(True)
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._wait(self._head_bytes is not None)
        self._http.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._connections.get(self._peer) is self:
            del self._connections[self._peer]
        self._wait(False)
        self._http.connection_lost(exc)

    def _wait(self, for_peer: bool) -> None:
        if self._clock:
            self._clock.cancel()
        self._clock, self._since = None, time.monotonic()
        if for_peer and self._connections.get(self._peer) is self:
            self._clock = asyncio.get_running_loop().call_later(
                limits.WEB_REQUEST_SECONDS, self._transport.abort
            )
