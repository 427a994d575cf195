"""Whom to ask at each site. A private search asks no site, so contacts travel with the heartbeat, signed."""

from collections.abc import Mapping
from contextlib import suppress

from kinhash_protocol import limits, signing
from kinhash_protocol.decoding import printable
from kinhash_protocol.errors import RefusedError
from kinhash_protocol.signing import Identity, Purpose, context
from kinhash_protocol.v1.build_pb2 import Signed
from kinhash_protocol.v1.identity_pb2 import Member
from platform_node.storage.store import Store

_STORED = "contact of "


class Contacts:
    """The last that was heard from each site is stored, so it is known while that site is offline."""

    def __init__(self, identity: Identity, store: Store) -> None:
        self._store = store
        settings = store.settings()
        self._known = {
            name.removeprefix(_STORED): text for name, text in settings.items() if name.startswith(_STORED)
        }
        own = self._known[identity.site] = printable(settings.get("contact", ""), limits.NAME_CHARS)
        signature = identity.sign(context(Purpose.CONTACT, identity.site, own))
        self.own = Signed(content=own.encode(), signature=signature)

    def of(self, site: str) -> str:
        return self._known.get(site) or f"the data steward at {site}"

    def hear(self, contacts: Mapping[str, Signed], members: Mapping[str, Member]) -> None:
        for site in members.keys() & contacts.keys():
            signed = contacts[site]
            text = printable(signed.content.decode(errors="replace"), limits.NAME_CHARS)
            if text != self._known.get(site, ""):
                # Unsigned, the coordinator could steer clinicians to an address of its own.
                with suppress(RefusedError):
                    signing.verify(
                        members[site], signed.signature, context(Purpose.CONTACT, site, signed.content)
                    )
                    with self._store.change() as change:
                        change.set(**{_STORED + site: text})
                    self._known[site] = text
