import shutil

import pytest

from coordinator.console.operators import operators
from coordinator.storage import schema
from kinhash.hosting import coordinator, node
from kinhash.hosting.backups.coordinator import restore
from kinhash.hosting.backups.making import back_up
from kinhash.hosting.homes import Home
from kinhash.hosting.state import databases
from kinhash_protocol import audit_chain
from kinhash_protocol.errors import RefusedError
from kinhash_server.storage import database
from tests.kit import Network, eventually, make_study
from tests.operations.postgres import new_database
from tests.operations.servers import command, free_port

pytestmark = pytest.mark.filterwarnings("ignore:No answer from")

SITES = ["north", "south", "east"]
QUICK = make_study(SITES, hashing={"scheme": "paper", "bits": 2})


@pytest.fixture
def file(tmp_path):
    return tmp_path / "coordinator.backup"


def tables(home, url=None):
    with databases.looked_at(home, url) as connection:
        return {
            name: list(database.rows(connection, table)) for name, table in schema.metadata.tables.items()
        }


def answering(network, study="fitness"):
    return set(network.site("north", study).similar("north-0001", k=50)["site"])


@pytest.mark.parametrize("kinds", ["sqlite sqlite", "sqlite postgresql", "postgresql sqlite"])
def test_a_backup_moves_to_an_empty_database_of_either_kind(tmp_path, file, kinds):
    old_kind, new_kind = kinds.split()
    with new_database(old_kind) as old, new_database(new_kind) as new, Network(tmp_path, old) as network:
        network.build(QUICK)
        home = network.operator.home
        back_up(home, file, old)
        before = tables(home, old)
        network.stop("coordinator")
        shutil.rmtree(home.path)

        assert sorted(restore(home, file, "tester", new)["sites"]) == sorted(SITES)
        after = tables(home, new)
        assert after["audit"].pop()["action"] == "restore"
        assert after == before
        network.database_url = new
        network.start("coordinator")
        eventually(lambda: len(network.hub.presence.streams) == 3)
        assert answering(network) == set(SITES)


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_over_an_existing_coordinator_nothing_is_undone(tmp_path, file, kind):
    with new_database(kind) as url, Network(tmp_path, url) as network:
        for name in ("fitness", "closed", "left"):
            network.build(QUICK.changed(name=name))
        home, invite = network.operator.home, network.invite("west")
        back_up(home, file, url)
        if url:
            with pytest.raises(RefusedError, match="Another coordinator is using"):
                restore(Home(tmp_path / "elsewhere", "coordinator"), file, "tester", url)
        node.join(network.home("west"), invite, "tester")
        network.operator.call("close_study", name="closed", by="tester")
        network.stewards["south"].call("withdraw", study="left", by="tester")
        network.operator.call("revoke", site="east", by="tester")
        network.stop("east")
        network.build(QUICK.changed(sites=SITES[:2]), command="amend_study")
        network.stop("coordinator")
        before = tables(home, url)

        assert restore(home, file, "tester", url)["kept"]
        after = tables(home, url)
        assert after["audit"].pop()["action"] == "restore"
        assert after == before
        network.start("coordinator")
        with pytest.raises(RefusedError, match="already been used"):
            node.join(network.home("thief"), invite, "tester")
        assert len(network.hub.store.approvals("north")) == 4
        eventually(lambda: len(network.hub.presence.streams) == 2)
        assert answering(network) == {"north", "south"}


def test_a_link_for_a_new_operator_does_not_come_back(network, file, tmp_path):
    network.operator.call("add_operator", name="ada", password="a few plain words")
    network.on_loop(operators(network.hub.registry).invite, "grace", "ada")
    back_up(network.operator.home, file)
    assert len(tables(network.operator.home, None)["operators"]) == 2
    restore(home := Home(tmp_path / "new", "coordinator"), file, "tester")
    assert [row["name"] for row in tables(home, None)["operators"]] == ["ada"]


def test_a_newer_backup_replaces_an_older_home_unless_that_has_gone_its_own_way(network, file, tmp_path):
    network.enrol(*SITES)
    home = network.operator.home
    shutil.copy(home.database, snapshot := tmp_path / "snapshot")
    network.build(QUICK)
    back_up(home, file)
    network.stop("coordinator")

    shutil.copy(snapshot, home.database)
    command("coordinator", "revoke", "east", "--home", home.path)
    before = tables(home)
    with pytest.raises(RefusedError, match=r"each hold events.*restore into an empty"):
        restore(home, file, "tester")
    assert tables(home) == before

    shutil.copy(snapshot, home.database)
    assert not restore(home, file, "tester")["kept"]
    network.start("coordinator")
    eventually(lambda: len(network.hub.presence.streams) == 3)
    assert answering(network) == set(SITES)
    audit_chain.verify(network.hub.store.audit())


def test_an_invite_that_was_used_after_the_backup_does_not_work_again(network, file):
    home, invite = network.operator.home, network.invite("north")
    back_up(home, file)
    node.join(network.home("north"), invite, "tester")
    network.stop("coordinator")
    shutil.rmtree(home.path)
    restore(home, file, "tester")
    network.start("coordinator")
    with pytest.raises(RefusedError, match="expired"):
        node.join(network.home("thief"), invite, "tester")
    network.enrol("north")  # with a new invite, from the home that it has
    eventually(lambda: "north" in network.hub.presence.streams)


def test_a_build_that_finished_after_the_backup_serves_again_by_itself(network, file):
    network.enrol(*SITES)
    home, fingerprint = network.operator.home, network.offer(QUICK)
    back_up(home, file)
    for site in SITES:
        network.approve(site, QUICK, fingerprint)
    network.wait(QUICK, fingerprint)
    network.stop("coordinator")
    shutil.rmtree(home.path)
    assert "revocations, joins and study changes are forgotten" in (
        command("coordinator", "restore", file, "--home", home.path).stdout
    )
    network.start("coordinator")
    eventually(lambda: network.hub.registry.state.serving("fitness"))
    assert answering(network) == set(SITES)


def test_a_coordinator_that_was_only_set_up_is_replaced_and_can_move(network, file, tmp_path):
    network.enrol("north")
    network.stop("north")
    back_up(network.operator.home, file)
    log = network.hub.store.audit()
    new, address = Home(tmp_path / "new", "coordinator"), f"localhost:{free_port()}"
    coordinator.init(new, address, None, "container")
    command("coordinator", "restore", file, "--home", new.path)
    command("coordinator", "move", "--home", new.path, "--address", address)
    with coordinator.serving(new, coordinator.Options()) as hub:
        assert hub.store.audit()[: len(log)] == log
        assert [entry.action for entry in hub.store.audit(len(log))] == ["restore", "move"]
        with node.serving(network.home("north"), {"address": address}):
            eventually(lambda: "north" in hub.presence.streams)


def test_another_coordinator_in_use_is_refused(network, file, tmp_path):
    back_up(network.operator.home, file)
    with Network(tmp_path / "other") as other:
        other.invite("north")
    before = tables(other.operator.home)
    with pytest.raises(RefusedError, match="holds another coordinator"):
        restore(other.operator.home, file, "tester")
    assert tables(other.operator.home) == before
