"""What neither side may forget, whatever is restarted, rolled back or said again."""

import shutil

import pytest

import kinhash
from kinhash.hosting import node
from kinhash_protocol import signing
from kinhash_protocol.errors import RefusedError
from kinhash_protocol.exchange import Exchange
from kinhash_protocol.invite import read_invite
from kinhash_protocol.v1.identity_pb2 import JoinRequest
from kinhash_protocol.v1.service_pb2 import Call
from kinhash_protocol.v1.study_pb2 import Standing
from platform_node.node import Node
from platform_node.studies import sum_session
from tests.faults.peers import dial, status_after
from tests.kit import eventually, make_people, make_study

PAIR = make_study(["north", "south"], hashing={"scheme": "paper", "bits": 1})
TRIO = PAIR.changed(sites=["east", "north", "south"])


def missing(network):
    return network.stewards["north"].call("similar", study="fitness", subject="north-0001", k=5, by="tester")[
        "missing_sites"
    ]


def test_revoked_keys_cannot_join_again_even_after_a_restart(network):
    network.enrol("north")
    network.stop("north")
    network.operator.call("revoke", site="north", by="tester")
    invite, old = network.invite("north"), network.nodes["north"].context.identity
    network.stop("coordinator"), network.start("coordinator")
    request = JoinRequest(secret=read_invite(invite).secret, member=old.member)
    request.signature = old.sign(signing.join_context(request.secret, old.member))

    async def attempt():
        async with dial(network) as channel:
            return await status_after(channel, "Join", request.SerializeToString())

    assert "keys were revoked" in network.on_loop(attempt)[1]
    assert node.join(network.home("new"), invite, "tester")["site"] == "north"


def test_declining_queries_holds_until_the_steward_says_otherwise_and_that_succeeds(network):
    fingerprint, short = network.build(PAIR), make_people("south", 10)
    with pytest.raises(RefusedError, match="old records keep serving"):
        network.approve("south", PAIR, fingerprint, short, answers_queries=False)
    assert missing(network) == ["south"]
    with pytest.raises(RefusedError, match="old records keep serving"):
        network.approve("south", PAIR, fingerprint, short, answers_queries=True)
    assert not network.approve("south", PAIR, fingerprint, answers_queries=None)["answers_queries"]
    assert missing(network) == ["south"]
    network.approve("south", PAIR, fingerprint, answers_queries=True)
    assert missing(network) == []

    network.approve("south", PAIR, network.offer(PAIR, "amend_study"), answers_queries=False)
    assert missing(network) == ["south"]  # the old build still serves
    fingerprint = network.offer(PAIR, "amend_study")
    assert not network.approve("south", PAIR, fingerprint, answers_queries=None)["answers_queries"]
    assert network.approve("north", PAIR, fingerprint, answers_queries=None)["answers_queries"]


def test_a_site_that_left_stays_out_whatever_the_coordinator_says_later(network):
    network.build(TRIO)
    network.operator.call("revoke", site="east", by="tester")
    eventually(lambda: network.nodes["north"].studies.of("fitness")[0].left)
    network.stop("coordinator"), network.stop("north"), network.start("north")
    studies = network.nodes["north"].studies
    (build,) = studies.of("fitness")
    for left in ([], ["north", "nobody"]):
        network.on_loop(studies._follow, Standing(builds=[{"fingerprint": build.fingerprint, "left": left}]))
        assert build.left == {"east"}


def test_withdrawing_deletes_the_ids_behind_references(network):
    network.build(PAIR)
    matches = network.site("north").similar("north-0001", k=50)
    reference = matches[matches["site"] == "south"]["reference"].iloc[0]
    patient = network.site("south").resolve(reference)
    network.stewards["south"].call("withdraw", study="fitness", by="tester")
    with pytest.raises(kinhash.NotFoundError):
        network.stewards["south"].call("resolve", text=reference, by="tester")
    files = [file for file in network.home("south").path.rglob("*") if file.is_file()]
    assert not any(patient.encode() in file.read_bytes() for file in files)


def test_a_node_that_is_rolled_back_in_mid_build_sends_the_same_words(network, monkeypatch, tmp_path):
    study, sent, contribute = make_study(["north", "south"]), [], sum_session.private_sum.contribute

    def noted(part, budget, site, *rest):
        words = contribute(part, budget, site, *rest)
        if site == "south":
            sent.append(words)
        raise RefusedError("The test needs no more than this.")

    monkeypatch.setattr(sum_session.private_sum, "contribute", noted)
    network.enrol(*study.sites)
    fingerprint, home = network.offer(study), network.home("south").path
    network.approve("south", study, fingerprint)
    network.stop("south"), shutil.copytree(home, tmp_path / "snapshot"), network.start("south")
    network.approve("north", study, fingerprint)
    first = eventually(lambda: sent)[0]
    network.stop("south"), shutil.rmtree(home), (tmp_path / "snapshot").rename(home)
    sent.clear(), network.start("south")
    assert (eventually(lambda: sent)[0] == first).all()


def test_a_peers_words_reach_no_terminal_as_controls(network, monkeypatch):
    async def refuse(self, call):
        raise RefusedError("\x1b[2Jno\r\n" + "x" * 1_000)

    monkeypatch.setattr(Node, "_serve", refuse)
    network.enrol("north")
    exchange = eventually(lambda: network.hub.presence.streams.get("north")).exchange
    with pytest.raises(RefusedError, match=r"^\[2Jnox{400,500}$"):
        network.on_loop(Exchange.call, exchange, Call(question={}))
