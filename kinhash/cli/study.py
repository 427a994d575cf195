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
def check(
    study: Annotated[Path, typer.Argument(help="The study file.")],
    data: Data,
    mapping: MapOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what would be read from an export, and every problem in it."""
    from kinhash.files import load_study
    from platform_node.records.reading import check_records

    report = check_records(load_study(study), data, mapping)
    if as_json:
        print_json(report.as_json())
    else:
        print_report(report)
    report.checked()
    if not as_json:
        say("No problems.")


def print_report(report: "Report") -> None:
    """Coverage and warnings. Problems are left to `Report.checked`, which raises them."""
    mapped = f", read with {report.mapping}" if report.mapping else ""
    say(f"{report.source}: {report.count:,} records{mapped}")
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
