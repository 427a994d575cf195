"""Enrols a node with an invite."""

import asyncio
import logging
import time

import grpc

from kinhash_protocol import limits, signing
from kinhash_protocol.errors import RefusedError
from kinhash_protocol.invite import read_invite
from kinhash_protocol.signing import Identity
from kinhash_protocol.v1.identity_pb2 import JoinRequest
from kinhash_protocol.v1.service_pb2_grpc import CoordinatorServiceStub
from platform_node.dialling import Route
from platform_node.store import Store

log = logging.getLogger(__name__)


async def join(
    store: Store, text: str, by: str, contact: str = "", proxy: str | None = None
) -> dict[str, str]:
    invite = read_invite(text)
    settings = store.settings()
    if settings.get("site", invite.site) != invite.site:
        raise RefusedError(
            f"This home belongs to site {settings['site']}. Give site {invite.site} its own --home."
        )
    route = Route.of_invite(invite, proxy)
    # The keys are stored first: after a crash, the same invite works again with the same keys.
    secret = settings.get("secret") or Identity.new_secret().hex()
    with store.change() as change:
        change.set(secret=secret)
    identity = Identity(invite.site, bytes.fromhex(secret))
    signature = identity.sign(signing.join_context(invite.secret, identity.member))
    await _send(route, JoinRequest(secret=invite.secret, member=identity.member, signature=signature))
    with store.change() as change:
        change.set(site=invite.site, address=route.address, trusted_ca=route.trusted_ca)
        change.set(**{name: value for name, value in {"contact": contact, "proxy": proxy}.items() if value})
        change.log(by, "join", detail=f"as {invite.site}, at {invite.address}")
    return {"site": invite.site, "coordinator": invite.address}


async def _send(route: Route, request: JoinRequest) -> None:
    """Repeating it is harmless, so it outlasts a cut stream or a coordinator that is still starting."""
    deadline, told = time.monotonic() + limits.JOIN_SECONDS, False
    while True:
        try:
            async with route.dial() as channel:
                await CoordinatorServiceStub(channel).Join(request, timeout=2 * limits.LOGIN_SECONDS)
            return
        except grpc.aio.AioRpcError as error:
            problem = route.explain(error)
        if isinstance(problem, RefusedError) or time.monotonic() > deadline:
            raise problem
        if not told:
            log.warning(
                "Waiting up to %g seconds for the coordinator at %s", limits.JOIN_SECONDS, route.address
            )
        told = True
        await asyncio.sleep(0.25)
