"""What restoring a node and restoring a coordinator have in common.

Invariants:
- The backup is unpacked and checked in full before anything in the home changes.
- The database changes in one transaction, so a crash leaves the old state or the new.
- No audit entry is lost, whether the home or the backup holds it.
"""

import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, MetaData, Table
from sqlalchemy.exc import DBAPIError

from kinhash.homes import Home
from kinhash.hosting import backup_file, database
from kinhash.hosting.locking import locked
from kinhash_protocol import audit_chain
from kinhash_protocol.audit_chain import Entry

Row = dict[str, Any]
Keyed = dict[tuple[Any, ...], Row]
_CARRIED = re.compile(r"\[carried over: entry \d+ of \S+, (\w+)\]")


@dataclass(frozen=True)
class Restoring:
    backup: Connection
    present: Connection  # in the transaction that becomes the restored state
    folder: Path  # the unpacked backup
    made_at: str
    set_aside: Path | None  # where a damaged database went
    audit: Table

    def summary(self) -> dict[str, Any]:
        return {"made_at": self.made_at, "set_aside": self.set_aside and str(self.set_aside)}

    def replace(self, table: Table, new: Iterable[Row]) -> None:
        self.present.execute(table.delete())
        database.add_rows(self.present, table, new)

    def merge_logs(self) -> bool:
        """True if the backup is the later of the two: its log goes on where the present one ends."""
        last = self._last()
        if not last.number or _holds(self.backup, self.audit, last):
            rest = (row for row in database.rows(self.backup, self.audit) if row["number"] > last.number)
            database.add_rows(self.present, self.audit, rest)
            return self._last() != last
        if not _holds(self.present, self.audit, _last(self.backup, self.audit)):
            self.carry_over(database.rows(self.backup, self.audit))
        return False

    def carry_over(self, entries: Iterable[Row]) -> None:
        """Two logs that have forked cannot be one chain, so one's entries are repeated in the other."""
        known = set()
        for row in database.rows(self.present, self.audit):
            known |= {row["digest"], *_CARRIED.findall(row["detail"])}
        self._append(
            (
                row["actor"],
                row["action"],
                row["study"],
                f"{row['detail']} [carried over: entry {row['number']} of {row['at']}, {row['digest']}]",
            )
            for row in entries
            if row["digest"] not in known
        )

    def log(self, actor: str, action: str, study: str, detail: str) -> None:
        self._append([(actor, action, study, detail)])

    def log_restore(self, by: str, *, merged: bool) -> None:
        where = "over the existing state" if merged else "with no later state to keep"
        self.log(by, "restore", "", f"from a backup of {self.made_at}, {where}")

    def _append(self, events: Iterable[tuple[str, str, str, str]]) -> None:
        def chained(last: Entry) -> Iterator[Row]:
            for event in events:
                yield (last := audit_chain.follow(last, *event))._asdict()

        database.add_rows(self.present, self.audit, chained(self._last()))

    def _last(self) -> Entry:
        return _last(self.present, self.audit)


@contextmanager
def restoring(home: Home, file: Path, metadata: MetaData, url: str | None = None) -> Iterator[Restoring]:
    backup_file.read_label(file, home.side)  # a wrong file leaves no new folder behind
    with locked(home, create=True), ExitStack() as stack:
        # If this process is killed, a node's next start sweeps the folder away as an unknown build's.
        folder = home.path / "builds" / ("0" * 64) if home.side == "node" else home.path / "restoring"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700, parents=True)
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        label = backup_file.unpack(file, home.side, folder)
        backup = stack.enter_context(_checked(file, folder / backup_file.DATABASE, home.side, metadata))
        set_aside = None if url else _set_aside_if_damaged(home)
        engine = stack.enter_context(database.opened(home, metadata, url))
        with database.explained(engine), engine.begin() as present:
            yield Restoring(backup, present, folder, label.made_at, set_aside, metadata.tables["audit"])


def keyed(connection: Connection, table: Table) -> Keyed:
    return {
        tuple(row[column.name] for column in table.primary_key): row
        for row in database.rows(connection, table)
    }


@contextmanager
def _checked(file: Path, copy: Path, side: str, metadata: MetaData) -> Iterator[Connection]:
    """The backup's database, brought up to this version."""
    if not copy.stat().st_size or database.is_damaged(copy):
        raise backup_file.damaged(file)
    engine = database.sqlite(copy)
    with ExitStack() as stack:
        stack.callback(engine.dispose)
        try:
            database.migrate(engine, side, metadata)
            connection = stack.enter_context(engine.connect())
            for table in metadata.sorted_tables:
                connection.execute(table.select().limit(1)).all()
        except DBAPIError:
            raise backup_file.damaged(file) from None
        yield connection


def _set_aside_if_damaged(home: Home) -> Path | None:
    if not home.database.exists() or not database.is_damaged(home.database):
        return None
    aside = home.database.with_name(f"{home.side}.damaged-{int(time.time())}.db")
    for suffix in ("-wal", "-shm", "-journal", ""):  # a journal left behind would damage the new database
        if (part := Path(f"{home.database}{suffix}")).exists():
            part.rename(f"{aside}{suffix}")
    return aside


def _last(connection: Connection, audit: Table) -> Entry:
    found = connection.execute(audit.select().order_by(audit.c.number.desc()).limit(1)).first()
    return Entry(*found) if found else audit_chain.START


def _holds(connection: Connection, audit: Table, entry: Entry) -> bool:
    return bool(connection.scalar(audit.select().filter_by(number=entry.number, digest=entry.digest)))
