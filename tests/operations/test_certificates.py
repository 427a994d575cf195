import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from coordinator.network import tls
from kinhash.hosting import coordinator, node
from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError, SetupError, UnavailableError
from kinhash_server import certificates
from platform_node.network import link
from tests.kit import eventually, kinhash
from tests.operations.servers import Authority, NetworkAt, command, free_port, presented


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    monkeypatch.setattr(tls, "_CHECK_SECONDS", 0)


def online(network, site):
    return eventually(lambda: network.hub.presence.streams.get(site))


@pytest.mark.parametrize("days_ago", [61, 200, -30], ids=["due", "expired", "clock was ahead"])
def test_the_own_certificate_renews_itself_while_serving(network, monkeypatch, days_ago):
    class Then(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) - timedelta(days=days_ago)

    network.stop("coordinator")
    with monkeypatch.context() as past:
        past.setattr(certificates, "datetime", Then)
        network.start("coordinator")
        old = presented(network.address)
    new = presented(network.address)
    assert new != old
    assert certificates.expiry(new) > datetime.now(UTC) + timedelta(days=89)
    assert presented(network.address) == new
    network.enrol("north")
    assert online(network, "north")


def test_a_hospital_s_certificate_is_served_and_renewed_with_no_stream_cut(tmp_path, caplog):
    hospital = Authority(tmp_path / "hospital")
    chain, key = hospital.issue()
    with NetworkAt(tmp_path, "127.0.0.1:0", hospital, tls_files=hospital.files) as network:
        network.enrol("north")
        stream, old = online(network, "north"), chain.read_text()
        assert presented(network.address) == old

        hospital.issue()
        new = chain.read_text()
        for halfway in (old, "", new[:200]):  # the key is new, and the certificate not yet
            chain.write_text(halfway)
            assert presented(network.address) == old
        assert "The last certificate stays in use" in caplog.text
        chain.write_text(new)
        assert presented(network.address) == new
        network.enrol("south")
        assert online(network, "south")
        assert online(network, "north") is stream
        assert key.read_text().splitlines()[1] not in caplog.text


@pytest.mark.parametrize("fault", ["another CA", "another name", "own CA"])
def test_a_certificate_that_the_invite_does_not_vouch_for_is_refused(tmp_path, fault):
    hospital = Authority(tmp_path / "hospital")
    files = {
        "another CA": Authority(tmp_path / "other").issue(),
        "another name": hospital.issue("other.invalid"),
        "own CA": None,
    }[fault]
    with NetworkAt(tmp_path, "127.0.0.1:0", hospital, tls_files=files) as network:
        with pytest.raises(RefusedError, match=r"not one that the invite vouches for.*doctor"):
            network.enrol("north")
        assert network.hub.registry.state.sites["north"].standing == "invited"


def test_a_certificate_that_no_node_would_trust_is_not_served(tmp_path):
    files = Authority(tmp_path / "hospital").issue()
    with pytest.raises(SetupError, match="trust only the coordinator's own CA"):
        NetworkAt(tmp_path, "127.0.0.1:0", tls_files=files)


def test_a_federation_moves_to_a_hospital_s_ca_and_keeps_its_sites(tmp_path):
    hospital = Authority(tmp_path / "hospital")
    with NetworkAt(tmp_path, f"127.0.0.1:{free_port()}") as network:
        node.join(network.home("north"), network.invite("north"), "tester")
        move = ("coordinator", "move", "--ca-file", hospital.file, "--home", network.operator.home.path)
        with pytest.raises(RefusedError, match="Stop it first"):
            command(*move)
        network.stop("coordinator")
        assert f"node serve --coordinator {network.address} --ca-file" in command(*move).stdout
        network.options = coordinator.Options(tls_files=hospital.issue())
        network.start("coordinator")
        network.enrol("south")
        assert online(network, "south")
        serve = ["node", "serve", "--attached", "--ca-file", hospital.file, "--home", tmp_path / "north"]
        with subprocess.Popen([sys.executable, "-m", "kinhash", *serve], stdin=subprocess.PIPE):
            assert online(network, "north")


def test_with_the_public_cas_the_doctor_trusts_what_the_node_trusts(tmp_path, monkeypatch):
    public = Authority(tmp_path / "public")
    with NetworkAt(tmp_path, "127.0.0.1:0", "public", tls_files=public.issue()) as network:
        invite, home = network.invite("north"), ("--home", tmp_path / "north")
        monkeypatch.setenv("SSL_CERT_FILE", str(public.file))  # only the system trusts it, as with a proxy's
        assert "Failing step: certificate." in command("node", "doctor", "--invite", invite, *home).output
        with pytest.raises(RefusedError, match="vouches"):
            command("node", "join", invite, *home)
        monkeypatch.setenv("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", str(public.file))
        assert "No step fails." in kinhash("node", "doctor", "--invite", invite, *home).stdout
        assert network.hub.registry.state.sites["north"].standing == "invited"


def test_files_that_cannot_be_served_are_refused_with_the_cause(tmp_path):
    chain, key = Authority(tmp_path / "hospital").issue()
    _, other_key = Authority(tmp_path / "other").issue()
    edwards, name, now = ed25519.Ed25519PrivateKey.generate(), x509.Name([]), datetime.now(UTC)
    pem, both = serialization.Encoding.PEM, tmp_path / "edwards.pem"
    both.write_bytes(
        x509.CertificateBuilder(name, name, edwards.public_key(), 1, now, now)
        .sign(edwards, None)
        .public_bytes(pem)
        + edwards.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    for files, cause in {
        (chain, other_key): "not the key of",
        (key, chain): "must be a PEM certificate",
        (chain, tmp_path / "absent"): "Cannot read",
        (both, both): "RSA or P-256",
    }.items():
        with pytest.raises(SetupError, match=cause):
            tls.ServerCertificate({"trusted_ca": "", "ca_certificate": "own"}, files)


@pytest.mark.parametrize(
    ("step", "remedy"), [(-1, "Upgrade Kinhash on this node"), (1, "Ask its operator to upgrade it")]
)
def test_a_node_of_another_protocol_version_is_told_who_must_upgrade(network, monkeypatch, step, remedy):
    own = type("limits", (), vars(limits) | {"PROTOCOL_VERSION": limits.PROTOCOL_VERSION + step})
    monkeypatch.setattr(link, "limits", own)
    network.enrol("north")
    status = network.stewards["north"].call("status")
    assert not status["connected"] and remedy in status["problems"][0]


def test_a_join_waits_for_a_coordinator_that_is_starting(tmp_path, monkeypatch, caplog):
    with NetworkAt(tmp_path, f"127.0.0.1:{free_port()}") as network:
        invite = network.invite("north")
        network.stop("coordinator")
        with monkeypatch.context() as hasty, pytest.raises(UnavailableError, match="Cannot reach"):
            hasty.setattr(limits, "JOIN_SECONDS", 0)
            node.join(network.home("north"), invite, "tester")

        def start_late():
            eventually(lambda: "Waiting up to" in caplog.text)
            network.start("coordinator")

        starter = threading.Thread(target=start_late)
        starter.start()
        assert node.join(network.home("north"), invite, "tester")["site"] == "north"
        starter.join()
