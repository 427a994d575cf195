"""`kinhash similar | predict | fill | cluster`: an analyst's questions to their site's running node."""

from pathlib import Path
from typing import Annotated, Any

import typer

from kinhash.cli.options import HomeOption, StudyName
from kinhash.cli.printing import JsonOption, note, print_json, print_table, say, working
from kinhash.hosting.homes import Home
from kinhash_protocol.errors import StudyError

app = typer.Typer()

PatientId = Annotated[str | None, typer.Argument(metavar="[ID]", help="One of this site's records.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="COLUMN=VALUE", help="A newcomer's value, in place of an id."),
]
_COLUMNS_SHOWN = 60


@app.command()
def similar(
    study: StudyName,
    patient: PatientId = None,
    values: SetOption = None,
    k: Annotated[int, typer.Option("-k", help="How many, up to 50.")] = 10,
    everyone: Annotated[bool, typer.Option("--all", help="The whole Sim set (paper scheme).")] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the records, at any site, that are closest to one patient."""
    result = _ask(home, "similar", study=study, subject=_subject(patient, values), k=None if everyone else k)
    if as_json:
        return print_json(result)
    print_matches(result["matches"])
    return print_facts(result)


@app.command()
def predict(
    study: StudyName,
    patient: PatientId = None,
    values: SetOption = None,
    columns: Annotated[
        list[str] | None,
        typer.Option("--column", help="Predict this, with its own value set aside. Default: the gaps."),
    ] = None,
    method: Annotated[
        str | None,
        typer.Option(
            metavar="model|neighbours", help="Default: the model's value, with the neighbours' beside it."
        ),
    ] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Estimate one patient's missing values."""
    result = _ask(
        home, "predict", study=study, subject=_subject(patient, values), columns=columns, method=method
    )
    if as_json:
        return print_json(result)
    print_table(result["predictions"])
    return print_facts(result)


@app.command()
def fill(
    study: StudyName,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .csv, .tsv, .xlsx or .parquet file.")],
    flags: Annotated[bool, typer.Option("--flags", help="Add a NAME_filled column for each column.")] = False,
    columns: Annotated[list[str] | None, typer.Option("--column", help="Write only these columns.")] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write this site's table with its gaps filled. It asks nobody."""
    from kinhash.api.output import write_table
    from kinhash.api.site import connect

    _refuse_overwriting_source(home, study, output)
    with working("Filling"):
        table = connect(study, home).fill(columns, flags=flags)
        write_table(table, output)
    if as_json:
        return print_json({"output": output, "records": len(table), **table.attrs})
    say(f"Wrote {len(table):,} records to {output}, with {table.attrs['filled_cells']:,} gaps filled.")
    return print_facts(table.attrs)


@app.command()
def cluster(
    study: StudyName,
    k: Annotated[int, typer.Option("-k", help="How many clusters, up to 20.")] = 5,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write each own record's cluster here.")
    ] = None,
    profiles: Annotated[
        Path | None, typer.Option(help="Write each cluster's size and typical values here.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML report with plots here.")] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Cluster the joint population. Every site gets the same profiles."""
    import json

    from kinhash.api.output import write_table
    from kinhash.api.site import connect

    _refuse_overwriting_source(home, study, output, profiles, report)
    with working("Clustering"):
        clusters = connect(study, home).cluster(k, fit_by_k=bool(report))
        if output:
            write_table(clusters.members.to_frame(), output)
        if profiles:
            write_table(clusters.profiles, profiles)
        if report:
            from kinhash.reports.clusters import cluster_report

            report.write_text(cluster_report(clusters), encoding="utf-8")
    rows = json.loads(clusters.profiles.reset_index().to_json(orient="records"))
    if as_json:
        return print_json({"profiles": rows, **clusters.attrs})
    print_profiles(rows)
    return print_facts(clusters.attrs)


def print_matches(matches: list[dict[str, Any]]) -> None:
    rows = [match | {"similarity": f"{match['similarity']:.2f}"} for match in matches]
    print_table(rows, "" if rows else "No similar records.")


def print_profiles(rows: list[dict[str, Any]]) -> None:
    """A column for each cluster, since studies have more columns than a terminal has room for."""
    numbered, *names = rows[0] if rows else ("",)
    print_table(
        [
            {"": name} | {f"cluster {row[numbered]}": row[name] for row in rows}
            for name in names[:_COLUMNS_SHOWN]
        ]
    )
    if len(names) > _COLUMNS_SHOWN:
        say(f"... and {len(names) - _COLUMNS_SHOWN:,} more columns; --profiles writes them all.")


def print_facts(result: Any) -> None:
    for text in result["notes"]:
        note(f"Note: {text}")
    own, days = result["data_as_of"][:10], result["site_data_as_of"].values()
    ages = f"Data as of {own}" + (
        f" here, and {min(days)} at the oldest site" if min(days, default=own) < own else ""
    )
    note(f"{ages}; built {result['built_at'][:10]}.")


def _ask(home: Path | None, command: str, /, **arguments: Any) -> Any:
    from kinhash.hosting.client import Client

    return Client(Home.of("node", home)).call(command, **arguments)


def _subject(patient: str | None, values: list[str] | None) -> str | dict[str, str]:
    if (patient is None) == (not values):
        raise StudyError("Give either a record's id, or a newcomer's values with --set COLUMN=VALUE.")
    subject: dict[str, str] = {}
    for text in values or ():
        column, equals, value = text.partition("=")
        if not equals or column in subject:
            raise StudyError(f"--set takes each column once, as COLUMN=VALUE; {text!r} does not fit.")
        subject[column] = value
    return subject if patient is None else patient


def _refuse_overwriting_source(home: Path | None, study: str, *outputs: Path | None) -> None:
    """That would lose the export, and the next refresh would take estimates for observations."""
    from kinhash.hosting.client import Client

    sources = [build["source"] for build in Client(Home.of("node", home)).call("sources", study=study)]
    for output in filter(None, outputs):
        if any(
            source and "://" not in source and output.resolve() == Path(source).resolve()
            for source in sources
        ):
            raise StudyError(f"{output} is the study's own data. Write to another file.")
