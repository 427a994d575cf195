"""The rules that the node's service holds, whichever front asks."""

import json

import pytest

from kinhash.api.exports import Export
from kinhash.hosting import background
from kinhash_protocol.errors import RefusedError, StudyError
from kinhash_server.interface.actors import Actor, Role
from kinhash_server.interface.calls import Calls
from kinhash_server.interface.openapi import describe
from platform_node.service import Service
from tests.kit import eventually, kinhash, make_people, make_study
from tests.reports.kit import run

STUDY = make_study(["north", "south"])


def test_only_a_steward_changes_the_node_or_sees_its_paths_and_log():
    calls = Calls(Service(None))
    for name in ("status", "review", "approve", "sources", "refresh", "withdraw", "audit"):
        with pytest.raises(RefusedError, match="needs the steward role"):
            background.run(calls[name].method(Actor("ann", Role.ANALYST)))
    with pytest.raises(RefusedError, match="needs the analyst role"):
        background.run(calls["fill"].method(Actor("cy", Role.CLINICIAN)))
    assert len(describe(calls, "Node")["paths"]) == len(calls)


def test_an_approval_needs_a_fingerprint_and_a_review_knows_the_last_choice(network):
    network.enrol("north", "south")
    north, fingerprint = network.stewards["north"], network.offer(STUDY)
    export = Export.read(STUDY, make_people("north")).arguments()
    with pytest.raises(StudyError, match="fingerprint"):
        north.call("approve", study="fitness", fingerprint=None, **export)
    with pytest.raises(RefusedError, match="needs the study's fingerprint"):
        steward = Actor("sam", Role.STEWARD)
        background.run(Service(network.nodes["north"]).approve(steward, "fitness", None, **export))
    done = kinhash("node", "approve", "fitness", "--data", "x.csv", "--home", north.home.path, check=False)
    assert "Missing option '--fingerprint'" in done.stderr and not north.call("studies")

    network.approve("north", STUDY, fingerprint, answers_queries=False)
    north.call("withdraw", study="fitness")
    amended = network.offer(STUDY, "amend_study")
    eventually(lambda: amended in str(north.call("status")["studies"]))
    review = ["node", "review", "fitness", "--home", north.home.path]
    found = json.loads(run(*review, "--json"))
    assert not found["answers_queries"] and "--no-queries" in found["approve_command"]
    assert "WHAT-IF" not in run(*review, "--no-queries")
    assert "standing choice is to decline" in " ".join(run(*review, "--queries").split())
    assert not network.approve("north", STUDY, amended, answers_queries=None)["answers_queries"]
