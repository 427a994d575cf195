"""Sites: their state, invites and revocation."""

from typing import Any

from fastapi import APIRouter, Response

from coordinator import enrolment
from coordinator.console.visit import Operator, Visit, status_of
from coordinator.coordinator import Coordinator
from coordinator.overview import definition, site_overview
from kinhash_protocol.errors import KinhashError, NotFoundError, StudyError

router = APIRouter(prefix="/sites")
_HOURS = {"24": "1 day", f"{enrolment.INVITE_HOURS:g}": "3 days", "168": "7 days", "720": "30 days"}


def site_rows(coordinator: Coordinator) -> list[dict[str, Any]]:
    state = coordinator.registry.state
    return [
        site_overview(state, coordinator.presence, site) | {"invite_expires": site.invite_expires}
        for site in state.sites.values()
    ]


@router.get("")
async def sites(visit: Operator, invite: str = "") -> Response:
    return _page(visit, invite[:63], f"{enrolment.INVITE_HOURS:g}")


@router.post("")
async def invite_site(visit: Operator) -> Response:
    site, hours = visit.field("site").strip(), visit.field("hours")
    try:
        if hours not in _HOURS:
            raise StudyError("Choose how long the invite works.")
        text = await visit.coordinator.invite(site, visit.by, float(hours))
    except KinhashError as error:
        return _page(visit, site, hours, status_of(error), str(error))
    return visit.done(
        "/sites",
        f"Send this invite privately to {site}, where IT staff run `kinhash node join INVITE`. "
        f"It works once, within {_HOURS[hours]}, and is not shown again.",
        text,
    )


@router.get("/{site}/revoke")
async def confirm_revoke(visit: Operator, site: str) -> Response:
    state = visit.coordinator.registry.state
    if site not in state.sites:
        raise NotFoundError("There is no such site.")
    studies = [
        name for name, entry in state.studies.items() if not entry.closed and site in definition(entry).sites
    ]
    return visit.render("revoke", site=site, joined=bool(state.member(site)), studies=studies)


@router.post("/{site}/revoke")
async def revoke(visit: Operator, site: str) -> Response:
    await visit.coordinator.revoke(site, visit.by)
    return visit.done("/sites", f"Site {site} is revoked, and its indexes are deleted.")


def _page(visit: Visit, site: str, hours: str, status: int = 200, error: str = "") -> Response:
    rows = site_rows(visit.coordinator)
    return visit.render("sites", status, sites=rows, typed=site, hours=hours, choices=_HOURS, error=error)
