"""Sites: their state, invites and revocation."""

from typing import Any

from starlette.responses import Response

from coordinator.coordinator import Coordinator
from coordinator.members import enrolment
from coordinator.members.overview import definition, site_overview
from kinhash_protocol.addresses import is_loopback, split_address
from kinhash_protocol.errors import KinhashError, NotFoundError, StudyError
from kinhash_server.web.routes import Pages
from kinhash_server.web.visit import Visit, status_of

pages = Pages("/sites")
_HOURS = {"24": "1 day", f"{enrolment.INVITE_HOURS:g}": "3 days", "168": "7 days", "720": "30 days"}


def site_rows(coordinator: Coordinator) -> list[dict[str, Any]]:
    state = coordinator.registry.state
    return [
        site_overview(state, coordinator.presence, site) | {"invite_expires": site.invite_expires}
        for site in state.sites.values()
    ]


@pages.get("")
async def sites(visit: Visit[Coordinator]) -> Response:
    return _page(visit, visit.query("invite")[:63], f"{enrolment.INVITE_HOURS:g}")


@pages.post("")
async def invite_site(visit: Visit[Coordinator]) -> Response:
    site, hours = visit.field("site").strip(), visit.field("hours")
    try:
        if hours not in _HOURS:
            raise StudyError("Choose how long the invite works.")
        text = await visit.backend.invite(site, visit.by, float(hours))
    except KinhashError as error:
        return _page(visit, site, hours, status_of(error), str(error))
    return visit.done(
        "/sites",
        f"Send this invite privately to {site}, where IT staff run `kinhash node join INVITE`. "
        f"It works once, within {_HOURS[hours]}, and is not shown again.",
        text,
        f"{site}.invite",
    )


@pages.get("/{site}/revoke")
async def confirm_revoke(visit: Visit[Coordinator], site: str) -> Response:
    state, joined = visit.backend.registry.state, _has_joined(visit, site)
    studies = [
        name for name, entry in state.studies.items() if not entry.closed and site in definition(entry).sites
    ]
    return visit.render("revoke", site=site, joined=joined, studies=studies)


@pages.post("/{site}/revoke")
async def revoke(visit: Visit[Coordinator], site: str) -> Response:
    joined = _has_joined(visit, site)
    await visit.backend.revoke(site, visit.by)
    effect = "its indexes are deleted" if joined else "its invite no longer works"
    return visit.done("/sites", f"Site {site} is revoked, and {effect}.")


def _has_joined(visit: Visit[Coordinator], site: str) -> bool:
    """For a site that can still be revoked."""
    known = visit.backend.registry.state.sites.get(site)
    if not known or known.standing == "revoked":
        raise NotFoundError("There is no such site, or it is revoked already.")
    return known.standing == "joined"


def _page(visit: Visit[Coordinator], site: str, hours: str, status: int = 200, error: str = "") -> Response:
    return visit.render(
        "sites",
        status,
        sites=site_rows(visit.backend),
        local=is_loopback(split_address(visit.backend.address)[0]),
        typed=site,
        hours=hours,
        choices=_HOURS,
        error=error,
    )
