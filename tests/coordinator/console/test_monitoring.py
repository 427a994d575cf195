import logging
import re
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from coordinator.storage import schema
from kinhash.cli import app
from kinhash.hosting import coordinator, node
from kinhash.hosting.client import Client, NotRunningError
from kinhash.hosting.homes import Home
from kinhash.hosting.processes import spawned
from kinhash_protocol.errors import KinhashError
from tests.kit import eventually, make_study
from tests.server.web.kit import PASSWORD, Visitor

MANUAL = Path(__file__).parents[3] / "docs" / "console.md"


def command(place, *arguments, typed=None):
    return CliRunner().invoke(app, [place.side, *arguments, "--home", str(place.path)], input=typed)


def monitor_in(log):
    return Visitor(re.findall(r"/metrics at (\S+)", log)[-1])


def samples(monitor):
    families = text_string_to_metric_families(monitor.get("/metrics").text)
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_and_readiness_follow_a_federation(network, caplog):
    caplog.set_level(logging.INFO, "kinhash_server")
    began = int(time.time())
    network.build(make_study(["north", "south"], hashing={"scheme": "paper"}))
    network.stop("north")
    network.stop("coordinator")
    with node.serving(network.home("north"), monitor="127.0.0.1:0") as running:
        north = monitor_in(caplog.text)
        assert north.get("/healthz").status_code == 200
        assert north.get("/readyz").status_code == 503
        assert command(network.home("north"), "health").exit_code == 0
        assert "not connected" in str(command(network.home("north"), "health", "--ready").exception)
        options = coordinator.Options(listen=network.address, monitor="127.0.0.1:0")
        with coordinator.serving(network.operator.home, options) as hub:
            monitor = monitor_in(caplog.text)
            eventually(lambda: len(hub.presence.streams) == 2 and north.get("/readyz").status_code == 200)
            assert monitor.get("/readyz").text == "ready\n"
            for count in (1, 2):
                network.site("north").similar("north-0001")
                assert samples(north)["kinhash_node_events_total", "ask", "fitness"] == count
            assert {
                ("kinhash_node_connected",): 1,
                ("kinhash_node_records", "fitness"): 150,
                ("kinhash_node_builds", "serving", "fitness"): 1,
            }.items() <= samples(north).items()
            assert {
                ("kinhash_site_online", "south"): 1,
                ("kinhash_index_records", "south", "fitness"): 150,
                ("kinhash_queries_total", "north", "sim_set", "fitness"): 2,
                ("kinhash_query_seconds_bucket", "+Inf", "fitness"): 2,
                ("kinhash_query_seconds_count", "fitness"): 2,
            }.items() <= samples(monitor).items()
            found = samples(monitor)
            assert began <= found["kinhash_index_upload_timestamp_seconds", "south", "fitness"] <= time.time()
            assert found["kinhash_certificate_expiry_timestamp_seconds",] > time.time() + 80 * 86_400
            served = north.get("/metrics").text + monitor.get("/metrics").text
            documented = re.findall(r"^\| `(kinhash_\w+)`", MANUAL.read_text(), re.MULTILINE)
            assert set(re.findall(r"# TYPE (kinhash_\w+)", served)) == set(documented)
            assert "north-0" not in served
            assert (monitor.get("/").status_code, monitor.post("/metrics").status_code) == (404, 405)

            (build,) = running.studies.builds.values()
            build.problem = "Cannot write /a/private/path"
            assert north.get("/readyz").text == "The build of study fitness is stuck.\n"
            assert samples(north)["kinhash_node_builds", "stuck", "fitness"] == 1
            schema.audit.drop(hub.store.engine)
            assert monitor.get("/readyz").text == "Its database does not answer.\n"


def test_a_frozen_loop_is_not_alive(network, caplog):
    caplog.set_level(logging.INFO, "kinhash_server")
    network.stop("coordinator")
    place, frozen, thaw = network.operator.home, threading.Event(), threading.Event()
    with coordinator.serving(place, coordinator.Options(monitor="127.0.0.1:0")), ThreadPoolExecutor() as pool:
        monitor = monitor_in(caplog.text)
        assert command(place, "health", "--ready").exit_code == 0
        pool.submit(network.on_loop, lambda: frozen.set() or thaw.wait(30))
        try:
            frozen.wait()
            assert "did not reply" in str(command(place, "health", "--timeout", "0.1").exception)
            with pytest.raises(httpx.TimeoutException):
                monitor.get("/healthz", timeout=0.1)
        finally:
            thaw.set()
        assert monitor.get("/healthz").status_code == 200


def test_health_starts_nothing(network):
    network.stop("coordinator")
    for name in ("health", "console"):
        assert isinstance(command(network.operator.home, name).exception, NotRunningError)


def test_a_taken_monitoring_port_is_an_error(network):
    network.stop("coordinator")
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(KinhashError, match="Cannot listen"):
        options = coordinator.Options(monitor=f"127.0.0.1:{taken.getsockname()[1]}")
        coordinator.serving(network.operator.home, options).__enter__()


def test_operators_are_managed_with_no_coordinator_running(network):
    network.stop("coordinator")
    place = network.operator.home
    assert "needs 12" in str(command(place, "operator", "add", "ada", typed="short\n").exception)
    for name in ("Ada", "grace"):
        assert command(place, "operator", "add", name, typed="the first password\n").exit_code == 0
    assert "already" in str(command(place, "operator", "add", "ada", typed=PASSWORD).exception)
    command(place, "operator", "password", "ada", typed=f"{PASSWORD}\r\n")
    command(place, "operator", "remove", "grace")
    assert command(place, "operator", "list").stdout == "ada\n"
    network.start("coordinator")
    assert Visitor(command(place, "console").stdout).log_in("ada").url.path == "/"


def test_the_first_start_prints_a_link_for_the_first_operator(tmp_path):
    place = Home(tmp_path, "coordinator")
    coordinator.init(place, "127.0.0.1:0", None, "tester")
    with spawned(place, "--console", "127.0.0.1:0", "--monitor", "127.0.0.1:0") as process:
        log = tmp_path / "coordinator.log"
        url = eventually(lambda: re.search(r"(http\S+/enrol/\w+)\n", log.read_text()))[1]
        Visitor(url).submit(url, name="ada", password=PASSWORD, again=PASSWORD)
        assert Client(place).call("operators") == ["ada"]
        assert monitor_in(log.read_text()).get("/readyz").status_code == 200
    assert process.returncode == 0


def test_pages_are_not_loaded_before_the_first_visit(tmp_path):
    code = """
import sys, urllib.request, kinhash.api.simulation, kinhash_server.web.monitoring
with kinhash.api.simulation.Federation([], sys.argv[1]) as federation:
    page = federation.console_url.partition("/link/")[0] + "/login"
    assert "coordinator.console.pages" not in sys.modules
    assert b"Log in" in urllib.request.build_opener(urllib.request.ProxyHandler({})).open(page).read()
"""
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
