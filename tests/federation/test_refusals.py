"""What is refused: strangers, used invites, unapproved studies, and a coordinator that alters or replays."""

import pytest

import kinhash
from coordinator.network import service
from coordinator.routing import router
from kinhash.hosting import node
from kinhash_protocol.invite import read_invite, write_invite
from kinhash_protocol.manifest import Manifest
from kinhash_protocol.signing import Identity
from kinhash_protocol.v1 import query_pb2
from kinhash_protocol.v1.build_pb2 import Fetch
from kinhash_protocol.v1.service_pb2 import Call
from kinhash_protocol.v1.service_pb2_grpc import CoordinatorServiceStub
from kinhash_server.certificates import new_authority
from platform_node.network import link
from platform_node.network.dialling import Route
from platform_node.network.link import log_in
from tests.kit import EXACT, Network, eventually, make_study

PAIR = make_study(["north", "south"])


def try_login(network, identity):
    async def attempt():
        route = Route(network.address, network.hub.settings["trusted_ca"])
        async with route.dial() as channel:
            try:
                return await log_in(CoordinatorServiceStub(channel).Connect(), identity)
            except Exception as error:
                raise route.explain(error) from None

    return network.on_loop(attempt)


def test_an_unknown_node_and_one_with_the_wrong_key_are_refused_alike(network):
    network.enrol("north")
    for site in ("north", "nobody"):
        with pytest.raises(kinhash.RefusedError, match="does not know this node"):
            try_login(network, Identity(site, Identity.new_secret()))


def test_a_recorded_login_is_refused(network, monkeypatch):
    network.enrol("north")
    network.stop("north")
    identity, signatures = network.nodes["north"].context.identity, []
    sign = identity.sign
    monkeypatch.setattr(identity, "sign", lambda message: signatures.append(sign(message)) or signatures[0])
    try_login(network, identity)
    with pytest.raises(kinhash.RefusedError):
        try_login(network, identity)


def test_a_node_that_has_not_been_upgraded_is_told_so(network, monkeypatch):
    network.enrol("north")
    network.stop("north")
    monkeypatch.setattr(link, "limits", type("Limits", (), {"PROTOCOL_VERSION": 1}))
    with pytest.raises(
        kinhash.RefusedError, match=r"speaks protocol version 1.*Upgrade Kinhash on this node"
    ):
        try_login(network, network.nodes["north"].context.identity)


def test_revoking_cuts_the_live_stream_and_refuses_the_next(network):
    network.enrol("north")
    eventually(lambda: "north" in network.hub.presence.streams)
    network.operator.call("revoke", site="north", by="tester")
    assert not network.hub.presence.streams
    eventually(lambda: "revoked" in str(network.stewards["north"].call("status")["problems"]))


def test_an_invite_works_once_and_only_until_it_expires(network):
    invite = network.invite("north")
    node.join(network.home("north"), invite, "tester")
    node.join(network.home("north"), invite, "tester")  # the same node, as after a crash
    with pytest.raises(kinhash.RefusedError, match="already been used"):
        node.join(network.home("thief"), invite, "tester")
    with pytest.raises(kinhash.RefusedError, match="expired"):
        node.join(network.home("south"), network.invite("south", hours=1e-9), "tester")
    replaced, _ = network.invite("east"), network.invite("east")
    with pytest.raises(kinhash.RefusedError, match="does not know this invite"):
        node.join(network.home("east"), replaced, "tester")


def test_an_invite_does_not_work_for_another_site(network):
    network.invite("south")
    invite = read_invite(network.invite("north"))
    invite.site = "south"
    with pytest.raises(kinhash.RefusedError, match="does not know this invite"):
        node.join(network.home("south"), write_invite(invite), "tester")


def test_a_coordinator_under_another_ca_is_refused(network):
    invite = read_invite(network.invite("north"))
    invite.trusted_ca = new_authority()[0].encode()
    with pytest.raises(kinhash.RefusedError, match="certificate"):
        node.join(network.home("north"), write_invite(invite), "tester")
    assert network.hub.registry.state.sites["north"].standing == "invited"


def test_a_node_does_nothing_for_a_study_that_it_has_not_approved(network):
    network.enrol("north", "south")
    fingerprint = network.offer(PAIR)
    network.approve("north", PAIR, fingerprint)
    with pytest.raises(kinhash.RefusedError, match="not the fingerprint"):
        network.approve("south", PAIR, "0" * 40)
    with pytest.raises(kinhash.NotFoundError, match="has not approved"):
        network.site("south").similar("south-0001")
    with pytest.raises(kinhash.UnavailableError, match="waiting for approval from south"):
        network.site("north").similar("north-0001")
    (digest,) = network.hub.registry.state.builds
    exchange = network.hub.presence.streams["south"].exchange
    with pytest.raises(kinhash.RefusedError, match="has not approved"):
        network.on_loop(exchange.call, Call(fetch=Fetch(fingerprint=digest, step="offer", recipient="north")))
    answer = network.on_loop(exchange.call, Call(question=query_pb2.Question(fingerprint=digest))).answer
    assert answer == query_pb2.Answer(absence=query_pb2.ABSENCE_INTERRUPTED)
    assert [entry[3] for entry in network.audit("south")] == ["join"]


def test_a_manifest_that_the_coordinator_weakened_is_refused(network, monkeypatch):
    serve = service.Service._serve

    async def weaken(self, site, call):
        reply = await serve(self, site, call)
        if reply.manifest:
            reply.manifest = reply.manifest.replace(b'"epsilon":8.0', b'"epsilon":500')
        return reply

    monkeypatch.setattr(service.Service, "_serve", weaken)
    network.enrol("north", "south")
    with pytest.raises(kinhash.NotFoundError, match="does not match its fingerprint"):
        network.approve("north", PAIR, network.offer(PAIR))


def test_a_key_that_the_coordinator_swapped_is_refused_by_its_owner(network, monkeypatch):
    network.enrol("north", "south")
    draw_up, fake = Manifest.draw_up, Identity("south", bytes(128)).member
    monkeypatch.setattr(
        Manifest, "draw_up", lambda study, members, revision: draw_up(study, [next(members), fake], revision)
    )
    with pytest.raises(kinhash.NotFoundError, match="does not hold this node's own keys"):
        network.approve("south", PAIR, network.offer(PAIR))


@pytest.mark.parametrize("step", ["offer", "sum/2", "total/2"])
def test_a_build_stops_on_an_altered_or_replayed_message_and_then_resumes(network, monkeypatch, step):
    relay = service.Service._relay

    async def meddle(self, site, fetch):
        if fetch.step == step:
            fetch.step = step.replace("2", "1")  # the last round's message, played again
        reply = await relay(self, site, fetch)
        if fetch.step == step == "offer":
            reply.part.content = reply.part.content[:50] + b"x" * 20 + reply.part.content[70:]
        return reply

    monkeypatch.setattr(service.Service, "_relay", meddle)
    network.enrol("north", "south")
    fingerprint = network.offer(PAIR)
    for site in PAIR.sites:
        network.approve(site, PAIR, fingerprint)
    builds = [network.nodes[site].studies.of("fitness")[0] for site in PAIR.sites]
    problem = eventually(lambda: builds[0].problem or builds[1].problem)
    assert "replayed" in problem or "signature" in problem
    monkeypatch.undo()
    eventually(lambda: all(build.row.standing == "serving" for build in builds))
    sums = [entry[5] for entry in network.audit("south") if entry[3] == "sum"]
    assert len(sums) == len(set(sums))  # no round was paid for twice


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("built")) as network:
        network.build(make_study(PAIR.sites, privacy=EXACT))
        yield network


def intercept(monkeypatch, change):
    """Have the coordinator pass each question for south through `change`."""
    ask = router.Router._ask
    monkeypatch.setattr(
        router.Router,
        "_ask",
        lambda self, site, question: ask(self, site, change(question) if site == "south" else question),
    )


def test_a_replayed_query_is_refused_even_after_a_restart(built, monkeypatch):
    questions = []
    intercept(monkeypatch, lambda question: questions.append(question) or question)
    built.site("north").similar("north-0001")
    built.stop("south"), built.start("south")
    built.stewards["south"].call("status")
    exchange = eventually(lambda: built.hub.presence.streams.get("south")).exchange
    answer = built.on_loop(exchange.call, Call(question=questions[0])).answer
    assert answer == query_pb2.Answer(absence=query_pb2.ABSENCE_REFUSED)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("asker", "south"),
        ("query_id", bytes(16)),
        ("sealed", b""),
    ],
)
def test_a_question_that_the_coordinator_altered_is_refused(built, monkeypatch, field, value):
    intercept(monkeypatch, lambda question: setattr(question, field, value) or question)
    with pytest.warns(UserWarning, match="south: a message failed a check"):
        matches = built.site("north").similar("north-0001")
    assert set(matches["site"]) == {"north"}


def test_a_replayed_answer_is_refused(built, monkeypatch):
    ask, answers = router.Router._ask, {}

    async def stale(self, site, question):
        return answers.setdefault(site, await ask(self, site, question))

    monkeypatch.setattr(router.Router, "_ask", stale)
    assert len(built.site("north").similar("north-0001")) == 10
    with pytest.warns(UserWarning, match="failed a check"):
        assert set(built.site("north").similar("north-0002")["site"]) == {"north"}
