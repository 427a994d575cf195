"""The command line. Commands import what they need when they run, so that it starts quickly."""

import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from kinhash.cli import (
    coordinator,
    evaluation,
    node,
    oversight,
    queries,
    referrals,
    research,
    study,
    tables,
    upkeep,
    users,
)
from kinhash.cli.printing import note, say
from kinhash_protocol.errors import KinhashError, KinhashWarning

app = typer.Typer(
    help="Find similar patients, predict missing values and cluster across hospitals, with no pooling.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they would print patients' values
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(research.app)
app.add_typer(evaluation.app)
app.add_typer(queries.app)
app.add_typer(referrals.app)
app.add_typer(tables.app)
app.add_typer(study.app, name="study")
node.app.add_typer(referrals.node_app)
node.app.add_typer(oversight.node_app)
node.app.add_typer(upkeep.node_app)
node.app.add_typer(users.node_app)
node.app.add_typer(users.app, name="user")
coordinator.app.add_typer(oversight.coordinator_app)
coordinator.app.add_typer(upkeep.coordinator_app)
app.add_typer(node.app, name="node")
app.add_typer(coordinator.app, name="coordinator")


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"kinhash {version('kinhash')}")
        raise typer.Exit


@app.callback()
def _before(
    home: Annotated[
        Path | None, typer.Option(help="The folder that holds the state. Commands take it too.")
    ] = None,
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    if home:
        os.environ["KINHASH_HOME"] = str(home)


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # our own messages say what went wrong
    warnings.simplefilter("ignore", KinhashWarning)  # commands print them as notes
    try:
        app(prog_name="kinhash")
    except KinhashError as error:
        note(f"Error: {error}")
        sys.exit(1)
    except OSError as error:
        note(f"Error: {error.strerror or error}" + (f": {error.filename}" if error.filename else ""))
        sys.exit(1)
