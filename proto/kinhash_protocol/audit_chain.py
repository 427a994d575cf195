"""Audit entries, each of which carries a digest of all that came before it."""

import hashlib
import json
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from kinhash_protocol.errors import RefusedError, StudyError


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
    if noted and not re.fullmatch("[0-9a-f]{64}", noted):
        raise StudyError("That is not a whole digest, which has 64 hex digits. Check what you typed.")
    last, found, resembles = START, not noted, 0
    for entry in entries:
        if entry.number != last.number + 1 or entry.digest != _digest(last, entry):
            raise RefusedError(f"The audit log was altered: entry {last.number + 1} is missing or changed.")
        last, found = entry, found or entry.digest == noted
        if not found and _resembles(noted, entry.digest):
            resembles = entry.number
    if resembles and not found:
        raise StudyError(
            f"That is almost the digest of entry {resembles}, so it is probably mistyped. Check it."
        )
    if not found:
        raise RefusedError("The audit log no longer holds the noted digest: it was cut short or rewritten.")
    return last


def _resembles(noted: str, digest: str) -> bool:
    """Whether two of the four quarters are right. A slip or two leaves that, and a forger cannot reach it."""
    return sum(noted[at : at + 16] == digest[at : at + 16] for at in range(0, 64, 16)) >= 2


def _digest(last: Entry, entry: Entry) -> str:
    return hashlib.sha256(json.dumps([last.digest, *entry[:-1]]).encode()).hexdigest()
