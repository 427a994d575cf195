"""What the coordinator knows at one moment. A change makes a new State; queries in flight keep the old."""

from dataclasses import dataclass, field
from typing import Literal

from coordinator.storage.merged_tables import MergedTables
from kinhash_protocol.errors import NotFoundError, RefusedError, UnavailableError
from kinhash_protocol.manifest import Manifest
from kinhash_protocol.packing import NO_INDEX
from kinhash_protocol.v1.identity_pb2 import Member
from kinhash_protocol.v1.study_pb2 import PHASE_PROPOSED, PHASE_SERVING, Approval


@dataclass(frozen=True)
class Site:
    name: str
    standing: Literal["invited", "joined", "revoked"]
    invite_digest: bytes
    invite_expires: str
    member: Member | None
    last_seen: str | None
    software: str | None
    invited_by: str | None


@dataclass(frozen=True)
class Membership:
    approved: bool
    has_left: bool
    upload: str | None
    uploaded_at: str | None
    records: int | None
    upload_bytes: int | None


@dataclass(frozen=True)
class Build:
    manifest: Manifest
    phase: int
    since: str
    memberships: dict[str, Membership]
    merged: MergedTables | None  # once it serves, unless its manifest is outdated

    @property
    def uploads(self) -> dict[str, str]:
        return {site: part.upload for site, part in self.memberships.items() if part.upload}

    @property
    def declining(self) -> list[str]:
        return [site for site, part in self.memberships.items() if part.upload == NO_INDEX]

    def includes(self, site: str) -> bool:
        return site in self.memberships and not self.memberships[site].has_left


@dataclass(frozen=True)
class StudyEntry:
    name: str
    study_json: str  # as last added or amended
    revision: int
    awaits_sites: bool
    closed: bool


@dataclass(frozen=True)
class State:
    sites: dict[str, Site] = field(default_factory=dict)
    studies: dict[str, StudyEntry] = field(default_factory=dict)
    builds: dict[bytes, Build] = field(default_factory=dict)  # proposed or serving
    ended: frozenset[bytes] = frozenset()
    approvals: dict[str, list[Approval]] = field(default_factory=dict)  # by site, all that it ever gave
    revoked_keys: frozenset[bytes] = frozenset()

    def member(self, site: str) -> Member | None:
        known = self.sites.get(site)
        return known.member if known and known.standing == "joined" else None

    def open_study(self, name: str) -> StudyEntry:
        if name not in self.studies or self.studies[name].closed:
            raise NotFoundError(
                f"There is no open study {name!r}. `kinhash coordinator study list` shows them."
            )
        return self.studies[name]

    def builds_of(self, study: str) -> list[Build]:
        return [build for build in self.builds.values() if build.manifest.study.name == study]

    def serving(self, study: str) -> Build | None:
        return next((build for build in self.builds_of(study) if build.phase == PHASE_SERVING), None)

    def proposed(self, study: str) -> Build | None:
        return next((build for build in self.builds_of(study) if build.phase == PHASE_PROPOSED), None)

    def build_for(self, site: str, fingerprint: bytes) -> Build:
        """The build, if this site is still one of its members."""
        if fingerprint in self.ended:
            raise UnavailableError("That build has ended.")
        if fingerprint not in self.builds or not self.builds[fingerprint].includes(site):
            raise RefusedError(f"Site {site} is not a member of that build.")
        return self.builds[fingerprint]
