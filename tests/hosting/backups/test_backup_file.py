"""Taking a backup, and the files that a restore refuses."""

import json
import shutil
import sqlite3
import stat
import zipfile
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kinhash.api import exports
from kinhash.hosting.backups import making
from kinhash.hosting.backups.making import back_up
from kinhash.hosting.backups.node import restore
from kinhash.hosting.homes import Home
from kinhash_protocol import limits
from kinhash_protocol.errors import NotFoundError, RefusedError
from kinhash_server.storage import backup_file
from tests.kit import Network, make_people, make_study
from tests.operations.servers import command


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("running")) as network:
        network.build(make_study(["north"], hashing={"scheme": "paper"}))
        yield network


@pytest.fixture(scope="module")
def good(running):
    back_up(running.home("north"), file := running.folder / "good.backup")
    return file


@pytest.fixture
def stopped(good, tmp_path):
    """A home with state to lose."""
    restore(home := Home(tmp_path / "stopped", "node"), good, "tester")
    return home


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rewritten(good, file, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(good) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    label = json.loads(contents.pop("kinhash-backup.json"))
    change(contents)
    with zipfile.ZipFile(file, "w", compression) as archive:
        archive.writestr("kinhash-backup.json", json.dumps(label | {"files": list(contents)}))
        for name, content in contents.items():
            archive.writestr(name, content)
    return file


@pytest.mark.parametrize(("side", "folder"), [("node", "north"), ("coordinator", "coordinator")])
def test_a_backup_is_private_says_what_it_holds_and_is_not_restored_under_a_running_side(
    running, tmp_path, side, folder
):
    file, home = tmp_path / "nightly", ["--home", running.folder / folder]
    for _ in range(2):  # the next night's replaces it
        done = command(side, "backup", file, *home)
    assert "keys and" in done.stderr
    assert "patient data" in done.stderr
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert list(tmp_path.iterdir()) == [file]
    with pytest.raises(RefusedError, match=r"already running.*Stop it first"):
        command(side, "restore", file, *home)
    other = "node" if side == "coordinator" else "coordinator"
    with pytest.raises(RefusedError, match=f"Use `kinhash {side} restore`"):
        command(other, "restore", file, "--home", tmp_path / "new")
    assert (
        "restored from the backup of 2" in command(side, "restore", file, "--home", tmp_path / "new").stdout
    )


def test_a_backup_overwrites_nothing_but_a_backup(running, tmp_path):
    (export := tmp_path / "export.csv").write_text("id,age\n")
    with pytest.raises(RefusedError, match="Choose another name"):
        back_up(running.home("north"), export)
    assert export.read_text() == "id,age\n"
    for place in (tmp_path, tmp_path / "absent" / "file"):
        with pytest.raises(NotFoundError, match="a folder that exists"):
            back_up(running.home("north"), place)
    with pytest.raises(NotFoundError, match="no node"):
        back_up(Home(tmp_path, "node"), tmp_path / "file")


def test_a_backup_that_fails_leaves_the_last_one(running, good, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    file = shutil.copy(good, tmp_path / "nightly")
    monkeypatch.setattr(zipfile.ZipFile, "write", full)
    with pytest.raises(OSError, match="No space"):
        back_up(running.home("north"), file)
    assert files_in(tmp_path) == {file: good.read_bytes()}


@pytest.mark.parametrize(
    ("module", "step", "count"), [(making, "_copy_sqlite", 160), (backup_file, "write", 170)]
)
def test_a_refresh_during_a_backup_does_not_tear_it(running, tmp_path, monkeypatch, module, step, count):
    real = getattr(module, step)

    def refresh_first(*arguments):
        monkeypatch.setattr(module, step, real)
        people = make_people("north", count)
        exports.refresh(running.stewards["north"], "fitness", "tester", people, allow_shorter=False)
        return real(*arguments)

    monkeypatch.setattr(module, step, refresh_first)
    back_up(running.home("north"), file := tmp_path / "file")
    restore(home := Home(tmp_path / "new", "node"), file, "tester")

    def arrays(home):
        return {
            path.relative_to(home.path): content for path, content in files_in(home.path / "builds").items()
        }

    assert arrays(home) == arrays(running.home("north")) != {}


def drop_arrays(contents):
    for name in [name for name in contents if name.startswith("builds")]:
        del contents[name]


@pytest.mark.parametrize(
    "change",
    [
        drop_arrays,
        lambda contents: contents.pop("database.sqlite"),
        lambda contents: contents.update({"database.sqlite": b""}),
        lambda contents: contents.update({"database.sqlite": b"text" * 1_000}),
        lambda contents: contents.update({"database.sqlite": contents["database.sqlite"][:9_000]}),
        lambda contents: contents.update({"../outside": b""}),
        lambda contents: contents.update({"node.control": b""}),
    ],
)
def test_wrong_contents_are_refused_and_the_home_is_untouched(good, stopped, tmp_path, change):
    before = files_in(stopped.path)
    with pytest.raises(RefusedError, match="damaged"):
        restore(stopped, rewritten(good, tmp_path / "bad", change), "tester")
    assert files_in(stopped.path) == before


def test_oversized_compressed_and_newer_backups_are_refused(good, stopped, tmp_path, monkeypatch):
    def from_the_future(contents):
        (copy := tmp_path / "copy").write_bytes(contents["database.sqlite"])
        with closing(sqlite3.connect(copy)) as connection, connection:
            connection.execute("UPDATE schema_version SET version_num = '9000'")
        contents["database.sqlite"] = copy.read_bytes()

    before = files_in(stopped.path)
    with pytest.raises(RefusedError, match="newer Kinhash"):
        restore(stopped, rewritten(good, tmp_path / "newer", from_the_future), "tester")
    with pytest.raises(RefusedError, match="not a Kinhash backup"):
        restore(stopped, rewritten(good, tmp_path / "zip", len, zipfile.ZIP_DEFLATED), "tester")
    monkeypatch.setattr(limits, "BACKUP_BYTES", good.stat().st_size - 1)
    with pytest.raises(RefusedError, match="larger than a backup may be"):
        restore(stopped, good, "tester")
    assert files_in(stopped.path) == before


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.data())
def test_a_changed_or_cut_file_is_refused_or_unpacks_the_same(good, tmp_path_factory, data):
    content, folder = bytearray(good.read_bytes()), tmp_path_factory.mktemp("changed")
    # The archive's own structure is at its two ends.
    at = data.draw(st.integers(-3_000, 200) | st.integers(0, len(content) - 1))
    if data.draw(st.booleans()):
        content[at] ^= data.draw(st.integers(1, 255))
    else:
        del content[at:]
    (file := folder.parent / "changed.backup").write_bytes(content)
    try:
        backup_file.unpack(file, "node", folder)
    except RefusedError:
        return
    with zipfile.ZipFile(good) as archive:
        assert files_in(folder) == {folder / name: archive.read(name) for name in archive.namelist()[1:]}
