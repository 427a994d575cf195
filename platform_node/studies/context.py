"""What every part of a running node works with."""

from dataclasses import dataclass

from kinhash_protocol.exchange import Signal
from kinhash_protocol.signing import Identity
from platform_node.network.contacts import Contacts
from platform_node.network.link import Link
from platform_node.privacy.policy import PolicyFile
from platform_node.storage.answers import Answers
from platform_node.storage.arrays import ArrayStore
from platform_node.storage.store import Store
from platform_node.studies.journal import Journal


@dataclass(frozen=True)
class Context:
    """One node's keys, stores and link. `changed` fires whenever a build or the coordinator's word does."""

    identity: Identity
    store: Store
    arrays: ArrayStore
    journal: Journal
    answers: Answers
    link: Link
    contacts: Contacts
    policy: PolicyFile
    changed: Signal

    @property
    def site(self) -> str:
        return self.identity.site
