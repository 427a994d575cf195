"""The manifest: a study, its members' keys and its seed, under one fingerprint."""

import hashlib
import json
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass

from kinhash_protocol import limits
from kinhash_protocol.decoding import decode
from kinhash_protocol.errors import RefusedError, StudyError
from kinhash_protocol.study import Study
from kinhash_protocol.v1 import study_pb2
from kinhash_protocol.v1.identity_pb2 import Member

_SHOWN_DIGITS = 40  # 160 bits: two manifests that look alike would take 2**80 tries


@dataclass(frozen=True)
class Manifest:
    content: bytes
    fingerprint: bytes
    study: Study
    seed: bytes
    members: dict[str, Member]  # in order of name
    revision: int
    protocol: int

    @classmethod
    def draw_up(cls, study: Study, members: Iterable[Member], revision: int) -> "Manifest":
        content = study_pb2.Manifest(
            study_json=study_to_json(study),
            seed=secrets.token_bytes(32),
            members=sorted(members, key=lambda member: member.site),
            revision=revision,
            protocol=limits.PROTOCOL_VERSION,
        ).SerializeToString()
        return cls.read(content, hashlib.sha256(content).digest())

    @classmethod
    def read(cls, content: bytes, fingerprint: bytes) -> "Manifest":
        # 1. These are the bytes that the fingerprint names.
        if hashlib.sha256(content).digest() != fingerprint:
            raise RefusedError("The manifest does not match its fingerprint.")
        message = decode(study_pb2.Manifest, content)
        # 2. The study is one that this version understands in full.
        study = study_from_json(message.study_json)
        # 3. The members are exactly the sites that a steward is shown: nobody is slipped in.
        if not study.sites or [member.site for member in message.members] != sorted(study.sites):
            raise RefusedError("The manifest's keys are not those of the study's sites.")
        members = {member.site: member for member in message.members}
        return cls(
            content, fingerprint, study, message.seed, members, message.revision, message.protocol or 1
        )

    @property
    def outdated(self) -> bool:
        """Whether an earlier release drew it up. Its study takes routed queries again once it is amended."""
        return self.protocol != limits.PROTOCOL_VERSION

    def check_own_keys(self, own: Member) -> None:
        """A coordinator that swaps a site's key must show that site the same manifest, and is caught here."""
        if self.members.get(own.site) != own:
            raise RefusedError(f"The manifest of study {self.study.name} does not hold this node's own keys.")


def study_to_json(study: Study) -> str:
    text = json.dumps(study.as_mapping(), separators=(",", ":"), ensure_ascii=False)
    if len(text.encode()) > 2 * limits.STUDY_FILE_BYTES:
        raise StudyError(f"Study {study.name} is too large to send. Shorten its labels or lists.")
    return text


def study_from_json(text: str) -> Study:
    try:
        return Study.from_mapping(json.loads(text), "the manifest")
    except (ValueError, RecursionError):
        raise RefusedError("The manifest's study is malformed.") from None


def show_fingerprint(fingerprint: bytes) -> str:
    """In groups, to be read out over the telephone."""
    return "-".join(re.findall(".{5}", fingerprint.hex()[:_SHOWN_DIGITS]))


def is_fingerprint(typed: str, fingerprint: bytes) -> bool:
    return re.sub(r"[\s:-]", "", typed).lower() == fingerprint.hex()[:_SHOWN_DIGITS]
