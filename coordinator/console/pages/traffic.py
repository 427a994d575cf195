"""Routed queries: how many, how quick, and which sites did not answer."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any

from starlette.responses import Response

from coordinator.console import charts
from coordinator.coordinator import Coordinator
from coordinator.routing.traffic import Minute, Traffic
from kinhash_server.web.routes import Pages
from kinhash_server.web.visit import Visit

pages = Pages()
_LISTED = 10


def summary(traffic: Traffic, minutes: Sequence[Minute]) -> dict[str, Any]:
    since = 60 * minutes[0].number
    timed = sorted(query.seconds for query in traffic.recent if query.at >= since)
    return {
        "queries": sum(minute.queries for minute in minutes),
        "incomplete": sum(minute.incomplete for minute in minutes),
        "timed": len(timed),
        "median": charts.percentile(timed, 0.5),
        "slow": charts.percentile(timed, 0.95),
    }


@pages.get("/traffic")
async def traffic_page(visit: Visit[Coordinator]) -> Response:
    traffic = visit.backend.traffic
    minutes = traffic.last_hour()
    asked: Counter[str] = Counter()
    missed: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for (_, site, _), count in traffic.queries.items():
        asked[site] += count
    for (_, site), reasons in traffic.absences.items():
        missed[site] += reasons
    return visit.render(
        "traffic",
        traffic=summary(traffic, minutes),
        queries=charts.queries_chart(minutes),
        latency=charts.latency_chart(minutes),
        sites=[(site, asked[site], missed[site]) for site in sorted({*asked, *missed})],
        latest=list(islice(reversed(traffic.recent), _LISTED)),
    )
