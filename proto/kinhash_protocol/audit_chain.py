"""Audit entries, each of which carries a digest of all that came before it."""

import hashlib
import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from kinhash_protocol.errors import RefusedError


class Entry(NamedTuple):
    number: int
    at: str
    actor: str
    action: str
    study: str
    detail: str  # never a patient's id or value
    digest: str


START = Entry(0, "", "", "", "", "", "")


def timestamp(seconds: float | None = None) -> str:
    """UTC in ISO 8601, which sorts as text."""
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="seconds").replace("+00:00", "Z")


def follow(last: Entry, actor: str, action: str, study: str, detail: str) -> Entry:
    entry = Entry(last.number + 1, timestamp(), actor, action, study, detail, "")
    return entry._replace(digest=_digest(last, entry))


def verify(entries: Iterable[Entry], noted: str = "") -> Entry:
    """Check a whole log and return its last entry.

    A chain cannot show that its end was cut off, or that all of it was written again. A digest that
    someone `noted` earlier does: it must still be there.
    """
    last, found = START, not noted
    for entry in entries:
        if entry.number != last.number + 1 or entry.digest != _digest(last, entry):
            raise RefusedError(f"The audit log was altered: entry {last.number + 1} is missing or changed.")
        last, found = entry, found or entry.digest == noted
    if not found:
        raise RefusedError("The audit log no longer holds the noted digest: it was cut short or rewritten.")
    return last


def _digest(last: Entry, entry: Entry) -> str:
    return hashlib.sha256(json.dumps([last.digest, *entry[:-1]]).encode()).hexdigest()
