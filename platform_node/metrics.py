"""The node's readiness and its Prometheus metrics. Neither holds an id, a value or a path."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from sqlalchemy import func, select

from platform_node.network.link import SOFTWARE
from platform_node.node import Node
from platform_node.privacy import ledger
from platform_node.storage.builds import Standing
from platform_node.storage.schema import audit
from platform_node.studies.build import Build
from platform_node.studies.status import routing_problem

_STATES = ("building", "serving", "stuck")


class Metrics:
    """Events are counted from the audit log at each scrape, so a query pays nothing for them."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._events: Counter[tuple[str, str]] = Counter()
        self._counted: int = node.context.store.rows(select(func.max(audit.c.number).label("n")))[0]["n"] or 0

    def collect(self) -> Iterator[Metric]:
        node, studies = self._node.context, self._node.studies
        yield InfoMetricFamily("kinhash_node", "This node.", {"site": node.site, "version": SOFTWARE})
        yield GaugeMetricFamily(
            "kinhash_node_connected", "1 while linked to the coordinator.", node.link.exchange is not None
        )
        yield GaugeMetricFamily(
            "kinhash_node_epsilon", "Total epsilon, spent or approved.", ledger.total_epsilon(node.store)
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
            if serving := own[0].serving:
                records.add_metric([name], len(serving.records))
            failed.add_metric([name], any(build.row.refresh_failed for build in own))
        self._count_events()
        for labels, count in self._events.items():
            if labels[0] in names:
                events.add_metric(labels, count)
        yield from (builds, records, failed, events)

    def _count_events(self) -> None:
        groups = audit.c.study, audit.c.action
        query = select(*groups, func.count().label("entries"), func.max(audit.c.number).label("last"))
        for row in self._node.context.store.rows(
            query.where(audit.c.number > self._counted).group_by(*groups)
        ):
            self._events[row["study"], row["action"]] += row["entries"]
            self._counted = max(self._counted, row["last"])


async def problems(node: Node) -> list[str]:
    """Why the node is not ready. The causes can name paths, so they are left to `kinhash node status`."""
    found = [] if node.context.link.exchange else ["It is not connected to the coordinator."]
    stuck = [build.study.name for build in node.studies.builds.values() if build.problem]
    found += [f"The build of study {name} is stuck." for name in stuck]
    forgotten = [build for build in node.studies.builds.values() if build.forgotten]
    return found + [f"In study {build.study.name}, {routing_problem(build)}." for build in forgotten]


def _state(build: Build) -> str:
    return "stuck" if build.problem else "serving" if build.row.standing == Standing.SERVING else "building"
