"""The running side's end of `kinhash.control`."""

import asyncio
import inspect
import logging
import sqlite3
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from sqlalchemy.exc import DBAPIError

from kinhash import control
from kinhash.hosting import background
from kinhash.hosting.homes import Home
from kinhash_protocol.errors import KinhashError, RefusedError, UnavailableError, describe_fault
from kinhash_server.certificates import new_self_signed

log = logging.getLogger(__name__)
Commands = Mapping[str, Callable[..., Any]]


async def perform(commands: Commands, command: str, arguments: Mapping[str, Any]) -> Any:
    if command not in commands:
        raise RefusedError(
            f"The running process does not know the command {command!r}. Restart it after an upgrade."
        )
    try:
        result = commands[command](**arguments)
        return await result if inspect.isawaitable(result) else result
    except KinhashError:
        raise
    except (OSError, DBAPIError, sqlite3.OperationalError) as error:
        cause = error.strerror if isinstance(error, OSError) else getattr(error, "orig", error)
        raise UnavailableError(f"The change could not be stored, and nothing was changed: {cause}.") from None
    except Exception as error:
        log.error("%s", describe_fault(error))
        raise KinhashError(f"Internal error ({type(error).__name__}); the log has its place.") from error


class Direct:
    """A `control.Caller` for a side that runs in this process for one command."""

    def __init__(self, commands: Commands) -> None:
        self._commands = commands

    def call(self, command: str, /, **arguments: Any) -> Any:
        return background.run(perform(self._commands, command, arguments))


@asynccontextmanager
async def listening(home: Home, commands: Commands) -> AsyncIterator[None]:
    conversations: set[asyncio.Task[Any]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(_converse(commands, reader, writer))
        conversations.add(task)
        task.add_done_callback(conversations.discard)

    identity = "".join(new_self_signed())
    draft = home.control.with_suffix(".draft")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    draft.write_text(identity)
    tls = control.tls_context(draft, server=True)
    server = await asyncio.start_server(
        accept, "127.0.0.1", 0, ssl=tls, limit=control.CHUNK_BYTES, backlog=512
    )
    try:
        draft.write_text(f"{server.sockets[0].getsockname()[1]}\n{identity}")
        draft.replace(home.control)
        yield
    finally:
        home.control.unlink(missing_ok=True)
        server.close()
        for task in conversations:
            task.cancel()
        await asyncio.gather(*conversations, return_exceptions=True)


async def _converse(commands: Commands, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        with suppress(asyncio.IncompleteReadError, OSError):
            while (length := control.LENGTH.unpack(await reader.readexactly(4))[0]) <= control.JSON_BYTES:
                await _reply(commands, length, reader, writer)
    finally:
        writer.transport.abort()


async def _reply(
    commands: Commands, length: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    request, buffers = control.decode(await reader.readexactly(length))
    for buffer in buffers:
        buffer[:] = await reader.readexactly(len(buffer))
    try:
        result = await perform(commands, request.pop("command"), request)
        reply = {"result": result}
        if isinstance(result, dict) and "arrays" in result:
            reply["arrays"] = result.pop("arrays")
    except KinhashError as error:
        reply = {"error": type(error).__name__, "message": str(error)}
    for chunk in control.encode(reply):
        writer.write(chunk)
        await writer.drain()
