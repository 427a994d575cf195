"""`kinhash node`: the commands of a site's steward and IT staff."""

import logging
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kinhash.cli import lifetime
from kinhash.cli.health import MonitorOption, health_command
from kinhash.cli.options import AttachedOption, ByOption, HomeOption, StudyName, tls_files
from kinhash.cli.printing import JsonOption, note, print_json, print_table, say, working
from kinhash.cli.study import MapOption, print_report
from kinhash.hosting.homes import Home, user_name

if TYPE_CHECKING:
    from kinhash_server.interface.client import Caller

log = logging.getLogger(__name__)
app = typer.Typer(help="Run a site's node: join, approve studies, and see what it did.", no_args_is_help=True)
app.command()(health_command("node"))

DATA_HELP = "The site's export: a file, a FHIR or OMOP folder, or a database URL."
ContactOption = Annotated[
    str | None, typer.Option(envvar="KINHASH_CONTACT", help="Whom other sites should ask about a match.")
]
ProxyOption = Annotated[
    str | None, typer.Option(envvar="KINHASH_PROXY", help="A CONNECT proxy's URL. Default: HTTPS_PROXY.")
]


def reach_node(home: Path | None) -> "AbstractContextManager[Caller]":
    from kinhash.hosting.reaching import reach

    return reach(Home.of("node", home))


@app.command()
def join(
    invite: Annotated[str, typer.Argument(help="The invite, or a file that holds it.")],
    contact: ContactOption = None,
    proxy: ProxyOption = None,
    by: ByOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make this node's keys, and enrol it with the coordinator."""
    from kinhash.hosting import node
    from kinhash.hosting.invites import invite_text

    joined = node.join(Home.of("node", home), invite_text(invite), by or user_name(), contact or "", proxy)
    if as_json:
        return print_json(joined)
    return say(f"Joined {joined['coordinator']} as site {joined['site']}. Next: `kinhash node serve`.")


@app.command()
def serve(
    invite_file: Annotated[
        Path | None,
        typer.Option(envvar="KINHASH_INVITE_FILE", help="Join with this invite, if not yet joined."),
    ] = None,
    refresh_every: Annotated[
        float | None,
        typer.Option(
            envvar="KINHASH_REFRESH_EVERY",
            metavar="HOURS",
            min=0.0001,
            help="Refresh every study this often.",
        ),
    ] = None,
    coordinator: Annotated[
        str | None,
        typer.Option(envvar="KINHASH_COORDINATOR", help="The coordinator's host:port, if it has moved."),
    ] = None,
    ca_file: Annotated[
        Path | None,
        typer.Option(envvar="KINHASH_CA_FILE", help="Trust this CA (PEM) in place of the invite's."),
    ] = None,
    public_ca: Annotated[
        bool,
        typer.Option("--public-ca", envvar="KINHASH_PUBLIC_CA", help="Trust the public CAs in its place."),
    ] = False,
    contact: ContactOption = None,
    proxy: ProxyOption = None,
    pages: Annotated[
        str | None,
        typer.Option(
            envvar="KINHASH_PAGES",
            metavar="HOST:PORT",
            help="Where the pages and the HTTP interface listen. Default: 127.0.0.1:7445, or a free port.",
        ),
    ] = None,
    pages_cert: Annotated[
        Path | None,
        typer.Option(envvar="KINHASH_PAGES_CERT", help="Their certificate chain (PEM). Needed off loopback."),
    ] = None,
    pages_key: Annotated[Path | None, typer.Option(envvar="KINHASH_PAGES_KEY", help="Its key (PEM).")] = None,
    pages_url: Annotated[
        str | None,
        typer.Option(envvar="KINHASH_PAGES_URL", help="Their URL behind a proxy or a mapped port."),
    ] = None,
    data_folder: Annotated[
        Path | None,
        typer.Option(envvar="KINHASH_DATA_FOLDER", help="The only folder whose exports a page can read."),
    ] = None,
    monitor: MonitorOption = None,
    home: HomeOption = None,
    attached: AttachedOption = False,
) -> None:
    """Stay connected, build approved studies, and serve queries and pages, until stopped."""
    stop = lifetime.prepare(attached=attached)
    from kinhash.hosting import node
    from kinhash.hosting.client import Client
    from kinhash.hosting.upkeep.schedule import refresh_until, reread_after_upgrade
    from kinhash_protocol.addresses import split_address
    from kinhash_server.certificates import chosen_authorities
    from kinhash_server.web.host import WebOptions

    if coordinator:
        split_address(coordinator)
    trusted = chosen_authorities(ca_file, public=public_ca)
    settings = {"address": coordinator, "trusted_ca": trusted, "contact": contact, "proxy": proxy}
    place = Home.of("node", home)
    if invite_file and not node.has_joined(place):
        from kinhash.hosting.invites import first_invite

        node.join(place, first_invite(invite_file), user_name(), contact or "", proxy)
    given = {name: value for name, value in settings.items() if value is not None}
    web = WebOptions(pages, tls_files("pages", pages_cert, pages_key), pages_url)
    simulated = attached and web == WebOptions()  # its pages start when a link is asked for
    with node.serving(place, given, monitor, None if simulated else web, data_folder) as running:
        log.info(
            "Site %s is running, with the coordinator at %s",
            running.context.site,
            running.context.link.route.address,
        )
        if not simulated and all(user["role"] != "steward" for user in Client(place).call("users")):
            say("The pages have no steward yet. Choose your name and password here, within an hour:")
            say(Client(place).call("page_link", enrol_first=True, by="installer"))
        reread_after_upgrade(stop, place)
        if refresh_every:
            refresh_until(stop, place, refresh_every * 3_600)
        lifetime.wait(stop)


@app.command()
def status(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Show the link to the coordinator, the studies, and the privacy spent."""
    with reach_node(home) as node:
        state = node.call("status")
    if as_json:
        return print_json(state)
    if state["running"]:
        link = "connected to" if state["connected"] else "not connected to"
    else:
        link = f"not running (`kinhash node serve`); it {'can' if state['connected'] else 'cannot'} reach"
    say(f"Site {state['site']}: {link} {state['coordinator']}")
    for problem in state["problems"]:
        say(problem)
    total = state["total_epsilon"]
    say(f"Total epsilon, spent or approved: {total if isinstance(total, str) else f'{total:.3g}'}\n")
    shown = ("study", "revision", "state", "records", "data_as_of", "fingerprint")
    rows = [{name: entry[name] for name in shown} for entry in state["studies"]]
    return print_table(rows, "" if rows else "No studies yet. The coordinator's operator adds them.")


@app.command()
def approve(
    study: StudyName,
    fingerprint: Annotated[str, typer.Option(help="As you compared it with the other sites' stewards.")],
    data: Annotated[str, typer.Option(envvar="KINHASH_DATA_SOURCE", help=DATA_HELP)],
    mapping: MapOption = None,
    queries: Annotated[
        bool | None,
        typer.Option(
            "--queries/--no-queries",
            help="Answer or decline other sites' routed queries. Default: as before, and at first answer.",
        ),
    ] = None,
    by: ByOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take part in a study with this export. The build starts when the last site approves."""
    from kinhash.api.exports import Export, study_of

    with reach_node(home) as node:
        revision = node.call("check_approval", study=study, fingerprint=fingerprint)
        with working("Reading the data"):
            export = Export.read(study_of(revision), data, mapping)
        subject = {"study": study, "fingerprint": fingerprint} | export.arguments()
        state = node.call("approve", **subject, answers_queries=queries, by=by)
        running = node.call("status")["running"]
    if as_json:
        return print_json(state | {"data": export.report.as_json()})
    print_report(export.report)
    say(f"Approved study {study}. It is now {state['state']}." if running else f"Approved study {study}.")
    return None if running else say("Next: `kinhash node serve`.")


@app.command()
def refresh(
    study: StudyName,
    data: Annotated[
        str | None, typer.Option(help="Read this from now on, in place of the approved source.")
    ] = None,
    mapping: MapOption = None,
    allow_shorter: Annotated[
        bool, typer.Option("--allow-shorter", help="Take an export that has lost over a quarter of its data.")
    ] = False,
    allow_changed: Annotated[
        bool,
        typer.Option(
            "--allow-changed", help="Take an export whose units, codes or ids seem to have changed."
        ),
    ] = False,
    by: ByOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Read the approved source again, and swap the node's records. It spends no privacy."""
    from kinhash.api import exports

    with reach_node(home) as node, working("Reading the data"):
        done = exports.refresh(
            node, study, by, data, mapping, allow_shorter=allow_shorter, allow_changed=allow_changed
        )
    if as_json:
        return print_json([state for state, _ in done])
    for state, report in done:
        for warning in [*report.warnings, *state["notes"]]:
            note(f"Warning: {warning}")
        later = (
            ""
            if state["uploaded"] or not state["built_at"]
            else " The coordinator gets the index as soon as the node can send it."
        )
        say(f"Study {study}: {report.count:,} records, as of {state['data_as_of']}.{later}")
    return None


@app.command()
def withdraw(
    study: StudyName, by: ByOption = None, home: HomeOption = None, as_json: JsonOption = False
) -> None:
    """Leave a study. The node deletes its copy of the records, and the coordinator its index."""
    with reach_node(home) as node:
        left = node.call("withdraw", study=study, by=by)
    if as_json:
        return print_json(left)
    index = (
        "has deleted its index"
        if left["index_deleted"]
        else "will delete its index when the node next connects"
    )
    return say(f"This site has left study {study}. The coordinator {index}.")


@app.command()
def resolve(
    reference: Annotated[str, typer.Argument(help="A reference to one of this site's patients.")],
    by: ByOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the id of this site's patient behind a reference."""
    with reach_node(home) as node:
        found = node.call("resolve", text=reference, by=by)
    print_json(found) if as_json else say(found["id"])
