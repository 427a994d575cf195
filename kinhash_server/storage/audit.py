"""The audit log's table, which is the same on both sides. An entry is stored in its change's transaction."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import Column, Connection, Integer, MetaData, Table, Text

from kinhash_protocol import audit_chain
from kinhash_protocol.audit_chain import Entry


def audit_table(metadata: MetaData) -> Table:
    return Table(
        "audit",
        metadata,
        Column("number", Integer, primary_key=True, autoincrement=False),
        *(Column(name, Text, nullable=False) for name in Entry._fields[1:]),
    )


TABLE = audit_table(MetaData())


def newest(connection: Connection) -> Entry:
    row = connection.execute(TABLE.select().order_by(TABLE.c.number.desc()).limit(1)).first()
    return Entry(*row) if row else audit_chain.START


def entries(connection: Connection, after: int = 0, most: int | None = None) -> list[Entry]:
    """In order: the first `most` after entry number `after`."""
    query = TABLE.select().where(TABLE.c.number > after).order_by("number").limit(most)
    return [Entry(*row) for row in connection.execute(query)]


class Appender:
    """Adds entries in one transaction. For speed, a caller may give the `last` entry and its own `insert`."""

    def __init__(
        self,
        connection: Connection,
        last: Entry | None = None,
        insert: Callable[[Table, dict[str, Any]], object] | None = None,
    ) -> None:
        self.connection, self.last = connection, last
        self._insert = insert or (lambda table, row: connection.execute(table.insert(), row))

    def log(self, actor: str, action: str, study: str = "", detail: str = "") -> None:
        entry = audit_chain.follow(self.last or newest(self.connection), actor, action, study, detail)
        self._insert(TABLE, entry._asdict())
        self.last = entry
