import asyncio
import time
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from coordinator.console.operators import operators
from coordinator.storage import schema
from kinhash.hosting import node
from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError
from kinhash_server.web import access
from tests.coordinator.console.kit import link
from tests.server.web.kit import PASSWORD, Visitor, secret_in, words


@pytest.fixture
def wait(monkeypatch):
    """Moves the clock by which links and sessions expire."""
    passed = []
    monkeypatch.setattr(access, "time", SimpleNamespace(time=lambda: time.time() + sum(passed)))
    return passed.append


def test_a_link_works_once_and_expires(network, wait):
    first, second = link(network), link(network)
    checker = Visitor(first)
    assert checker.head(first).status_code == 200  # a link checker does not use it up
    assert not checker.is_in
    holder = Visitor.by_link(first)
    assert holder.get(first).url.path == "/"
    other = Visitor(first)
    assert "has been used" in words(other.get(first))
    wait(limits.LINK_SECONDS + 1)
    assert "expired" in words(other.get(second))
    assert not other.is_in


def test_the_first_link_makes_one_operator_and_no_more(network):
    url, spare = link(network, enrol_first=True), link(network, enrol_first=True)
    client = Visitor(url)
    assert client.get(url.replace("/enrol/", "/link/")).status_code == 400
    assert "needs 12" in words(client.submit(url, name="ada", password="short", again="short"))
    assert "differ" in words(client.submit(url, name="ada", password=PASSWORD, again="other"))
    assert "cannot be" in words(client.submit(url, name="a/b", password=PASSWORD, again=PASSWORD))
    assert client.submit(url, name=" Ada ", password=PASSWORD, again=PASSWORD).url.path == "/"
    assert Visitor(url).submit(spare, name="eve", password=PASSWORD, again=PASSWORD).status_code == 400
    (row,) = network.hub.store.rows(schema.operators)
    assert row["name"] == "ada"
    assert row["password_hash"].startswith("$argon2id$")


def test_two_holders_of_one_link_make_one_operator(network):
    async def race():
        gate = access.Access(operators(network.hub.registry), "coordinator")
        secret = gate.new_link("tester", enrols=True)
        tries = (gate.enrol(secret, name, PASSWORD, "here") for name in ("ada", "eve"))
        return await asyncio.gather(*tries, return_exceptions=True)

    assert isinstance(network.on_loop(race)[1], RefusedError)
    assert len(network.hub.store.rows(schema.operators)) == 1


def test_guesses_are_throttled_and_tell_no_names(network, ada, caplog):
    client = Visitor(str(ada.base_url))
    unknown = words(client.log_in("typed-in-the-wrong-field"))
    for _ in range(limits.PASSWORD_TRIES[0]):
        assert words(client.log_in("ada", "not the password")) == unknown
    assert client.log_in("ADA").status_code == client.log_in("ada").status_code == 429
    assert [entry for entry in actions(network) if "lock out" in entry] == [
        ("coordinator", "lock out", "ada, from 127.0.0.1")
    ]
    assert not client.is_in
    assert "for ada" in caplog.text
    assert "wrong-field" not in caplog.text
    assert Visitor.by_link(link(network)).is_in


def test_right_passwords_are_not_throttled_and_lead_only_to_our_pages(ada):
    for back in (
        "/sites",
        "//elsewhere.invalid",
        "/\\elsewhere.invalid",
        "https://x.invalid",
        "/.//x.invalid",
    ):
        ada.submit("/logout")
        fields = {"csrf": ada.token(), "name": "ada", "password": PASSWORD}
        reply = ada.post("/login", params={"next": back}, data=fields, follow_redirects=False)
        assert reply.headers["location"] == (back if back == "/sites" else "/")


def test_a_session_ends_when_idle_when_old_and_at_logout(network, wait):
    polling, busy = Visitor.by_link(link(network)), Visitor.by_link(link(network))
    step = limits.SESSION_IDLE_SECONDS * 2 // 3
    for expected in (200, 401):
        wait(step)
        assert polling.get("/", headers={"Kinhash-Poll": "1"}).status_code == expected
        assert busy.is_in
    assert "not used for 30 minutes" in words(polling.get("/"))
    for _ in range(limits.SESSION_SECONDS // step - 3):
        wait(step)
        assert busy.is_in
    wait(step + 1)
    assert "lasts at most 12 hours" in words(busy.get("/"))

    leaver = Visitor.by_link(link(network))
    copied = dict(leaver.cookies)
    assert "has ended" not in words(leaver.submit("/logout"))
    assert actions(network)[-1][:2] == ("tester", "log out")
    leaver.cookies = copied
    assert not leaver.is_in


def test_an_operator_adds_another_whose_access_ends_with_removal(network, ada):
    url = secret_in(ada.submit("/operators", name="Grace"))
    grace = Visitor(url)
    assert grace.submit(url, name="ignored", password=PASSWORD, again=PASSWORD).url.path == "/"
    assert network.operator.call("operators") == ["ada", "grace"]
    pending = secret_in(grace.submit("/operators", name="eve"))
    by_link = Visitor.by_link(link(network, by="grace"))
    assert "yourself" in words(ada.submit("/operators/ada/remove"))
    assert "Remove grace?" in words(ada.get("/operators/grace/remove"))
    assert grace.is_in

    ada.submit("/operators/grace/remove")
    assert not grace.is_in
    assert not by_link.is_in
    assert grace.get(pending).status_code == grace.log_in("grace").status_code == 400
    last = network.hub.store.audit()[-1]
    assert (last.actor, last.action, last.detail) == ("ada", "remove operator", "grace")


def test_a_new_password_ends_other_sessions_and_outlives_a_restart(network, ada):
    elsewhere = Visitor(str(ada.base_url))
    elsewhere.log_in("ada")
    new = dict.fromkeys(("password", "again"), "cr\u00e8me and more words")
    assert "not your current" in words(ada.submit("/password", current="a guess", **new))
    assert "is changed" in words(ada.submit("/password", current=PASSWORD, **new))
    assert ada.is_in
    assert "your password was changed" in words(elsewhere.get("/"))
    network.stop("coordinator")
    network.start("coordinator")
    later = Visitor(link(network))
    assert later.log_in("ada").status_code == 400
    assert later.log_in("ada", "cre\u0300me and more words").url.path == "/"


def actions(network):
    return [(entry.actor, entry.action, entry.detail) for entry in network.hub.store.audit()]


def test_a_new_operators_link_is_listed_outlives_a_restart_and_can_be_cancelled(network, ada):
    paths = [urlsplit(secret_in(ada.submit("/operators", name=name))).path for name in ("eve", "grace")]
    assert "still works" in words(ada.submit("/operators", name="Grace"))
    assert paths[1].removeprefix("/enrol/") not in str(network.hub.store.rows(schema.operators))
    assert network.operator.call("operators") == ["ada"]
    assert ada.log_in("grace", "").status_code == 400
    network.stop("coordinator")
    network.start("coordinator")
    later = Visitor.by_link(link(network))
    assert "made by ada until" in words(later.get("/operators"), "#invited-eve")
    later.submit("/operators/eve/cancel")
    assert [later.get(path).status_code for path in paths] == [400, 200]
    assert later.submit("/operators/ada/cancel").status_code == 404
    assert actions(network)[-1] == ("tester", "cancel link", "eve")


def test_a_link_that_has_ended_says_why_and_can_be_made_again(ada, monkeypatch):
    url = secret_in(ada.submit("/operators", name="grace"))
    changed = ada.submit("/password", current=PASSWORD, password=PASSWORD * 2, again=PASSWORD * 2)
    assert "links that you made for grace" in words(changed)
    assert "Ended: ada has a new password" in words(ada.get("/operators"), "#invited-grace")
    assert ada.get(url).status_code == 400
    monkeypatch.setattr(limits, "LINK_SECONDS", -1)
    again = ada.submit("/operators", name="grace")
    assert "Expired" in words(again, "#invited-grace")
    assert ada.get(secret_in(again)).status_code == 400


def test_all_that_was_granted_under_a_name_ends_with_its_operator(network):
    early = Visitor.by_link(link(network, by="Grace"))  # before she is an operator
    invite, unused = secret_in(early.submit("/sites", site="north", hours="24")), link(network, by="grace")
    others = network.invite("south")
    network.operator.call("add_operator", name="grace", password=PASSWORD, by="tester")
    network.operator.call("remove_operator", name="grace", by="tester")
    assert "your account was removed" in words(early.get("/"))
    assert early.get(unused).status_code == 400
    with pytest.raises(RefusedError, match="revoked"):
        node.join(network.home("north"), invite, "tester")
    node.join(network.home("south"), others, "tester")


def test_the_audit_logs_own_name_is_nobodys(network, visitor):
    assert "keeps the name" in words(visitor.submit("/operators", name="Coordinator"))
    assert "keeps the name" in words(visitor.submit("/sites", site="coordinator", hours="24"))
    with pytest.raises(RefusedError, match="keeps the name"):
        link(network, by="coordinator")
