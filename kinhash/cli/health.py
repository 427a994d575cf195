"""What both sides' commands offer to whoever watches over them."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Annotated, Literal

import typer

from kinhash.cli.options import HomeOption
from kinhash.cli.printing import JsonOption, print_json, say
from kinhash.hosting.homes import Home
from kinhash_protocol.errors import UnavailableError

MonitorOption = Annotated[
    str | None,
    typer.Option(
        envvar="KINHASH_MONITOR",
        metavar="HOST:PORT",
        help="Serve /healthz, /readyz and /metrics here, over plain HTTP. Default: off.",
    ),
]


def health_command(side: Literal["node", "coordinator"]) -> Callable[..., None]:
    def health(
        ready: Annotated[bool, typer.Option("--ready", help="Also fail if it cannot do its work.")] = False,
        timeout: Annotated[
            float, typer.Option(min=0.01, max=600, metavar="SECONDS", help="How long to wait.")
        ] = 5,
        home: HomeOption = None,
        as_json: JsonOption = False,
    ) -> None:
        """Exit with 0 if the running process replies, and with 1 if not."""
        _check(Home.of(side, home), timeout, ready=ready)
        state = "ready" if ready else "alive"
        print_json({"state": state}) if as_json else say(f"The {side} is {state}.")

    return health


def _check(home: Home, seconds: float, *, ready: bool) -> None:
    """Raises unless the side replies in time and, with `ready`, can also do its work."""
    from kinhash.hosting.client import Client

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
