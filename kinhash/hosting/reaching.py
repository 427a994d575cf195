"""Reaches the side that runs in a home or, if none does, runs it for the length of one command."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from kinhash.hosting.client import Client
from kinhash.hosting.homes import Home, user_name
from kinhash_server.interface.actors import Actor, Role
from kinhash_server.interface.client import Caller


@contextmanager
def reach(home: Home, database_url: str | None = None) -> Iterator[Caller]:
    with ExitStack() as stack:
        client = stack.enter_context(closing(Client(home)))
        yield client if client.is_running() else _start(stack, home, database_url) or client


def _start(stack: ExitStack, home: Home, database_url: str | None) -> Caller | None:
    from kinhash.hosting.state.locking import RunningError

    try:
        if home.side == "node":
            from kinhash.hosting import node

            return _InProcess(stack.enter_context(node.for_one_command(home)))
        from kinhash.hosting import coordinator

        return _InProcess(stack.enter_context(coordinator.for_one_command(home, database_url)))
    except RunningError:
        return None  # it was just starting


class _InProcess:
    """It checks arguments, and gives results as plain data, just as a call over HTTP does."""

    def __init__(self, service: object) -> None:
        self._service = service

    def call(self, name: str, /, *, by: str | None = None, **arguments: Any) -> Any:
        from kinhash.hosting import background
        from kinhash_server.interface.app import encode
        from kinhash_server.interface.calls import Calls

        actor = Actor(by or user_name(), Role.STEWARD)
        return json.loads(encode(background.run(Calls(self._service)[name].perform(actor, arguments))))
