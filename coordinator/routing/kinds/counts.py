"""A private search: the region's part of the merged tables. No site is asked, so an offline one is found."""

from coordinator.routing.route import Request, Route
from kinhash_protocol.v1 import query_pb2 as pb


def route(request: Request) -> Route:
    counts = request.merged.counts(request.tokens)
    outcomes = [pb.Outcome(site=site, counts=counts[site].tobytes()) for site in request.sites]
    return Route(result=pb.Result(outcomes=outcomes))
