"""Commands that keep a side going: backup, restore and the doctor."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from kinhash.cli.coordinator import database_url
from kinhash.cli.node import ProxyOption
from kinhash.cli.options import ByOption, HomeOption
from kinhash.cli.printing import JsonOption, note, print_json, say, working
from kinhash.homes import Home, user_name

node_app = typer.Typer()
coordinator_app = typer.Typer()

BackupFile = Annotated[Path, typer.Argument(metavar="FILE", help="The backup file.")]


@node_app.command()
def doctor(
    invite: Annotated[
        str | None,
        typer.Option(help="Check before joining, with this invite or its file. It is not used up."),
    ] = None,
    coordinator: Annotated[
        str | None, typer.Option(envvar="KINHASH_COORDINATOR", help="Dial this host:port instead.")
    ] = None,
    proxy: ProxyOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check name, port, proxy, certificate, HTTP/2, login and data, and name the step that fails."""
    from kinhash.files import invite_text
    from kinhash.hosting.checkup import Checkup

    first_start = os.environ.get("KINHASH_INVITE_FILE")  # as in a container
    checkup = Checkup(Home.of("node", home), invite and invite_text(invite), proxy, coordinator, first_start)
    findings = []
    for finding in checkup.findings():
        findings.append(asdict(finding))
        if not as_json:
            say(f"{finding.step:<12} {finding.result:<8} {finding.detail}")
    failed = [finding["step"] for finding in findings if finding["result"] == "failed"]
    rule = checkup.probe.firewall_rule()
    if as_json:
        print_json({"ok": not failed, "failed": failed, "steps": findings, "firewall_rule": rule})
    else:
        say(f"\nFirewall rule to request: {rule}\n")
        say(f"Failing step: {', '.join(failed)}." if failed else "No step fails.")
    raise typer.Exit(bool(failed))


@node_app.command("backup")
def back_up_node(file: BackupFile, home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Write the node's keys, records and logs to one file. The node can keep running."""
    _back_up(Home.of("node", home), file, None, "this node's keys and patient data", as_json)


@coordinator_app.command("backup")
def back_up_coordinator(file: BackupFile, home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Write the coordinator's keys, studies and indexes to one file. It can keep running."""
    holds = "the coordinator's keys and the sites' hashed indexes of patient data"
    _back_up(Home.of("coordinator", home), file, database_url(), holds, as_json)


@node_app.command("restore")
def restore_node(
    file: BackupFile, by: ByOption = None, home: HomeOption = None, as_json: JsonOption = False
) -> None:
    """Bring a stopped or lost node back from a backup. Privacy that it has spent stays spent."""
    from kinhash.hosting.restoring_node import restore

    with working("Restoring"):
        done = restore(Home.of("node", home), file, by or user_name())
    if as_json:
        return print_json(done)
    _say_restored(f"Site {done['site']}", done, "answers, references and audit entries")
    for study in done["lost"]:
        say(f"A build of study {study} cannot go on, and counts as spent. Ask the operator to amend it.")
    return say("Next: `kinhash node serve`, and `kinhash node refresh STUDY` for today's records.")


@coordinator_app.command("restore")
def restore_coordinator(
    file: BackupFile,
    address: Annotated[
        str | None, typer.Option(help="The host:port that nodes will dial, if it has changed.")
    ] = None,
    by: ByOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Bring a stopped or lost coordinator back from a backup, into SQLite or PostgreSQL."""
    from kinhash.hosting.restoring_coordinator import restore

    with working("Restoring"):
        done = restore(Home.of("coordinator", home), file, by or user_name(), database_url(), address)
    if as_json:
        return print_json(done)
    _say_restored(f"The coordinator at {done['address']}", done, "revocations, joins and study changes")
    say(f"Sites that can log in: {', '.join(done['sites']) or 'none'}.")
    return say("Next: revoke any that should not, then `kinhash coordinator serve`.")


@coordinator_app.command()
def ca(home: HomeOption = None) -> None:
    """Print the certificate of the coordinator's own CA, for a load balancer to trust."""
    from coordinator import schema
    from kinhash.hosting import database
    from kinhash_protocol.errors import NotFoundError

    with database.looked_at(Home.of("coordinator", home), database_url()) as connection:
        settings = database.settings_in(connection, schema.settings)
    if not settings:
        raise NotFoundError("This coordinator is not set up. Run `kinhash coordinator init` first.")
    say(settings["ca_certificate"].rstrip())


def _back_up(home: Home, file: Path, url: str | None, holds: str, as_json: bool) -> None:
    from kinhash.hosting.backup import back_up

    with working("Backing up"):
        done = back_up(home, file, url)
    note(f"The backup holds {holds}, unencrypted. Guard it as you guard the home.")
    print_json(done) if as_json else say(f"Wrote {file}: {done['bytes']:,} bytes, readable only by you.")


def _say_restored(subject: str, done: dict[str, Any], later: str) -> None:
    say(f"{subject} is restored from the backup of {done['made_at']}.")
    if done["set_aside"]:
        say(f"The database that was here is damaged. It is now {done['set_aside']}; delete it when done.")
    say(f"Later {later} are {'kept' if done['merged'] else 'forgotten'}.")
