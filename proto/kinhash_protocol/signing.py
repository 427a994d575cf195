"""A node's long-term keys: signatures, and sealing to a public key.

Invariants:
- Every signature and every seal covers a purpose, so one kind can never pass as another.
- Fields are length-prefixed, so no two contexts have the same bytes.
"""

import secrets
import struct
from enum import StrEnum

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric import ed25519, mlkem, x25519

from kinhash_protocol.errors import RefusedError
from kinhash_protocol.v1.identity_pb2 import Member
from kinhash_protocol.v1.study_pb2 import Approval

_SUITE = hpke.Suite(hpke.KEM.MLKEM768_X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


class Purpose(StrEnum):
    JOIN = "join"
    LOGIN = "login"
    APPROVAL = "approval"
    OFFER = "offer"
    SUM = "sum"
    TOTAL = "total"
    QUERY = "query"
    FINDINGS = "findings"
    REFERENCE = "reference"
    CONTACT = "contact"


def context(purpose: Purpose, *fields: bytes | str) -> bytes:
    parts = [
        field.encode() if isinstance(field, str) else field for field in ("kinhash/v1", purpose, *fields)
    ]
    return b"".join(struct.pack(">I", len(part)) + part for part in parts)


def join_context(secret: bytes, member: Member) -> bytes:
    return context(Purpose.JOIN, secret, member.site, member.signing_key, member.receiving_key)


def login_context(site: str, protocol_version: int, nonce: bytes) -> bytes:
    return context(Purpose.LOGIN, site, str(protocol_version), nonce)


def approval_context(approval: Approval) -> bytes:
    return context(
        Purpose.APPROVAL, approval.fingerprint, approval.study, struct.pack(">d", approval.epsilon)
    )


class Identity:
    """The private keys of one node, made from a secret that never leaves it."""

    def __init__(self, site: str, secret: bytes) -> None:
        self.site = site
        self._signing = ed25519.Ed25519PrivateKey.from_private_bytes(secret[:32])
        lattice = mlkem.MLKEM768PrivateKey.from_seed_bytes(secret[32:96])
        curve = x25519.X25519PrivateKey.from_private_bytes(secret[96:])
        self._receiving = hpke.MLKEM768X25519PrivateKey(lattice, curve)
        self.member = Member(
            site=site,
            signing_key=self._signing.public_key().public_bytes_raw(),
            receiving_key=lattice.public_key().public_bytes_raw() + curve.public_key().public_bytes_raw(),
        )

    @staticmethod
    def new_secret() -> bytes:
        return secrets.token_bytes(128)

    def sign(self, message: bytes) -> bytes:
        return self._signing.sign(message)

    def unseal(self, sealed: bytes, bound_to: bytes) -> bytes:
        try:
            return _SUITE.decrypt(sealed, self._receiving, info=bound_to)
        except (InvalidTag, ValueError):
            raise RefusedError("A sealed message was altered or is meant for another place.") from None


def verify(member: Member, signature: bytes, message: bytes) -> None:
    try:
        ed25519.Ed25519PublicKey.from_public_bytes(member.signing_key).verify(signature, message)
    except (InvalidSignature, ValueError):
        raise RefusedError(f"A signature is not that of site {member.site}.") from None


def seal_to(member: Member, content: bytes, bound_to: bytes) -> bytes:
    """HPKE does not say who sealed a message, so sign what this returns."""
    try:
        key = hpke.MLKEM768X25519PublicKey(
            mlkem.MLKEM768PublicKey.from_public_bytes(member.receiving_key[:-32]),
            x25519.X25519PublicKey.from_public_bytes(member.receiving_key[-32:]),
        )
        return _SUITE.encrypt(content, key, info=bound_to)
    except ValueError:
        raise RefusedError(f"Site {member.site} has no valid receiving key.") from None
