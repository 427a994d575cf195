"""Reads and writes the coordinator's database, which is SQLite or PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, Engine, Table, delete, insert, select, update

from coordinator.storage import schema
from coordinator.storage.merged_tables import MergedTables, read_runs
from coordinator.storage.state import Build, Membership, Site, State, StudyEntry
from kinhash_protocol import audit_chain
from kinhash_protocol.manifest import Manifest
from kinhash_protocol.v1.identity_pb2 import Member
from kinhash_protocol.v1.study_pb2 import PHASE_ENDED, PHASE_SERVING, Approval
from kinhash_server.storage import audit


class Change(audit.Appender):
    """One transaction. Its audit entry is stored with it or not at all."""

    def add(self, table: Table, **values: Any) -> None:
        self.connection.execute(insert(table), values)

    def update(self, table: Table, where: dict[str, Any], **values: Any) -> None:
        self.connection.execute(update(table).where(*_matching(table, where)).values(values))

    def remove(self, table: Table, **where: Any) -> None:
        self.connection.execute(delete(table).where(*_matching(table, where)))

    def put(self, table: Table, **values: Any) -> None:
        """Add a row, in place of any with the same key."""
        self.remove(table, **{column.name: values[column.name] for column in table.primary_key})
        self.add(table, **values)


class Store:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    @contextmanager
    def change(self) -> Iterator[Change]:
        with self.engine.begin() as connection:
            yield Change(connection)

    def rows(self, table: Table, *conditions: ColumnElement[bool], **where: Any) -> list[dict[str, Any]]:
        query = select(table).where(*conditions, *_matching(table, where)).order_by(*table.primary_key)
        with self.engine.connect() as connection:
            return [dict(row) for row in connection.execute(query).mappings()]

    def settings(self) -> dict[str, str]:
        return {row["name"]: row["value"] for row in self.rows(schema.settings)}

    def approvals(self, site: str) -> list[Approval]:
        rows = self.rows(schema.memberships, site=site)
        return [Approval.FromString(row["approval"]) for row in rows if row["approval"]]

    def audit(self, after: int = 0, most: int | None = None) -> list[audit_chain.Entry]:
        with self.engine.connect() as connection:
            return audit.entries(connection, after, most)

    def load(self, before: State) -> State:
        """The stored state. Manifests and merged tables that have not changed are taken from `before`."""
        builds = schema.builds
        with self.engine.connect() as connection:
            phases = connection.execute(select(builds.c.fingerprint, builds.c.phase, builds.c.since)).all()
        sites = {row["name"]: _site(**row) for row in self.rows(schema.sites)}
        return State(
            sites=sites,
            studies={row["name"]: StudyEntry(**row) for row in self.rows(schema.studies)},
            builds={
                fingerprint: self._build(fingerprint, phase, since, before.builds.get(fingerprint))
                for fingerprint, phase, since in phases
                if phase != PHASE_ENDED
            },
            ended=frozenset(fingerprint for fingerprint, phase, _ in phases if phase == PHASE_ENDED),
            approvals={site: self.approvals(site) for site in sites},
            revoked_keys=frozenset(row["signing_key"] for row in self.rows(schema.revoked_keys)),
        )

    def _build(self, fingerprint: bytes, phase: int, since: str, before: Build | None) -> Build:
        if before:
            manifest = before.manifest
        else:
            manifest = Manifest.read(
                self.rows(schema.builds, fingerprint=fingerprint)[0]["manifest"], fingerprint
            )
        memberships = {
            row["site"]: Membership(
                row["approval"] is not None,
                *(row[name] for name in ("has_left", "upload", "uploaded_at", "records", "upload_bytes")),
            )
            for row in self.rows(schema.memberships, fingerprint=fingerprint)
        }
        build = Build(manifest, phase, since, memberships, None)
        if phase != PHASE_SERVING or manifest.outdated:
            return build
        if before and before.merged and before.uploads == build.uploads:
            return replace(build, merged=before.merged)
        uploads = {
            site: read_runs(
                b"".join(
                    row["content"]
                    for row in self.rows(schema.upload_parts, fingerprint=fingerprint, site=site)
                )
            )
            for site in build.uploads
        }
        return replace(build, merged=MergedTables(uploads, manifest.study.hashing.table_count))


def _site(member: bytes | None, **row: Any) -> Site:
    return Site(member=Member.FromString(member) if member else None, **row)


def _matching(table: Table, where: dict[str, Any]) -> list[ColumnElement[bool]]:
    return [table.c[name] == value for name, value in where.items()]
