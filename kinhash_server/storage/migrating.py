"""Brings a database's schema up to date.

Invariants:
- A new schema, or all the steps of a migration, are one transaction with the version that they lead to.
- A database whose version this Kinhash does not know is never written to.
"""

from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from sqlalchemy import Column, Connection, Engine, MetaData, String, Table, inspect

from kinhash_protocol.errors import RefusedError

# Laid out as Alembic expects, so that an up-to-date database opens without loading Alembic.
VERSION = Table("schema_version", MetaData(), Column("version_num", String(32), primary_key=True))


@dataclass(frozen=True)
class Schema:
    """A side's tables, and the folder of Alembic steps that lead to them."""

    side: str
    metadata: MetaData
    steps: Path

    @classmethod
    def of(cls, side: str, module: ModuleType) -> "Schema":
        return cls(side, module.metadata, Path(str(module.__file__)).with_name("migrations"))

    @property
    def versions(self) -> list[str]:
        return sorted(step.name[1:5] for step in self.steps.glob("v[0-9][0-9][0-9][0-9]_*.py"))

    def migrate(self, engine: Engine) -> None:
        with engine.begin() as connection:
            stored, newest = self.stored_version(connection), self.versions[-1]
            if stored == newest:
                return
            if engine.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")  # its driver would commit each table by itself
            if stored:
                self.run_steps(connection, stored)
            elif taken := self.metadata.tables.keys() & inspect(connection).get_table_names():
                raise RefusedError(
                    f"The database has a table {min(taken)!r} but no Kinhash schema version. "
                    f"Give the {self.side} a database of its own."
                )
            else:
                self.metadata.create_all(connection, checkfirst=False)
                VERSION.create(connection, checkfirst=True)
                connection.execute(VERSION.insert().values(version_num=newest))

    def run_steps(self, connection: Connection, stored: str | None) -> None:
        from alembic.migration import MigrationContext
        from alembic.operations import Operations
        from alembic.script import ScriptDirectory

        steps = ScriptDirectory(self.steps, version_locations=[self.steps])
        context = MigrationContext.configure(connection, opts={"version_table": VERSION.name})
        with Operations.context(context):
            for step in reversed(list(steps.iterate_revisions("head", stored))):
                step.module.upgrade()
        context.stamp(steps, "head")

    def stored_version(self, connection: Connection) -> str | None:
        """None for an empty database."""
        stored = connection.scalar(VERSION.select()) if inspect(connection).has_table(VERSION.name) else None
        if stored is not None and stored not in self.versions:
            raise RefusedError(
                f"The {self.side}'s data was written by a newer Kinhash: its schema version is {stored}, and "
                f"this one knows up to {self.versions[-1]}. Nothing was changed. Install the newer Kinhash."
            )
        return stored
