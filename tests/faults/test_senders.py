"""One slow, oversized or greedy sender, over real gRPC, cannot stall the others."""

import asyncio
import socket
import sqlite3
from contextlib import ExitStack, closing

import pytest
from grpc import StatusCode

from coordinator import coordinator
from kinhash_protocol import limits
from kinhash_protocol.addresses import split_address
from kinhash_protocol.v1.build_pb2 import Fetch
from kinhash_protocol.v1.index_pb2 import CommitUpload, UploadPart
from kinhash_protocol.v1.service_pb2 import Call
from kinhash_protocol.v1.study_pb2 import GetManifest
from kinhash_server.throttle import Throttle, network_of
from tests.faults.peers import dial, ending, logged_in, status_after
from tests.kit import EXACT, Network, eventually, make_study

pytestmark = pytest.mark.usefixtures("no_internal_errors")
both_calls = pytest.mark.parametrize("method", ["Join", "Connect"])


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The test takes the place of the site `rogue`."""
    with Network(tmp_path_factory.mktemp("senders")) as network:
        network.build(make_study(["north", "rogue", "south"], privacy=EXACT))
        network.stop("rogue")
        (network.fingerprint,) = network.hub.registry.state.builds
        yield network


@pytest.fixture(autouse=True)
def no_wait_for_the_rogue(monkeypatch):
    monkeypatch.setattr(limits, "REDIAL_SECONDS", 0)


def others_are_served(network):
    result = network.stewards["north"].call(
        "similar", study="fitness", subject="north-0001", k=50, by="tester"
    )
    return result["missing_sites"] == ["rogue"] and {each["site"] for each in result["matches"]} == {
        "north",
        "south",
    }


def stranger(network, method, *contents, address=None):
    async def attempt():
        async with dial(network, address) as channel:
            return await status_after(channel, method, *contents)

    return network.on_loop(attempt)


@both_calls
def test_a_stranger_who_sends_nothing_is_cut_off(built, monkeypatch, method):
    monkeypatch.setattr(limits, "LOGIN_SECONDS", 0.1)
    assert stranger(built, method)[0] == StatusCode.DEADLINE_EXCEEDED


@both_calls
def test_a_strangers_large_message_is_refused_unread(built, method):
    code, text = stranger(built, method, bytes(limits.LOGIN_BYTES + 1))
    assert code == StatusCode.PERMISSION_DENIED and "8,192 bytes" in text
    assert stranger(built, method, bytes(limits.MESSAGE_BYTES + 1))[0] != StatusCode.OK
    assert others_are_served(built)


@both_calls
def test_attempts_are_limited_for_each_address(built, monkeypatch, relay, method):
    monkeypatch.setattr(built.hub._service, "_throttle", Throttle(per_second=0, burst=2))
    relay.target = split_address(built.address)[1]
    codes = [stranger(built, method, b"\xff", address=relay.address)[0] for _ in range(3)]
    assert codes == [StatusCode.PERMISSION_DENIED] * 2 + [StatusCode.RESOURCE_EXHAUSTED]
    assert stranger(built, method, b"\xff")[0] == StatusCode.PERMISSION_DENIED


def test_one_ipv6_network_counts_as_one_address():
    one, same, other = (f"ipv6:%5B2001:db8:0:{end}%5D:5000" for end in ("1::1", "1::2", "2::1"))
    assert network_of(one) == network_of(same) != network_of(other)
    assert network_of("ipv4:192.0.2.1:5000") == network_of("ipv4:192.0.2.1:5001") == "192.0.2.1"


def test_the_throttle_remembers_only_so_many_addresses():
    throttle = Throttle(per_second=0, burst=1, keys=2)
    assert [throttle.allows(key) for key in "aabca"] == [True, False, True, True, True]


def test_connections_past_the_limit_are_closed(tmp_path, monkeypatch):
    options = dict(coordinator._SERVER_OPTIONS)
    assert options["grpc.max_allowed_incoming_connections"] == limits.CONNECTIONS
    options["grpc.max_allowed_incoming_connections"] = 2
    monkeypatch.setattr(coordinator, "_SERVER_OPTIONS", list(options.items()))
    with Network(tmp_path) as network, ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(socket.create_connection(split_address(network.address)))
        eventually(lambda: stranger(network, "Join", b"\xff")[0] == StatusCode.UNAVAILABLE)
        stack.close()
        eventually(lambda: stranger(network, "Join", b"\xff")[0] == StatusCode.PERMISSION_DENIED)


@pytest.mark.parametrize(
    "content", [b"\xff" * 9, b"\x1a\x00" * 2_000_000, bytes(limits.MESSAGE_BYTES + 1)], ids=len
)
def test_a_members_bad_message_ends_its_own_stream_alone(built, content):
    north = built.hub.presence.streams["north"]

    async def attempt():
        async with logged_in(built, "rogue") as member:
            await asyncio.gather(member.stream.write(content), return_exceptions=True)
            await ending(member.stream)

    built.on_loop(attempt)
    assert others_are_served(built) and built.hub.presence.streams["north"] is north


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"content": bytes(limits.CALL_BYTES)}, "A call is larger"),
        ({"content": bytes(limits.PART_BYTES + 1)}, "upload is larger"),
        ({"part": limits.UPLOAD_BYTES // limits.PART_BYTES}, "upload is larger"),
        ({"upload": "../a"}, "hexadecimal"),
    ],
)
def test_an_upload_past_a_limit_is_refused_and_not_kept(built, change, message):
    async def attempt():
        async with logged_in(built, "rogue") as member:
            part = UploadPart(**{"fingerprint": built.fingerprint, "upload": "a"} | change)
            return await member.call(Call(upload_part=part))

    failure = built.on_loop(attempt).failure
    assert message in failure.message and not failure.temporary
    assert not built.hub._service.uploads._waiting


def test_a_malformed_upload_leaves_the_old_index_in_place(built):
    before, named = built.hub.registry.state, {"fingerprint": built.fingerprint, "upload": "a"}

    async def attempt():
        async with logged_in(built, "rogue") as member:
            await member.call(Call(upload_part=UploadPart(**named, content=b"x" * 24)))
            return await member.call(Call(commit_upload=CommitUpload(**named, parts=1)))

    assert "not one (record id, index) pair" in built.on_loop(attempt).failure.message
    assert built.hub.registry.state.builds == before.builds and not built.hub._service.uploads._waiting


def test_a_login_does_not_wait_for_the_database(built):
    async def attempt():
        async with logged_in(built, "rogue") as member:
            return await member.call(Call(get_manifest=GetManifest(fingerprint=built.fingerprint)))

    with closing(sqlite3.connect(built.operator.home.database)) as writer:  # as during a large upload
        writer.execute("BEGIN EXCLUSIVE")
        assert built.on_loop(attempt).manifest and others_are_served(built)


def test_a_member_that_calls_and_never_reads_is_cut_off(built, monkeypatch):
    monkeypatch.setattr(limits, "QUEUE_BYTES", 2**16)
    monkeypatch.setattr(limits, "MESSAGE_BYTES", 2**17)
    calls = [Call(get_manifest=GetManifest(fingerprint=built.fingerprint))] * limits.FRAMES_PER_MESSAGE

    async def flood():
        async with logged_in(built, "rogue") as member:
            await member.call(calls[0])
            for _ in range(400):  # about 500 MB of replies
                await asyncio.gather(member.send(*calls), return_exceptions=True)
                if "rogue" not in built.hub.presence.streams:
                    return True
        return False

    assert built.on_loop(flood)
    monkeypatch.undo()
    assert others_are_served(built)


def test_a_member_cannot_use_up_another_sites_calls(built, monkeypatch):
    monkeypatch.setattr(limits, "CALLS_IN_FLIGHT", 64)
    never = Call(fetch=Fetch(fingerprint=built.fingerprint, step="never", sender="south"))
    south = built.nodes["south"].context.link.exchange

    async def flood():
        async with logged_in(built, "rogue") as member:
            await member.send(*[never] * 64)
            await member.call(never)  # this one is too many, so the others have all begun
            await built.hub.presence.streams["south"].exchange.call(Call(question={}))
            return len(south._serving)

    assert 0 < built.on_loop(flood) <= limits.PARTS_IN_FLIGHT + 1
    assert others_are_served(built)
