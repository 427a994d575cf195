"""Serves the pages and the HTTP interface beside a node."""

from dataclasses import dataclass

from starlette.requests import Request
from starlette.types import ASGIApp

from kinhash_server.interface.actors import Actor, Role, UnidentifiedError
from kinhash_server.interface.app import Interface
from kinhash_server.interface.calls import Calls, call
from kinhash_server.web.access import Access
from kinhash_server.web.address import Address
from kinhash_server.web.host import Host, WebOptions
from platform_node.service.jobs import JobCalls
from platform_node.service.remote import RemoteCalls

DEFAULT_ADDRESS = "127.0.0.1:7445"


@dataclass
class LinkCalls:
    """The calls that need the pages' address."""

    host: Host

    @call(Role.CLINICIAN)
    async def page_link(self, actor: Actor, enrol_first: bool = False) -> str:
        """A one-time link that logs the caller in or, with `enrol_first` and no steward yet, makes one."""
        if enrol_first:
            actor.require(Role.STEWARD)
        return await self.host.link(actor.name, enrol_first)


def pages_host(jobs: JobCalls, options: WebOptions | None) -> Host:
    service = jobs.service
    access = Access(service.accounts, "node")

    async def bearer(request: Request) -> Actor:
        """Never a cookie, so no other web site can make a browser call."""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise UnidentifiedError("Send a token in the header Authorization: Bearer TOKEN.")
        return service.holder_of(token.strip())

    def build(address: Address) -> ASGIApp:
        from platform_node.pages.application import application

        calls = Calls(service, jobs, LinkCalls(host), RemoteCalls(service))
        return application(jobs, access, address, Interface(calls, bearer, "Kinhash node")).asgi()

    host = Host(build, access, options, name="web application", option="--pages", default=DEFAULT_ADDRESS)
    return host
