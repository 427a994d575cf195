"""A second application, with roles and an HTTP interface, made as the package's docstring shows."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, aclosing, suppress
from types import SimpleNamespace

import pytest
from starlette.responses import PlainTextResponse
from starlette.routing import Route, Router

from kinhash.hosting import background
from kinhash_protocol import audit_chain, limits
from kinhash_server.web.access import Access
from kinhash_server.web.accounts import Accounts
from kinhash_server.web.application import Application, MenuItem, Wording
from kinhash_server.web.host import Host
from kinhash_server.web.routes import Pages
from tests.kit import eventually
from tests.server.web.browser import assert_fits_a_phone, browser, page  # noqa: F401
from tests.server.web.kit import PASSWORD, Visitor, base_of, secret_in, soup, words

home, notes = Pages(), Pages("/notes", roles=("clinician",))


@home.get("/")
async def first_page(visit):
    return visit.render("notes")


@notes.post("")
async def add(visit):
    visit.backend.notes.append(visit.field("text"))
    await visit.backend.go_on.wait()
    return visit.done("/", f"Note {len(visit.backend.notes)} is added.")


class Memory:
    """The backend, its accounts and its audit log."""

    def __init__(self):
        self.notes, self.entries, self.go_on = [], [], asyncio.Event()
        self.go_on.set()

    def load(self):
        return []

    async def save(self, name, account, by, action, detail):
        await self.log(by, action, detail)

    async def log(self, by, action, detail):
        self.entries.append(
            audit_chain.follow([audit_chain.START, *self.entries][-1], by, action, "", detail)
        )

    async def after(self, number, most):
        return self.entries[number : number + most]

    async def newest(self, upto, most):
        return self.entries[:upto][::-1][:most]


@pytest.fixture
def app():
    memory = Memory()
    access = Access(Accounts(memory, roles={"clinician": "Asks.", "steward": "Approves."}), "node")

    async def count(request):
        memory.notes.append(len(await request.body()))
        await memory.go_on.wait()
        return PlainTextResponse(f"{memory.notes[-1]} bytes from port {request.client.port}")

    def build(address):
        menu = [MenuItem("/notes", "Notes", "M4 4h16v16H4z", roles=("clinician",))]
        wording, api = Wording("the notes", "", "", ""), Router([Route("/count", count, methods=["POST"])])
        return Application(
            memory, access, address, memory, __package__, [home, notes], menu, wording, api=api
        ).asgi()

    def loop(function):
        async def call():
            function()

        background.run(call())

    host = Host(build, access, None, name="notes", option="--web", default="")
    with background.entered(aclosing(host)):
        url = background.run(host.link("root", enrol_first=True))
        with Visitor(url) as steward:
            steward.submit(url, name="sam", password=PASSWORD, again=PASSWORD)
            yield SimpleNamespace(memory=memory, steward=steward, url=base_of(url), host=host, loop=loop)


def enrolled(app, name, role):
    url = secret_in(app.steward.submit("/accounts", name=name, role=role))
    visitor = Visitor(url)
    assert visitor.submit(url, password=PASSWORD, again=PASSWORD, role="steward").url.path == "/"
    return visitor


def test_each_role_gets_its_own_pages_and_menu(app):
    assert "Choose one of the roles" in words(app.steward.submit("/accounts", name="cleo", role="king"))
    cleo = enrolled(app, "cleo", "clinician")
    assert words(cleo.get("/"), "nav") == "Notes"
    assert words(app.steward.get("/"), "nav") == "Audit log Accounts"
    assert "for the role clinician" in words(app.steward.submit("/notes", text="no"))
    for path in ("/accounts", "/accounts/cleo/role", "/accounts/sam/remove", "/accounts/sam/cancel"):
        assert cleo.submit(path, name="eve", role="steward").status_code == 403
    assert cleo.get("/audit").status_code == cleo.get("/accounts").status_code == 403
    assert cleo.get("/password").status_code == 200
    assert not app.memory.notes

    assert "your own role" in words(app.steward.submit("/accounts/sam/role", role="clinician"))
    app.steward.submit("/accounts/cleo/role", role="steward")
    assert "because your role was changed" in words(cleo.get("/"))
    cleo.log_in("cleo")
    assert "sam change role cleo, steward" in words(cleo.get("/audit"))
    assert "The chain is intact" in words(cleo.get("/audit"))


def test_a_form_that_comes_again_while_it_is_carried_out_is_carried_out_once(app):
    cleo = enrolled(app, "cleo", "clinician")
    form = cleo.get("/")
    app.loop(app.memory.go_on.clear)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(cleo.press, form, "Add", text="a")
        eventually(lambda: app.memory.notes)
        second = pool.submit(cleo.press, form, "Add", text="a")
        cleo.get("/")
        app.loop(app.memory.go_on.set)
    assert first.result().status_code == second.result().status_code == 200
    assert "Note 1 is added" in words(cleo.press(form, "Add", text="a"))
    cleo.press(form, "Add", text="b")  # changed after going back
    cleo.press(cleo.get("/"), "Add", text="b")  # filled in again on purpose
    assert app.memory.notes == ["a", "b", "b"]


def test_the_interface_keeps_its_connection_and_takes_large_bodies_with_no_login(app):
    with Visitor(app.url) as client:
        large = client.post("/api/count", content=iter([bytes(2**20)] * 8))
        small = client.post("/api/count")
        assert large.text.split()[0] == str(8 * 2**20)
        assert large.text.split()[-1] == small.text.split()[-1]
        assert small.headers["cache-control"] == "no-store"
        assert client.post("/api/count", headers={"Host": "rebound.invalid"}).status_code == 421


def test_only_a_peer_that_keeps_the_server_waiting_is_cut(app, monkeypatch):
    def connect(sent):
        connection = stack.enter_context(
            socket.create_connection(("127.0.0.1", app.steward.base_url.port), 10)
        )
        connection.sendall(sent)
        return connection

    head = b"POST /api/count HTTP/1.1\r\nHost: localhost\r\n"
    with ExitStack() as stack:
        with suppress(ConnectionError):
            assert connect(head + b"Long: " + b"a" * 2 * limits.WEB_HEAD_BYTES).recv(12) in (
                b"",
                b"HTTP/1.1 400",
            )
        app.loop(app.memory.go_on.clear)
        working = connect(head + b"\r\n")
        eventually(lambda: app.memory.notes)
        monkeypatch.setattr(limits, "WEB_CONNECTIONS", 2)
        silent = [connect(b"") for _ in range(3)]
        assert silent[0].recv(1) == b""
        monkeypatch.setattr(limits, "WEB_CONNECTIONS", 100)
        monkeypatch.setattr(limits, "WEB_REQUEST_SECONDS", 0.05)
        for sent in (b"", head, head + b"Content-Length: 2\r\n\r\n1"):
            assert connect(sent).recv(1) == b""
        app.loop(app.memory.go_on.set)
        assert b"200 OK" in working.makefile("rb").read()  # to its end: then it is idle, and is cut too


def test_the_pages_for_roles_fit_a_phone(app, page):  # noqa: F811
    enrolled(app, "c" * 63, "clinician")
    invited = app.steward.submit("/accounts", name="d" * 63, role="steward")
    assert "steward, made by sam" in soup(invited).select_one("#invited").text
    page.goto(background.run(app.host.link("sam")))
    for path in ("/accounts", f"/accounts/{'c' * 63}/role", f"/accounts/{'c' * 63}/remove"):
        page.goto(app.url + path)
        assert_fits_a_phone(page)
