"""Only one process at a time works in a home."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from kinhash.hosting.client import Client
from kinhash.hosting.homes import Home
from kinhash_protocol.errors import NotFoundError, RefusedError, UnavailableError

_PATIENCE_SECONDS = 120  # a single command may hold the home while it reads a large export
_SET_UP = {"node": "kinhash node join INVITE", "coordinator": "kinhash coordinator init"}


class RunningError(RefusedError):
    """The home's own process holds it."""


@contextmanager
def locked(home: Home, *, create: bool = False) -> Iterator[None]:
    if create:
        home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    elif not home.database.exists():
        raise NotFoundError(
            f"There is no {home.side} in {home.path}. Run `{_SET_UP[home.side]}`, or check --home."
        )
    lock = FileLock(home.lock, mode=0o600, thread_local=False)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.1)
        except Timeout:
            if Client(home).is_running():
                raise RunningError(
                    f"A {home.side} is already running in {home.path}. Stop it first."
                ) from None
            if time.monotonic() > deadline:
                raise UnavailableError(f"Another kinhash command is busy in {home.path}.") from None
    try:
        yield
    finally:
        lock.release()
