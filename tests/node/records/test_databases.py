"""A query by database URL, on SQLite and on PostgreSQL."""

import pytest
import sqlalchemy as sa

from kinhash_protocol import limits
from kinhash_protocol.errors import DataError
from platform_node.records.reading import check_records
from tests.node.records.kit import RECORDS, STUDY, rows_of
from tests.operations.postgres import new_database

SET_UP = (
    "create table visits (mrn text, age integer, weight numeric(6, 2), pain text, sex text, smoker boolean,"
    " seen date)",
    "insert into visits values ('007', 63, 72.5, 'None', 'female', true, '2024-02-01'),"
    " ('007', 62, 70, 'Mild', 'female', false, '2023-02-01'),"
    " ('012', 45, 101.25, 'Mild', 'male', false, null),"
    " ('0130', 29, null, 'Sévère', 'female', null, null)",
)


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def url(request, tmp_path_factory):
    with new_database(request.param) as server:
        address = server or f"sqlite:///{tmp_path_factory.mktemp('db') / 'a b.db'}"
        engine = sa.create_engine(address.replace("postgresql:", "postgresql+psycopg:"))
        with engine.begin() as connection:
            for statement in SET_UP:
                connection.exec_driver_sql(statement)
        engine.dispose()
        yield address


def query(desk, url, sql="select * from visits"):
    mapping = desk.save(f'id = "mrn"\nkeep_latest_by = "seen"\nsql = "{sql}"', "site.toml")
    return check_records(STUDY, url, mapping)


def test_a_query_gives_the_records_of_the_file(desk, url):
    assert rows_of(query(desk, url, "select * from visits where mrn like '0%' and pain <> ':x';")) == RECORDS


@pytest.mark.parametrize(
    "sql",
    ["delete from visits returning *", "select 1; commit; delete from visits; commit", "drop table visits"],
)
def test_a_query_cannot_change_the_database(desk, url, sql):
    with pytest.raises(DataError):
        query(desk, url, sql)
    assert rows_of(query(desk, url)) == RECORDS


def test_a_bad_query_gives_the_database_s_cause(desk, url):
    with pytest.raises(DataError, match=r"nowhere.*`sql` in the mapping file"):
        query(desk, url, "select * from nowhere")
    with pytest.raises(DataError, match="needs a mapping file"):
        check_records(STUDY, url)


def test_a_result_past_the_limit_is_refused(desk, url, monkeypatch):
    monkeypatch.setattr(limits, "CELLS", 20)
    with pytest.raises(DataError, match="more cells than the limit"):
        query(desk, url)


def test_no_message_holds_the_password(desk):
    with new_database() as server:
        address = sa.make_url(server).set(username="nobody", password="hunter2")
        with pytest.raises(DataError, match="nobody") as error:
            query(desk, address.render_as_string(hide_password=False))
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    "address", ["nodriver://me:hunter2@/db", "nodriver://me:a@hunter2@/db", "x:/me:hunter2@/"]
)
def test_a_mistyped_url_does_not_show_its_password(desk, address):
    with pytest.raises(DataError) as error:
        query(desk, address)
    assert "hunter2" not in str(error.value)


def test_a_missing_sqlite_file_is_not_created(desk):
    with pytest.raises(DataError, match="unable to open"):
        query(desk, f"sqlite:///{desk.folder / 'typo.db'}")
    assert not (desk.folder / "typo.db").exists()
