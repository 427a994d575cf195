"""What restoring a node and restoring a coordinator have in common.

Invariants:
- The backup is unpacked and checked in full before anything in the home changes.
- The database changes in one transaction, so a crash leaves the old state or the new.
- Nothing that a home has done is undone. Others have acted on it, and going back would revive revoked
  sites, removed patients and spent privacy. The audit logs tell which of the two is the later.
"""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, MetaData, Table
from sqlalchemy.exc import DBAPIError

from kinhash.hosting.homes import Home
from kinhash.hosting.state import databases
from kinhash.hosting.state.locking import locked
from kinhash_protocol import audit_chain
from kinhash_protocol.audit_chain import Entry
from kinhash_protocol.errors import RefusedError
from kinhash_server.storage import audit, backup_file, database
from kinhash_server.storage.migrating import Schema

Row = dict[str, Any]


@dataclass(frozen=True)
class Restoring:
    backup: Connection
    present: Connection  # in the transaction that becomes the restored state
    folder: Path  # the unpacked backup
    made_at: str
    set_aside: Path | None  # where a damaged database went
    metadata: MetaData

    def rows(self, table: Table) -> list[Row]:
        return list(database.rows(self.present, table))

    def is_up_to_date(self) -> bool:
        """True if the home's log goes as far as the backup's, and False if it stops short of it."""
        if self._holds(self.present, audit.newest(self.backup)):
            return True
        if self._holds(self.backup, audit.newest(self.present)):
            return False
        raise RefusedError(
            "The backup and the state that is here each hold events that the other lacks, so nothing was "
            "changed. To use the backup, restore into an empty home or database; keep this one for its log."
        )

    def take_backup(self) -> None:
        for table in self.metadata.sorted_tables:
            self.present.execute(table.delete())
            database.add_rows(self.present, table, database.rows(self.backup, table))

    def finish(self, by: str, *, kept: bool) -> dict[str, Any]:
        outcome = "keeping the later state" if kept else "forgetting whatever came later"
        self.log(by, "restore", "", f"from a backup of {self.made_at}, {outcome}")
        return {"made_at": self.made_at, "kept": kept, "set_aside": self.set_aside and str(self.set_aside)}

    def log(self, actor: str, action: str, study: str, detail: str) -> None:
        audit.Appender(self.present).log(actor, action, study, detail)

    def _holds(self, side: Connection, entry: Entry) -> bool:
        query = audit.TABLE.select().filter_by(number=entry.number, digest=entry.digest)
        return entry == audit_chain.START or bool(side.scalar(query))


@contextmanager
def restoring(home: Home, file: Path, url: str | None = None) -> Iterator[Restoring]:
    schema = databases.SCHEMAS[home.side]
    backup_file.read_label(file, home.side)  # a wrong file leaves no new folder behind
    with locked(home, create=True), ExitStack() as stack:
        # If this process is killed, a node's next start sweeps the folder away as an unknown build's.
        folder = home.path / "builds" / ("0" * 64) if home.side == "node" else home.path / "restoring"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700, parents=True)
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        label = backup_file.unpack(file, home.side, folder)
        backup = stack.enter_context(_checked(file, folder / backup_file.DATABASE, schema))
        set_aside = None if url else _set_aside_if_damaged(home)
        engine = stack.enter_context(databases.opened(home, url))
        with database.explained(engine), engine.begin() as present:
            yield Restoring(backup, present, folder, label.made_at, set_aside, schema.metadata)


@contextmanager
def _checked(file: Path, copy: Path, schema: Schema) -> Iterator[Connection]:
    """The backup's database, brought up to this version."""
    if not copy.stat().st_size or database.is_damaged(copy):
        raise backup_file.damaged(file)
    engine = database.sqlite(copy)
    with ExitStack() as stack:
        stack.callback(engine.dispose)
        try:
            schema.migrate(engine)
            connection = stack.enter_context(engine.connect())
            for table in schema.metadata.sorted_tables:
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
