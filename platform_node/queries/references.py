"""The record of every answer given: it refuses replays, keeps the quota, and resolves references."""

import base64
import hmac
import json
import re
import sqlite3
import time
from collections import Counter, defaultdict

from sqlalchemy import delete, func, select, update

from kinhash_protocol import limits
from kinhash_protocol.errors import NotFoundError, RefusedError
from platform_node.storage import schema
from platform_node.storage.schema import answers
from platform_node.storage.store import Store

STEM = "[a-z2-7]{16}"
_REFERENCE = re.compile(rf"(.+):({STEM})-([0-9]{{1,6}})", re.IGNORECASE)
_HOUR = 3_600


def reference(site: str, stem: str, place: int) -> str:
    """Opaque, and new in each answer, so nobody can tell whether two references are one record."""
    return f"{site}:{stem}-{place + 1}"


class Answers:
    def __init__(self, store: Store, site: str, key: bytes) -> None:
        self._store, self._site, self._key = store, site, key
        self._by_hour: defaultdict[tuple[str, str], Counter[int]] = defaultdict(Counter)
        hour = (answers.c.at // _HOUR).label("hour")
        recent = select(answers.c.study, answers.c.asker, hour, func.count().label("count"))
        for row in store.rows(
            recent.where(answers.c.at > time.time() - 25 * _HOUR).group_by("study", "asker", hour)
        ):
            self._by_hour[row["study"], row["asker"]][row["hour"]] = row["count"]

    def used(self, study: str, asker: str) -> int:
        """Answers in the last 24 hours, counted by whole hours so that the window is never shorter."""
        counts, first = self._by_hour[study, asker], int(time.time()) // _HOUR - 24
        for hour in [hour for hour in counts if hour < first]:
            del counts[hour]
        return counts.total()

    def record(
        self, fingerprint: bytes, study: str, asker: str, query_id: bytes, ids: list[str], detail: str
    ) -> str:
        """Store an answer before it leaves, and return the stem of its references."""
        digest = hmac.digest(self._key, fingerprint + query_id + asker.encode(), "sha256")
        stem, now = base64.b32encode(digest[:10]).decode().lower(), int(time.time())
        row = {"stem": stem, "fingerprint": fingerprint, "study": study, "asker": asker, "at": now}
        try:
            with self._store.change(durable=False) as change:
                change.add(answers, row | {"ids": json.dumps(ids) if ids else None})
                change.log(asker, "answer", study, f"{detail}, as {stem}")
        except sqlite3.IntegrityError:
            raise RefusedError("The query is a replay.") from None
        self._by_hour[study, asker][now // _HOUR] += 1
        return stem

    def resolve(self, text: str, by: str) -> dict[str, str]:
        if not (match := _REFERENCE.fullmatch(text.strip())):
            raise NotFoundError(
                f"That is not a reference. One looks like {reference(self._site, 'abcd' * 4, 0)}."
            )
        site, stem, place = match[1], match[2].lower(), int(match[3]) - 1
        if site.lower() != self._site.lower():
            raise NotFoundError(
                f"Only site {site} can resolve that reference, and this is site {self._site}."
            )
        rows = self._store.rows(select(answers).where(answers.c.stem == stem, answers.c.at > _oldest()))
        ids = json.loads(rows[0]["ids"] or "[]") if rows else []
        if not 0 <= place < len(ids):
            raise NotFoundError(f"This site gave no such reference in the last {limits.REFERENCE_DAYS} days.")
        study, asker = rows[0]["study"], rows[0]["asker"]
        with self._store.change(durable=False) as change:
            change.log(by, "resolve", study, f"{reference(self._site, stem, place)}, given to {asker}")
        return {"id": ids[place], "study": study, "given_to": asker}

    def expire(self) -> None:
        """Forget the ids behind old references. A row stays while its build could still get a replay."""
        old = answers.c.at <= _oldest()
        over = select(schema.builds.c.fingerprint).where(schema.builds.c["keys"].is_(None))
        with self._store.change() as change:
            change.execute(delete(answers).where(old, answers.c.fingerprint.in_(over)))
            change.execute(update(answers).where(old, answers.c.ids.is_not(None)).values(ids=None))


def _oldest() -> float:
    return time.time() - limits.REFERENCE_DAYS * 24 * _HOUR
