"""A client that uses a web application as a browser with no script would."""

import re
import ssl

import httpx
from bs4 import BeautifulSoup

PASSWORD = "correct horse battery"
_NOBODY = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the public CAs takes longer than a test


def base_of(url):
    return re.match(r"https?://[^/]+", url)[0]


def soup(response):
    return BeautifulSoup(response.text, "html.parser")


def words(response, selector="main"):
    return " ".join(soup(response).select_one(selector).get_text(" ").split())


def secret_in(response):
    return soup(response).select_one("#secret")["value"]


class Visitor(httpx.Client):
    def __init__(self, url, verify=_NOBODY):
        super().__init__(
            base_url=base_of(url), follow_redirects=True, trust_env=False, verify=verify, timeout=30
        )

    @classmethod
    def by_link(cls, url, **options):
        visitor = cls(url, **options)
        assert visitor.get(url).url.path == "/"
        return visitor

    def token(self, page="/login"):
        return soup(self.get(page)).select_one("[name=csrf]")["value"]

    def submit(self, path, file=None, **fields):
        files = None if file is None else {"file": ("study.toml", file)}
        return self.post(path, data={"csrf": self.token(), **fields}, files=files)

    def press(self, page, button, **fields):
        """Press a button on a page that was fetched earlier, with its form's hidden fields."""
        (form,) = [form for form in soup(page).select("form") if button in form.select_one("button").text]
        hidden = {field["name"]: field["value"] for field in form.select("[type=hidden]")}
        return self.post(form.get("action", page.url), data=hidden | fields)

    def confirm(self, path):
        page = self.get(path)
        return self.press(page, soup(page).select_one("main button.primary").text)

    def log_in(self, name, password=PASSWORD):
        return self.submit("/login", name=name, password=password)

    @property
    def is_in(self):
        return self.get("/").url.path == "/"
