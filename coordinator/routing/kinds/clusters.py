"""The papers' clusters: each site is sent its record ids in the first table's largest buckets."""

from coordinator.routing.route import Request, Route
from kinhash_protocol.v1 import query_pb2 as pb


def route(request: Request) -> Route:
    buckets = request.merged.largest_buckets(request.k, request.study.privacy.min_group)
    candidates = request.merged.candidates(buckets["token"])
    return Route(
        {site: candidates[site].tobytes() for site in request.sites}, pb.Result(buckets=buckets.tobytes())
    )
