import re
import socket
import ssl
from contextlib import ExitStack
from dataclasses import replace

import httpx
import pytest

from coordinator.console import host as console
from coordinator.console.pages import PAGES
from kinhash.hosting import coordinator
from kinhash.hosting.client import Client
from kinhash.hosting.homes import Home
from kinhash_protocol import limits
from kinhash_protocol.errors import KinhashError
from kinhash_server import certificates
from kinhash_server.web import address, host
from kinhash_server.web.host import WebOptions
from kinhash_server.web.pages import accounts, audit, login
from tests.coordinator.console.kit import link, study_file
from tests.kit import eventually
from tests.server.web.kit import Visitor, words

ROUTES = [
    (method, route.path.format(site="north", name="fitness"))
    for pages in (*PAGES, audit.pages, login.own_pages, replace(accounts.pages, prefix="/operators"))
    for route in pages.routes()
    for method in route.methods - {"HEAD"}
]


@pytest.fixture(scope="module")
def inside(built):
    return Visitor.by_link(link(built))


@pytest.fixture
def serve(tmp_path):
    """Starts a coordinator with these console options, and gives a link to it."""
    place = Home(tmp_path / "other", "coordinator")
    coordinator.init(place, "127.0.0.1:0", None, "tester")
    with ExitStack() as stack:

        def start(*options):
            stack.enter_context(coordinator.serving(place, coordinator.Options(console=WebOptions(*options))))
            return Client(place).call("console_link", by="tester")

        yield start


def certify(folder, name, authority):
    files = folder / "chain.pem", folder / "key.pem"
    for file, text in zip(files, certificates.new_server_certificate(*authority, name), strict=True):
        file.write_text(text)
    return files


def test_every_page_needs_a_login_and_every_form_its_token(built, inside):
    stranger = Visitor(str(inside.base_url))
    foreign, before = stranger.token(), built.hub.store.audit()
    assert len(ROUTES) > 15
    for method, path in ROUTES:
        assert stranger.request(method, path, data={"csrf": foreign}).url.path == "/login", path
        for token in ("", foreign, "\u00e9") if method == "POST" else ():
            assert inside.post(path, data={"csrf": token, "site": "x", "hours": "24"}).status_code == 403, (
                path
            )
    assert stranger.post("/login", data={"name": "a", "password": "b"}).status_code == 403
    assert inside.post("/logout").status_code == 403
    assert built.hub.store.audit() == before


@pytest.mark.parametrize("origin", ["null", "http://127.0.0.1:1", "https://elsewhere.invalid"])
def test_a_form_from_another_origin_is_refused_even_with_its_token(inside, origin):
    reply = inside.post("/logout", data={"csrf": inside.token()}, headers={"Origin": origin})
    assert reply.status_code == 403
    assert inside.is_in


def test_only_our_host_names_are_answered(inside):
    for name in ("rebound.invalid", "127.0.0.1.rebound.invalid", "localhost@rebound.invalid", ""):
        assert inside.get("/login", headers={"Host": name}).status_code == 421
    for name in ("localhost:9000", "[::1]:9000", "LOCALHOST"):  # as through an SSH tunnel
        assert inside.get("/static/mark.svg", headers={"Host": name}).status_code == 200


def test_every_reply_has_a_strict_policy_that_its_page_keeps(inside):
    others = ["/static/frame.js", "/nothing", "/docs", "/openapi.json", "/audit?upto=x", "/studies/none"]
    statuses = {}
    for path in [path for method, path in ROUTES if method == "GET"] + others:
        reply = inside.get(path)
        statuses[path] = reply.status_code
        assert reply.status_code < 500
        policy = reply.headers["content-security-policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )
        assert reply.headers["cache-control"] == "no-store"
        assert not re.search(r"<style|\s(style|on\w+)=|<script(?![^>]* src=)|=\"(https?:)?//", reply.text), (
            path
        )
    assert [statuses[path] for path in others] == [200, 404, 404, 404, 400, 404]


def test_forms_are_limited_in_size_and_kind(inside):
    def status(path, length):
        with socket.create_connection((inside.base_url.host, inside.base_url.port)) as connection:
            connection.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{length}\r\n\r\n".encode())
            return int(connection.recv(100).split()[1])

    assert status("/login", f"Content-Length: {limits.FORM_BYTES + 1}") == 413
    assert status("/studies", f"Content-Length: {2 * limits.STUDY_FILE_BYTES}") == 413
    assert status("/login", "Transfer-Encoding: chunked") == 411
    assert status("/studies", f"Content-Length: {limits.STUDY_FILE_BYTES}") == 303  # and it is not read
    assert "larger than the limit" in words(inside.submit("/studies", b"#" * (limits.STUDY_FILE_BYTES + 1)))
    for kind in ("multipart/form-data", "multipart/form-data; boundary=b"):
        assert inside.post("/studies", content=b"junk", headers={"Content-Type": kind}).status_code == 400


def test_silent_connections_make_room(built, monkeypatch):
    inside = Visitor(link(built))
    monkeypatch.setattr(limits, "WEB_CONNECTIONS", 3)
    with ExitStack() as stack:
        place = inside.base_url.host, inside.base_url.port
        silent = [stack.enter_context(socket.create_connection(place, 10)) for _ in range(5)]
        assert inside.get("/login").status_code == 200
        assert silent[0].recv(1) == b""
        monkeypatch.setattr(limits, "WEB_REQUEST_SECONDS", 0.05)
        assert stack.enter_context(socket.create_connection(place, 10)).recv(1) == b""


def test_users_text_stays_text(network):
    markup = "<img src=x>'&`<b>`"
    client = Visitor.by_link(link(network, by=markup))
    file = study_file(["north"], extra=f'purpose = "{markup}"', column=markup)
    replies = [
        client.submit("/studies", file),
        client.submit("/studies/fitness/amend", study_file(["north"])),
        client.submit("/sites", site=f'">{markup}', hours="24"),
        client.submit("/operators", name=f'">{markup}'),
        client.submit("/studies", f'"{markup}" = 1'.encode()),
        *map(client.get, ("/", "/studies", f'/audit?noted=">{markup}')),
    ]
    for reply in replies:
        assert "&lt;img src=x&gt;" in reply.text.partition("<main")[2]
        assert "<img src=x" not in reply.text and "<b>" not in reply.text


def test_two_consoles_on_one_host_keep_their_logins(built, serve, monkeypatch, caplog):
    first = link(built)
    monkeypatch.setattr(console, "DEFAULT_ADDRESS", httpx.URL(first).netloc.decode())
    second = serve()
    assert "is taken" in caplog.text
    client = Visitor.by_link(first)
    assert client.get(second).url.path == "/"
    assert client.is_in


def test_a_wrong_address_is_refused(built, serve, tmp_path):
    for options, message in [
        (["0.0.0.0:0"], "--console-cert"),
        ([httpx.URL(link(built)).netloc.decode()], "Cannot listen"),
        (["7444"], "host:port"),
        (["127.0.0.1:0", (tmp_path / "none", tmp_path / "none")], "not a PEM"),
        (["127.0.0.1:0", None, "http://hub.example.org"], "https://"),
        (["127.0.0.1:0", None, "https://hub.example.org/console"], "no path"),
    ]:
        with pytest.raises(KinhashError, match=message):
            serve(*options)


def test_tls_sets_secure_cookies_and_takes_a_renewed_certificate(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(host, "_RENEW_SECONDS", 0.05)
    old, new = certificates.new_authority(), certificates.new_authority()
    url = serve("127.0.0.1:0", certify(tmp_path, "127.0.0.1", old))
    client = Visitor(url, ssl.create_default_context(cadata=old[0]))
    cookie = client.get(url).history[0].headers["set-cookie"]
    assert re.fullmatch(r"__Host-\S+; HttpOnly; Path=/; SameSite=lax; Secure", cookie)
    assert client.is_in
    certify(tmp_path, "127.0.0.1", new)

    def renewed():
        try:
            return Visitor(url, ssl.create_default_context(cadata=new[0])).get("/login")
        except httpx.ConnectError:
            return None

    assert eventually(renewed).status_code == 200


def test_links_and_host_names_follow_the_certificate_or_the_url(tmp_path):
    authority = certificates.new_authority()
    named = address.find(
        "0.0.0.0:0", 7444, None, certify(tmp_path, "hub.example.org", authority)[0], "--console"
    )
    assert named.url == "https://hub.example.org:7444"
    assert named.answers_to("hub.example.org:443") and not named.answers_to("other.example.org")
    proxied = address.find("127.0.0.1:0", 7444, "https://Console.example.org:443/", None, "--console")
    assert proxied.origin == "https://console.example.org"
    assert proxied.secure and proxied.answers_to("console.example.org")
    wild = address.Address("https://a.example.org", ("*.example.org",))
    assert wild.answers_to("b.example.org") and not wild.answers_to("c.b.example.org")
