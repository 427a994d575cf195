"""The first page: the federation at a glance, and what needs doing."""

from datetime import UTC, datetime

from starlette.responses import Response

from coordinator.console import charts
from coordinator.console.pages.sites import site_rows
from coordinator.console.pages.studies import study_rows
from coordinator.console.pages.traffic import summary
from coordinator.coordinator import Coordinator
from kinhash_server import certificates
from kinhash_server.web.routes import Pages
from kinhash_server.web.visit import Visit

pages = Pages()
_WARN_DAYS = 14  # the coordinator's own certificate is renewed well before this


@pages.get("/")
async def home(visit: Visit[Coordinator]) -> Response:
    coordinator = visit.backend
    minutes = coordinator.traffic.last_hour()
    served = coordinator.certificate
    days = (certificates.expiry(served.chain) - datetime.now(UTC)).days if served else _WARN_DAYS
    return visit.render(
        "home",
        sites=[site for site in site_rows(coordinator) if site["state"] != "revoked"],
        studies=[study for study in study_rows(coordinator) if study["state"] != "closed"],
        traffic=summary(coordinator.traffic, minutes),
        certificate_days=days if days < _WARN_DAYS else None,
        queries=charts.queries_chart(minutes),
    )
