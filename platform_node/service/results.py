"""What the stewarding calls take and return."""

from dataclasses import dataclass
from typing import Any, Literal

Epsilon = float | Literal["unlimited"]  # JSON has no infinity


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


@dataclass(frozen=True)
class Source(Revision):
    """An approved revision, with where its records come from. A database's URL can hold a password."""

    source: str | None
    mapping: str | None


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


@dataclass(frozen=True)
class Resolved:
    """The patient behind a reference, and the site that the reference was given to."""

    id: str
    study: str
    given_to: str
