import base64
import logging
from urllib.parse import quote

import pytest

from kinhash.hosting import node
from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError, SetupError, UnavailableError
from platform_node.maths import private_sum
from platform_node.network import dialling
from platform_node.network.dialling import Proxy, Route
from tests.kit import eventually, kinhash, make_people, make_study
from tests.operations.servers import (
    Authority,
    NetworkAt,
    command,
    cutting,
    free_port,
    nginx,
    small_proxy,
    tinyproxy,
)

PASSWORD = "s3cret._-word"


@pytest.fixture(autouse=True)
def no_proxy_settings(monkeypatch):
    for name in ("https_proxy", "no_proxy", "kinhash_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def test_a_federation_works_through_tinyproxy_with_a_password(network, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    with tinyproxy(tmp_path, "it", PASSWORD, network.address.split(":")[1]) as proxy:
        url, home = f"http://it:{PASSWORD}@{proxy}", network.home("north").path
        invite = network.invite("north")
        noisy = {"GRPC_VERBOSITY": "DEBUG"}
        wrong = url.replace("it:", "other:")
        refused = kinhash("node", "join", invite, "--home", home, "--proxy", wrong, check=False, env=noisy)
        assert f"The proxy at {proxy} wants a user name and password" in refused.stderr
        shown = refused.stdout + refused.stderr
        shown += command("node", "join", invite, "--home", home, "--proxy", url).output
        network.start("north")

        monkeypatch.setenv("HTTPS_PROXY", url)
        monkeypatch.setattr(dialling, "is_loopback", lambda _: False)  # as if the coordinator were far away
        network.build(make_study(["north", "south"]))
        matches = network.site("south").similar("south-0001", k=30)
        assert set(matches["site"]) == {"north", "south"}
        for arguments in (["status"], ["doctor"], ["doctor", "--json"]):
            done = command("node", *arguments, "--home", home)
            assert done.exit_code == 0, done.output
            shown += done.output
        shown += caplog.text + str(network.audit("north")) + repr(network.nodes["north"].context.link.route)
    assert PASSWORD not in shown
    assert base64.b64encode(f"other:{PASSWORD}".encode()).decode() not in shown
    # Neither node finds a way round once the proxy has gone.
    eventually(lambda: not network.hub.presence.streams)
    for site in ("north", "south"):
        eventually(
            lambda site=site: f"through the proxy at {proxy}" in str(network.nodes[site].context.link.problem)
        )


@pytest.mark.parametrize("typed", [str, lambda text: quote(text, safe="")], ids=["as it is", "encoded"])
def test_awkward_characters_in_a_password(network, typed):
    user, password = "HOSPITAL\\it@ward", "p@ss://w:rd #1?é&100%'\""
    with small_proxy(f"{user}:{password}", network.address) as proxy:
        url = f"http://{typed(user)}:{typed(password)}@{proxy}/"
        node.join(network.home("north"), network.invite("north"), "tester", proxy=url)
        assert command("node", "doctor", "--home", network.home("north").path).exit_code == 0


def test_through_a_proxy_the_certificate_must_name_the_coordinator_and_not_the_proxy(tmp_path):
    hospital, listen = Authority(tmp_path / "hospital"), f"127.0.0.1:{free_port()}"
    with (
        NetworkAt(tmp_path, "hub.invalid:443", hospital, listen, hospital.issue("127.0.0.1")) as network,
        small_proxy("", listen) as proxy,
    ):
        invite = network.invite("north")
        with pytest.raises(RefusedError, match="vouches"):
            node.join(network.home("north"), invite, "tester", proxy=proxy)
        hospital.issue("hub.invalid")
        network.hub.certificate.renew()
        node.join(network.home("north"), invite, "tester", proxy=proxy)  # only the proxy resolves the name


def test_a_port_that_the_proxy_does_not_allow(network, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "JOIN_SECONDS", 0)
    with tinyproxy(tmp_path, "it", PASSWORD, 443) as proxy:
        url, invite = f"it:{PASSWORD}@{proxy}", network.invite("north")
        with pytest.raises(UnavailableError, match=f"through the proxy at {proxy}"):
            node.join(network.home("north"), invite, "tester", proxy=url)
        done = command("node", "doctor", "--invite", invite, "--proxy", url, "--home", tmp_path / "north")
    assert "(status 403)" in done.output
    assert "Failing step: proxy." in done.output
    assert f"the proxy at {proxy}, and CONNECT from there to 127.0.0.1, port" in done.output


def test_which_proxy_is_used(monkeypatch):
    def used(address, proxy=None):
        found = Route(address, "", proxy).via()
        return found and found.address

    monkeypatch.setenv("HTTPS_PROXY", "HTTP://proxy.invalid")
    monkeypatch.setenv("NO_PROXY", ".inside.invalid,near.invalid:7443")
    assert used("hub.invalid:443") == "proxy.invalid:80"
    assert used("hub.inside.invalid:443") is used("near.invalid:7443") is used("localhost:7443") is None
    assert used("hub.inside.invalid:443", "[::1]:3128") == "[::1]:3128"
    assert used("hub.invalid:443", "") is None


@pytest.mark.parametrize(
    "url", ["https://a:hunter2@h:1", "socks5://a:hunter2@h", "http://a:hunter2", "hunter2@"]
)
def test_a_bad_proxy_url_is_refused_without_being_shown(url):
    with pytest.raises(SetupError, match="http://") as caught:
        Proxy.from_url(url)
    assert "hunter2" not in str(caught.value)


def test_everything_works_behind_nginx_that_keeps_cutting_streams(tmp_path, monkeypatch):
    hospital, port, upstream = Authority(tmp_path / "hospital"), free_port(), f"127.0.0.1:{free_port()}"
    study = make_study(["north", "south"], privacy={"queries_per_day": 100_000})
    arrivals, contribute = [], private_sum.contribute

    def contribute_after_a_cut(*arguments):
        """However quick the build is, it is cut at least once."""
        eventually(lambda: arrivals.count("south") > 1)
        return contribute(*arguments)

    monkeypatch.setattr(private_sum, "contribute", contribute_after_a_cut)
    with NetworkAt(tmp_path, f"localhost:{port}", hospital, upstream) as network:
        own_ca = command("coordinator", "ca", "--home", network.operator.home.path).stdout
        arrive = network.hub.presence.arrive
        network.hub.presence.arrive = lambda site, stream: (arrivals.append(site), arrive(site, stream))
        with nginx(tmp_path, port, upstream, hospital.issue("localhost"), own_ca) as master:
            with cutting(master, 0.7):
                network.build(study, {"south": make_people("south", 2_000)})
                site, enough, answers = network.site("north"), len(arrivals) + 4, []
                while len(arrivals) < enough:
                    answers.append(site.similar("north-0001"))
                assert len(site.predict("north-0001", columns=["weight"])) == 1
            undisturbed = site.similar("north-0001")[["site", "similarity"]]
    assert not any(answer.attrs["missing_sites"] for answer in answers)
    assert all(answer[["site", "similarity"]].equals(undisturbed) for answer in answers)
    assert "too large" not in (tmp_path / "nginx.log").read_text()
