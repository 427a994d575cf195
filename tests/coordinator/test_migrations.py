import pytest
from sqlalchemy import create_engine

from tests.coordinator.console.kit import link
from tests.kit import Network
from tests.operations.postgres import new_database
from tests.server.web.kit import PASSWORD, Visitor

BACK_TO_THE_FIRST_RELEASE = (
    "ALTER TABLE operators DROP COLUMN invitation",
    "ALTER TABLE sites DROP COLUMN invited_by",
    "UPDATE schema_version SET version_num = '0001'",
)


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_the_first_releases_operators_log_in_and_its_invites_get_their_makers(tmp_path, kind):
    with new_database(kind) as url, Network(tmp_path, url) as network:
        network.operator.call("add_operator", name="ada", password=PASSWORD, by="tester")
        for site, by in (("north", "grace"), ("north", "ada"), ("north_2", "grace"), ("north-2", "eve")):
            network.operator.call("invite", site=site, by=by)
        engine = create_engine(network.hub.store.engine.url)
        network.stop("coordinator")
        with engine.begin() as connection:
            for statement in BACK_TO_THE_FIRST_RELEASE:
                connection.exec_driver_sql(statement)
        engine.dispose()

        network.start("coordinator")
        makers = {name: site.invited_by for name, site in network.hub.registry.state.sites.items()}
        assert makers == {"north": "ada", "north_2": "grace", "north-2": "eve"}
        assert Visitor(link(network)).log_in("ada").url.path == "/"
