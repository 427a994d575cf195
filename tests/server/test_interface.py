"""The HTTP interface, over a small service of its own."""

import asyncio
import json
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from kinhash.hosting import background
from kinhash.hosting.client import Client, NotRunningError
from kinhash.hosting.homes import Home
from kinhash_protocol import errors, limits
from kinhash_server.interface import wire
from kinhash_server.interface.actors import Actor, Role, UnidentifiedError
from kinhash_server.interface.app import Interface, encode
from kinhash_server.interface.calls import Calls, call
from kinhash_server.interface.loopback import listening
from tests.kit import eventually


@dataclass
class Inner:
    values: np.ndarray


@dataclass
class Table:
    by: str
    inner: Inner
    named: dict[str, np.ndarray]


class SpecialError(errors.NotFoundError):
    pass


class Sample:
    waiting = False

    @call(Role.ANALYST)
    async def table(self, actor: Actor, named: dict[str, np.ndarray] | None = None) -> Table:
        """A table."""
        return Table(actor.name, Inner(np.array([[1.5, np.nan]])), named or {"ids": np.array([b"p1"])})

    @call(Role.CLINICIAN)
    async def double(self, actor: Actor, number: int) -> int:
        return 2 * number

    @call(Role.CLINICIAN)
    async def fail(self, actor: Actor, on_purpose: bool) -> None:
        raise SpecialError("No such thing.") if on_purpose else KeyError("patient-17")

    @call(Role.CLINICIAN)
    async def wait(self, actor: Actor) -> None:
        self.waiting = True
        await asyncio.Event().wait()


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path, "node")


def served(home, service=None):
    return background.entered(listening(home.control, Calls(service or Sample())))


def request(name, role="analyst", method="POST", headers=None, **options):
    """As a hospital's own system asks. Its token is its role."""

    async def authenticate(request):
        if "authorization" not in request.headers:
            raise UnidentifiedError("Give a token.")
        return Actor("system", Role(request.headers["authorization"]))

    async def ask():
        transport = httpx.ASGITransport(Interface(Calls(Sample()), authenticate))
        sent = {"content-type": wire.JSON} | ({"authorization": role} if role else {}) | (headers or {})
        async with httpx.AsyncClient(transport=transport, base_url="http://node") as client:
            return await client.request(method, f"{wire.PREFIX}/{name}", headers=sent, **options)

    return background.run(ask())


def test_arrays_travel_both_ways_at_any_depth(home):
    named = {"ids": np.array([b"a", b"bcd"]), "none": np.empty((0, 3)), "big": np.arange(600_000.0)[::2]}
    with served(home):
        table = Client(home).call("table", named=named, by="Zoë\r\nx: y")
    assert table["by"] == "Zoë\r\nx: y"
    np.testing.assert_equal(table["named"], named)
    np.testing.assert_equal(table["inner"]["values"], [[1.5, np.nan]])
    assert all(array.flags.aligned and array.flags.writeable for array in table["named"].values())


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(arrays.arrays(st.sampled_from(["?", "i2", "f8", "S3"]), arrays.array_shapes(min_side=0))))
def test_the_binary_form_keeps_any_arrays(given):
    body = wire.Body([np.ones(1), *given], encode)
    content = b"".join(body)
    assert len(content) == body.length
    np.testing.assert_equal(wire.unpack(memoryview(content))[1:], given)


def test_other_systems_get_plain_json():
    reply = request("table")
    assert reply.json() == {"by": "system", "inner": {"values": [[1.5, None]]}, "named": {"ids": ["p1"]}}
    assert reply.headers["cache-control"] == "no-store"


def binary(kind, shape):
    text = json.dumps({"named": {"a": {"$array": [kind, shape]}}}).encode()
    return {"content": len(text).to_bytes(8) + text + bytes(8), "headers": {"content-type": wire.ARRAYS}}


@pytest.mark.parametrize(
    ("name", "options", "status", "message"),
    [
        ("table", {"role": None}, 401, "Give a token"),
        ("table", {"role": "clinician"}, 403, "needs the analyst role"),
        ("_private", {}, 404, "does not know"),
        ("table", {"method": "GET"}, 405, "Use POST"),
        ("table", {"headers": {"content-type": "text/plain"}}, 400, "Content-Type"),
        ("double", {"json": {"number": "patient-17"}}, 400, "number: Input should be a valid integer"),
        ("double", {"json": {"number": 1, "actor": "root"}}, 400, "actor: Extra"),
        ("double", {"json": [1]}, 400, "do not fit"),
        ("double", {"content": b"[" * 100_000}, 400, "not valid"),
        ("double", {"content": b" " * 200_001}, 403, "at most 200,000 bytes"),
        ("table", binary("O", [1]), 400, "not valid"),
        ("table", binary("f8", [2]), 400, "not valid"),
        ("table", binary("f8", ["x", 10**12]), 400, "not valid"),
        ("fail", {"json": {"on_purpose": False}}, 500, "Internal error (KeyError)"),
    ],
)
def test_a_bad_request_is_refused_without_quoting_it(monkeypatch, name, options, status, message):
    monkeypatch.setattr(limits, "INTERFACE_JSON_BYTES", 200_000)
    reply = request(name, **options)
    assert reply.status_code == status and message in reply.json()["message"]
    assert "patient-17" not in reply.text


def test_a_role_is_enforced_on_a_direct_call_too():
    with pytest.raises(errors.RefusedError, match="needs the analyst role"):
        background.run(Sample().table(Actor("ann", Role.CLINICIAN)))
    assert background.run(Sample().table(Actor("sam", Role.STEWARD))).by == "sam"


def test_the_description_follows_the_methods():
    described = request("openapi.json", role=None, method="GET").json()
    assert set(described["paths"]) == {"/table", "/double", "/fail", "/wait"}
    assert described["paths"]["/table"]["post"]["description"] == "A table.\n\nNeeds the analyst role."
    schemas = described["components"]["schemas"]
    assert schemas["double_arguments"]["required"] == ["number"]
    assert schemas["Inner"]["properties"]["values"]["type"] == "array"


def test_an_error_arrives_as_its_public_class(home):
    with served(home), pytest.raises(errors.NotFoundError, match="No such thing"):
        Client(home).call("fail", on_purpose=True)


def test_a_client_is_shared_by_threads_and_outlives_a_restart(home, caplog):
    client, service, keys = Client(home), Sample(), set()
    with ThreadPoolExecutor(8) as pool:
        for _ in range(2):
            with served(home, service):
                keys.add(home.control.read_text().partition("\n")[2])
                doubled = pool.map(lambda number: client.call("double", number=number), range(50))
                assert list(doubled) == list(range(0, 100, 2))
                service.waiting, cut = False, pool.submit(client.call, "wait")
                eventually(lambda: service.waiting)
            with pytest.raises(errors.UnavailableError, match="stopped before it replied"):
                cut.result()
    with pytest.raises(NotRunningError):
        client.call("double", number=1)
    assert len(keys) == 2 and not caplog.records


def test_the_homes_port_needs_the_homes_key(home):
    with served(home):
        assert home.control.stat().st_mode & 0o077 == 0
        context = ssl.create_default_context(cafile=home.control)
        context.check_hostname = False
        address = ("127.0.0.1", int(home.control.read_text().partition("\n")[0]))
        with context.wrap_socket(socket.create_connection(address, 10)) as connection:
            try:
                connection.sendall(b"GET /openapi.json HTTP/1.1\r\nhost: node\r\n\r\n")
                reply = connection.recv(100)
            except (ssl.SSLError, ConnectionError):
                reply = b""
    assert reply == b""
