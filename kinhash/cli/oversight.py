"""`kinhash node review`, and `audit` for a node or a coordinator."""

import json
import os
import shlex
import shutil
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from kinhash.cli.coordinator import database_url
from kinhash.cli.node import DATA_HELP, reach_node
from kinhash.cli.options import HomeOption, StudyName
from kinhash.cli.printing import JsonOption, note, print_json, print_table, say, working
from kinhash.cli.study import MapOption, print_report
from kinhash.hosting.homes import Home
from kinhash_protocol.errors import StudyError

if TYPE_CHECKING:
    from kinhash_protocol.audit_chain import Entry
    from kinhash_server.interface.client import Caller

node_app = typer.Typer()
coordinator_app = typer.Typer()


@node_app.command()
def review(
    study: StudyName,
    data: Annotated[str | None, typer.Option(envvar="KINHASH_DATA_SOURCE", help=DATA_HELP)] = None,
    mapping: MapOption = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write an HTML page, which holds no patient's data.")
    ] = None,
    queries: Annotated[
        bool | None,
        typer.Option(
            "--queries/--no-queries",
            help="As if this site answered or declined routed queries. Default: as now.",
        ),
    ] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what approving a study would mean: who gets what, and what risk remains. Sends nothing."""
    from kinhash.api.exports import Export, study_of
    from kinhash.reports.pages import check_page_path, write_page
    from kinhash.reports.review import review_page, review_text
    from platform_node.wording.review import describe

    if mapping and not data:
        raise StudyError("--map says how to read an export, so name the export with --data.")
    if output:
        check_page_path(output)
    with reach_node(home) as node:
        facts = node.call("review", study=study, answers_queries=queries)
    report = None
    if data:
        with working("Reading the data"):
            report = Export.read(study_of(facts), data, mapping).report
    command = _approve_command(
        study, facts["fingerprint"], data, mapping, home, answers=facts["answers_queries"]
    )
    found = describe(facts, report, command)
    if output:
        write_page(review_page(found), output)
    if as_json:
        print_json(found | {"data": report and report.as_json()})
    else:
        say(review_text(found, min(shutil.get_terminal_size().columns, 110)))
        if report:
            say("\nTHIS SITE'S EXPORT (this part can quote patients' data)")
            print_report(report)
    if output:
        note(f"Wrote {output}.")
    if report:
        report.checked()


def _approve_command(
    study: str, fingerprint: str, data: str | None, mapping: Path | None, home: Path | None, *, answers: bool
) -> str:
    # A database URL can hold a password, and the command goes on a page that is passed around.
    source = str(Path(data).absolute()) if data and "://" not in data else "DATABASE_URL" if data else "DATA"
    words = ["kinhash", "node", "approve", study, "--fingerprint", fingerprint, "--data", source]
    if mapping:
        words += ["--map", str(mapping.absolute())]
    words.append("--queries" if answers else "--no-queries")  # so it does just what the review describes
    if home:
        words += ["--home", str(Home.of("node", home).path)]
    return shlex.join(words) if os.name == "posix" else " ".join(f'"{w}"' if " " in w else w for w in words)


def _reach_coordinator(home: Path | None) -> "AbstractContextManager[Caller]":
    from kinhash.hosting.reaching import reach

    return reach(Home.of("coordinator", home), database_url())


def _add_audit(
    app: typer.Typer,
    side: Literal["node", "coordinator"],
    reach: Callable[[Path | None], "AbstractContextManager[Caller]"],
) -> None:
    @app.command()
    def audit(
        study: Annotated[str | None, typer.Option(help="Only this study's entries.")] = None,
        action: Annotated[str | None, typer.Option(help="Only this action, such as approve.")] = None,
        actor: Annotated[str | None, typer.Option(help="Only what this person or site did.")] = None,
        since: Annotated[str | None, typer.Option(help="From this date or time (UTC).")] = None,
        until: Annotated[str | None, typer.Option(help="Up to and including this date or time.")] = None,
        last: Annotated[int | None, typer.Option(min=1, max=10**6, help="Only the newest so many.")] = None,
        output: Annotated[
            Path | None, typer.Option("--output", "-o", help="Export to a .csv, .tsv, .xlsx or .jsonl file.")
        ] = None,
        verify: Annotated[
            bool, typer.Option("--verify", help="Check the whole chain, and print its head to note down.")
        ] = False,
        noted: Annotated[
            str | None,
            typer.Option(metavar="DIGEST", help="Verify, and check that this head is still there."),
        ] = None,
        file: Annotated[
            Path | None, typer.Option(help="Read this .jsonl export in place of the log.")
        ] = None,
        home: HomeOption = None,
        as_json: JsonOption = False,
    ) -> None:
        """Show, export or verify the audit log."""
        from kinhash.reports import audit as logs

        wanted = logs.Filter(study, action, actor, logs.moment(since), logs.moment(until, end=True))
        verify, partial = verify or noted is not None, bool(wanted or last)
        if verify and partial and not output:
            raise StudyError("--verify checks the whole log, so it takes no filter.")
        if output:
            logs.check_export_path(output)
        with ExitStack() as stack:
            log: logs.ExportedLog | logs.StoredLog
            if file:
                log, memory = logs.ExportedLog(file), None
            else:
                caller = stack.enter_context(reach(home))
                log, memory = logs.StoredLog(caller), Home.of(side, home).path / f"{side}.verified"
            if output:
                _refuse_overwriting(output, [file] if file else _sources(caller) if side == "node" else [])
            outcome: dict[str, object] = {}
            lines = []
            if verify:
                head = logs.verify(log, noted, memory)
                outcome |= {"verified": True, "entries": head.number, "head": head.digest, "at": head.at}
                lines += _verified(head, noted)
            entries: Iterable[Entry] = wanted.apply(log.entries(None if wanted else last))
            if last and (output or not verify):
                entries = deque(entries, last)
            if output:
                written = logs.export(entries, output)
                outcome |= {"output": output, "exported": written}
                lines.append(f"Wrote {written:,} entries to {output}.")
                if partial and output.suffix.lower() == ".jsonl":
                    note("Note: a filtered export has gaps in its chain, so it cannot be verified.")
            if outcome:
                print_json(outcome) if as_json else say("\n".join(lines))
            elif as_json:
                _print_entries_as_json(logs.pages(entries))
            elif not _print_entries(logs.pages(entries)):
                say(f"No entries match. {logs.advice(log, wanted)}".strip())


def _sources(node: "Caller") -> list[Path]:
    sources = [build["source"] for build in node.call("sources")]
    return [Path(source) for source in sources if source and "://" not in source]


def _refuse_overwriting(output: Path, read: list[Path]) -> None:
    if output.exists() and any(path.exists() and output.samefile(path) for path in read):
        raise StudyError(f"{output} is a file that Kinhash reads. Write to another file.")


def _verified(head: "Entry", noted: str | None) -> list[str]:
    held = " It still holds the noted digest." * bool(noted)
    return [
        f"The chain is whole: {head.number:,} entries, the last at {head.at}.{held}",
        f"Head: {head.digest}",
        "Whoever controls this machine could rewrite it all: note the head elsewhere, for --noted.",
    ]


def _print_entries(pages: Iterable[list["Entry"]]) -> bool:
    page = None
    for page in pages:
        print_table([dict(zip(entry._fields[:-1], entry, strict=False)) for entry in page])
    return bool(page)


def _print_entries_as_json(pages: Iterable[list["Entry"]]) -> None:
    print("[", end="")
    for number, page in enumerate(pages):
        print("," * bool(number) + ",".join(f"\n  {json.dumps(entry._asdict())}" for entry in page), end="")
    print("\n]", flush=True)


_add_audit(node_app, "node", reach_node)
_add_audit(coordinator_app, "coordinator", _reach_coordinator)
