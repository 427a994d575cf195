"""Enrols a node with an invite.

Each invite gets keys of its own. A site is invited again because its keys were lost or stolen, so the old
ones must not come back in. The builds that were bound to them end, and the ledger stays.
"""

import hashlib
import logging
import time

import grpc

from kinhash_protocol import limits, signing
from kinhash_protocol.errors import RefusedError
from kinhash_protocol.invite import read_invite
from kinhash_protocol.manifest import show_fingerprint
from kinhash_protocol.signing import Identity
from kinhash_protocol.v1.identity_pb2 import JoinRequest
from kinhash_protocol.v1.service_pb2_grpc import CoordinatorServiceStub
from kinhash_server.retrying import Backoff
from platform_node.network.dialling import Route
from platform_node.storage import schema
from platform_node.storage.builds import LIVE, Standing, build_rows
from platform_node.storage.store import Store

log = logging.getLogger(__name__)
_PENDING = "secret for invite "


async def join(
    store: Store, text: str, by: str, contact: str = "", proxy: str | None = None
) -> dict[str, str]:
    invite = read_invite(text)
    settings = store.settings()
    if settings.get("site", invite.site) != invite.site:
        raise RefusedError(
            f"This home belongs to site {settings['site']}. Give site {invite.site} its own --home."
        )
    live = [row for row in build_rows(store) if row.standing in LIVE]
    digest = hashlib.sha256(invite.secret).hexdigest()
    again = settings.get("invite") == digest
    if live and not again and settings["address"] != invite.address:
        raise RefusedError(
            f"This home has studies with the coordinator at {settings['address']}. Give {invite.address} its "
            "own --home; or, if it is the same one, first run `kinhash node serve` with --coordinator."
        )
    route = Route.of_invite(invite, settings.get("proxy") if proxy is None else proxy)
    # The keys are stored first: after a crash, the same invite works again with the same keys.
    name = "secret" if again else f"{_PENDING}{digest}"
    secret = settings.get(name) or Identity.new_secret().hex()
    with store.change() as change:
        change.set(**{name: secret})
    identity = Identity(invite.site, bytes.fromhex(secret))
    signature = identity.sign(signing.join_context(invite.secret, identity.member))
    await _send(route, JoinRequest(secret=invite.secret, member=identity.member, signature=signature))
    with store.change() as change:
        change.execute(schema.settings.delete().where(schema.settings.c.name.startswith(_PENDING)))
        change.set(site=invite.site, secret=secret, invite=digest)
        change.set(address=route.address, trusted_ca=route.trusted_ca)
        change.set(**{name: value for name, value in {"contact": contact, "proxy": proxy}.items() if value})
        change.log(by, "join", detail=f"as {invite.site}, at {invite.address}")
        for row in [] if again else live:  # the next start sweeps their arrays away
            row.ended(change, Standing.ENDED)
            change.log(by, "end", row.study, show_fingerprint(row.fingerprint))
    store.erase_history()
    return {"site": invite.site, "coordinator": invite.address}


async def _send(route: Route, request: JoinRequest) -> None:
    """Repeating it is harmless, so it outlasts a cut stream or a coordinator that is still starting."""
    deadline, told = time.monotonic() + limits.JOIN_SECONDS, False
    backoff = Backoff(0.5)
    while True:
        try:
            async with route.dial() as channel:
                await CoordinatorServiceStub(channel).Join(request, timeout=limits.LOGIN_SECONDS)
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
        await backoff.wait()
