"""The coordinator's readiness and its Prometheus metrics. Labels name only known sites and studies."""

import asyncio
from collections.abc import Iterator
from datetime import datetime
from importlib.metadata import version
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)
from sqlalchemy.exc import SQLAlchemyError

from coordinator.coordinator import Coordinator
from coordinator.routing.traffic import LATENCY_BOUNDS, Traffic
from kinhash_server import certificates

_SOFTWARE = version("kinhash")
_DATABASE_SECONDS = 2


class Readiness:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._reading: asyncio.Task[bool] | None = None

    async def problems(self) -> list[str]:
        # Probes share one reading, or a database that hangs would take a thread for each.
        if not self._reading or self._reading.done():
            self._reading = asyncio.create_task(asyncio.to_thread(self._database_answers))
        reading = self._reading
        await asyncio.wait([reading], timeout=_DATABASE_SECONDS)
        found = [] if self._coordinator.certificate else ["It is not serving nodes."]
        return found if reading.done() and reading.result() else [*found, "Its database does not answer."]

    def _database_answers(self) -> bool:
        try:
            return bool(self._coordinator.store.audit(most=1))
        except SQLAlchemyError:
            return False


def collect(coordinator: Coordinator) -> Iterator[Metric]:
    state = coordinator.registry.state
    yield InfoMetricFamily("kinhash_coordinator", "This coordinator.", {"version": _SOFTWARE})
    if coordinator.certificate:
        yield GaugeMetricFamily(
            "kinhash_certificate_expiry_timestamp_seconds",
            "When the certificate that nodes see expires.",
            certificates.expiry(coordinator.certificate.chain).timestamp(),
        )
    online = GaugeMetricFamily("kinhash_site_online", "1 while a site's node is linked.", labels=["site"])
    for site in filter(state.member, state.sites):
        online.add_metric([site], site in coordinator.presence.streams)
    serving = GaugeMetricFamily("kinhash_study_serving", "1 if a study takes queries.", labels=["study"])
    awaited = GaugeMetricFamily(
        "kinhash_study_approvals_awaited", "Sites yet to approve the proposed build.", labels=["study"]
    )
    records = GaugeMetricFamily(
        "kinhash_index_records", "Records in an index, with any noise.", labels=["study", "site"]
    )
    size = GaugeMetricFamily("kinhash_index_bytes", "An index's size.", labels=["study", "site"])
    uploaded = GaugeMetricFamily(
        "kinhash_index_upload_timestamp_seconds", "When an index was uploaded.", labels=["study", "site"]
    )
    for name in (name for name, entry in state.studies.items() if not entry.closed):
        build, proposed = state.serving(name), state.proposed(name)
        serving.add_metric([name], bool(build and build.uploads and not build.manifest.outdated))
        awaited.add_metric(
            [name], sum(not part.approved for part in proposed.memberships.values()) if proposed else 0
        )
        for site, part in build.memberships.items() if build else ():
            if part.upload and part.uploaded_at:
                uploaded.add_metric([name, site], datetime.fromisoformat(part.uploaded_at).timestamp())
                records.add_metric([name, site], part.records or 0)
                size.add_metric([name, site], part.upload_bytes or 0)
    yield from (online, serving, awaited, records, size, uploaded)
    yield from _traffic(coordinator.traffic)


def _traffic(traffic: Traffic) -> Iterator[Metric]:
    queries = CounterMetricFamily("kinhash_queries", "Routed queries.", labels=["study", "asker", "kind"])
    for labels, count in traffic.queries.items():
        queries.add_metric(labels, count)
    absences = CounterMetricFamily(
        "kinhash_query_absences", "Routed queries that a site did not answer.", labels=["study", "site"]
    )
    for (study, site), reasons in traffic.absences.items():
        absences.add_metric([study, site], reasons.total())
    seconds = HistogramMetricFamily(
        "kinhash_query_seconds", "From a query's arrival to its merged result.", labels=["study"]
    )
    for study, latency in traffic.latency.items():
        buckets = zip([*map(str, LATENCY_BOUNDS), "+Inf"], accumulate(latency.counts), strict=True)
        seconds.add_metric([study], list(buckets), latency.seconds)
    yield from (queries, absences, seconds)
