"""`kinhash node user` and `kinhash node pages`: who can use the node's pages and its HTTP interface."""

from pathlib import Path
from typing import Annotated, Any

import typer

from kinhash.cli.node import reach_node
from kinhash.cli.options import ByOption, HomeOption, read_password
from kinhash.cli.printing import JsonOption, note, print_json, print_table, say
from kinhash.hosting.homes import Home
from kinhash_server.interface.actors import Role

node_app = typer.Typer()
app = typer.Typer(help="Add, list and remove the accounts of the node's pages.", no_args_is_help=True)

UserName = Annotated[str, typer.Argument(metavar="NAME", help="The name to log in with.")]


@node_app.command()
def pages(by: ByOption = None, home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Print a one-time link that logs you in to the running node's pages."""
    from kinhash.hosting.client import Client

    url = Client(Home.of("node", home)).call("page_link", by=by)
    if as_json:
        return print_json({"page_url": url})
    say(url)
    return note("This link logs you in once, within an hour.")


@app.command()
def add(
    name: UserName,
    role: Annotated[Role, typer.Option(help="Each role can do all that the ones before it can.")],
    by: ByOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let someone log in. The password is asked for, or read from standard input."""
    name = _call(home, "add_user", name=name, role=role.value, password=read_password(), by=by)
    print_json({"added": name, "role": role.value}) if as_json else say(f"{name} can now log in, as {role}.")


@app.command("list")
def list_users(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Show who can log in, and their tokens."""
    users = _call(home, "users")
    if as_json:
        return print_json(users)
    rows = [{"name": user["name"], "role": user["role"], "tokens": len(user["tokens"])} for user in users]
    print_table(rows, "" if rows else "No accounts yet: `kinhash node user add NAME --role steward`.")
    tokens = [token for user in users for token in user["tokens"]]
    return print_table(tokens, "\nTokens:") if tokens else None


@app.command()
def password(
    name: UserName, by: ByOption = None, home: HomeOption = None, as_json: JsonOption = False
) -> None:
    """Give someone a new password, and end their sessions."""
    name = _call(home, "set_password", name=name, password=read_password(), by=by)
    print_json({"changed": name}) if as_json else say(f"{name} has a new password.")


@app.command()
def remove(name: UserName, by: ByOption = None, home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Shut someone out at once. Their tokens end, as do those that they made for others."""
    name = _call(home, "remove_user", name=name, by=by)
    print_json({"removed": name}) if as_json else say(f"{name} is removed.")


@app.command()
def token(
    name: UserName,
    label: Annotated[str, typer.Option(help="What the new token is for.")] = "",
    revoke: Annotated[
        str | None, typer.Option(metavar="ID", help="Revoke this token, and make none. `list` has the ids.")
    ] = None,
    by: ByOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a new token for the HTTP interface. It acts as this account, with its role."""
    if revoke is not None:
        _call(home, "revoke_token", name=name, id=revoke, by=by)
        return print_json({"revoked": revoke}) if as_json else say(f"Token {revoke} is revoked.")
    made = _call(home, "add_token", name=name, label=label, by=by)
    if as_json:
        return print_json(made)
    say(made["token"])
    return note(f"It acts as {made['account']}, {made['role']}. Keep it secret: it is not shown again.")


def _call(home: Path | None, call: str, /, **arguments: Any) -> Any:
    with reach_node(home) as node:
        return node.call(call, **arguments)
