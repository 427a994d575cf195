"""Tokens, with which programs ask through the HTTP interface."""

from starlette.responses import Response

from kinhash_protocol.errors import KinhashError, NotFoundError
from kinhash_server.web.routes import Pages
from platform_node.pages.backend import STEWARDS, NodeVisit, actor

pages = Pages("/tokens", STEWARDS)


@pages.get("")
async def tokens(visit: NodeVisit) -> Response:
    return visit.render("tokens", users=await visit.backend.service.users(actor(visit)))


@pages.post("")
async def add(visit: NodeVisit) -> Response:
    service, who = visit.backend.service, actor(visit)
    try:
        made = await service.add_token(who, visit.field("name"), visit.field("label"))
    except KinhashError as error:
        return visit.refuse("tokens", error, users=await service.users(who))
    text = f"This token acts as {made.account}, {made.role}. Copy it now: it is not shown again."
    return visit.done("/tokens", text, made.token)


@pages.get("/{name}/{id}/revoke")
async def confirm_revoke(visit: NodeVisit, name: str, id: str) -> Response:
    for user in await visit.backend.service.users(actor(visit)):
        for token in user.tokens:
            if (token.account, token.id) == (name, id):
                return visit.render("revoke", token=token)
    raise NotFoundError("There is no such token. It may have been revoked already.")


@pages.post("/{name}/{id}/revoke")
async def revoke(visit: NodeVisit, name: str, id: str) -> Response:
    await visit.backend.service.revoke_token(actor(visit), name, id)
    return visit.done("/tokens", f"Token {id} is revoked.")
