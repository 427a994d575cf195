"""The papers' query: each site is sent the record ids that share a bucket with the patient."""

from coordinator.routing.route import Request, Route
from kinhash_protocol.errors import RefusedError


def route(request: Request) -> Route:
    if len(request.tokens) > request.study.hashing.table_count:
        raise RefusedError("A patient has one bucket in each table.")
    candidates = request.merged.candidates(request.tokens)
    return Route({site: candidates[site].tobytes() for site in request.sites})
