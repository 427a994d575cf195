"""Asks a running side whether it is well. It starts nothing, and loads quickly."""

import threading
from concurrent.futures import Future

from kinhash.hosting.client import Client
from kinhash.hosting.homes import Home
from kinhash_protocol.errors import UnavailableError


def check(home: Home, seconds: float, *, ready: bool) -> None:
    """Raises unless the side replies in time and, with `ready`, can also do its work."""
    reply: Future[list[str]] = Future()

    def ask() -> None:
        try:
            reply.set_result(Client(home).call("problems" if ready else "ping"))
        except Exception as error:
            reply.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()  # a frozen side would hold it for ever
    try:
        problems = reply.result(seconds)
    except TimeoutError:
        raise UnavailableError(
            f"The {home.side} in {home.path} did not reply within {seconds:g} s. If that lasts, restart it."
        ) from None
    if problems:
        raise UnavailableError(f"The {home.side} is alive, but not ready. {' '.join(problems)}")
