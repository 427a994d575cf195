"""One event loop, on a thread of its own, for all that runs in this process.

That lets plain scripts and notebooks, which have a loop already, host nodes. gRPC's asyncio layer
misbehaves with several loops, so this one lives as long as the process.
"""

import asyncio
import sys
import threading
import weakref
from collections.abc import Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import cache
from typing import Any, TypeVar

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop  # a fifth off each query

_Result = TypeVar("_Result")
_starting = threading.Lock()


def run(coroutine: Coroutine[Any, Any, _Result]) -> _Result:
    with _starting:
        loop = _loop()
    future = asyncio.run_coroutine_threadsafe(coroutine, loop)
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C


@contextmanager
def entered(manager: AbstractAsyncContextManager[_Result]) -> Iterator[_Result]:
    value = run(manager.__aenter__())
    try:
        yield value
    finally:
        run(manager.__aexit__(None, None, None))


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="kinhash", daemon=True)
    thread.start()
    # At exit the newest finalizer runs first, so a federation that was left open still has the loop.
    weakref.finalize(thread, _stop, loop, thread)
    return loop


def _stop(loop: asyncio.AbstractEventLoop, thread: threading.Thread) -> None:
    """A timer that fired while the interpreter shuts down could crash it."""
    _loop.cache_clear()
    loop.call_soon_threadsafe(loop.stop)
    thread.join(5)
