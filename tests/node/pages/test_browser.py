"""The pages in Chromium: by keyboard, at phone width, on paper, and under a double click."""

from playwright.sync_api import expect

from tests.server.web.browser import assert_fits_a_phone, double_click
from tests.server.web.kit import PASSWORD, base_of


def tab_to(page, name):
    focused = "(e => (e.labels?.[0] ?? e).innerText)(document.activeElement)"
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate(focused).strip().startswith(name):
            return
    raise AssertionError(f"The keyboard does not reach {name}.")


def enter(page):
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert_fits_a_phone(page)


def test_a_referral_by_keyboard_on_a_phone(built, page):
    page.goto(base_of(built.link("north", "cy")) + "/patients")
    page.keyboard.type("cy")
    page.keyboard.press("Tab")
    page.keyboard.type(PASSWORD)
    enter(page)
    page.keyboard.type("north-000")
    enter(page)
    tab_to(page, "north-0001")
    enter(page)
    expect(page.get_by_role("button", name="Print")).to_be_visible()
    page.emulate_media(media="print")
    expect(page.get_by_role("navigation")).to_be_hidden()
    expect(page.get_by_text("not a medical device")).to_be_visible()
    page.emulate_media(media="screen")
    tab_to(page, "Ask a hospital")
    enter(page)
    tab_to(page, "south")
    page.keyboard.press("Space")
    tab_to(page, "Your message")
    page.keyboard.type("W" * 80)
    before = len(built.site("south").referrals())
    double_click(page, "Send the referral")
    assert len(built.site("south").referrals()) == before + 1
    referral = page.url.rpartition("/")[2]
    closest = built.site("south").referral(referral).matches["id"][:3]
    built.site("south").accept(referral, "Here are three.", share=closest, columns=["age", "height"])
    expect(page.get_by_text("3 patients shared")).to_be_visible()  # with no reload
    assert_fits_a_phone(page)

    waiting = built.site("south").refer("south-0001", "north", "W" * 80)
    page.goto(link := built.link("north", "sam"))
    for path in (
        "", "patients/new/fitness", "referrals", f"referrals/{waiting}", "analysis", "studies",
        "studies/fitness", "studies/fitness/review", "tokens",
    ):  # fmt: skip
        assert page.goto(f"{base_of(link)}/{path}").ok
        assert_fits_a_phone(page)

    page.clock.install()
    page.reload()
    page.context.clear_cookies()
    page.clock.fast_forward("01:01")
    expect(page.get_by_role("button", name="Log in")).to_be_visible()  # nobody pressed anything
