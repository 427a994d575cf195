"""Accounts, roles and tokens, over plain HTTP, TLS and nginx."""

import json
import ssl
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import kinhash
from kinhash.cli import app
from kinhash.hosting import node
from kinhash_protocol.errors import RefusedError, SetupError
from kinhash_server.web.host import WebOptions
from tests.kit import make_people, make_study, stored
from tests.node.pages.kit import find, follow
from tests.server.web.fronts import FRONTS, front
from tests.server.web.kit import PASSWORD, Visitor, base_of, secret_in, soup, words


def run(home, *arguments, typed=None):
    return CliRunner().invoke(
        app, ["node", *arguments, "--home", str(home.path)], typed, catch_exceptions=False
    )


@pytest.mark.parametrize(
    ("name", "menu"),
    [
        ("cy", ["Start", "Patients", "Referrals"]),
        ("ann", ["Start", "Patients", "Referrals", "Analysis"]),
        ("sam", ["Start", "Patients", "Referrals", "Analysis", "Studies", "Tokens", "Audit log", "Accounts"]),
    ],
)
def test_each_role_has_its_own_pages_and_no_others(built, name, menu):
    visitor = Visitor(built.link("north", name))
    assert visitor.get("/patients").url.path == "/login"
    assert [link.text.strip() for link in soup(visitor.log_in(name)).select("nav a")] == menu
    for label, path in {
        "Analysis": "/analysis", "Studies": "/studies/fitness/review", "Tokens": "/tokens",
        "Audit log": "/audit", "Accounts": "/accounts",
    }.items():  # fmt: skip
        assert visitor.get(path).status_code == (200 if label in menu else 403)
    if name != "sam":
        for path in ("/studies/fitness/withdraw", "/studies/fitness/refresh", "/tokens", "/accounts"):
            assert visitor.submit(path, name="sam").status_code == 403


def test_a_token_has_its_account_s_name_and_role_and_a_cookie_is_none(built, cy):
    north, url = built.stewards["north"], str(cy.base_url)
    token = north.call("add_token", name="cy")["token"]
    site = kinhash.connect("fitness", url=url, token=token)
    assert site.cohort("north-0001").people == built.site("north").cohort("north-0001").people
    site.predict("north-0001", method="model")
    assert built.audit("north")[-1][2] == "cy"
    with pytest.raises(RefusedError, match="needs the analyst role"):
        site.fill()
    assert Visitor.by_link(site.page_url).get("/analysis").status_code == 403
    assert token.encode() not in stored(built.home("north").path)

    assert cy.post("/api/v1/whoami", json={}).status_code == 401
    headers = {"Authorization": f"Bearer {token}", "Kinhash-Actor": "sam"}
    assert cy.post("/api/v1/whoami", json={}, headers=headers).json() == {"name": "cy", "role": "clinician"}
    allowed = set()
    for path, entry in cy.get("/api/v1/openapi.json").json()["paths"].items():
        refused = cy.post(f"/api/v1{path}", json={"no such": 1}, headers=headers).status_code == 403
        assert refused != entry["post"]["description"].endswith("clinician role."), path
        allowed |= set() if refused else {path[1:]}
    assert allowed == {
        "ping", "problems", "whoami", "page_link", "studies", "catalogue", "find_patients", "patient",
        "similar", "predict", "cohort", "disclosure", "refer", "referrals", "referral",
    }  # fmt: skip
    assert cy.post("/api/v1/page_link", json={"enrol_first": True}, headers=headers).status_code == 403


@pytest.mark.parametrize(
    "given",
    [
        {"url": "http://node.invalid", "token": "t"},
        {"url": "node.invalid:7445", "token": "t"},
        {"url": "https://a:b@node.invalid", "token": "t"},
        {"url": "https://node.invalid", "token": "t\r\nx: y"},
        {"url": "https://node.invalid", "token": "t", "ca_file": "no-such.pem"},
        {"url": "https://node.invalid", "token": "t", "by": "sam"},
        {"token": "t"},
    ],
)
def test_a_careless_connection_is_refused_before_anything_is_sent(given, monkeypatch):
    monkeypatch.setattr("socket.create_connection", lambda *_: pytest.fail("It dialled."))
    with pytest.raises((SetupError, RefusedError)):
        kinhash.connect("fitness", **given)


@pytest.mark.parametrize("way", FRONTS)
def test_a_hospital_s_day_from_another_machine(hospitals, tmp_path, way):
    with front(way, tmp_path) as (options, trust):
        hospitals.pages, table, export = options, make_people("north"), hospitals.data("north") / "north.csv"
        table.to_csv(export, index=False)
        hospitals.build(make_study(["north"]), {"north": export})
        north = hospitals.stewards["north"]
        sam = Visitor(first := north.call("page_link", enrol_first=True), trust)
        sam.headers["Origin"] = url = base_of(first)
        entered = sam.submit(first, name="sam", password=PASSWORD, again=PASSWORD)
        assert "sam, steward" in words(entered) and entered.history[0].headers["set-cookie"].endswith(
            "Secure"
        )
        cy = Visitor(invitation := secret_in(sam.submit("/accounts", name="cy", role="clinician")), trust)
        cy.submit(invitation, password=PASSWORD, again=PASSWORD)
        assert "not a medical device" in words(find(cy, "north-0001"))

        token = secret_in(page := sam.submit("/tokens", name="sam", label="Notebook"))
        with pytest.raises(SetupError, match="not trusted"):
            kinhash.connect("fitness", url=url, token=token)
        (authority := tmp_path / "trusted.pem").write_text(pem_of(trust))
        site = kinhash.connect("fitness", url=url, token=token, ca_file=authority)
        assert site.fill().equals(hospitals.site("north").fill())
        assert site._call("sources")[0]["source"] is None
        if way == "tls":
            table[:140].to_csv(export, index=False)
            site.refresh()
            assert len(site.fill()) == 140
        table.to_csv(elsewhere := tmp_path / "elsewhere.csv", index=False)
        site.refresh(elsewhere)
        assert len(site.fill()) == 150 and north.call("sources")[0]["source"] is None  # no schedule reads it

        assert "one of your tokens was revoked" in words(sam.press(follow(sam, page, "Revoke"), "Revoke"))
        with pytest.raises(RefusedError, match="was revoked"):
            site.fill()


def pem_of(context):
    return ssl.DER_cert_to_PEM_cert(context.get_ca_certs(binary_form=True)[0])


def test_accounts_and_tokens_are_managed_running_or_stopped_and_are_in_a_backup(hospitals, tmp_path):
    hospitals.enrol("north")
    home = hospitals.home("north")
    run(home, "user", "add", "Sam", "--role", "steward", typed=PASSWORD)
    hospitals.stop("north")
    run(home, "user", "add", "ehr", "--role", "clinician", typed=PASSWORD)
    run(home, "user", "password", "sam", typed=PASSWORD * 2)
    made = {by: run(home, "user", "token", "ehr", "--by", by).stdout.strip() for by in ("it", "Sam", "spare")}
    run(home, "user", "token", "ehr", "--revoke", made["spare"].split("_")[1])
    assert "clinician" in run(home, "user", "list").stdout
    run(home, "backup", str(tmp_path / "node.backup"))
    home.path.rename(tmp_path / "lost")
    run(home, "restore", str(tmp_path / "node.backup"))
    hospitals.start("north")
    sam = Visitor(json.loads(run(home, "pages", "--json").stdout)["page_url"])

    def working():
        replies = {
            by: sam.post("/api/v1/ping", json={}, headers={"Authorization": f"Bearer {made[by]}"})
            for by in made
        }
        return [by for by, reply in replies.items() if reply.status_code == 200]

    assert sam.log_in("sam", PASSWORD * 2).url.path == "/" and working() == ["it", "Sam"]
    made["own"] = run(home, "user", "token", "sam", "--by", "it").stdout.strip()
    run(home, "user", "remove", "sam")
    run(home, "user", "add", "sam", "--role", "steward", typed=PASSWORD)
    assert not sam.is_in and working() == ["it"]
    hospitals.visitor("north", "sam").submit("/accounts/ehr/role", role="steward")
    assert working() == []


def test_a_steward_s_link_replaces_a_forgotten_password_once(hospitals):
    hospitals.enrol("north")
    hospitals.stewards["north"].call("add_user", name="cy", role="clinician", password=PASSWORD)
    sam, cy = hospitals.visitor("north", "sam"), hospitals.visitor("north", "cy")
    cancelled = secret_in(sam.submit("/accounts/cy/password"))
    sam.submit("/accounts/cy/cancel")
    assert cy.get(cancelled).status_code == 400 and cy.is_in
    other = Visitor(link := secret_in(sam.submit("/accounts/cy/password")))
    assert "cy, clinician" in words(other.submit(link, password=PASSWORD * 2, again=PASSWORD * 2))
    assert not cy.is_in and cy.get(link).status_code == 400 and cy.log_in("cy").status_code == 400
    stale = secret_in(sam.submit("/accounts/cy/password"))
    sam.submit("/accounts/cy/role", role="steward")
    assert cy.get(stale).status_code == 400


def test_pages_stay_on_loopback_without_tls_and_an_idle_node_is_light(hospitals):
    hospitals.enrol("north", "south")
    run(hospitals.home("north"), "user", "add", "cy", "--role", "clinician", typed=PASSWORD)
    for site in ("north", "south"):
        hospitals.stop(site)
    exposed = WebOptions("0.0.0.0:0")
    with (
        pytest.raises(SetupError, match="in the clear"),
        node.serving(hospitals.home("north"), pages=exposed),
    ):
        pass
    hospitals.pages = WebOptions()
    hospitals.start("south")  # it takes the usual port, so north must find another
    command = [sys.executable, "-X", "importtime", "-m", "kinhash", "node", "serve"]
    with (
        (log := hospitals.folder / "north.log").open("w") as errors,
        subprocess.Popen(
            [*command, "--home", hospitals.home("north").path], stdout=-1, stderr=errors
        ) as north,
    ):
        try:
            assert b"no steward yet" in north.stdout.readline()
            sam = Visitor(link := north.stdout.readline().decode().strip())
            assert "Hospital north" in words(sam.submit(link, name="sam", password=PASSWORD, again=PASSWORD))
            assert sam.get(link).status_code == 400 and base_of(hospitals.link("south", "sue")) != base_of(
                link
            )
        finally:
            north.terminate()
    loaded = {line.rpartition("|")[2].strip() for line in log.read_text().splitlines()}
    assert "platform_node.pages.patients" in loaded and not loaded & {"pandas", "pyarrow", "scipy"}
