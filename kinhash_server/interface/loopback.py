"""Serves the interface to whoever can read a home.

It is mutual TLS on loopback. Both ends hold the one key in the home's control file, which only the home's
owner can read and which is new at each start. The file's first line is the port.
"""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

import uvicorn
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from kinhash_server.certificates import new_self_signed
from kinhash_server.interface import wire
from kinhash_server.interface.actors import Actor, Role, UnidentifiedError
from kinhash_server.interface.app import Interface
from kinhash_server.interface.calls import Calls
from kinhash_server.storage.files import written_whole

_KEEP_ALIVE_SECONDS = 10**9  # closing an idle connection could cross with a call that is on its way


@asynccontextmanager
async def listening(control_file: Path, calls: Calls) -> AsyncIterator[None]:
    interface = Interface(calls, _holder_of_the_home)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(asyncio.CancelledError):  # at a stop; uvicorn would log it as a fault
            await interface(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with written_whole(control_file) as draft:
            draft.write_text(f"{listener.getsockname()[1]}\n{''.join(new_self_signed())}")
        config = uvicorn.Config(
            app,
            http="httptools",
            ws="none",
            lifespan="off",
            server_header=False,
            date_header=False,
            proxy_headers=False,
            log_config=None,
            log_level="error",
            access_log=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            ssl_certfile=control_file,
            ssl_ca_certs=str(control_file),
            ssl_cert_reqs=ssl.CERT_REQUIRED,
        )
        config.load()
        assert config.ssl
        config.ssl.minimum_version = ssl.TLSVersion.TLSv1_3
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            while not server.started and not serving.done():  # noqa: ASYNC110  (uvicorn has no event)
                await asyncio.sleep(0)
            yield
        finally:
            control_file.unlink(missing_ok=True)  # noqa: ASYNC240
            await _stop(server, serving)


async def _holder_of_the_home(request: Request) -> Actor:
    """TLS has shown that they can read the home, keys and all, so their word for their name is taken."""
    if not (name := unquote(request.headers.get(wire.ACTOR_HEADER, ""))):
        raise UnidentifiedError(f"Give your name in the header {wire.ACTOR_HEADER}.")
    return Actor(name, Role.STEWARD)


async def _stop(server: uvicorn.Server, serving: "asyncio.Task[None]") -> None:
    """At once: uvicorn's own way takes a fifth of a second, and waits for calls that may last minutes."""
    for each in server.servers:
        each.close()
    state = server.server_state
    while state.connections:
        for connection in list(state.connections):
            connection.transport.abort()
        await asyncio.sleep(0)
    tasks = [serving, *state.tasks]
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
