"""Sites: their state, invites and revocation."""

from typing import Any

from starlette.responses import Response

from coordinator.coordinator import Coordinator
from coordinator.members import enrolment
from coordinator.members.overview import definition, has_noisy_counts, site_overview
from kinhash_protocol.addresses import is_loopback, split_address
from kinhash_protocol.errors import KinhashError, NotFoundError, RefusedError
from kinhash_server.web.routes import Pages
from kinhash_server.web.visit import Visit, status_of

pages = Pages("/sites")
_HOURS = {"24": "1 day", f"{enrolment.INVITE_HOURS:g}": "3 days", "168": "7 days", "720": "30 days"}


def site_rows(coordinator: Coordinator) -> list[dict[str, Any]]:
    state = coordinator.registry.state
    noisy = {site for build in state.builds.values() if has_noisy_counts(build) for site in build.uploads}
    return [
        site_overview(state, coordinator.presence, site)
        | {"invite_expires": site.invite_expires, "noisy": site.name in noisy}
        for site in state.sites.values()
    ]


@pages.get("")
async def sites(visit: Visit[Coordinator]) -> Response:
    return _page(visit, visit.query("invite")[:63], f"{enrolment.INVITE_HOURS:g}")


@pages.post("")
async def invite_site(visit: Visit[Coordinator]) -> Response:
    site, hours = visit.field("site").strip(), visit.field("hours")
    replacing = enrolment.has_invite(visit.backend.registry.state, site)
    if replacing and visit.field("replaces") != site:
        return _page(visit, site, hours, 409)  # which asks first
    try:
        if hours not in _HOURS:
            raise RefusedError("Choose how long the invite works.")
        text = await visit.backend.invite(site, visit.by, float(hours))
    except KinhashError as error:
        return _page(visit, site, hours, status_of(error), str(error))
    return visit.done(
        "/sites",
        f"Send this invite privately to {site}, where IT staff run `kinhash node join INVITE`. "
        f"It works once, within {_HOURS[hours]}, and is not shown again."
        + (" The earlier invite no longer works." if replacing else ""),
        text,
        f"{site}.invite",
    )


@pages.get("/{site}/revoke")
async def confirm_revoke(visit: Visit[Coordinator], site: str) -> Response:
    return visit.render("revoke", **_revocation(visit.backend, site))


@pages.post("/{site}/revoke")
async def revoke(visit: Visit[Coordinator], site: str) -> Response:
    joined = _revocation(visit.backend, site)["joined"]
    try:
        await visit.backend.revoke(site, visit.by, visit.field("seen"))
    except RefusedError as error:
        return visit.refuse("revoke", error, **_revocation(visit.backend, site))
    effect = "its indexes are deleted" if joined else "its invite no longer works"
    return visit.done("/sites", f"Site {site} is revoked, and {effect}.")


def _revocation(coordinator: Coordinator, site: str) -> dict[str, Any]:
    state = coordinator.registry.state
    known = state.sites.get(site)
    if not known or known.standing == "revoked":
        raise NotFoundError("There is no such site, or it is revoked already.")
    studies = [
        name for name, entry in state.studies.items() if not entry.closed and site in definition(entry).sites
    ]
    return {
        "site": site,
        "joined": known.standing == "joined",
        "studies": studies,
        "seen": enrolment.stamp(known),
    }


def _page(visit: Visit[Coordinator], site: str, hours: str, status: int = 200, error: str = "") -> Response:
    return visit.render(
        "sites",
        status,
        sites=site_rows(visit.backend),
        local=is_loopback(split_address(visit.backend.address)[0]),
        typed=site,
        replacing=enrolment.has_invite(visit.backend.registry.state, site),
        hours=hours,
        choices=_HOURS,
        error=error,
    )
