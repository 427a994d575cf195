"""`kinhash similar | predict | cohort`: questions about patients, to the site's running node."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kinhash.cli.asking import PatientId, SetOption, ask, print_facts, refuse_overwriting_source, subject_of
from kinhash.cli.options import ByOption, HomeOption, StudyName
from kinhash.cli.printing import JsonOption, note, print_json, print_table, say, working
from kinhash.cli.referrals import offer_referral
from kinhash_protocol.errors import StudyError

if TYPE_CHECKING:
    import pandas as pd

    from kinhash.api.site import Records, Site

app = typer.Typer()

RecordsOption = Annotated[
    Path | None,
    typer.Option(
        "--records", metavar="FILE", help="Many patients: a table of newcomers, or of this site's ids alone."
    ),
]
OutputOption = Annotated[
    Path | None, typer.Option("--output", "-o", help="For --records: a .csv, .tsv, .xlsx or .parquet file.")
]


@app.command()
def similar(
    study: StudyName,
    patient: PatientId = None,
    values: SetOption = None,
    k: Annotated[int, typer.Option("-k", help="How many, up to 50.")] = 10,
    everyone: Annotated[bool, typer.Option("--all", help="The whole Sim set (paper scheme).")] = False,
    refer: Annotated[bool, typer.Option("--refer", help="Then offer to refer to the sites found.")] = False,
    records: RecordsOption = None,
    output: OutputOption = None,
    by: ByOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the records, at any site, that are closest to a patient."""
    if refer and (records or as_json):
        raise StudyError("--refer asks you about one patient, so it takes neither --records nor --json.")
    if _is_batch(patient, values, records, output) and records and output:
        return _batch(
            study, home, by, records, output, lambda site, many: site.similar(many, k, all=everyone), as_json
        )
    subject = subject_of(patient, values)
    result = ask(home, "similar", study=study, subject=subject, k=None if everyone else k, by=by)
    if as_json:
        return print_json(result)
    print_matches(result["matches"])
    print_facts(result)
    found = list(dict.fromkeys(match["site"] for match in result["matches"]))
    if refer:
        offer_referral(home, study, subject, found, by)
    elif any(match["estimated"] for match in result["matches"]):
        note("To ask the sites found about this patient, add --refer.")
    return None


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
    records: RecordsOption = None,
    output: OutputOption = None,
    by: ByOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Estimate a patient's missing values."""
    if _is_batch(patient, values, records, output) and records and output:
        asked: dict[str, Any] = {"columns": columns, "method": method}
        return _batch(
            study, home, by, records, output, lambda site, many: site.predict(many, **asked), as_json
        )
    result = ask(
        home,
        "predict",
        study=study,
        subject=subject_of(patient, values),
        columns=columns,
        method=method,
        by=by,
    )
    if as_json:
        return print_json(result)
    print_table(result["predictions"])
    return print_facts(result)


@app.command()
def cohort(
    study: StudyName,
    patient: PatientId = None,
    values: SetOption = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a page to print (.html).")
    ] = None,
    by: ByOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show how many patients like this one each site has, what they are like, and what happened to them."""
    if report:
        from kinhash.reports.cohort import cohort_report
        from kinhash.reports.pages import check_page_path, write_page

        check_page_path(report)
    result = ask(home, "cohort", study=study, subject=subject_of(patient, values), by=by)
    if report:
        write_page(cohort_report(result), report)
    if as_json:
        return print_json({name: value for name, value in result.items() if name != "definition"})
    print_cohort(result)
    return print_facts(result)


def print_matches(matches: list[dict[str, Any]]) -> None:
    """The reference comes last, since one from a private search is longer than a line."""
    rows = [
        {"site": match["site"], "similarity": f"{match['similarity']:.2f}"}
        | {name: match[name] for name in ("estimated", "contact", "reference")}
        for match in matches
    ]
    print_table(rows, "" if rows else "No similar records.")


def print_cohort(result: dict[str, Any]) -> None:
    print_table(result["sites"], f"About {result['people']:,} patients are like this one.")
    shown = ("column", "patient", "level", "cohort", "population")
    print_table([{name: row[name] for name in shown} for row in result["profile"]], "\nWhat they are like")
    if result["outcomes"]:
        print_table(result["outcomes"], "\nWhat happened to them, with 90% intervals")
    if result["survival"]:
        print_table(result["survival"], "\nThe share still without the event")


def _is_batch(
    patient: str | None, values: list[str] | None, records: Path | None, output: Path | None
) -> bool:
    if bool(records) != bool(output) or (records and (patient is not None or values)):
        raise StudyError("For many patients, give --records FILE and -o FILE, with no id or --set.")
    return bool(records)


def _batch(
    study: str,
    home: Path | None,
    by: str | None,
    records: Path,
    output: Path,
    query: "Callable[[Site, Records], pd.DataFrame]",
    as_json: bool,
) -> None:
    from kinhash.api.exports import study_of
    from kinhash.api.output import check_output_path, write_table
    from kinhash.api.site import connect
    from platform_node.records.newcomers import read_newcomers

    check_output_path(output)
    refuse_overwriting_source(home, study, output)
    if output.resolve() == records.resolve():
        raise StudyError(f"{output} holds the patients. Write to another file.")
    with working("Asking"):
        patients = read_newcomers(study_of(ask(home, "studies", study=study)[0]), records)
        if patients.unused:
            note(f"Note: The study has no column {', '.join(patients.unused[:30])}, so that is not used.")
        table = query(connect(study, home, by=by), patients.ids if patients.only_ids else patients)
        write_table(table, output)
    if as_json:
        return print_json(
            {"output": output, "patients": len(patients.ids), "rows": len(table), **table.attrs}
        )
    say(f"Wrote {len(table):,} rows for {len(patients.ids):,} patients to {output}.")
    return print_facts(table.attrs)
