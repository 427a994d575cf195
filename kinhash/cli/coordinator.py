"""`kinhash coordinator`: the operator's commands."""

import logging
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from kinhash.cli import lifetime
from kinhash.cli.health import MonitorOption, health_command
from kinhash.cli.options import (
    AttachedOption,
    ByOption,
    HomeOption,
    StudyFile,
    StudyName,
    read_password,
    tls_files,
)
from kinhash.cli.printing import JsonOption, note, print_json, print_table, say
from kinhash.hosting.homes import Home, user_name

log = logging.getLogger(__name__)
app = typer.Typer(help="Run the coordinator: enrol sites and offer studies.", no_args_is_help=True)
study_app = typer.Typer(help="Add, amend, list and close studies.", no_args_is_help=True)
app.add_typer(study_app, name="study")
operator_app = typer.Typer(help="Add, list and remove the console's operators.", no_args_is_help=True)
app.add_typer(operator_app, name="operator")
app.command()(health_command("coordinator"))

SiteName = Annotated[str, typer.Argument(metavar="SITE", help="The site's name, as studies will list it.")]
OperatorName = Annotated[str, typer.Argument(metavar="NAME", help="The name that the operator logs in with.")]


def database_url() -> str | None:
    """From the environment alone, since a command line would show its password."""
    return os.environ.get("KINHASH_DATABASE_URL") or None


def call(home: Path | None, command: str, /, **arguments: Any) -> Any:
    from kinhash.hosting.reaching import reach

    with reach(Home.of("coordinator", home), database_url()) as coordinator:
        return coordinator.call(command, **arguments)


@app.command()
def init(
    address: Annotated[
        str, typer.Option(envvar="KINHASH_ADDRESS", help="The host:port that nodes will dial.")
    ] = "localhost:7443",
    ca_file: Annotated[
        Path | None,
        typer.Option(envvar="KINHASH_CA_FILE", help="Have nodes trust this CA (PEM), not our own."),
    ] = None,
    public_ca: Annotated[
        bool, typer.Option("--public-ca", envvar="KINHASH_PUBLIC_CA", help="Have nodes trust the public CAs.")
    ] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Set up a coordinator and its certificate authority."""
    from kinhash.hosting import coordinator
    from kinhash_server.certificates import chosen_authorities

    trusted = chosen_authorities(ca_file, public=public_ca)
    place = Home.of("coordinator", home)
    coordinator.init(place, address, trusted, user_name(), database_url())
    if as_json:
        return print_json({"home": place.path, "address": address})
    say(f"The coordinator is set up in {place.path}. Nodes will dial {address}.")
    return say("Next: `kinhash coordinator serve`, and `kinhash coordinator invite SITE` for each site.")


@app.command()
def serve(
    listen: Annotated[
        str | None,
        typer.Option(envvar="KINHASH_LISTEN", help="The host:port to bind. Default: the address's port."),
    ] = None,
    tls_cert: Annotated[
        Path | None,
        typer.Option(envvar="KINHASH_TLS_CERT", help="A certificate chain (PEM) to present to nodes."),
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(envvar="KINHASH_TLS_KEY", help="Its key (PEM).")] = None,
    console: Annotated[
        str | None,
        typer.Option(
            envvar="KINHASH_CONSOLE",
            metavar="HOST:PORT",
            help="Where the console listens. Default: 127.0.0.1:7444.",
        ),
    ] = None,
    console_cert: Annotated[
        Path | None,
        typer.Option(
            envvar="KINHASH_CONSOLE_CERT", help="The console's certificate chain (PEM). Needed off loopback."
        ),
    ] = None,
    console_key: Annotated[
        Path | None, typer.Option(envvar="KINHASH_CONSOLE_KEY", help="Its key (PEM).")
    ] = None,
    console_url: Annotated[
        str | None,
        typer.Option(envvar="KINHASH_CONSOLE_URL", help="The console's URL behind a proxy or a mapped port."),
    ] = None,
    monitor: MonitorOption = None,
    home: HomeOption = None,
    attached: AttachedOption = False,
) -> None:
    """Serve nodes and the operator's console, until stopped."""
    stop = lifetime.prepare(attached=attached)
    from kinhash.hosting import coordinator
    from kinhash_server.web.host import WebOptions

    pages = WebOptions(console, tls_files("console", console_cert, console_key), console_url)
    options = coordinator.Options(database_url(), listen, tls_files("tls", tls_cert, tls_key), pages, monitor)
    with coordinator.serving(Home.of("coordinator", home), options) as running:
        log.info("Serving nodes at %s", running.address)
        if not call(home, "operators"):
            say("The console has no operator yet. Choose your name and password here, within an hour:")
            say(call(home, "console_link", enrol_first=True))
        lifetime.wait(stop)


@app.command("console")
def console_link(by: ByOption = None, home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Print a one-time link to the running coordinator's console."""
    from kinhash.hosting.client import Client

    url = Client(Home.of("coordinator", home)).call("console_link", by=by)
    if as_json:
        return print_json({"console_url": url})
    say(url)
    return note("This link logs you in once, within an hour.")


@app.command()
def status(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Show the sites and the studies."""
    overview = call(home, "status")
    if as_json:
        return print_json(overview)
    say(f"Coordinator at {overview['address']}: {'serving' if overview['serving'] else 'not running'}\n")
    print_table(
        overview["sites"], "" if overview["sites"] else "No sites yet: `kinhash coordinator invite SITE`."
    )
    say()
    return _print_studies(overview["studies"])


@app.command()
def invite(
    site: SiteName,
    hours: Annotated[float, typer.Option(help="How long the invite works.")] = 72,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write it to this file.")] = None,
    by: ByOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a one-time invite for a site."""
    text = call(home, "invite", site=site, hours=hours, by=by)
    if output:
        output.touch(mode=0o600)
        output.write_text(text + "\n")
    if as_json:
        return print_json({"site": site, "invite": text})
    if not output:
        say(text)
    return note(
        f"Send this privately to {site}. It works once, within {hours:g} hours: `kinhash node join INVITE`. "
        "Any earlier invite for it no longer works."
    )


@app.command()
def revoke(site: SiteName, by: ByOption = None, home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Shut a site out, and delete its indexes at once."""
    call(home, "revoke", site=site, by=by)
    print_json({"revoked": site}) if as_json else say(f"Site {site} is revoked, and its indexes are deleted.")


@study_app.command()
def add(study: StudyFile, by: ByOption = None, home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Offer a study to its sites."""
    _offer("add_study", study, by, home, as_json)


@study_app.command()
def amend(
    study: StudyFile, by: ByOption = None, home: HomeOption = None, as_json: JsonOption = False
) -> None:
    """Offer a changed study. The old build serves until every site has approved and built the new one."""
    _offer("amend_study", study, by, home, as_json)


@study_app.command("list")
def list_studies(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Show each study's state and fingerprint."""
    (print_json if as_json else _print_studies)(call(home, "status")["studies"])


@study_app.command()
def close(
    study: StudyName, by: ByOption = None, home: HomeOption = None, as_json: JsonOption = False
) -> None:
    """End a study, and delete its indexes at once."""
    call(home, "close_study", name=study, by=by)
    print_json({"closed": study}) if as_json else say(
        f"Study {study} is closed, and its indexes are deleted."
    )


@operator_app.command("add")
def add_operator(
    name: OperatorName, by: ByOption = None, home: HomeOption = None, as_json: JsonOption = False
) -> None:
    """Let someone log in to the console. The password is asked for, or read from standard input."""
    name = call(home, "add_operator", name=name, password=read_password(), by=by)
    print_json({"added": name}) if as_json else say(f"Operator {name} can now log in to the console.")


@operator_app.command("password")
def set_password(
    name: OperatorName, by: ByOption = None, home: HomeOption = None, as_json: JsonOption = False
) -> None:
    """Give an operator a new password, and end their sessions."""
    name = call(home, "set_password", name=name, password=read_password(), by=by)
    print_json({"changed": name}) if as_json else say(f"Operator {name} has a new password.")


@operator_app.command("remove")
def remove_operator(
    name: OperatorName, by: ByOption = None, home: HomeOption = None, as_json: JsonOption = False
) -> None:
    """Shut an operator out at once."""
    name = call(home, "remove_operator", name=name, by=by)
    print_json({"removed": name}) if as_json else say(f"Operator {name} is removed.")


@operator_app.command("list")
def list_operators(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Show who can log in to the console."""
    names = call(home, "operators")
    if as_json:
        return print_json(names)
    return say("\n".join(names) or "No operators yet: `kinhash coordinator operator add NAME`.")


def _offer(command: str, file: Path, by: str | None, home: Path | None, as_json: bool) -> None:
    from kinhash.api.files import load_study

    entry = call(home, command, definition=load_study(file).as_mapping(), by=by)
    if as_json:
        return print_json(entry)
    say(f"Study {entry['study']}, revision {entry['revision']}: {entry['state']}")
    if not entry["proposed"]:
        return say(
            "It gets its fingerprint when all its sites have joined: `kinhash coordinator study list`."
        )
    say(f"Fingerprint: {entry['fingerprint']}")
    return say(f"Next, each site's steward runs `kinhash node review {entry['study']}`.")


def _print_studies(studies: list[dict[str, Any]]) -> None:
    rows = [
        {name: entry[name] for name in ("study", "revision", "state", "sites", "fingerprint")}
        for entry in studies
    ]
    print_table(rows, "" if rows else "No studies yet: `kinhash coordinator study add STUDY.toml`.")
