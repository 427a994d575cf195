"""Every message that either side reads, spoilt in seeded ways: it is taken or refused, and nothing breaks.

The originals are recorded from a real build and real queries.
"""

import asyncio
import hashlib
import json
import random
from contextlib import suppress

import pytest
from grpc import StatusCode

from coordinator.network import service
from coordinator.routing import router
from kinhash_protocol import limits, signing
from kinhash_protocol.errors import KinhashError, NotFoundError, RefusedError
from kinhash_protocol.invite import read_invite, write_invite
from kinhash_protocol.manifest import Manifest
from kinhash_protocol.signing import Identity, Purpose
from kinhash_protocol.v1 import query_pb2, study_pb2
from kinhash_protocol.v1.build_pb2 import Signed
from kinhash_protocol.v1.identity_pb2 import JoinRequest
from kinhash_protocol.v1.service_pb2 import Call, ConnectRequest, ConnectResponse, Reply
from platform_node.network.link import log_in
from platform_node.node import Node
from platform_node.privacy.ledger import total_epsilon
from platform_node.studies import journal
from platform_node.studies.keys import agree, make_offer
from tests.faults.peers import damaged, dial, logged_in, status_after, variants
from tests.kit import EXACT, Network, eventually, make_study

pytestmark = pytest.mark.usefixtures("no_internal_errors")
QUERIES = {
    "similar": {"subject": "north-0001", "k": 5},
    "predict": {"subject": "north-0001", "columns": ["age"], "method": "neighbours"},
    "cluster": {"k": 2, "fit_by_k": False},
}
POSITION = bytes(4 * 6)
BODIES = {
    "groups": {"region": 0},
    "exact": {"positions": POSITION, "k": 5},
    "referral": {
        "id": "north-0123456789",
        "fingerprint": bytes(32),
        "position": POSITION,
        "values_json": '{"age": 3}',
    },
    "referral_reply": {"id": "south-0123456789", "accepted": True, "matches_json": "[]"},
    "sim_set": {"k": 5},
    "clusters": {"k": 2},
}


def ask(network, command="similar", site="north"):
    """A result must be fit to print as JSON, which has no NaN."""
    network.nodes[site].desk._kept.clear()  # or nobody would be asked twice
    result = network.stewards[site].call(command, study="fitness", by="tester", **QUERIES[command])
    json.dumps(result | {"arrays": None}, allow_nan=False)
    return result


@pytest.fixture(scope="module", params=["tuned", "paper"])
def built(request, tmp_path_factory):
    """`heard` has each site's last call of each kind to the coordinator, and the coordinator's to it."""
    heard, at_hub, at_node = {}, service.Service._serve, Node._serve

    async def hub(self, site, call):
        heard[site, call.WhichOneof("body"), call.ask.kind] = call
        return await at_hub(self, site, call)

    async def node(self, call):
        heard[f"to {self.context.site}", call.WhichOneof("body"), 0] = call
        return await at_node(self, call)

    hashing = {"scheme": request.param} | ({"bits": 3, "tables": 2} if request.param == "paper" else {})
    study = make_study(["north", "south"], hashing=hashing, privacy=EXACT | {"queries_per_day": 10**6})
    with Network(tmp_path_factory.mktemp("decoders")) as network:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(service.Service, "_serve", hub)
            patch.setattr(Node, "_serve", node)
            network.build(study)
            for command in QUERIES:
                ask(network, command)
        network.heard = dict(heard)
        network.commands = list(QUERIES)[: 3 if request.param == "paper" else 2]
        (network.fingerprint,) = network.hub.registry.state.builds
        yield network


@pytest.fixture
def serving(built):
    """It serves before the test, and by itself again after it."""
    yield built
    for site in ("north", "south"):
        eventually(lambda site=site: built.stewards[site].call("status")["studies"][0]["uploaded"])
    eventually(lambda: not ask(built)["missing_sites"])


def ready(network, site):
    return network.nodes[site].studies.builds[network.fingerprint].serving


def outcomes(attempt, cases):
    """Which of taking and refusing happened. Any other error fails the test."""
    seen = set()
    for case in cases:
        try:
            attempt(case)
            seen.add("taken")
        except KinhashError as error:
            assert type(error) is not KinhashError, case
            seen.add("refused")
    return seen


# What the coordinator reads


def test_joins_and_logins(network, monkeypatch):
    monkeypatch.setattr(network.hub._service._throttle, "allows", lambda key: True)
    invite, identity = read_invite(network.invite("north")), Identity("north", bytes(128))
    join = JoinRequest(secret=invite.secret, member=identity.member)
    hello, login = ConnectRequest(hello={"site": "north", "protocol_versions": [2]}), ConnectRequest(login={})
    chance, joins = random.Random(0), list(variants(join, 80))
    for each in joins:  # signed after it was spoilt, so that the checks behind the signature are reached
        each.signature = identity.sign(signing.join_context(each.secret, each.member))
    joins = [each for each in joins if each.secret != join.secret or each.member != join.member]
    cases = [("Join", each.SerializeToString()) for each in joins]
    cases += [
        ("Connect", first.SerializeToString(), second.SerializeToString())
        for first, second in zip(variants(hello, 60), variants(login, 60), strict=True)
    ]
    cases += [(method, damaged(first, chance), *rest) for method, first, *rest in cases[::2]]

    async def attempt():
        async with dial(network) as channel:
            return [(await status_after(channel, *case))[0] for case in cases]

    codes = network.on_loop(attempt)
    # A spoilt receiving key can still be a key, and the invite's holder may join with any one.
    assert set(codes) - {StatusCode.OK} == {StatusCode.PERMISSION_DENIED} and not network.hub.presence.streams
    if member := network.hub.registry.state.member("north"):
        assert signing.seal_to(member, b"", b"")


def test_calls_from_a_node(serving, monkeypatch):
    monkeypatch.setattr(limits, "HEARTBEAT_SECONDS", 0.01)
    monkeypatch.setattr(limits, "QUERY_SECONDS", 0.01)  # the scripted sender answers no question
    real = {key[1:]: call for key, call in serving.heard.items() if key[0] == "north"}
    real["leave", 0] = Call(leave={"fingerprint": bytes(32)})
    kinds = {field.name for field in Call.DESCRIPTOR.fields} - {"question"}
    assert {kind for kind, _ in real} == kinds
    real["fetch", 0].fetch.sender = "south"
    serving.stop("north")

    async def attempt():
        async with logged_in(serving, "north") as member:
            return [
                await member.call(each)
                for call in real.values()
                for each in (call, *variants(call, 40))
                if each.fetch.sender != "north"
            ]

    try:
        replies = serving.on_loop(attempt)
    finally:
        monkeypatch.undo()
        serving.start("north")
    kinds = {reply.WhichOneof("body") for reply in replies}
    assert kinds == {None, "failure", "standing", "manifest", "result", "part"}


def test_answers_from_a_node(serving, monkeypatch):
    usual, seeds = router.Router._ask, iter(range(10**6))

    async def spoilt(self, site, question):
        answer = await usual(self, site, question)
        return next(variants(answer, 1, next(seeds))) if site == "south" else answer

    with monkeypatch.context() as patch:
        patch.setattr(router.Router, "_ask", spoilt)
        missing = {tuple(ask(serving, command)["missing_sites"]) for command in serving.commands * 25}
    assert missing == {(), ("south",)}  # the query itself never fails


# What a node reads


def test_calls_from_the_coordinator(serving, monkeypatch):
    monkeypatch.setattr(limits, "HEARTBEAT_SECONDS", 0.01)
    exchange = serving.hub.presence.streams["south"].exchange
    real = [call for key, call in serving.heard.items() if key[0] == "to south"]
    assert {call.WhichOneof("body") for call in real} == {"question", "fetch"}
    calls = [each for call in real for each in variants(call, 80)]
    assert outcomes(lambda call: serving.on_loop(exchange.call, call), calls) == {"taken", "refused"}


@pytest.mark.parametrize("kind", BODIES)
def test_queries_that_a_member_sealed(serving, kind):
    exchange, chance = serving.hub.presence.streams["south"].exchange, random.Random(kind)
    north = ready(serving, "north")
    query = query_pb2.Query(**{kind: BODIES[kind]})
    contents = [each.SerializeToString() for each in variants(query, 40)]
    absences = set()
    for content in contents + [damaged(each, chance) for each in contents[:10]]:
        question = query_pb2.Question(
            fingerprint=serving.fingerprint,
            query_id=chance.randbytes(16),
            asker="north",
            upload=ready(serving, "south").name,
            candidates=chance.choice([b"", bytes(8), b"\0\0\0\0\x20\0\0\0" * 2, chance.randbytes(8)]),
        )
        question.sealed = north.shared.keys.seal(Purpose.QUERY, "south", question.query_id, content)
        absences.add(serving.on_loop(exchange.call, Call(question=question)).answer.absence)
    assert query_pb2.ABSENCE_REFUSED in absences
    for entry in serving.stewards["south"].call("referrals"):  # whatever was taken can be looked at
        with suppress(NotFoundError):
            serving.stewards["south"].call("referral", referral=entry["referral"])


def test_findings_that_a_member_sealed(serving, monkeypatch):
    keys, seeds = ready(serving, "south").shared.keys, iter(range(10**6))
    seal = keys.seal

    def spoilt(purpose, recipient, topic, content):
        seed = next(seeds)
        content = next(variants(query_pb2.Findings.FromString(content), 1, seed)).SerializeToString()
        return seal(purpose, recipient, topic, content if seed % 5 else damaged(content, random.Random(seed)))

    with monkeypatch.context() as patch:
        patch.setattr(keys, "seal", spoilt)
        missing = {tuple(ask(serving, command)["missing_sites"]) for command in serving.commands * 25}
    assert missing == {(), ("south",)}  # the query itself never fails


def test_results_from_the_coordinator(serving, monkeypatch):
    usual, seeds = router.Router.route, iter(range(10**6))

    async def spoilt(*arguments):
        return next(variants(await usual(*arguments), 1, next(seeds)))

    with monkeypatch.context() as patch:
        patch.setattr(router.Router, "route", spoilt)
        assert "taken" in outcomes(lambda command: ask(serving, command), serving.commands * 25)
        if ready(serving, "north").shared.model:  # under this policy, its searches are private
            (policy := serving.home("north").path / "policy.toml").write_text("allow_exact_search = false")
            assert "taken" in outcomes(lambda command: ask(serving, command), ["similar"] * 40)
            policy.unlink()


def test_standings_from_the_coordinator(serving):
    node = serving.nodes["south"]
    standing = study_pb2.Standing(builds=[node.studies.builds[serving.fingerprint].state])
    standing.contacts["north"].CopyFrom(serving.nodes["north"].context.contacts.own)

    def follow(each):
        serving.on_loop(node.studies._follow, each)
        serving.stewards["south"].call("status")

    # The coordinator may end a build or drop a site, and that would end the test too.
    cases = [
        each
        for each in variants(standing, 80)
        if all(build.phase != study_pb2.PHASE_ENDED and "north" not in build.left for build in each.builds)
    ]
    assert outcomes(follow, cases) == {"taken", "refused"}
    assert node.context.contacts.of("north") == "the data steward at north"
    follow(standing)


def test_manifests(built):
    real, chance = ready(built, "north").shared.manifest, random.Random(0)
    message = study_pb2.Manifest.FromString(real.content)
    contents = [each.SerializeToString() for each in variants(message, 150)]
    contents += [damaged(real.content, chance) for _ in range(50)]
    for text in ("null", "1", '"x"', "[" * 10**5, '{"name": 1e999}', '{"name": "\\ud800"}', "9" * 5_000):
        contents.append(study_pb2.Manifest(study_json=text).SerializeToString())

    def read(content):
        manifest = Manifest.read(content, hashlib.sha256(content).digest())
        for site in manifest.members:
            make_offer(built.nodes["north"].context.identity, manifest, bytes(32), site)

    assert outcomes(read, contents) == {"taken", "refused"}


def test_key_offers(built):
    manifest, chance = ready(built, "north").shared.manifest, random.Random(0)
    north, south = (built.nodes[site].context.identity for site in manifest.members)
    real = make_offer(south, manifest, bytes(32), "north")
    offers = {each.SerializeToString() for each in variants(Signed.FromString(real), 50)}
    offers |= {damaged(real, chance) for _ in range(50)}
    offers -= {real, real + real}  # protobuf reads a message that comes twice as itself
    assert outcomes(lambda offer: agree(north, manifest, bytes(32), {"south": offer}), offers) == {"refused"}


def test_parts_of_a_build_message():
    class Link:
        def __init__(self, reply):
            self.replies = [Reply(part={"parts": 1}), reply]

        async def call(self, call):
            return self.replies.pop() if len(self.replies) > 1 else self.replies[0]

    def fetch(reply):
        assert (
            len(asyncio.run(journal.fetch(Link(reply), b"", "offer", "south"))) <= limits.BUILD_MESSAGE_BYTES
        )

    replies = [each for each in variants(Reply(part={"parts": 2, "content": b"abc"}), 60) if each.part.parts]
    assert outcomes(fetch, replies) == {"taken", "refused"}
    with pytest.raises(RefusedError):
        fetch(Reply(part={"parts": 2, "content": bytes(limits.PART_BYTES + 1)}))


def test_challenges_and_welcomes(network):
    network.enrol("north")
    node = network.nodes["north"]
    challenge = ConnectResponse(challenge={"protocol_version": 2, "nonce": bytes(32)})
    approval = study_pb2.Approval(fingerprint=bytes(32), study="fitness", epsilon=1)
    approval.signature = node.context.identity.sign(signing.approval_context(approval))

    class Stream:
        def __init__(self, *responses):
            self.responses = list(responses)

        async def write(self, message):
            pass

        async def read(self):
            return self.responses.pop(0)

    async def greet(stream):
        node._on_welcome(await log_in(stream, node.context.identity))
        assert total_epsilon(node.context.store) >= 0

    welcomes = list(variants(ConnectResponse(welcome={"approvals": [approval]}), 150))
    for number, each in enumerate(welcomes):
        for entry in each.welcome.approvals[:1]:
            entry.fingerprint += bytes([number])  # or only the first would be new to the node
    streams = [Stream(challenge, each) for each in welcomes]
    streams += [Stream(each, ConnectResponse()) for each in variants(challenge, 40)]
    assert outcomes(lambda stream: network.on_loop(greet, stream), streams) == {"taken", "refused"}


def test_bytes_from_the_coordinator_that_are_no_message(tmp_path, monkeypatch, caplog):
    with Network(tmp_path) as network:
        network.enrol("north")
        network.stop("coordinator")
        usual, chance, junk = ConnectResponse.SerializeToString, random.Random(0), iter(range(6))

        def spoilt(message):
            content = usual(message)
            return (
                content
                if not message.frames or next(junk, None) is None
                else b"\xff" + damaged(content, chance)
            )

        monkeypatch.setattr(ConnectResponse, "SerializeToString", spoilt)
        network.start("coordinator")
        fingerprint = network.offer(make_study(["north"]))

        def offered():
            with suppress(KinhashError):
                return network.stewards["north"].call("review", study="fitness")["fingerprint"] == fingerprint

        eventually(offered, 60)
        assert next(junk, None) is None
    caplog.clear()  # gRPC has logged each of them


# The invite


def test_invites(network):
    real, chance = network.invite("north"), random.Random(0)
    texts = [write_invite(each) for each in variants(read_invite(real), 200)]
    texts += [damaged(real.encode(), chance).decode("latin-1") for _ in range(200)]
    texts += [real[:9] + "\ud800", real * 1_000]

    def read(text):
        invite = read_invite(text)
        assert read_invite(write_invite(invite)) == invite

    assert outcomes(read, texts) == {"taken", "refused"}
