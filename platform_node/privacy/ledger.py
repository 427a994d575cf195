"""The privacy that this node has spent or promised, over all its builds and studies."""

from kinhash_protocol import limits
from kinhash_protocol.audit_chain import timestamp
from kinhash_protocol.decoding import printable
from kinhash_protocol.errors import RefusedError
from kinhash_protocol.manifest import Manifest, show_fingerprint
from kinhash_protocol.v1.study_pb2 import Welcome
from platform_node.maths.accounting import cost_of, epsilon_of
from platform_node.privacy.policy import Policy
from platform_node.storage.builds import BuildRow, Standing, build_rows
from platform_node.storage.store import Store


def total_epsilon(store: Store, adding: Manifest | None = None) -> float:
    """By exact Gaussian composition. An approved build counts from its approval, unless it ends unstarted."""
    epsilons = {row.fingerprint: row.epsilon for row in build_rows(store) if counts(row)}
    if adding:
        epsilons[adding.fingerprint] = adding.study.epsilon
    return round(epsilon_of(sum(map(cost_of, epsilons.values()))), 9)


def counts(row: BuildRow) -> bool:
    return row.charged or row.standing == Standing.APPROVED


def check_policy(policy: Policy, store: Store, manifest: Manifest) -> None:
    if objections := policy.objections(manifest.study, total_epsilon(store, manifest)):
        raise RefusedError(
            f"This site's policy refuses study {manifest.study.name}: {'; '.join(objections)}."
        )


def recover_approvals(store: Store, welcome: Welcome) -> None:
    """Count as spent in full the site's approvals that this node does not remember.

    They come from before a restore, or from a node that this one replaces, whose keys it cannot check.
    A false one can only make the node stricter.
    """
    known = {row.fingerprint for row in build_rows(store)}
    for approval in welcome.approvals:
        if approval.fingerprint not in known and len(approval.fingerprint) == 32 and approval.epsilon >= 0:
            known.add(approval.fingerprint)
            study = printable(approval.study, limits.NAME_CHARS)
            row = BuildRow(
                approval.fingerprint, study, Standing.LOST, approval.epsilon, True, timestamp(), "", False
            )
            with store.change() as change:
                row.insert(change)
                change.log("node", "recover approval", study, show_fingerprint(approval.fingerprint))
