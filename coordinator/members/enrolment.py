"""Rules for inviting, enrolling and revoking sites."""

import hashlib
import secrets
import time

from coordinator.members import studies
from coordinator.storage import schema
from coordinator.storage.state import Site, State
from coordinator.storage.store import Change
from kinhash_protocol import signing
from kinhash_protocol.audit_chain import timestamp
from kinhash_protocol.errors import NotFoundError, RefusedError
from kinhash_protocol.study import check_name
from kinhash_protocol.v1.identity_pb2 import JoinRequest, Member

INVITE_HOURS = 72.0


def invite(state: State, change: Change, site: str, hours: float, by: str) -> bytes:
    """A new secret for the site's invite. Only its digest is kept, and any earlier invite stops working."""
    check_name(site)
    if not 0 < hours <= 24 * 90:
        raise RefusedError("An invite must expire within 90 days (2,160 hours).")
    if state.member(site):
        raise RefusedError(f"Site {site} has already joined. To replace its node, revoke it first.")
    if site.lower() == "coordinator":
        raise RefusedError("The audit log keeps the name coordinator for Kinhash itself. Choose another.")
    studies.check_case(site, studies.site_names(state), "site")
    replacing = ", in place of an earlier one" if has_invite(state, site) else ""
    secret = secrets.token_bytes(32)
    expires = timestamp(time.time() + hours * 3_600)
    change.put(
        schema.sites,
        name=site,
        standing="invited",
        invite_digest=_digest(secret),
        invite_expires=expires,
        invited_by=by,
    )
    change.log(by, "invite", detail=f"{site}, until {expires}{replacing}")
    return secret


def has_invite(state: State, site: str) -> bool:
    known = state.sites.get(site)
    return bool(known and known.standing == "invited" and known.invite_expires > timestamp())


def stamp(site: Site) -> str:
    """It changes when the site is invited again, joins or is revoked."""
    return f"{site.standing} {_digest(site.invite_digest).hex()[:16]}"


def check_join(state: State, request: JoinRequest) -> Site:
    site = state.sites.get(request.member.site)
    if not site or not secrets.compare_digest(site.invite_digest, _digest(request.secret)):
        raise RefusedError("The coordinator does not know this invite. Ask its operator for a new one.")
    signing.verify(request.member, request.signature, signing.join_context(request.secret, request.member))
    if site.standing == "revoked":
        raise RefusedError("This invite was revoked. Ask the coordinator's operator for a new one.")
    # Whoever stole a node's home would otherwise be back in as soon as the site joined again.
    if request.member.signing_key in state.revoked_keys:
        raise RefusedError("This node's keys were revoked. Join with new ones, as from an empty --home.")
    # The same node may ask twice: it can crash before it hears the reply.
    if site.standing == "joined" and site.member != _plain(request.member):
        raise RefusedError(
            "This invite has already been used. If not by you, tell the coordinator's operator."
        )
    if site.standing == "invited" and site.invite_expires <= timestamp():
        raise RefusedError(f"This invite expired at {site.invite_expires}. Ask the operator for a new one.")
    signing.seal_to(request.member, b"", b"")  # a bad key would otherwise stop every build later
    return site


def join(state: State, change: Change, request: JoinRequest) -> None:
    site = check_join(state, request)
    if site.standing == "invited":
        member = _plain(request.member)
        change.update(schema.sites, {"name": site.name}, standing="joined", member=member.SerializeToString())
        change.log(site.name, "join", detail=f"signing key {member.signing_key.hex()}")
        studies.propose_awaiting(state, change, member)


def revoke(state: State, change: Change, site: str, by: str, seen: str | None = None) -> None:
    """`seen` is the site's stamp when the operator was asked to confirm."""
    if site not in state.sites:
        raise NotFoundError(f"There is no site {site!r}. `kinhash coordinator status` shows the sites.")
    if seen not in (None, stamp(state.sites[site])):
        raise RefusedError(
            f"Site {site} has joined or been invited again since you opened this page, so nothing was "
            "revoked. Read what revoking it does now."
        )
    change.update(schema.sites, {"name": site}, standing="revoked")
    if member := state.member(site):
        change.put(schema.revoked_keys, signing_key=member.signing_key)
    for build in state.builds.values():
        studies.remove_member(change, build, site)
    change.log(by, "revoke", detail=site)


def end_invites_of(state: State, change: Change, operator: str, by: str) -> None:
    """A removed operator may have kept a copy of each invite, and could join as that site."""
    for site in state.sites.values():
        if site.standing == "invited" and (site.invited_by or "").lower() == operator:
            revoke(state, change, site.name, by)


def _plain(member: Member) -> Member:
    """Without unknown fields, which could be of any size and would go into every manifest."""
    return Member(site=member.site, signing_key=member.signing_key, receiving_key=member.receiving_key)


def _digest(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()
