from contextlib import closing

import pytest

from tests.coordinator.console.kit import link
from tests.kit import Network, make_study
from tests.server.web.browser import browser, page  # noqa: F401
from tests.server.web.kit import PASSWORD, Visitor


@pytest.fixture
def visitor(network):
    """Logged in as `tester`, by a link."""
    with closing(Visitor.by_link(link(network))) as client:
        yield client


@pytest.fixture
def ada(network):
    """Logged in by password."""
    network.operator.call("add_operator", name="ada", password=PASSWORD, by="tester")
    with Visitor(link(network)) as client:
        assert client.log_in("ada").url.path == "/"
        yield client


@pytest.fixture(scope="package")
def built(tmp_path_factory):
    """Two sites with a study that has answered three queries. Tests must leave it as it is."""
    with Network(tmp_path_factory.mktemp("built")) as running:
        running.build(make_study(["north", "south"], hashing={"scheme": "paper"}))
        for number in range(3):
            running.site("north").similar(f"north-{number:04}")
        yield running
