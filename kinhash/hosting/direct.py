"""Makes the calls of a side that runs in this process for the length of one command."""

import json
from typing import Any

from kinhash.hosting import background
from kinhash.hosting.homes import user_name
from kinhash_server.interface.actors import Actor, Role
from kinhash_server.interface.app import encode
from kinhash_server.interface.calls import Calls


class Direct:
    """It checks arguments, and gives results as plain data, just as a call over HTTP does."""

    def __init__(self, *services: object) -> None:
        self._calls = Calls(*services)

    def call(self, name: str, /, *, by: str | None = None, **arguments: Any) -> Any:
        actor = Actor(by or user_name(), Role.STEWARD)
        return json.loads(encode(background.run(self._calls[name].perform(actor, arguments))))
