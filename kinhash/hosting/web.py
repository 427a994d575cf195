"""Serves an ASGI application on the running event loop."""

import asyncio
import itertools
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from kinhash_protocol import limits
from kinhash_protocol.addresses import split_address
from kinhash_protocol.errors import UnavailableError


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
        raise UnavailableError(f"Cannot listen on {address}: {cause}. Choose another address.") from None


@asynccontextmanager
async def serving(
    app: Callable[..., Awaitable[None]], listener: socket.socket, tls_files: tuple[Path, Path] | None = None
) -> AsyncIterator[uvicorn.Config]:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http=_Bounded,
        ws="none",
        lifespan="off",
        headers=[("connection", "close")],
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


class _Bounded(H11Protocol):
    """By itself, uvicorn keeps any number of silent connections for ever."""

    _arrivals = itertools.count()
    _arrival: int
    _cut: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._arrival = next(self._arrivals)
        self._cut = self.loop.call_later(limits.WEB_REQUEST_SECONDS, transport.abort)
        own = [each for each in self.connections if isinstance(each, _Bounded)]
        # The oldest make room, so that silent connections cannot keep a probe or an operator out.
        for oldest in sorted(own, key=lambda each: each._arrival)[: -limits.WEB_CONNECTIONS]:
            oldest.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cut.cancel()
        super().connection_lost(exc)
