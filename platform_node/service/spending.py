"""The call that shows what privacy the node has spent."""

from dataclasses import dataclass

from kinhash_protocol.manifest import show_fingerprint
from kinhash_server.interface.actors import Actor, Role
from kinhash_server.interface.calls import call
from platform_node.node import Node
from platform_node.privacy import ledger
from platform_node.service.results import Epsilon, finite
from platform_node.storage.builds import build_rows


@dataclass(frozen=True)
class Charge:
    """One approval that this site ever gave. It does not count if it ended before its build began."""

    study: str
    fingerprint: str
    epsilon: Epsilon
    counts: bool
    standing: str
    approved_at: str
    approved_by: str


@dataclass(frozen=True)
class Spending:
    """The total grows more slowly than the sum of the charges. `most` is the limit in the site's policy."""

    total_epsilon: Epsilon
    most: float | None
    charges: list[Charge]


@dataclass
class SpendingCalls:
    """Only a steward sees the ledger."""

    node: Node

    @call(Role.STEWARD)
    async def spending(self, actor: Actor) -> Spending:
        """The privacy ledger, newest first."""
        node = self.node.context
        charges = [
            Charge(
                row.study,
                show_fingerprint(row.fingerprint),
                finite(row.epsilon),
                ledger.counts(row),
                str(row.standing),
                row.approved_at,
                row.approved_by,
            )
            for row in sorted(build_rows(node.store), key=lambda row: row.approved_at, reverse=True)
        ]
        return Spending(
            finite(ledger.total_epsilon(node.store)), node.policy.current().max_total_epsilon, charges
        )
