"""A prediction or a cohort: it goes to the sites with people in the region. With no tokens, to all."""

from coordinator.routing.route import Request, Route


def route(request: Request) -> Route:
    counts = request.merged.counts(request.tokens)
    return Route({site: b"" for site in request.sites if counts[site].any() or not len(request.tokens)})
