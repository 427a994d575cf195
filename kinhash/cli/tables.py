"""`kinhash fill | cluster`: an analyst's questions about the site's whole table."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kinhash.cli.asking import ask, print_facts, refuse_overwriting_source
from kinhash.cli.options import HomeOption, StudyName
from kinhash.cli.printing import JsonOption, print_json, print_table, say, working
from kinhash_protocol.errors import StudyError

if TYPE_CHECKING:
    from kinhash.api.frames import Clusters

app = typer.Typer()
_COLUMNS_SHOWN = 60


@app.command()
def fill(
    study: StudyName,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .csv, .tsv, .xlsx or .parquet file.")],
    flags: Annotated[bool, typer.Option("--flags", help="Add a NAME_filled column for each column.")] = False,
    columns: Annotated[list[str] | None, typer.Option("--column", help="Write only these columns.")] = None,
    outcomes: Annotated[bool, typer.Option("--outcomes", help="Give outcomes best guesses too.")] = False,
    draws: Annotated[
        int | None,
        typer.Option(help="Write this many multiple imputations, as R's mice::as.mids reads them."),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Makes the draws repeatable.")] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write this site's table with best guesses in its gaps, or draws for an analysis. It asks nobody."""
    from kinhash.api import frames
    from kinhash.api.output import check_output_path, write_table

    if seed is not None and draws is None:
        raise StudyError("--seed is for --draws. Best guesses are always the same.")
    check_output_path(output)
    refuse_overwriting_source(home, study, output)
    with working("Filling"):
        if draws is None:
            result = ask(home, "fill", study=study, columns=columns, outcomes=outcomes)
            table = frames.filled(result, rounded=True, flags=flags)
        else:
            result = ask(home, "draw", study=study, columns=columns, draws=draws, seed=seed)
            table = frames.long_form(result, flags=flags)
        write_table(table, output, for_r=draws is not None)
    records = len(result["arrays"]["ids"])
    if as_json:
        return print_json({"output": output, "records": records, **table.attrs})
    times = f" in each of {draws} draws" if draws else ""
    say(f"Wrote {records:,} records to {output}, with {table.attrs['filled_cells']:,} gaps filled{times}.")
    return print_facts(table.attrs)


@app.command()
def cluster(
    study: StudyName,
    k: Annotated[int, typer.Option("-k", help="How many clusters, up to 20.")] = 5,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write each own record's cluster here.")
    ] = None,
    profiles: Annotated[
        Path | None, typer.Option(help="Write each cluster's size, typical values and shares here.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write a report with plots to this .html file.")] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Cluster the joint population. Every site gets the same profiles."""
    import json

    from kinhash.api.output import check_output_path, write_table
    from kinhash.api.site import connect
    from kinhash.reports.clusters import cluster_report
    from kinhash.reports.pages import check_page_path, write_page

    refuse_overwriting_source(home, study, output, profiles, report)
    for table in filter(None, [output, profiles]):
        check_output_path(table)
    if output and profiles and output.resolve() == profiles.resolve():
        raise StudyError(f"--output and --profiles both name {output}. Give each a file of its own.")
    if report:
        check_page_path(report)
    with working("Clustering"):
        clusters = connect(study, home).cluster(k, fit_by_k=bool(report))
        if output:
            write_table(clusters.members.to_frame(), output)
        if profiles:
            write_table(clusters.table, profiles)
        if report:
            write_page(cluster_report(clusters), report)
    if as_json:
        rows = json.loads(clusters.table.reset_index().to_json(orient="records"))
        return print_json({"profiles": rows, **clusters.attrs})
    print_profiles(clusters)
    return print_facts(clusters.attrs)


def print_profiles(clusters: "Clusters") -> None:
    """A column for each cluster, since studies have more columns than a terminal has room for."""
    from kinhash.reports.traits import Traits

    if not len(clusters.profiles):
        return
    traits, names = Traits(clusters), list(clusters.study.variables)
    lines = [("size", [f"{size:,.0f}" for size in traits.sizes])]
    lines += [(name, traits.typical(at)) for at, name in enumerate(names[:_COLUMNS_SHOWN])]
    print_table(
        [{"": name} | {f"cluster {at}": text for at, text in enumerate(texts, 1)} for name, texts in lines]
    )
    if len(names) > _COLUMNS_SHOWN:
        say(f"... and {len(names) - _COLUMNS_SHOWN:,} more columns; --profiles writes them all.")
