"""The stored row of each build that this site ever approved. The rows are the privacy ledger too."""

import time
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from typing import Any

from sqlalchemy import select

from platform_node.storage import schema
from platform_node.storage.store import Change, Store


class Standing(StrEnum):
    APPROVED = "approved"
    BUILT = "built"  # here; other members may still be building
    SERVING = "serving"
    ENDED = "ended"
    WITHDRAWN = "withdrawn"
    LOST = "lost"  # this node cannot show what it sent, so the whole epsilon counts


LIVE = (Standing.APPROVED, Standing.BUILT, Standing.SERVING)
ARRAY_SETS = ("records_name", "model_name", "index_name", "release_name")
FORGOTTEN = dict.fromkeys(
    ("source", "mapping", "secret", "keys", "reference_keys", "baseline", "outgrown", *ARRAY_SETS)
)


@dataclass(frozen=True)
class BuildRow:
    """`schema.builds` describes the fields."""

    fingerprint: bytes
    study: str
    standing: Standing
    epsilon: float
    charged: bool
    approved_at: str
    approved_by: str
    answers_queries: bool
    sites_left: str | None = None
    manifest: bytes | None = None
    source: str | None = None
    mapping: str | None = None
    secret: bytes | None = None
    keys: bytes | None = None
    data_at: str | None = None
    built_at: str | None = None
    records_name: str | None = None
    model_name: str | None = None
    index_name: str | None = None
    release_name: str | None = None
    reference_keys: bytes | None = None
    ended_at: int | None = None
    baseline: str | None = None
    outgrown: str | None = None
    scheduled_at: int | None = None
    refresh_failed: bool | None = None

    @property
    def array_sets(self) -> list[str]:
        return [name for field in ARRAY_SETS if (name := getattr(self, field))]

    def insert(self, change: Change) -> None:
        change.execute(schema.builds.insert(), asdict(self))

    def updated(self, change: Change, **values: Any) -> "BuildRow":
        change.execute(schema.builds.update().filter_by(fingerprint=self.fingerprint).values(values))
        return replace(self, **values)

    def ended(self, change: Change, standing: Standing, **kept: Any) -> "BuildRow":
        """Forget the build's keys, messages and arrays, but for what is `kept`."""
        change.execute(schema.journal.delete().filter_by(fingerprint=self.fingerprint))
        return self.updated(change, standing=standing, ended_at=int(time.time()), **FORGOTTEN | kept)


def build_rows(store: Store) -> list[BuildRow]:
    """In order of approval."""
    rows = store.rows(select(schema.builds).order_by(schema.builds.c.approved_at))
    return [replace(BuildRow(**row), standing=Standing(row["standing"])) for row in rows]
