import pytest

from kinhash_protocol.v1.service_pb2 import ConnectRequest, ConnectResponse


@pytest.fixture
def wire(monkeypatch):
    """Every message on every stream that opens from now on, as its receiver sees it inside TLS."""
    seen = []
    for kind in (ConnectRequest, ConnectResponse):

        def record(content, parse=kind.FromString):
            seen.append(content)
            return parse(content)

        monkeypatch.setattr(kind, "FromString", record)
    return seen
