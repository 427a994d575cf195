"""Checks that a site drew its noisy release once for each build, and paid for it once."""

import math
import re
from collections import Counter

import numpy as np

from benchmarks.faults.party import Party
from benchmarks.faults.rig import STUDY
from coordinator.storage import schema
from kinhash.hosting.state import databases
from kinhash_protocol.audit_chain import Entry
from kinhash_protocol.packing import RUN
from platform_node.maths.accounting import cost_of, epsilon_of


def uploads(hub: Party) -> dict[str, bytes]:
    """Each site's pairs, as the coordinator's database holds them."""
    found: dict[str, bytes] = {}
    with databases.looked_at(hub.home) as connection:
        for row in connection.execute(schema.upload_parts.select().order_by("part")):
            found[row.site] = found.get(row.site, b"") + row.content
    return found


def check_upload(node: Party, upload: bytes) -> None:
    """A node that drew its noise again after uploading would hold other counts than the coordinator."""
    held = [
        sorted(counts[counts > 0]) for counts in map(np.load, node.home.path.glob("builds/*/*/counts.npy"))
    ]
    assert held == [sorted(np.frombuffer(upload, RUN)["count"])], (
        f"{node.name} holds other counts than it uploaded."
    )


def check_charges(node: Party, log: list[Entry], builds: int) -> None:
    sums = [entry.detail for entry in log if entry.action == "sum"]
    rounds = [int(re.findall(r"\d+", detail)[0]) for detail in sums]
    assert rounds == list(range(1, max(rounds) + 1)) * builds, f"{node.name} paid for rounds {rounds}."
    released = [entry.detail for entry in log if entry.action == "release"]
    parts = Counter(detail.partition(":")[0] for detail in released)
    assert parts == {"counts": builds, "groups": builds}, f"{node.name} paid for releases {parts}."
    shares = [float(re.findall(r"([\d.]+)% of the budget", detail)[0]) for detail in sums + released]
    assert sum(shares) <= 100 * builds + 0.005 * len(shares), f"{node.name} spent {sum(shares)}% in {builds}."
    total = node.call("status")["total_epsilon"]
    assert math.isclose(total, epsilon_of(builds * cost_of(STUDY.epsilon))), f"Total epsilon is {total}."
