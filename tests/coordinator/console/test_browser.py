from collections import Counter

from playwright.sync_api import expect

from kinhash.hosting import node
from kinhash.hosting.invites import read_invite_file
from kinhash_protocol.invite import read_invite
from kinhash_protocol.v1.query_pb2 import KIND_COUNTS
from tests.coordinator.console.kit import link, study_file
from tests.kit import make_study
from tests.server.web.browser import assert_fits_a_phone, double_click
from tests.server.web.kit import PASSWORD, base_of


def test_a_first_day_by_keyboard(network, page):
    def press(role, name):
        page.get_by_role(role, name=name, exact=True).press("Enter")

    def choose(name, content):
        page.get_by_label("Study file").set_input_files(
            {"name": name, "mimeType": "text/plain", "buffer": content}
        )

    page.goto(link(network, enrol_first=True))
    expect(page.get_by_label("Name")).to_be_focused()
    for text, key in (("ada", "Tab"), (PASSWORD, "Tab"), (PASSWORD, "Enter")):
        page.keyboard.insert_text(text)
        page.keyboard.press(key)
    expect(page.get_by_role("heading", name="Get started")).to_be_visible()
    page.keyboard.press("Tab")
    expect(page.get_by_text("Skip to the content")).to_be_focused()

    press("link", "Invite each hospital")
    page.get_by_label("Name, as studies").fill("north")
    press("button", "Make invite")
    page.wait_for_selector("#secret")
    page.wait_for_load_state()
    press("button", "Copy")
    expect(page.get_by_text("Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == page.locator("#secret").input_value()
    with page.expect_download() as saving:
        press("link", "Save as file")
    assert saving.value.suggested_filename == "north.invite"
    assert read_invite(read_invite_file(saving.value.path())).site == "north"

    page.goto(base_of(page.url) + "/studies")
    choose("patients.csv", b"id,age")
    assert "toml" in page.get_by_label("Study file").evaluate("input => input.validationMessage")
    choose("study.toml", study_file(["north"]))
    press("button", "Add study")
    press("link", "Amend")
    choose("study.toml", study_file(["north", "south"]))
    press("button", "Compare")
    expect(page.locator("ins")).to_contain_text("south")
    press("button", "Offer the amendment")
    press("link", "Close study")
    press("button", "Close fitness")
    expect(page.locator("#study-fitness")).to_contain_text("Closed")

    press("button", "Log out")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_label("Name", exact=True).fill("ada")
    press("button", "Log in")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    done = [entry.action for entry in network.hub.store.audit() if entry.actor == "ada"]
    assert done == ["log in", "invite", "add study", "amend study", "close study", "log out", "log in"]


def test_updates_leave_focus_and_typing_alone(network, page):
    def soon(locator, text):
        for _ in range(600):
            if text in "".join(locator.all_inner_texts()):
                return
            page.clock.run_for(1_000)
            page.wait_for_timeout(50)
        raise AssertionError(f"{text!r} never came")

    network.invite("north")
    page.clock.install()
    page.goto(link(network))
    page.goto(base_of(page.url) + "/sites")
    page.get_by_label("Name, as studies").fill("half-typ")
    page.get_by_label("Revoke north").focus()
    network.invite("east")  # its row comes before the focused one
    network.enrol("north")
    soon(page.locator("#site-north"), "Online")
    expect(page.locator("tbody th")).to_have_text(["east", "north"])
    expect(page.get_by_label("Revoke north")).to_be_focused()
    expect(page.get_by_label("Name, as studies")).to_have_value("half-typ")

    page.get_by_label("Pause updates").click()
    page.route("**/sites", lambda route: route.abort())
    page.clock.run_for(5_000)
    expect(page.locator("#live")).to_contain_text("Paused")
    page.get_by_label("Resume updates").click()
    soon(page.locator("#live"), "Out of date")
    page.unroute("**/sites")
    page.context.clear_cookies()
    page.clock.run_for(2_000)
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()


def test_pages_fit_a_phone_and_have_contrast(built, page):
    page.goto(link(built))
    for path in ("/", "/sites", "/studies/fitness", "/studies/fitness/close", "/traffic", "/audit"):
        page.goto(base_of(page.url) + path)
        assert_fits_a_phone(page)


def test_a_double_click_on_any_form_does_it_once_and_says_so(network, page):
    def twice(button, says):
        double_click(page, button)
        assert says in page.locator("main").inner_text()

    def fill(**fields):
        for name, text in fields.items():
            page.locator(f"[name={name}]").fill(text)

    def choose(sites):
        page.get_by_label("Study file").set_input_files(
            {"name": "study.toml", "mimeType": "text/plain", "buffer": study_file(sites)}
        )

    sent, url = [], link(network, enrol_first=True)
    page.on("request", lambda request: request.method == "POST" and sent.append(request))
    page.goto(url)
    base = base_of(url)
    fill(name="ada", password=PASSWORD, again=PASSWORD)
    twice("Save and log in", "Get started")
    page.goto(f"{base}/sites")
    fill(site="north")
    twice("Make invite", "Send this invite")
    page.goto(f"{base}/studies")
    choose(["north"])
    twice("Add study", "is added")
    page.goto(f"{base}/studies/fitness/amend")
    choose(["north", "south"])
    twice("Compare", "Changes from revision 1")
    twice("Offer the amendment", "Revision 2 is offered")
    network.operator.call("add_operator", name="grace", password=PASSWORD, by="tester")
    for path, button, says in (
        ("/studies/fitness/close", "Close fitness", "is closed"),
        ("/sites/north/revoke", "Revoke north", "is revoked"),
        ("/operators/grace/remove", "Remove grace", "is removed"),
    ):
        page.goto(base + path)
        twice(button, says)
    fill(name="eve")
    twice("Make link", "Send this link")
    twice("Cancel the link for eve", "is cancelled")
    page.goto(f"{base}/password")
    fill(current=PASSWORD, password=PASSWORD * 2, again=PASSWORD * 2)
    twice("Change password", "is changed")
    twice("Log out", "Log in to the console")
    fill(name="ada", password=PASSWORD * 2)
    twice("Log in", "Overview")
    done = Counter(entry.action for entry in network.hub.store.audit() if entry.actor == "ada")
    assert len(sent) > 13  # the number of forms, so second clicks did get through
    assert done.pop("log in") == 3
    assert list(done.values()) == [1] * 10


def test_an_open_study_page_follows_an_amendment(network, page):
    network.offer(make_study(["north"]))
    page.clock.install()
    page.goto(link(network))
    page.goto(base_of(page.url) + "/studies/fitness")
    network.offer(make_study(["north"], privacy={"min_group": 77}), "amend_study")
    page.clock.run_for(2_000)
    expect(page.locator(".facts")).to_contain_text("77 records")


def test_the_longest_names_fit_a_phone(network, page):
    site, other, study, person = (letter * 63 for letter in "WMQw")
    node.join(network.home("joined"), network.invite(site), "tester")
    network.invite(other)
    network.offer(make_study([site], name=study, purpose="w" * 200))
    network.offer(make_study([site, other, "X" * 63], name="waiting"))
    network.hub.traffic.record(study, site, KIND_COUNTS, 0.01, {other: "offline"})
    page.goto(link(network, by=person))
    studies = [f"/studies/{name}" for name in ("waiting", study, f"{study}/close", f"{study}/amend")]
    for path in ("/", f"/sites?invite={other}", f"/sites/{site}/revoke", "/traffic", "/audit", *studies):
        page.goto(base_of(page.url) + path)
        assert_fits_a_phone(page)
