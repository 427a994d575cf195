"""An exact search or a referral: sealed messages that go to the sites named, with no look-up."""

from coordinator.routing.route import Request, Route


def route(request: Request) -> Route:
    return Route(dict.fromkeys(request.sites, b""))
