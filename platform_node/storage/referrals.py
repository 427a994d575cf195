"""Stored referrals: a row for each that came in, and for each site that one went to."""

import time
from collections.abc import Set
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from sqlalchemy import select

from kinhash_protocol import limits
from platform_node.storage.schema import referrals
from platform_node.storage.store import Change, Store

State = Literal["waiting", "accepted", "declined", "expired"]
Direction = Literal["sent", "received"]
LIFE_SECONDS = limits.REFERRAL_DAYS * 24 * 3_600
_NO_PATIENT: dict[str, Any] = {"position": None, "patient": None, "patient_values": {}}


@dataclass(frozen=True)
class ReferralRow:
    """`schema.referrals` describes the fields."""

    id: str
    site: str
    study: str
    direction: Direction
    person: str
    message: str
    undelivered: bool
    sent_at: int
    fingerprint: bytes
    position: bytes | None
    patient_values: dict[str, Any]
    patient: str | None = None
    state: State = "waiting"
    replier: str = ""
    reply: str = ""
    closed_at: int | None = None
    shared: list[dict[str, Any]] = field(default_factory=list)

    def insert(self, change: Change) -> None:
        change.execute(referrals.insert(), asdict(self))

    def updated(self, change: Change, **values: Any) -> "ReferralRow":
        change.execute(referrals.update().filter_by(id=self.id, site=self.site).values(values))
        return replace(self, **values)

    def closed(self, change: Change, state: State, **values: Any) -> "ReferralRow":
        return self.updated(change, state=state, closed_at=int(time.time()), **values)


def referral_rows(store: Store, **where: Any) -> list[ReferralRow]:
    """Newest first."""
    query = select(referrals).filter_by(**where).order_by(referrals.c.sent_at.desc(), *referrals.primary_key)
    return [ReferralRow(**row) for row in store.rows(query)]


def expire(store: Store) -> None:
    """A referral that had no reply in time loses its patient, and one that closed long ago is deleted."""
    oldest = time.time() - LIFE_SECONDS
    late = select(referrals).where(referrals.c.state == "waiting", referrals.c.sent_at <= oldest)
    over = referrals.c.closed_at <= oldest
    rows = [ReferralRow(**row) for row in store.rows(late)]
    if rows or store.rows(select(referrals.c.id).where(over).limit(1)):
        with store.change() as change:
            for row in rows:
                _lapse(change, row, "no reply in time")
            change.execute(referrals.delete().where(over))
        store.erase_history()


def patients(store: Store, study: str) -> set[str]:
    """This site's patients in the study's referrals and replies."""
    rows = referral_rows(store, study=study)
    ids = [*(row.patient for row in rows), *(match.get("id") for row in rows for match in row.shared)]
    return set(filter(None, ids))


def forget(change: Change, study: str, removed: Set[str] | None = None) -> None:
    """Take removed patients out of this site's referrals and replies. None deletes all of the study's."""
    if removed is None:
        change.execute(referrals.delete().filter_by(study=study))
        return
    for found in change.execute(select(referrals).filter_by(study=study)).mappings().all():
        row = ReferralRow(**found)
        if row.patient in removed:
            if row.undelivered:
                _lapse(change, row, "its patient was removed")
            # The sender may have typed the patient's id or values into the message.
            row.updated(change, message="", **_NO_PATIENT)
        elif any(match.get("id") in removed for match in row.shared):
            row.updated(change, shared=[match for match in row.shared if match["id"] not in removed])


def _lapse(change: Change, row: ReferralRow, why: str) -> None:
    row.closed(change, "expired", undelivered=False, **_NO_PATIENT)
    change.log("node", "expire referral", row.study, f"{row.id}, {row.direction}: {why}")
