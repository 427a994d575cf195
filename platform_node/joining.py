"""Enrols a node with an invite."""

import grpc

from kinhash_protocol import signing
from kinhash_protocol.errors import RefusedError
from kinhash_protocol.invite import read_invite
from kinhash_protocol.signing import Identity
from kinhash_protocol.v1.identity_pb2 import JoinRequest
from kinhash_protocol.v1.service_pb2_grpc import CoordinatorServiceStub
from platform_node.dialling import Route
from platform_node.store import Store

_SECONDS = 15


async def join(
    store: Store, text: str, by: str, contact: str = "", proxy: str | None = None
) -> dict[str, str]:
    invite = read_invite(text)
    settings = store.settings()
    if settings.get("site", invite.site) != invite.site:
        raise RefusedError(
            f"This home belongs to site {settings['site']}. Give site {invite.site} its own --home."
        )
    route = Route(invite.address, invite.trusted_ca.decode(errors="replace"), proxy)
    # The keys are stored first: after a crash, the same invite works again with the same keys.
    secret = settings.get("secret") or Identity.new_secret().hex()
    with store.change() as change:
        change.set(secret=secret)
    identity = Identity(invite.site, bytes.fromhex(secret))
    signature = identity.sign(signing.join_context(invite.secret, identity.member))
    try:
        async with route.dial() as channel:
            request = JoinRequest(secret=invite.secret, member=identity.member, signature=signature)
            await CoordinatorServiceStub(channel).Join(request, timeout=_SECONDS)
    except grpc.aio.AioRpcError as error:
        raise route.explain(error) from None
    with store.change() as change:
        change.set(site=invite.site, address=route.address, trusted_ca=route.trusted_ca)
        change.set(**{name: value for name, value in {"contact": contact, "proxy": proxy}.items() if value})
        change.log(by, "join", detail=f"as {invite.site}, at {invite.address}")
    return {"site": invite.site, "coordinator": invite.address}
