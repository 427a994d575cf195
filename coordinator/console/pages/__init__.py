"""One module for each part of the console's menu."""

from coordinator.console.pages import home, sites, studies, traffic
from kinhash_server.web.application import MenuItem, Wording

PAGES = [home.pages, sites.pages, studies.pages, traffic.pages]
_FLASK = "M9 3h6M10 3v6l-5.5 10a1.3 1.3 0 0 0 1.2 2h12.6a1.3 1.3 0 0 0 1.2-2L14 9V3M7 15h10"
MENU = [
    MenuItem("/", "Overview", "M4 4h6v8H4zM14 4h6v4h-6zM14 12h6v8h-6zM4 16h6v4H4z"),
    MenuItem("/sites", "Sites", "M3 21h18M5 21V4h14v17M10 21v-4h4v4M12 7.5v5M9.5 10h5"),
    MenuItem("/studies", "Studies", _FLASK),
    MenuItem("/traffic", "Traffic", "M3 12h4l3-8 4 16 3-8h4"),
]
WORDING = Wording(
    name="the console",
    no_password="On the coordinator's machine, `kinhash coordinator console` prints a link that logs you in.",
    new_link="Ask an operator for a new one, or run `kinhash coordinator console` "
    "on the coordinator's machine.",
    audit_export="To filter or export the log, run `kinhash coordinator audit`.",
    removal=["The invites that they made, for sites that have not joined yet, stop working."],
)
