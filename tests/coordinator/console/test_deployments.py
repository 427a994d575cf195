"""An operator's day over TLS, behind nginx, and on PostgreSQL."""

from contextlib import ExitStack

import pytest

from kinhash.hosting import coordinator
from kinhash.hosting.client import Client
from kinhash.hosting.homes import Home
from kinhash_protocol import limits
from tests.coordinator.console.kit import study_file
from tests.operations.postgres import new_database
from tests.server.web.fronts import front
from tests.server.web.kit import PASSWORD, Visitor, secret_in, words


@pytest.mark.parametrize(("way", "database"), [("tls", "sqlite"), ("nginx", "sqlite"), ("tls", "postgresql")])
def test_an_operators_day(tmp_path, way, database):
    home = Home(tmp_path / "hub", "coordinator")
    with ExitStack() as stack:
        database_url = stack.enter_context(new_database(database))
        console, trust = stack.enter_context(front(way, tmp_path))
        coordinator.init(home, "127.0.0.1:0", None, "tester", database_url)
        stack.enter_context(coordinator.serving(home, coordinator.Options(database_url, console=console)))
        url = Client(home).call("console_link", by="tester", enrol_first=True)
        ada = stack.enter_context(Visitor(url, trust))
        ada.headers["Origin"] = str(ada.base_url)
        entered = ada.submit(url, name="ada", password=PASSWORD, again=PASSWORD)
        assert url.startswith("https://") and "Get started" in words(entered)
        assert entered.history[0].headers["set-cookie"].endswith("Secure")
        assert "frame-ancestors 'none'" in entered.headers["content-security-policy"]

        assert secret_in(ada.submit("/sites", site="north", hours="24"))
        largest = study_file(["north"]).ljust(limits.STUDY_FILE_BYTES, b"#")
        assert "is added" in words(ada.submit("/studies", largest))
        preview = ada.submit("/studies/fitness/amend", study_file(["north", "south"]))
        assert "Revision 2 is offered" in words(ada.press(preview, "Offer"))
        assert "is closed" in words(ada.confirm("/studies/fitness/close"))

        invitation = secret_in(ada.submit("/operators", name="grace"))
        grace = stack.enter_context(Visitor(invitation, trust))
        grace.submit(invitation, password=PASSWORD, again=PASSWORD)
        assert "is removed" in words(grace.confirm("/operators/ada/remove"))
        assert "your account was removed" in words(ada.get("/"))
        assert "Revoked" in words(grace.get("/sites"), "#site-north")
        assert "The chain is intact" in words(grace.get("/audit"))
        foreign = {"Origin": "https://elsewhere.invalid"}
        assert grace.post("/logout", data={"csrf": grace.token()}, headers=foreign).status_code == 403
        assert grace.submit("/logout").url.path == "/login"
        assert grace.log_in("grace").url.path == "/"
