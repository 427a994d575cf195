"""Holds the current State, and changes it one transaction at a time."""

import asyncio
import secrets
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from coordinator.storage.state import State
from coordinator.storage.store import Change, Store
from kinhash_protocol.errors import KinhashError
from kinhash_protocol.exchange import Signal

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Registry:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.state = store.load(State())
        self.version = 1 + secrets.randbits(62)  # a node that knew the state before a restart must not match
        self.changed = Signal()
        self._lock = asyncio.Lock()
        self._in_doubt = False  # whether the database may be ahead of `state`

    async def apply(
        self,
        rule: Callable[Concatenate[State, Change, _Arguments], _Result],
        *arguments: _Arguments.args,
        **options: _Arguments.kwargs,
    ) -> _Result:
        """Run a rule against the current state. Queries go on meanwhile, and see all of it or none."""

        def commit() -> tuple[_Result, State]:
            with self.store.change() as change:
                result = rule(self.state, change, *arguments, **options)
            return result, self.store.load(self.state)

        async def in_turn() -> _Result:
            async with self._lock:
                if self._in_doubt:
                    self._publish(await asyncio.to_thread(self.store.load, self.state))
                try:
                    result, state = await asyncio.to_thread(commit)
                except Exception as error:
                    # A database can fail after it has stored a change, or before it says so.
                    self._in_doubt = not isinstance(error, KinhashError)
                    raise
                self._publish(state)
                return result

        # A caller whose stream is cut must not leave the database ahead of memory.
        task = asyncio.create_task(in_turn())
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(task)

    async def settle(self) -> None:
        """Wait for the changes that are under way."""
        async with self._lock:
            pass

    def _publish(self, state: State) -> None:
        self.state, self._in_doubt = state, False
        self.version += 1
        self.changed.fire()
