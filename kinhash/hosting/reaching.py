"""Reaches the side that runs in a home or, if none does, runs it for the length of one command."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from kinhash.hosting.client import Client
from kinhash.hosting.homes import Home
from kinhash_server.interface.client import Caller


@contextmanager
def reach(home: Home, database_url: str | None = None) -> Iterator[Caller]:
    with ExitStack() as stack:
        client = stack.enter_context(closing(Client(home)))
        yield client if client.is_running() else _start(stack, home, database_url) or client


def _start(stack: ExitStack, home: Home, database_url: str | None) -> Caller | None:
    from kinhash.hosting.locking import RunningError

    try:
        if home.side == "node":
            from kinhash.hosting import node

            return stack.enter_context(node.for_one_command(home))
        from kinhash.hosting import coordinator

        return stack.enter_context(coordinator.for_one_command(home, database_url))
    except RunningError:
        return None  # it was just starting
