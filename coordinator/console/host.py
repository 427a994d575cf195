"""Serves the console beside a coordinator."""

from starlette.types import ASGIApp

from coordinator.console.operators import ConsoleStore
from coordinator.coordinator import Coordinator
from kinhash_server.web.access import Access
from kinhash_server.web.accounts import Accounts
from kinhash_server.web.address import Address
from kinhash_server.web.host import Host, WebOptions

DEFAULT_ADDRESS = "127.0.0.1:7444"


def console_host(coordinator: Coordinator, operators: Accounts, options: WebOptions | None) -> Host:
    access = Access(operators, "coordinator")

    def build(address: Address) -> ASGIApp:
        from coordinator.console.pages import MENU, PAGES, WORDING
        from kinhash_server.web.application import Application

        audit, identity = ConsoleStore(coordinator.registry), coordinator.settings["ca_certificate"]
        return Application(
            coordinator, access, address, audit, "coordinator.console", PAGES, MENU, WORDING, identity
        ).asgi()

    return Host(build, access, options, name="console", option="--console", default=DEFAULT_ADDRESS)
