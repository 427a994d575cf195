"""One set of tests for the coordinator's store, on SQLite and on PostgreSQL."""

import pytest
from sqlalchemy.exc import DBAPIError, IntegrityError

from coordinator.storage import schema
from coordinator.storage.state import State
from coordinator.storage.store import Store
from kinhash.hosting.homes import Home
from kinhash.hosting.state import databases
from kinhash_protocol import audit_chain, limits
from kinhash_protocol.errors import RefusedError, UnavailableError
from kinhash_server.storage import postgres
from tests.kit import Network, eventually, make_study
from tests.operations.postgres import new_database, outage

AWKWARD = 'Zoë\'s "ward"; DROP TABLE audit; -- %s :name \\ 病院'


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request):
    with new_database(request.param) as found:
        yield found


@pytest.fixture
def postgres_url():
    with new_database() as found:
        yield found


def opened(folder, url):
    return databases.opened(Home(folder, "coordinator"), url)


@pytest.fixture
def store(tmp_path, url):
    with opened(tmp_path, url) as engine:
        yield Store(engine)


def test_rows_are_added_replaced_updated_and_removed(store):
    with store.change() as change:
        for name in "abc":
            change.add(schema.settings, name=name, value="first")
        change.put(schema.settings, name="a", value=AWKWARD)
        change.update(schema.settings, {"name": "b"}, value="second")
        change.remove(schema.settings, name="c")
    assert store.settings() == {"a": AWKWARD, "b": "second"}


def test_bytes_and_large_numbers_come_back_as_they_went_in(store):
    key = {"fingerprint": bytes(range(32)), "site": "north"}
    content = bytes(range(256)) * (limits.PART_BYTES // 256)
    with store.change() as change:
        change.add(schema.memberships, **key, has_left=False, upload_bytes=2**40)
        for part in (10, 2):
            change.add(schema.upload_parts, **key, part=part, content=content[part:])
    assert [row["content"] for row in store.rows(schema.upload_parts, **key)] == [content[2:], content[10:]]
    (row,) = store.rows(schema.memberships, **key)
    assert (row["upload_bytes"], row["has_left"], row["approval"]) == (2**40, False, None)


def test_a_change_and_its_audit_entry_are_stored_together_or_not_at_all(store):
    with pytest.raises(IntegrityError), store.change() as change:
        change.log("tester", "try")
        for _ in range(2):
            change.add(schema.settings, name="twice", value="")
    assert (store.settings(), store.audit()) == ({}, [])


def test_the_audit_log_is_one_chain_in_pages(store):
    for number in range(12):
        with store.change() as change:
            change.log(AWKWARD, "act", detail=str(number))
    assert audit_chain.verify(store.audit()).number == 12
    assert [entry.number for entry in store.audit(after=8, most=3)] == [9, 10, 11]


def test_a_federation_is_served_again_after_a_restart(tmp_path, url):
    with Network(tmp_path, url) as network:
        network.build(make_study(["north", "south"]))
        before = network.site("north").similar("north-0001")
        network.stop("coordinator")
        network.start("coordinator")
        eventually(lambda: len(network.hub.presence.streams) == 2)
        after = network.site("north").similar("north-0001")
        assert after[["site", "similarity"]].equals(before[["site", "similarity"]])

        network.operator.call("revoke", site="south", by="tester")
        store = network.hub.store
        assert {row["site"] for row in store.rows(schema.upload_parts)} == {"north"}
        assert len(store.approvals("south")) == 1
        assert store.load(State()).sites["south"].standing == "revoked"
        assert network.operator.home.database.exists() == (url is None)


def test_two_coordinators_never_share_a_database(tmp_path, postgres_url):
    with opened(tmp_path, postgres_url):
        with pytest.raises(RefusedError, match="Another coordinator"), opened(tmp_path, postgres_url):
            pass
        with new_database() as other, opened(tmp_path, other):
            pass
    with opened(tmp_path, postgres_url) as engine:
        assert Store(engine).settings() == {}


def test_the_coordinator_outlives_a_database_restart_and_locks_it_again(tmp_path, postgres_url):
    with Network(tmp_path, postgres_url) as network:
        network.build(make_study(["north", "south"]))
        with outage(postgres_url):
            assert not network.site("north").similar("north-0001").attrs["missing_sites"]
            with pytest.raises(UnavailableError, match="nothing was changed"):
                network.invite("east")

        def locks():
            ours = "SELECT oid FROM pg_database WHERE datname = current_database()"
            with watcher.connect() as connection:
                query = f"SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND database = ({ours})"
                return connection.exec_driver_sql(query).all()

        watcher = postgres.engine_for(postgres_url)
        eventually(locks)  # with no command to prompt it
        watcher.dispose()
        network.enrol("east")
        eventually(lambda: "east" in network.hub.presence.streams)


def test_a_coordinator_that_was_displaced_never_writes_again(tmp_path, postgres_url, monkeypatch):
    monkeypatch.setattr(postgres, "_CHECK_SECONDS", 3_600)
    with opened(tmp_path, postgres_url) as first:
        with outage(postgres_url):
            pass
        with opened(tmp_path, postgres_url), pytest.raises(DBAPIError, match="taken over"):
            Store(first).settings()
        with pytest.raises(DBAPIError, match="taken over"), Store(first).change():
            pass
