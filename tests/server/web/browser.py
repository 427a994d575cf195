"""Chromium, for any application. A conftest.py imports the fixtures `browser` and `page`."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"]
expect.set_options(timeout=30_000)

# The lowest WCAG contrast ratio of any text on the page, against the nearest background behind it.
CONTRAST = """() => {
  const light = (colour) => {
    const [r, g, b] = colour.match(/[\\d.]+/g).map((v) => v / 255)
      .map((v) => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (e) => {
    const colour = getComputedStyle(e).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : colour;
  };
  return Math.min(...[...document.querySelectorAll("body *")]
    .filter((e) => [...e.childNodes].some((node) => node.nodeValue?.trim()))
    .map((e) => light(getComputedStyle(e).color) / light(behind(e))).map((r) => Math.max(r, 1 / r)));
}"""


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        arguments = ["--no-first-run", *(f"--disable-{name}" for name in QUIET)]
        with playwright.chromium.launch(executable_path=CHROMIUM, args=arguments) as running:
            yield running


@pytest.fixture
def page(browser):
    """No page may break its content security policy or meet an error in its script."""
    faults = []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
    assert not faults


def assert_fits_a_phone(page):
    """The page that is open does not scroll sideways, and can be read in both colour schemes."""
    page.set_viewport_size({"width": 320, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 320, page.url
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(CONTRAST) >= 4.5, (page.url, scheme)


def double_click(page, name):
    """With 150 ms of latency, the second click comes after the form has arrived and before its reply has."""
    button = page.get_by_role("button", name=name, exact=True)
    button.hover()
    network = page.context.new_cdp_session(page)
    network.send("Network.enable")
    speeds = {"offline": False, "downloadThroughput": -1, "uploadThroughput": -1}
    network.send("Network.emulateNetworkConditions", {"latency": 150, **speeds})
    with page.expect_event("load"):
        button.evaluate("button => { button.click(); setTimeout(() => button.click(), 100); }")
    network.detach()
