"""The first page: the federation at a glance, and what needs doing."""

from fastapi import APIRouter, Response

from coordinator.console import charts
from coordinator.console.pages.sites import site_rows
from coordinator.console.pages.studies import study_rows
from coordinator.console.pages.traffic import summary
from coordinator.console.visit import Operator

router = APIRouter()


@router.get("/")
async def home(visit: Operator) -> Response:
    coordinator = visit.coordinator
    minutes = coordinator.traffic.last_hour()
    return visit.render(
        "home",
        sites=[site for site in site_rows(coordinator) if site["state"] != "revoked"],
        studies=[study for study in study_rows(coordinator) if study["state"] != "closed"],
        traffic=summary(coordinator.traffic, minutes),
        queries=charts.queries_chart(minutes),
    )
