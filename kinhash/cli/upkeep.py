"""Commands that keep a side going: backup, restore, moving and the doctor."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from kinhash.cli.coordinator import database_url
from kinhash.cli.node import ProxyOption
from kinhash.cli.options import ByOption, HomeOption
from kinhash.cli.printing import JsonOption, note, print_json, say, working
from kinhash.hosting.homes import Home, user_name
from kinhash_protocol.errors import NotFoundError, SetupError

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
    """Check name, port, proxy, certificate, HTTP/2, login, data and studies, and name the step that fails."""
    from kinhash.hosting.invites import invite_text
    from kinhash.hosting.upkeep.doctor import Doctor

    first_start = os.environ.get("KINHASH_INVITE_FILE")  # as in a container
    checks = Doctor(Home.of("node", home), invite and invite_text(invite), proxy, coordinator, first_start)
    findings = []
    for finding in checks.findings():
        findings.append(asdict(finding))
        if not as_json:
            say(f"{finding.step:<12} {finding.result:<8} {finding.detail}")
    failed = [finding["step"] for finding in findings if finding["result"] == "failed"]
    rule = checks.probe.firewall_rule()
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
    from kinhash.hosting.backups.node import restore

    with working("Restoring"):
        done = restore(Home.of("node", home), file, by or user_name())
    if as_json:
        return print_json(done)
    _say_restored(f"Site {done['site']}", done, "references, audit entries and counts towards quotas")
    for study in done["rolled_back"]:
        say(f"The records of study {study} were damaged, and are back as they were in the backup.")
    for study in done["lost"]:
        say(f"A build of study {study} cannot go on, and counts as spent. Ask the operator to amend it.")
    if not done["kept"]:
        say("So is a later --no-queries or change to policy.toml: make it again before the node starts.")
        say("A study approved since counts as spent. To take part again, ask the operator to amend it.")
    return say("Next: `kinhash node serve`, and `kinhash node refresh STUDY` for today's records.")


@coordinator_app.command("restore")
def restore_coordinator(
    file: BackupFile, by: ByOption = None, home: HomeOption = None, as_json: JsonOption = False
) -> None:
    """Bring a stopped or lost coordinator back from a backup, into SQLite or PostgreSQL."""
    from kinhash.hosting.backups.coordinator import restore

    with working("Restoring"):
        done = restore(Home.of("coordinator", home), file, by or user_name(), database_url())
    if as_json:
        return print_json(done)
    _say_restored(f"The coordinator at {done['address']}", done, "revocations, joins and study changes")
    if not done["kept"]:
        say("Invites that were unused at the backup no longer work.")
    say(f"Sites that can log in: {', '.join(done['sites']) or 'none'}.")
    return say("Next: revoke any that should not, then `kinhash coordinator serve`.")


@coordinator_app.command()
def move(
    address: Annotated[str | None, typer.Option(help="The host:port that nodes will dial.")] = None,
    ca_file: Annotated[Path | None, typer.Option(help="Have nodes trust this CA (PEM).")] = None,
    public_ca: Annotated[bool, typer.Option("--public-ca", help="Have nodes trust the public CAs.")] = False,
    by: ByOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give a stopped coordinator another address or CA. Its sites and studies stay."""
    from coordinator.storage import schema
    from coordinator.storage.store import Store
    from kinhash.hosting.state import databases
    from kinhash.hosting.state.locking import locked
    from kinhash_protocol.addresses import split_address
    from kinhash_server.certificates import chosen_authorities
    from kinhash_server.storage import database

    given = {"address": address, "trusted_ca": chosen_authorities(ca_file, public=public_ca)}
    if not (changes := {name: value for name, value in given.items() if value is not None}):
        raise SetupError("Say what changes: --address, --ca-file or --public-ca.")
    place = Home.of("coordinator", home)
    split_address(address := (_settings(place) | changes)["address"])
    with (
        locked(place, create=True),
        databases.opened(place, database_url()) as engine,
        database.explained(engine),
        Store(engine).change() as change,
    ):
        for name, value in changes.items():
            change.put(schema.settings, name=name, value=value)
        change.log(by or user_name(), "move", detail=f"{' and '.join(changes)}; at {address}")
    if as_json:
        return print_json({"address": address})
    say(f"New invites lead to {address}. Sites that have joined need the same change, once:")
    trust = " --public-ca" if public_ca else " --ca-file FILE" if ca_file else ""
    return say(f"kinhash node serve --coordinator {address}{trust}")


@coordinator_app.command()
def ca(home: HomeOption = None) -> None:
    """Print the certificate of the coordinator's own CA, for a load balancer to trust."""
    say(_settings(Home.of("coordinator", home))["ca_certificate"].rstrip())


def _settings(home: Home) -> dict[str, str]:
    from coordinator.storage import schema
    from kinhash.hosting.state import databases
    from kinhash_server.storage import database

    with databases.looked_at(home, database_url(), older_too=True) as connection:
        settings = database.settings_in(connection, schema.settings)
    if not settings:
        raise NotFoundError("This coordinator is not set up. Run `kinhash coordinator init` first.")
    return settings


def _back_up(home: Home, file: Path, url: str | None, holds: str, as_json: bool) -> None:
    from kinhash.hosting.backups.making import back_up

    with working("Backing up"):
        done = back_up(home, file, url)
    note(f"The backup holds {holds}, unencrypted. Guard it as you guard the home.")
    print_json(done) if as_json else say(f"Wrote {file}: {done['bytes']:,} bytes, readable only by you.")


def _say_restored(subject: str, done: dict[str, Any], later: str) -> None:
    if done["kept"]:
        say(f"{subject} already has all that the backup of {done['made_at']} holds, so nothing is undone.")
        return say("To go back in time, restore into an empty home.")
    if done["set_aside"]:
        say(f"The database that was here is damaged. It is now {done['set_aside']}; delete it when done.")
    return say(f"{subject} is restored from the backup of {done['made_at']}. Later {later} are forgotten.")
