"""The kinds of query that each scheme takes. A kind is a module with `route(Request) -> Route`."""

from collections.abc import Callable

from coordinator.routing.kinds import clusters, counts, direct, groups, sim_sets
from coordinator.routing.route import Request, Route
from kinhash_protocol.v1 import query_pb2 as pb

ROUTES: dict[tuple[str, int], Callable[[Request], Route]] = {
    ("tuned", pb.KIND_COUNTS): counts.route,
    ("tuned", pb.KIND_GROUPS): groups.route,
    ("tuned", pb.KIND_EXACT): direct.route,
    ("tuned", pb.KIND_REFERRAL): direct.route,
    ("paper", pb.KIND_SIM_SET): sim_sets.route,
    ("paper", pb.KIND_CLUSTERS): clusters.route,
}
