"""A build's keys: how members agree on them, and the sealing of every message between nodes.

Invariants:
- The study key depends on fresh randomness from every member, and a pair key on that of both its sites.
- An offer is signed by a key in the manifest, so the coordinator cannot take part.
- A sealed message opens only for the build, purpose, sender and recipient that it was made for.
"""

import json
import secrets
from collections.abc import Mapping

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from kinhash_protocol import signing
from kinhash_protocol.decoding import decode
from kinhash_protocol.errors import RefusedError
from kinhash_protocol.manifest import Manifest
from kinhash_protocol.signing import Identity, Purpose, context
from kinhash_protocol.v1.build_pb2 import Signed
from platform_node.maths.randomness import subkey

EVERYONE = "*"


def make_offer(identity: Identity, manifest: Manifest, secret: bytes, recipient: str) -> bytes:
    """This site's shares of the study key and of its pair key with the recipient."""
    bound_to = context(Purpose.OFFER, manifest.fingerprint, identity.site, recipient)
    sealed = signing.seal_to(manifest.members[recipient], _shares(secret, recipient), bound_to)
    return Signed(content=sealed, signature=identity.sign(bound_to + sealed)).SerializeToString()


def agree(identity: Identity, manifest: Manifest, secret: bytes, offers: Mapping[str, bytes]) -> "BuildKeys":
    """`offers` holds one from each other member."""
    own = identity.site
    theirs = {own: _shares(secret, own)}
    for sender in manifest.members.keys() - {own}:
        offer = decode(Signed, offers[sender])
        bound_to = context(Purpose.OFFER, manifest.fingerprint, sender, own)
        signing.verify(manifest.members[sender], offer.signature, bound_to + offer.content)
        theirs[sender] = identity.unseal(offer.content, bound_to)
    study_key = subkey(
        manifest.fingerprint + b"".join(theirs[site][:32] for site in manifest.members), "study key"
    )
    pair_keys = {}
    for site in manifest.members:
        halves = {own: _shares(secret, site)[32:], site: theirs[site][32:]}
        pair_keys[site] = subkey(study_key + b"".join(halves[name] for name in sorted(halves)), "pair key")
    return BuildKeys(own, manifest, study_key, pair_keys)


class _Sealer:
    """Seals to each peer under a key of its own."""

    def __init__(
        self, site: str, manifest: Manifest, keys: dict[str, bytes], sealing: dict[str, bytes]
    ) -> None:
        self._site, self._manifest, self._keys = site, manifest, keys
        self._ciphers = {peer: AESGCM(key) for peer, key in sealing.items()}

    def to_bytes(self) -> bytes:
        return json.dumps({peer: key.hex() for peer, key in self._keys.items()}).encode()

    def seal(self, purpose: Purpose, recipient: str, topic: bytes, content: bytes) -> bytes:
        """`topic` ties the message to one query or round. To EVERYONE, any member could have sealed it."""
        nonce = secrets.token_bytes(12)
        bound_to = context(purpose, self._manifest.fingerprint, self._site, recipient, topic)
        return nonce + self._ciphers[recipient].encrypt(nonce, content, bound_to)

    def open(
        self, purpose: Purpose, sender: str, topic: bytes, sealed: bytes, *, to_everyone: bool = False
    ) -> bytes:
        bound_to = context(
            purpose, self._manifest.fingerprint, sender, EVERYONE if to_everyone else self._site, topic
        )
        try:
            if sender in self._manifest.members and sender in self._ciphers:
                return self._ciphers[EVERYONE if to_everyone else sender].decrypt(
                    sealed[:12], sealed[12:], bound_to
                )
        except (InvalidTag, ValueError):
            pass
        raise RefusedError(f"A sealed {purpose} message was forged, altered, or replayed from elsewhere.")


class ReferenceKeys(_Sealer):
    """The keys of references alone. They outlive an amended build, and open nothing else of it."""

    def __init__(self, site: str, manifest: Manifest, keys: dict[str, bytes]) -> None:
        super().__init__(site, manifest, keys, keys)

    @classmethod
    def from_bytes(cls, site: str, manifest: Manifest, content: bytes) -> "ReferenceKeys":
        return cls(site, manifest, _keys_in(content))


class BuildKeys(_Sealer):
    """The study key, this site's pair keys, and what is derived from them."""

    def __init__(self, site: str, manifest: Manifest, study_key: bytes, pair_keys: dict[str, bytes]) -> None:
        keys = pair_keys | {EVERYONE: study_key}
        super().__init__(site, manifest, keys, {peer: subkey(key, "sealing") for peer, key in keys.items()})
        self.mask_keys = {peer: key for peer, key in pair_keys.items() if peer != site}
        # Every member can derive these two, and the coordinator, which has only the seed, cannot.
        self.hashing_key = subkey(manifest.seed + study_key, "hashing")
        self.model_key = subkey(manifest.seed + study_key, "model")
        self.references = ReferenceKeys(
            site, manifest, {peer: subkey(key, "references") for peer, key in self.mask_keys.items()}
        )

    @classmethod
    def from_bytes(cls, site: str, manifest: Manifest, content: bytes) -> "BuildKeys":
        keys = _keys_in(content)
        return cls(site, manifest, keys.pop(EVERYONE), keys)


def _keys_in(content: bytes) -> dict[str, bytes]:
    return {peer: bytes.fromhex(key) for peer, key in json.loads(content).items()}


def _shares(secret: bytes, recipient: str) -> bytes:
    return subkey(secret, "study share") + subkey(secret, f"pair share/{recipient}")
