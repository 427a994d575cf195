"""`kinhash refer`, and `kinhash node referrals | accept | decline`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from kinhash.cli.asking import PatientId, SetOption, ask, subject_of
from kinhash.cli.node import reach_node
from kinhash.cli.options import ByOption, HomeOption, StudyName
from kinhash.cli.printing import JsonOption, note, print_json, print_table, say, shown

app = typer.Typer()
node_app = typer.Typer()

ReferralId = Annotated[str, typer.Argument(metavar="ID", help="The referral's id.")]
ReplyOption = Annotated[str, typer.Option(help="Your words to the sender.")]


# `--to east south` reads as naturally as repeating the option, so further words are taken as sites.
@app.command(context_settings={"allow_extra_args": True})
def refer(
    context: typer.Context,
    study: StudyName,
    to: Annotated[list[str], typer.Option(metavar="SITE", help="A site to ask. Repeat it for several.")],
    message: Annotated[str, typer.Option(help="What you want to know. That site's steward reads it.")],
    patient: PatientId = None,
    values: SetOption = None,
    by: ByOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Send one patient's matched columns, your message and your name to the sites that you choose."""
    if values and patient is not None:
        to, patient = [*to, patient], None
    subject = subject_of(patient, values)
    sent = ask(home, "refer", study=study, subject=subject, to=[*to, *context.args], message=message, by=by)
    print_json({"referral": sent[0]["referral"], "sites": sent}) if as_json else _print_sent(sent)


@node_app.command()
def referrals(
    referral: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Show this one, with its matches.")
    ] = None,
    k: Annotated[int, typer.Option("-k", help="How many of this site's closest patients, up to 50.")] = 10,
    by: ByOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the referrals that came in and went out, or show one."""
    with reach_node(home) as node:
        found = node.call("referral", referral=referral, k=k, by=by) if referral else node.call("referrals")
    if as_json:
        return print_json(found)
    if referral:
        return print_referral(found)
    names = ("referral", "study", "direction", "site", "state", "sent_at")
    rows = [{name: entry[name] for name in names} | {"message": _start(entry["message"])} for entry in found]
    return print_table(rows, "" if rows else "No referrals.")


@node_app.command()
def accept(
    referral: ReferralId,
    reply: ReplyOption = "",
    share: Annotated[
        list[str] | None,
        typer.Option(metavar="PATIENT", help="Share a reference to this match. Repeat it for several."),
    ] = None,
    columns: Annotated[
        list[str] | None, typer.Option("--column", help="Share this column of those matches too.")
    ] = None,
    by: ByOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Answer a referral. Only your reply, and the matches and columns that you name, go back."""
    with reach_node(home) as node:
        entry = node.call("accept", referral=referral, reply=reply, share=share, columns=columns, by=by)
    print_json(entry) if as_json else _print_answered(entry)


@node_app.command()
def decline(
    referral: ReferralId,
    reply: ReplyOption = "",
    by: ByOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Turn a referral down. Only your reply goes back."""
    with reach_node(home) as node:
        entry = node.call("decline", referral=referral, reply=reply, by=by)
    print_json(entry) if as_json else _print_answered(entry)


def offer_referral(home: Path | None, study: str, subject: Any, found: list[str], by: str | None) -> None:
    """Show what would be sent to the sites that a search found, and send it only on a yes."""
    disclosure = ask(home, "disclosure", study=study, subject=subject, by=by)
    if not (sites := [site for site in found if site in disclosure["sites"]]):
        return say("\nThe search found no other site that takes referrals.")
    say(
        f"\nA referral would show {', '.join(sites)} your name, your message and this, but not the "
        "patient's id:"
    )
    say(_values(disclosure["patient"]))
    if not typer.confirm("Send it?"):
        return say("Nothing was sent.")
    message = typer.prompt("Your message")
    return _print_sent(ask(home, "refer", study=study, subject=subject, to=sites, message=message, by=by))


def print_referral(details: dict[str, Any]) -> None:
    first = details["entries"][0]
    received = first["direction"] == "received"
    origin = f" at {first['site']}" if received else ""
    say(
        f"Referral {first['referral']}, in study {first['study']}, from {first['sent_by']}{origin}, "
        f"{first['sent_at'][:10]}:"
    )
    say(_quoted(first["message"]))
    if details["patient"]:
        say(f"The patient, as sent:\n{_values(details['patient'])}")
    for entry in details["entries"]:
        who = "This site" if received else entry["site"]
        say(f"\n{who}: {entry['state']}" + (f", by {entry['replied_by']}" if entry["replied_by"] else ""))
        if entry["reply"]:
            say(_quoted(entry["reply"]))
        if entry["delay"]:
            say(f"Not delivered to {entry['site']} yet: {entry['delay']}.")
    names = ("id", "similarity") if received else ("site", "reference", "similarity")
    columns = dict.fromkeys(name for match in details["matches"] for name in match["values"])
    rows = [
        # The space keeps a study's column from taking the place of one of ours.
        {name: match[name] for name in names} | {f"{name} ": match["values"].get(name) for name in columns}
        for match in details["matches"]
    ]
    if rows:
        print_table(
            rows,
            "\nThis site's closest patients, which stay here unless you share them:"
            if received
            else "\nShared:",
        )
    if received and first["state"] == "waiting":
        note(
            f"Answer by {first['expires_at'][:10]}: `kinhash node accept {first['referral']}`, or `decline`."
        )


def _print_sent(entries: list[dict[str, Any]]) -> None:
    say(entries[0]["referral"])
    for entry in entries:
        note(
            f"It waits for {entry['site']}: {entry['delay']}."
            if entry["delay"]
            else f"Sent to {entry['site']}."
        )
    note(f"Follow it with `kinhash node referrals {entries[0]['referral']}`.")


def _print_answered(entry: dict[str, Any]) -> None:
    later = f" The reply waits for {entry['site']}: {entry['delay']}." if entry["delay"] else ""
    say(f"Referral {entry['referral']} is {entry['state']}.{later}")


def _values(values: dict[str, Any]) -> str:
    listed = ", ".join(f"{name}={shown(value)}" for name, value in values.items())
    return f"  {listed or 'their position in the model, not their items'}"


def _quoted(text: str) -> str:
    """Marked on every line, so that another site's words cannot pass for this command's."""
    return "\n".join(f"  > {line}" for line in text.split("\n"))


def _start(text: str) -> str:
    return text if len(text) <= 50 else f"{text[:47]}..."
