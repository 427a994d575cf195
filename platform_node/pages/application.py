"""Puts the node's pages together, with their menu and their wording."""

import re

from jinja2 import ChoiceLoader, PackageLoader
from starlette.types import ASGIApp

from kinhash_server.web.access import Access
from kinhash_server.web.address import Address
from kinhash_server.web.application import Application, MenuItem, Wording
from platform_node.pages import analysis, home, patients, referrals, studies, tokens
from platform_node.pages.backend import ANALYSTS, STEWARDS, Backend
from platform_node.service.jobs import JobCalls
from platform_node.wording import words

_PAGES = [home.pages, patients.pages, referrals.pages, analysis.pages, studies.pages, tokens.pages]
_FLASK = "M9 3h6M10 3v6l-5.5 10a1.3 1.3 0 0 0 1.2 2h12.6a1.3 1.3 0 0 0 1.2-2L14 9V3M7 15h10"
_MENU = [
    MenuItem("/", "Start", "M4 11l8-7 8 7v9h-5v-6H9v6H4z"),
    MenuItem("/patients", "Patients", "M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13zM15.5 15.5L21 21"),
    MenuItem("/referrals", "Referrals", "M3 6h18v13H3zM3 7l9 7 9-7"),
    MenuItem("/analysis", "Analysis", "M4 20V11M10 20V4M16 20v-6M2 20h20", ANALYSTS),
    MenuItem("/studies", "Studies", _FLASK, STEWARDS),
    MenuItem(
        "/tokens",
        "Tokens",
        "M8 11a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zM11.5 12.5L20 4M16.5 7.5l3 3",
        STEWARDS,
    ),
]
# The service words its remedies for the command line. These are the same remedies on a page.
_REWORDINGS = {
    r"Run `kinhash node review \S+`, and compare": "Open the study's review, and compare",
    r"; `kinhash node status` lists them": "",
    r"refresh with --allow-[a-z]+( and --allow-[a-z]+)?": "allow that below, and refresh again",
    r"Approving with --no-queries": "Declining queries",
    r" \(--map\)": "",
    r"(?<=\. )[^.`]*`kinhash [^`]*`[^.]*\.": "This hospital's IT staff can look into it.",
}


def for_a_page(message: str) -> str:
    for pattern, words_for_it in _REWORDINGS.items():
        message = re.sub(pattern, words_for_it, message)
    return message


def application(jobs: JobCalls, access: Access, address: Address, api: ASGIApp) -> Application[Backend]:
    backend = Backend(jobs)
    wording = Wording(
        name=backend.site,
        no_password="Ask this hospital's data steward for an account, or for a new password.",
        new_link="Ask this hospital's data steward for a new one.",
        audit_export="It holds no patient's id or value. On the node's machine, `kinhash node audit` "
        "filters and exports it.",
        removal=["Their tokens stop working, as do the tokens that they made for others."],
        new_role=["Their tokens stop working too, as do the tokens that they made for others."],
        error=for_a_page,
    )
    service = jobs.service
    made = Application(
        backend,
        access,
        address,
        service.user_store,
        "platform_node.pages",
        _PAGES,
        _MENU,
        wording,
        backend.site,
        api,
    )
    assert made.templates.loader
    made.templates.loader = ChoiceLoader([made.templates.loader, PackageLoader("platform_node.wording")])
    made.templates.filters |= words.FILTERS | {"for_a_page": for_a_page}
    made.templates.globals |= {
        "title_of": words.title,
        "recorded": words.recorded,
        "conditions": words.conditions,
    }
    for name in (
        "answer.html",
        "node.html",
        "portrait.html",
    ):  # here, in a thread, and not while someone waits
        made.templates.get_template(name)
    return made
