import pytest

from tests.node.pages.kit import PEOPLE, STUDY, Hospitals, patients
from tests.server.web.browser import browser, page  # noqa: F401
from tests.server.web.kit import PASSWORD


@pytest.fixture(scope="package")
def built(tmp_path_factory):
    """Two hospitals with a study, and at north one account of each role. Tests leave those as they are."""
    with Hospitals(tmp_path_factory.mktemp("built")) as running:
        running.build(STUDY, {site: patients(site) for site in STUDY.sites})
        for name, role in PEOPLE.items():
            running.stewards["north"].call("add_user", name=name, role=role, password=PASSWORD)
        yield running


@pytest.fixture
def hospitals(tmp_path):
    with Hospitals(tmp_path) as running:
        yield running


@pytest.fixture
def cy(built):
    return built.visitor("north", "cy")
