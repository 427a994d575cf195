"""Who can log in, and who has been sent a link."""

from typing import Any

from starlette.responses import Response

from kinhash_protocol.errors import KinhashError, RefusedError
from kinhash_server.web.accounts import Account, plain_name
from kinhash_server.web.routes import Pages
from kinhash_server.web.visit import Visit

pages = Pages()  # the application gives the prefix and the roles


@pages.get("")
async def accounts(visit: Visit[Any]) -> Response:
    return visit.render("accounts")


@pages.post("")
async def invite(visit: Visit[Any]) -> Response:
    try:
        secret = await visit.access.accounts.invite(visit.field("name"), visit.by, visit.field("role"))
    except KinhashError as error:
        return visit.refuse("accounts", error)
    return _show_link(visit, visit.field("name"), secret)


@pages.post("/{name}/password")
async def invite_again(visit: Visit[Any], name: str) -> Response:
    name = _someone_else(visit, name).name  # one's own needs the current password
    return _show_link(visit, name, await visit.access.accounts.invite_again(name, visit.by))


@pages.post("/{name}/cancel")
async def cancel(visit: Visit[Any], name: str) -> Response:
    await visit.access.accounts.cancel(name, visit.by)
    return visit.done(visit.app.accounts_path, f"The link for {name} is cancelled.")


@pages.get("/{name}/role")
async def role_page(visit: Visit[Any], name: str) -> Response:
    return visit.render("role", account=_someone_else(visit, name))


@pages.post("/{name}/role")
async def change_role(visit: Visit[Any], name: str) -> Response:
    role = visit.field("role")
    name = await visit.access.accounts.set_role(_someone_else(visit, name).name, role, visit.by)
    return visit.done(visit.app.accounts_path, f"The role of {name} is now {role}.")


@pages.get("/{name}/remove")
async def confirm_remove(visit: Visit[Any], name: str) -> Response:
    return visit.render("remove", name=_someone_else(visit, name).name)


@pages.post("/{name}/remove")
async def remove(visit: Visit[Any], name: str) -> Response:
    people = visit.access.accounts
    name = await people.remove(_someone_else(visit, name).name, visit.by)
    return visit.done(visit.app.accounts_path, f"{people.noun.capitalize()} {name} is removed.")


def _show_link(visit: Visit[Any], name: str, secret: str) -> Response:
    return visit.done(
        visit.app.accounts_path,
        f"Send this link privately to {plain_name(name)}, who chooses a password there. "
        "It works once, within an hour.",
        f"{visit.app.address.url}/enrol/{secret}",
    )


def _someone_else(visit: Visit[Any], typed: str) -> Account:
    """So the last person who can manage accounts always stays."""
    if (account := visit.access.accounts.known(typed)).name == plain_name(visit.by):
        raise RefusedError(
            "You cannot remove yourself, or change your own role or password here. Ask a colleague."
        )
    return account
