"""`kinhash study`: draft a study from an export, and check an export against a study. Nothing is sent."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kinhash.cli.printing import JsonOption, print_json, print_table, say

if TYPE_CHECKING:
    from platform_node.records.report import Report

app = typer.Typer(help="Draft a study, and check an export against it. Sends nothing.", no_args_is_help=True)

Data = Annotated[
    str, typer.Argument(metavar="DATA", help="A file, a FHIR or OMOP folder, or a database URL.")
]
MapOption = Annotated[
    Path | None,
    typer.Option("--map", help="The site's mapping file. x.map.toml beside x.csv is found by itself."),
]
_COLUMNS_SHOWN = 200


@app.command()
def init(
    data: Annotated[
        str,
        typer.Argument(metavar="DATA", help="An export, a REDCap data dictionary or a FHIR Questionnaire."),
    ],
    id_column: Annotated[str | None, typer.Option("--id", help="The column that names a record.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path("study.toml"),
    name: Annotated[str | None, typer.Option(help="The study's name. By default, the export's.")] = None,
    sites: Annotated[list[str] | None, typer.Option("--site", help="A member site. Repeat for each.")] = None,
    items: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="ITEM VALUE", help="For rows of (id, item, value): the item and value columns."),
    ] = None,
    number_rows: Annotated[
        bool, typer.Option("--number-rows", help="Number the rows of an export that has no id column.")
    ] = False,
    mapping: MapOption = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Draft a study file. It holds no patient's data."""
    from kinhash_protocol.errors import KinhashError
    from platform_node.records.drafting.exports import draft_study
    from platform_node.records.spelling import listed

    try:
        if output.exists() and not (force and output.suffix == ".toml"):
            remedy = ", or replace it with --force" * (output.suffix == ".toml")
            raise KinhashError(f"{output} already exists. Name another file with -o{remedy}.")
        draft = draft_study(
            data, id_column, mapping, name=name, sites=sites or (), items=items, number_rows=number_rows
        )
        with output.open("w" if force else "x", encoding="utf-8") as file:
            file.write(draft.text())
    except OSError as error:
        raise KinhashError(f"{output} cannot be written: {error.strerror}.") from None
    variables = list(draft.study().variables)
    if as_json:
        decisions = [{"columns": columns, "decision": text} for text, columns in draft.decisions.items()]
        found = {
            "columns": variables,
            "left_out": draft.left_out,
            "decisions": decisions,
            "notes": draft.notes,
        }
        print_json({"file": output, **found})
        return
    say(f"Wrote {output} with the {'items' if draft.items else 'columns'} {listed(variables)}.")
    if draft.left_out:
        print_table([{"left out": column, "why": why} for column, why in draft.left_out.items()])
    for text in draft.notes:
        say(text)
    if draft.decisions:
        say("\nDecide these. Each is marked DECIDE in the file.")
    for number, (text, columns) in enumerate(draft.decisions.items(), 1):
        say(f"  {number}. {', '.join(columns)}: {text}")
    say("\nNext, read and edit it, then run `kinhash study check` on it and your export.")


@app.command()
def check(
    study: Annotated[Path, typer.Argument(help="The study file.")],
    data: Data,
    mapping: MapOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what would be read from an export, and every problem in it."""
    from kinhash.api.files import load_study
    from platform_node.records.reading import check_records
    from platform_node.records.spelling import counted

    definition = load_study(study)
    report = check_records(definition, data, mapping)
    if as_json:
        print_json(report.as_json() | {"notes": definition.notes})
    else:
        print_report(report)
        for text in definition.notes:
            say(f"Note: {text}")
    report.checked()
    if not as_json:
        warned = f", but read the {counted(len(report.warnings), 'warning')} above" if report.warnings else ""
        say(f"No problems{warned}.")


def print_report(report: "Report") -> None:
    """Coverage and warnings. Problems are left to `Report.checked`, which raises them."""
    from platform_node.records.spelling import counted

    mapped = f", read with {report.mapping}" if report.mapping else ""
    say(f"{report.source}: {counted(report.count, 'record')}{mapped}")
    rows = [
        {
            "column": c.column,
            "read from": c.source or "(absent)",
            "values": c.observed,
            "coverage": f"{c.share:.1%}",
        }
        for c in report.coverage[:_COLUMNS_SHOWN]
    ]
    if rows:
        print_table(rows)
    if len(report.coverage) > len(rows):
        say(f"... and {len(report.coverage) - len(rows):,} more; --json lists them all.")
    for warning in report.warnings:
        say(f"Warning: {warning}")
