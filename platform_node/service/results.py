"""What the stewarding calls take and return."""

import hashlib
import math
from dataclasses import dataclass
from typing import Any, Literal

from kinhash_protocol.manifest import Manifest, show_fingerprint
from platform_node.maths.cells import Arrays
from platform_node.studies.build import Build
from platform_node.studies.status import describe

Epsilon = float | Literal["unlimited"]  # JSON has no infinity
_OUTDATED = "offered by an earlier release of Kinhash: the operator must amend the study, even with no change"


@dataclass(frozen=True)
class Origin:
    """Where an export was read from, so that a refresh can read it again, and when it last changed."""

    source: str | None
    mapping: str | None
    data_at: str


@dataclass(frozen=True)
class StudyStatus:
    """Where one revision of a study stands at this site. An offer has nothing yet from `records` on."""

    study: str
    revision: int
    state: str
    fingerprint: str
    sites: list[str]
    records: int | None
    uploaded: bool
    answers_queries: bool | None
    approved_by: str | None
    approved_at: str | None
    built_at: str | None
    data_as_of: str | None


@dataclass(frozen=True)
class Export:
    """A site's records, read with the columns of the revision that has this fingerprint."""

    fingerprint: str
    arrays: Arrays
    origin: Origin


@dataclass(frozen=True)
class Refreshed(StudyStatus):
    """A revision after a refresh, with how its new records differ from the last and from the model."""

    notes: list[str]


@dataclass(frozen=True)
class Status:
    """The link to the coordinator, the privacy spent or approved, and the studies and offers."""

    site: str
    version: str
    running: bool
    coordinator: str
    connected: bool
    problems: list[str]
    total_epsilon: Epsilon
    studies: list[StudyStatus]


@dataclass(frozen=True)
class Revision:
    """One revision of a study: its study file, and its members with the fingerprints of their keys."""

    fingerprint: str
    revision: int
    definition: dict[str, Any]
    members: dict[str, str]
    protocol: int


@dataclass(frozen=True)
class Source(Revision):
    """An approved revision, with where its records come from. A database's URL can hold a password."""

    source: str | None
    mapping: str | None
    data_as_of: str | None
    scheduled_at: int  # when the schedule last tried it, or else its approval, in seconds since 1970
    needs_rereading: bool  # an earlier release read it, and may have dropped extreme values


@dataclass(frozen=True)
class Review(Revision):
    """What approving a revision would mean. With `what_if`, `answers_queries` is not the standing choice."""

    site: str
    coordinator: str
    approved: bool
    previous: Revision | None
    total_epsilon_before: Epsilon
    total_epsilon_after: Epsilon
    delta: float
    quota: int
    objections: list[str]
    policy: dict[str, Any]
    answers_queries: bool
    what_if: bool


@dataclass(frozen=True)
class Withdrawal:
    """A study that the site has left. If the index is not deleted yet, it is when the node next connects."""

    withdrawn: str
    index_deleted: bool


def finite(epsilon: float) -> Epsilon:
    return "unlimited" if math.isinf(epsilon) else epsilon


def revision_of(manifest: Manifest) -> Revision:
    members = {
        site: show_fingerprint(hashlib.sha256(member.signing_key + member.receiving_key).digest())
        for site, member in manifest.members.items()
    }
    fingerprint = show_fingerprint(manifest.fingerprint)
    return Revision(fingerprint, manifest.revision, manifest.study.as_mapping(), members, manifest.protocol)


def status_of(manifest: Manifest, build: Build | None) -> StudyStatus:
    """With no build, the manifest is an offer."""
    row = build.row if build else None
    return StudyStatus(
        study=manifest.study.name,
        revision=manifest.revision,
        state=describe(build, to_steward=True)
        if build
        else _OUTDATED
        if manifest.outdated
        else "awaiting your approval",
        fingerprint=show_fingerprint(manifest.fingerprint),
        sites=list(manifest.members),
        records=len(build.serving.records) if build and build.serving else None,
        uploaded=bool(build and build.uploaded),
        answers_queries=row.answers_queries if row else None,
        approved_by=row.approved_by if row else None,
        approved_at=row.approved_at if row else None,
        built_at=row.built_at if row else None,
        data_as_of=row.data_at if row else None,
    )
