import json
import shutil
import socket
from datetime import timedelta
from types import SimpleNamespace

import pytest

from coordinator.network.service import Service
from kinhash.hosting import node
from kinhash_protocol import limits
from kinhash_protocol.errors import NotFoundError, RefusedError
from kinhash_server import certificates
from platform_node.doctor import checks
from platform_node.network import link
from tests.kit import COLUMNS, Network, eventually, make_people, make_study
from tests.operations.servers import Authority, NetworkAt, command, free_port, nginx, serving, small_proxy
from tests.upgrades.test_from_0_1_0 import unpacked

STEPS = ["name", "port", "proxy", "certificate", "HTTP/2", "login", "data", "studies"]


def doctor(network, *options):
    done = command("node", "doctor", "--json", "--home", network.home("north").path, *options)
    report = json.loads(done.stdout)
    assert [entry["step"] for entry in report["steps"]] == STEPS
    assert report["ok"] == (done.exit_code == 0) == (not report["failed"])
    return report | {entry["step"]: entry for entry in report["steps"]}


def fails_at(step, network, *options):
    """The failing step's words."""
    report = doctor(network, *options)
    assert report["failed"] == [step]
    assert all(report[later]["result"] == "skipped" for later in STEPS[STEPS.index(step) + 1 : -2])
    return report[step]["detail"]


def test_before_joining_it_needs_the_invite_and_leaves_it_unused(network, tmp_path, monkeypatch):
    with pytest.raises(NotFoundError, match="--invite"):
        doctor(network)
    (file := tmp_path / "north.invite").write_text(network.invite("north"))
    report = doctor(network, "--invite", file)
    assert [report[step]["result"] for step in STEPS] == ["ok"] * 5 + ["skipped"] * 3
    assert f"to 127.0.0.1, port {network.address.split(':')[1]}." in report["firewall_rule"]
    monkeypatch.setenv("KINHASH_INVITE_FILE", str(file))
    assert doctor(network) == report
    assert not network.home("north").path.exists()

    node.join(network.home("north"), file.read_text(), "tester")
    assert doctor(network)["login"]["detail"] == "logged in as site north; the node is not running"


def test_a_running_node_keeps_its_stream_and_a_revoked_one_fails_at_login(network):
    network.enrol("north")
    stream = eventually(lambda: network.hub.presence.streams.get("north"))
    assert doctor(network)["login"]["detail"] == "the running node is logged in as site north"
    assert network.hub.presence.streams["north"] is stream

    network.operator.call("revoke", site="north", by="tester")
    eventually(lambda: "revoked" in str(network.nodes["north"].context.link.problem))
    assert "revoked" in fails_at("login", network)
    network.stop("north")
    assert "revoked" in fails_at("login", network)


def test_name_port_and_proxy(network, monkeypatch):
    invite = ["--invite", network.invite("north")]
    with small_proxy("it:right", network.address) as proxy:
        said = fails_at("proxy", network, *invite, "--proxy", f"it:wrong@{proxy}")
        assert "user name and password" in said
        assert "Basic" not in said  # this proxy repeats the request
    assert "the proxy is not running" in fails_at("port", network, *invite, "--proxy", proxy)
    with serving(lambda client: client.sendall(b"SSH-2.0-other\r\n")) as other:
        assert "no HTTP reply" in fails_at("proxy", network, *invite, "--proxy", other)
        node.join(network.home("north"), invite[1], "tester")
        assert "handshake" in fails_at("certificate", network, "--coordinator", other)
    network.stop("coordinator")
    assert "refuses connections" in fails_at("port", network)

    def unknown(*_, **__):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    assert "hub.invalid, does not resolve" in fails_at("name", network, "--coordinator", "hub.invalid:443")


def test_an_intercepting_proxy_is_named_by_its_issuer(network, tmp_path):
    inspector = Authority(tmp_path / "inspector")
    with (
        NetworkAt(tmp_path / "box", "127.0.0.1:0", inspector, tls_files=inspector.issue()) as box,
        small_proxy("", box.address) as proxy,
    ):
        said = fails_at("certificate", network, "--invite", network.invite("north"), "--proxy", proxy)
    assert f"issued by {inspector.name}" in said
    assert "intercepts TLS" in said


@pytest.mark.parametrize(
    ("host", "days", "cause"),
    [("127.0.0.1", -1, "Check this machine's clock"), ("x.invalid", 9, "not for 127")],
)
def test_an_expired_or_misnamed_certificate(tmp_path, monkeypatch, host, days, cause):
    monkeypatch.setattr(certificates, "_SERVER_LIFE", timedelta(days=days))
    hospital = Authority(tmp_path / "hospital")
    with NetworkAt(tmp_path, "127.0.0.1:0", hospital, tls_files=hospital.issue(host)) as network:
        assert cause in fails_at("certificate", network, "--invite", network.invite("north"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ((" http2;", ";"), "does not offer HTTP/2"),
        (("location /kinhash", "location /other"), "no gRPC stream"),
    ],
)
def test_a_load_balancer_that_does_not_pass_grpc(tmp_path, change, cause):
    hospital, port, upstream = Authority(tmp_path / "hospital"), free_port(), f"127.0.0.1:{free_port()}"
    with (
        NetworkAt(tmp_path, f"localhost:{port}", hospital, upstream) as network,
        nginx(tmp_path, port, upstream, hospital.issue("localhost"), hospital.pem, [change]),
    ):
        assert cause in fails_at("HTTP/2", network, "--invite", network.invite("north"))


def test_the_approved_source_is_read_again_and_no_value_is_shown(network, tmp_path):
    study, file, people = make_study(["north", "south"]), tmp_path / "north.csv", make_people("north")
    people.to_csv(file, index=False)
    network.enrol("north", "south")
    network.approve("north", study, network.offer(study), file)
    assert doctor(network)["data"] == {"step": "data", "result": "ok", "detail": "fitness: 150 records"}

    people.assign(sex="Jane Roe").to_csv(file, index=False)
    said = fails_at("data", network)
    assert "kinhash node refresh fitness" in said
    assert "Jane" not in said
    file.unlink()
    network.stop("coordinator")
    report = doctor(network)
    assert report["failed"] == ["port", "data"]
    assert f"{file}, the source of study fitness, is gone" in report["data"]["detail"]
    assert report["studies"]["detail"] == "needs the login step"


def test_after_a_restore_to_before_an_amendment_it_names_the_remedy(network, tmp_path):
    study, file = make_study(["north"], columns={"age": COLUMNS["age"]}), tmp_path / "backup"
    hub = ("--home", network.operator.home.path)
    network.build(study)
    command("coordinator", "backup", file, *hub)
    network.build(study, command="amend_study")
    assert doctor(network)["studies"]["result"] == "ok"
    network.stop("north")
    assert doctor(network)["studies"]["result"] == "ok"

    network.stop("coordinator")
    shutil.rmtree(network.operator.home.path)
    command("coordinator", "restore", file, *hub)
    network.start("coordinator")
    said = fails_at("studies", network)
    assert said.startswith("In study fitness, the coordinator does not know this build, as after a restore")
    assert "must amend the study" in said
    network.start("north")
    assert fails_at("studies", network) == said
    network.build(study, command="amend_study")
    assert doctor(network)["ok"]


def test_a_build_that_ended_while_the_node_was_stopped_is_not_taken_for_forgotten(network):
    study = make_study(["north", "south"])
    network.enrol("north", "south")
    network.approve("north", study, network.offer(study))
    network.stop("north")
    network.operator.call("close_study", name="fitness")
    assert doctor(network)["ok"]


def test_a_home_and_its_builds_from_the_first_release(tmp_path):
    unpacked(tmp_path)
    with Network(tmp_path, existing=True) as network:
        before = network.home("north").database.read_bytes()
        report = doctor(network, "--coordinator", network.address)
        assert "needs upgrading" in report["login"]["detail"] and "login" in report["failed"]
        assert network.home("north").database.read_bytes() == before
        said = report["studies"]["detail"]
        assert "In study fitness, an earlier release of Kinhash set this build up" in said
        network.start("north", address=network.address)
        running = doctor(network)
        network.stop("north")
        for report in (running, doctor(network)):
            assert report["login"]["result"] == "ok" and "studies" in report["failed"]
            assert report["studies"]["detail"] == said


@pytest.mark.parametrize(
    ("newer", "step", "remedy"),
    [(-1, "login", "Upgrade Kinhash on this node"), (1, "HTTP/2", "Ask its operator to upgrade it")],
)
def test_it_says_which_side_needs_upgrading(network, monkeypatch, newer, step, remedy):
    node.join(network.home("north"), network.invite("north"), "tester")
    other = SimpleNamespace(**vars(limits) | {"PROTOCOL_VERSION": limits.PROTOCOL_VERSION + newer})
    for module in (checks, link):
        monkeypatch.setattr(module, "limits", other)
    assert remedy in fails_at(step, network)
    network.start("north")
    assert remedy in fails_at(step, network)


def test_a_coordinator_of_the_first_release_is_the_side_to_upgrade(network, monkeypatch):
    async def as_then(*_):
        raise RefusedError(
            "This node speaks protocol versions [2]; the coordinator speaks [1]. "
            "Install a Kinhash that speaks one of the latter."
        )

    monkeypatch.setattr(Service, "_log_in", as_then)
    network.enrol("north")
    assert "Ask its operator to upgrade it" in fails_at("HTTP/2", network)
    assert "Ask its operator to upgrade it" in network.stewards["north"].call("status")["problems"][0]
