"""What both sides' commands offer to whoever watches over them."""

from collections.abc import Callable
from typing import Annotated, Literal

import typer

from kinhash.cli.options import HomeOption
from kinhash.cli.printing import JsonOption, print_json, say
from kinhash.hosting.homes import Home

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
        from kinhash.hosting.health import check

        check(Home.of(side, home), timeout, ready=ready)
        state = "ready" if ready else "alive"
        print_json({"state": state}) if as_json else say(f"The {side} is {state}.")

    return health
