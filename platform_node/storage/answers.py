"""The record of every answer given: it refuses replays, keeps the quota, and pins references to patients."""

import base64
import hmac
import json
import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass

from sqlalchemy import delete, func, select, update

from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError
from kinhash_protocol.manifest import Manifest
from platform_node.storage import schema
from platform_node.storage.schema import answers
from platform_node.storage.store import Change, Store

STEM = "[a-z2-7]{16}"
_HOUR = 3_600


@dataclass(frozen=True)
class Pinned:
    """The patients behind one stem's references. A removed patient leaves a None."""

    study: str
    asker: str
    ids: list[str | None]


class Answers:
    def __init__(self, store: Store, key: bytes) -> None:
        self._store, self._key = store, key
        self._by_hour: defaultdict[tuple[str, str], Counter[int]] = defaultdict(Counter)
        hour = (answers.c.at // _HOUR).label("hour")
        recent = select(answers.c.study, answers.c.asker, hour, func.sum(answers.c.patients).label("count"))
        for row in store.rows(
            recent.where(answers.c.at > time.time() - 25 * _HOUR).group_by("study", "asker", hour)
        ):
            self._by_hour[row["study"], row["asker"]][row["hour"]] = row["count"]

    def used(self, study: str, asker: str) -> int:
        """Patients asked about in the last 24 hours, by whole hours so that the window is never shorter."""
        counts, first = self._by_hour[study, asker], int(time.time()) // _HOUR - 24
        for hour in [hour for hour in counts if hour < first]:
            del counts[hour]
        return counts.total()

    def stem(self, fingerprint: bytes, asker: str, query_id: bytes) -> str:
        """Opaque, and new in each answer, so nobody can tell whether two references are one record."""
        digest = hmac.digest(self._key, fingerprint + query_id + asker.encode(), "sha256")
        return base64.b32encode(digest[:10]).decode().lower()

    def add(
        self,
        change: Change,
        stem: str,
        manifest: Manifest,
        asker: str,
        ids: Sequence[str | None] = (),
        *,
        patients: int = 0,
    ) -> None:
        """Store an answer before it leaves. `patients` count towards the asker's quota."""
        study, now = manifest.study.name, int(time.time())
        row = {"stem": stem, "fingerprint": manifest.fingerprint, "study": study, "asker": asker, "at": now}
        try:
            change.add(answers, row | {"ids": json.dumps(ids) if ids else None, "patients": patients})
        except sqlite3.IntegrityError:
            raise RefusedError("The query is a replay.") from None
        self._by_hour[study, asker][now // _HOUR] += patients

    def pinned(self, stem: str) -> Pinned | None:
        rows = self._store.rows(select(answers).where(answers.c.stem == stem))
        if not rows:
            return None
        ids = rows[0]["ids"] if rows[0]["at"] > oldest_reference() else None
        return Pinned(rows[0]["study"], rows[0]["asker"], json.loads(ids or "[]"))

    def patients(self, study: str) -> set[str]:
        """Everyone whom one of the study's references stands for."""
        query = select(answers.c.ids).where(answers.c.study == study, answers.c.ids.is_not(None))
        return {patient for row in self._store.rows(query) for patient in json.loads(row["ids"]) if patient}

    def forget(self, change: Change, study: str, removed: Set[str] | None = None) -> None:
        """Unpin these patients' references or, with None, all of the study's."""
        own = update(answers).where(answers.c.study == study, answers.c.ids.is_not(None))
        if removed is None:
            change.execute(own.values(ids=None))
            return
        query = select(answers.c.stem, answers.c.ids).where(
            answers.c.study == study, answers.c.ids.is_not(None)
        )
        for stem, text in change.execute(query).all():
            if not removed.isdisjoint(ids := json.loads(text)):
                left = [None if patient in removed else patient for patient in ids]
                change.execute(own.where(answers.c.stem == stem).values(ids=json.dumps(left)))

    def expire(self) -> None:
        """Forget the ids behind old references. A row stays while its build could still get a replay."""
        old = answers.c.at <= oldest_reference()
        over = select(schema.builds.c.fingerprint).where(schema.builds.c["keys"].is_(None))
        with self._store.change() as change:
            change.execute(delete(answers).where(old, answers.c.fingerprint.in_(over)))
            change.execute(update(answers).where(old, answers.c.ids.is_not(None)).values(ids=None))


def oldest_reference() -> float:
    """References made before this time no longer resolve."""
    return time.time() - limits.REFERENCE_DAYS * 24 * _HOUR
