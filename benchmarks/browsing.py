"""What a clinician's browser does at a node's pages."""

import re

import httpx


def log_in(page_url: str) -> httpx.Client:
    browser = httpx.Client(base_url=page_url.partition("/link/")[0], follow_redirects=True, trust_env=False)
    browser.get(page_url, timeout=60).raise_for_status()
    return browser


def form_token(browser: httpx.Client) -> str:
    return str(re.findall(r'name="csrf" value="([^"]+)"', browser.get("/patients").text)[0])


def answer_page(browser: httpx.Client, token: str, study: str, patient: str) -> str:
    return browser.post(f"/patients/find/{study}", data={"csrf": token, "patient": patient}, timeout=60).text
