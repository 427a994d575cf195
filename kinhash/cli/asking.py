"""What the commands that ask a running node have in common."""

from pathlib import Path
from typing import Annotated, Any

import typer

from kinhash.cli.printing import note
from kinhash.hosting.homes import Home
from kinhash_protocol.errors import StudyError

PatientId = Annotated[str | None, typer.Argument(metavar="[ID]", help="One of this site's records.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="COLUMN=VALUE", help="A newcomer's value, in place of an id."),
]


def print_facts(result: Any) -> None:
    for text in result["notes"]:
        note(f"Note: {text}")
    own, days = result["data_as_of"][:10], result["site_data_as_of"].values()
    ages = f"Data as of {own}" + (
        f" here, and {min(days)} at the oldest site" if min(days, default=own) < own else ""
    )
    note(f"{ages}; built {result['built_at'][:10]}.")


def ask(home: Path | None, command: str, /, **arguments: Any) -> Any:
    from kinhash.hosting.client import Client

    return Client(Home.of("node", home)).call(command, **arguments)


def subject_of(patient: str | None, values: list[str] | None) -> str | dict[str, str]:
    if (patient is None) == (not values):
        raise StudyError("Give either a record's id, or a newcomer's values with --set COLUMN=VALUE.")
    subject: dict[str, str] = {}
    for text in values or ():
        column, equals, value = text.partition("=")
        if not equals or column in subject:
            raise StudyError(f"--set takes each column once, as COLUMN=VALUE; {text!r} does not fit.")
        subject[column] = value
    return subject if patient is None else patient


def refuse_overwriting_source(home: Path | None, study: str, *outputs: Path | None) -> None:
    """That would lose the export, and the next refresh would take estimates for observations."""
    sources = [build["source"] for build in ask(home, "sources", study=study)]
    for output in filter(None, outputs):
        if any(
            source and "://" not in source and output.resolve() == Path(source).resolve()
            for source in sources
        ):
            raise StudyError(f"{output} is the study's own data. Write to another file.")
