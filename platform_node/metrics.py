"""The node's readiness and its Prometheus metrics. Neither holds an id, a value or a path."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from sqlalchemy import func, select

from platform_node.network.link import SOFTWARE
from platform_node.node import Node
from platform_node.privacy import ledger
from platform_node.storage.schema import audit
from platform_node.studies.build import Build

_STATES = ("building", "serving", "stuck")


class Metrics:
    """Events are counted from the audit log at each scrape, so a query pays nothing for them."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._events: Counter[tuple[str, str]] = Counter()
        self._counted: int = node.site.store.rows(select(func.max(audit.c.number).label("n")))[0]["n"] or 0

    def collect(self) -> Iterator[Metric]:
        site, studies = self._node.site, self._node.studies
        yield InfoMetricFamily("kinhash_node", "This node.", {"site": site.name, "version": SOFTWARE})
        yield GaugeMetricFamily(
            "kinhash_node_connected", "1 while linked to the coordinator.", site.link.exchange is not None
        )
        yield GaugeMetricFamily(
            "kinhash_node_epsilon", "Total epsilon, spent or approved.", ledger.total_epsilon(site.store)
        )
        yield GaugeMetricFamily("kinhash_node_offers", "Studies that await approval.", len(studies.offers))
        builds = GaugeMetricFamily("kinhash_node_builds", "Approved builds.", labels=["study", "state"])
        records = GaugeMetricFamily("kinhash_node_records", "Records in the index.", labels=["study"])
        failed = GaugeMetricFamily(
            "kinhash_node_refresh_failed", "1 if the last scheduled refresh failed.", labels=["study"]
        )
        events = CounterMetricFamily(
            "kinhash_node_events", "Audit entries since the start.", labels=["study", "action"]
        )
        names = sorted({build.study.name for build in studies.builds.values()})
        for name in names:
            own = studies.of(name)
            for state in _STATES:
                builds.add_metric([name, state], sum(_state(build) == state for build in own))
            if ready := own[0].ready:
                records.add_metric([name], len(ready.index.records))
            failed.add_metric([name], any(build.refresh_failed for build in own))
        self._count_events()
        for labels, count in self._events.items():
            if labels[0] in names:
                events.add_metric(labels, count)
        yield from (builds, records, failed, events)

    def _count_events(self) -> None:
        groups = audit.c.study, audit.c.action
        query = select(*groups, func.count().label("entries"), func.max(audit.c.number).label("last"))
        for row in self._node.site.store.rows(query.where(audit.c.number > self._counted).group_by(*groups)):
            self._events[row["study"], row["action"]] += row["entries"]
            self._counted = max(self._counted, row["last"])


async def problems(node: Node) -> list[str]:
    """Why the node is not ready. The causes can name paths, so they are left to `kinhash node status`."""
    found = [] if node.site.link.exchange else ["It is not connected to the coordinator."]
    stuck = [build.study.name for build in node.studies.builds.values() if build.problem]
    return found + [f"The build of study {name} is stuck." for name in stuck]


def _state(build: Build) -> str:
    return "stuck" if build.problem else "serving" if build.row["standing"] == "serving" else "building"
