import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect

from kinhash.hosting.homes import Home
from kinhash.hosting.state import databases
from kinhash_protocol.errors import RefusedError, SetupError, UnavailableError
from kinhash_server.storage import database, postgres
from kinhash_server.storage.migrating import VERSION
from tests.operations.postgres import new_database

SCHEMAS = databases.SCHEMAS
NEXT_STEP = """
import os, signal
import sqlalchemy as sa
from alembic import op

revision, down_revision = "9000", "{newest}"

def upgrade():
    op.create_table("notes", sa.Column("text", sa.Text))
    op.execute("UPDATE settings SET value = 'migrated'")
    with op.batch_alter_table("settings") as table:
        table.alter_column("value", nullable=True)
    if "DIE" in os.environ:
        os.kill(os.getpid(), signal.SIGKILL)
"""
OPEN = """
import sys
from pathlib import Path
from kinhash.hosting.homes import Home
from dataclasses import replace
from kinhash.hosting.state import databases

folder, side, url, steps = sys.argv[1:]
databases.SCHEMAS[side] = replace(databases.SCHEMAS[side], steps=Path(steps))
for _ in range(2):
    with databases.opened(Home(Path(folder), side), url):
        print("alembic" in sys.modules)
"""


class Place:
    def __init__(self, folder, side, url):
        self.home, self.side, self.url, self.schema = Home(folder, side), side, url, SCHEMAS[side]

    def opened(self):
        return databases.opened(self.home, self.url)

    def bare(self):
        return postgres.engine_for(self.url) if self.url else database.sqlite(self.home.database)

    def contents(self):
        engine = self.bare()
        with engine.connect() as connection:
            tables = inspect(connection).get_table_names()
            found = {name: connection.exec_driver_sql(f"SELECT * FROM {name}").all() for name in tables}
        engine.dispose()
        return found

    def open_in_a_process(self, steps, env=None):
        arguments = [self.home.path, self.side, self.url or "", steps]
        return subprocess.run([sys.executable, "-c", OPEN, *arguments], capture_output=True, env=env)


@pytest.fixture(params=["node sqlite", "coordinator sqlite", "coordinator postgresql"])
def place(request, tmp_path):
    side, kind = request.param.split()
    with new_database(kind) as url:
        yield Place(tmp_path, side, url)


@pytest.fixture
def next_steps(place, tmp_path):
    """The steps of a later Kinhash."""
    steps = shutil.copytree(SCHEMAS[place.side].steps, tmp_path / "steps")
    (steps / "v9000_notes.py").write_text(NEXT_STEP.format(newest=SCHEMAS[place.side].versions[-1]))
    with place.opened() as engine, engine.begin() as connection:
        connection.execute(
            place.schema.metadata.tables["settings"].insert(), {"name": "kept", "value": "old"}
        )
    return steps


def test_the_steps_give_exactly_the_schema(place):
    engine = place.bare()
    with engine.begin() as connection:
        SCHEMAS[place.side].run_steps(connection, None)
        options = {"version_table": VERSION.name, "compare_server_default": True}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, place.schema.metadata) == []
        for table in place.schema.metadata.tables.values():  # Alembic does not compare keys
            key = inspect(connection).get_pk_constraint(table.name)["constrained_columns"]
            assert key == [column.name for column in table.primary_key]
        assert context.get_current_revision() == SCHEMAS[place.side].versions[-1]
    engine.dispose()


@pytest.mark.parametrize("side", SCHEMAS)
def test_file_names_give_the_revisions_in_order(side):
    steps = ScriptDirectory(SCHEMAS[side].steps, version_locations=[SCHEMAS[side].steps])
    assert [step.revision for step in steps.walk_revisions()][::-1] == SCHEMAS[side].versions


def test_a_new_or_current_database_opens_without_alembic(tmp_path):
    done = Place(tmp_path, "node", None).open_in_a_process(SCHEMAS["node"].steps)
    assert done.stdout.split() == [b"False", b"False"], done.stderr


def test_a_killed_migration_changes_nothing_and_the_next_start_does_it(place, next_steps, monkeypatch):
    before = place.contents()
    assert place.open_in_a_process(next_steps, {"DIE": "1"}).returncode == -signal.SIGKILL
    assert place.contents() == before

    monkeypatch.setitem(SCHEMAS, place.side, replace(SCHEMAS[place.side], steps=next_steps))
    with pytest.raises(RefusedError, match="older Kinhash"), databases.looked_at(place.home, place.url):
        pass
    with place.opened():
        changed = {"settings": [("kept", "migrated")], "notes": [], "schema_version": [("9000",)]}
        assert place.contents() == before | changed


def test_a_database_from_a_newer_kinhash_is_refused_and_untouched(place, next_steps, monkeypatch):
    with monkeypatch.context() as newer:
        newer.setitem(SCHEMAS, place.side, replace(SCHEMAS[place.side], steps=next_steps))
        with place.opened():
            pass

    def state():
        return place.contents(), place.url or place.home.database.read_bytes()

    before = state()
    with pytest.raises(RefusedError, match=r"newer Kinhash.*9000.*Install the newer"), place.opened():
        pass
    assert state() == before


def test_another_program_s_tables_are_left_alone(place):
    engine = place.bare()
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE settings (colour TEXT)")
    engine.dispose()
    with pytest.raises(RefusedError, match="a database of its own"), place.opened():
        pass
    assert place.contents() == {"settings": []}


@pytest.mark.parametrize(
    ("url", "error"),
    [
        ("mysql://me:hunter2@127.0.0.1/kinhash", SetupError),
        ("hunter2", SetupError),
        ("postgresql://me:x@hunter2@127.0.0.1/kinhash", SetupError),
        ("postgresql://me:hunter2@/kinhash?host={folder}", UnavailableError),
        ("postgresql://me@/kinhash?host={folder}&password=hunter2", UnavailableError),
    ],
)
def test_a_bad_url_is_explained_without_its_password(tmp_path, url, error):
    with pytest.raises(error) as caught, Place(tmp_path, "coordinator", url.format(folder=tmp_path)).opened():
        pass
    assert "hunter2" not in str(caught.value)
