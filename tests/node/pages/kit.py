"""Hospitals whose nodes have a data folder, and people who use their pages."""

from contextlib import ExitStack

import numpy as np

from kinhash.hosting import node
from kinhash.hosting.client import Client
from tests.kit import COLUMNS, Network, eventually, make_people, make_study
from tests.server.web.kit import Visitor, soup

MARKUP = "<script>alert(1)</script>"
PEOPLE = {"cy": "clinician", "ann": "analyst", "sam": "steward"}
STUDY = make_study(
    ["north", "south"],
    purpose=MARKUP,
    columns=COLUMNS
    | {
        "height": COLUMNS["height"] | {"label": f"Height {MARKUP}", "unit": "cm"},
        "drug": {"type": "boolean", "role": "treatment", "label": "Took the drug"},
        "dead": {"type": "boolean", "role": "outcome"},
    },
    privacy={"epsilon": 50},
)


def patients(site, count=600):
    """Patient 0001 lacks only a weight."""
    table, random = make_people(site, count), np.random.default_rng(count)
    table.loc[1, ["height", "weight", "sport", "sex", "smoker"]] = [171.25, None, "Often", "male", False]
    return table.assign(drug=random.random(count) < 0.5, dead=random.random(count) < table["age"] / 150)


class Hospitals(Network):
    pages = None  # the options of the nodes that start next

    def data(self, site):
        (folder := self.folder / f"{site}-data").mkdir(exist_ok=True)
        return folder

    def start(self, name):
        if name == "coordinator":
            return super().start(name)
        stack = self._running[name] = ExitStack()
        serving = node.serving(self.home(name), pages=self.pages, data_folder=self.data(name))
        self.nodes[name], self.stewards[name] = stack.enter_context(serving), Client(self.home(name))
        return None

    def link(self, site, name):
        return self.stewards[site].call("page_link", by=name)

    def visitor(self, site, name):
        """A name with no account comes in as a steward."""
        return Visitor.by_link(self.link(site, name))


def find(visitor, start, study="fitness"):
    return visitor.submit(f"/patients/find/{study}", patient=start)


def follow(visitor, page, text):
    (link,) = {link["href"] for link in soup(page).select("main a") if text in link.text}
    return visitor.get(page.url.join(link))


def finished(visitor, page):
    """The page of a job, once that has ended."""
    assert page.status_code == 200, page.text
    eventually(lambda: not soup(visitor.get(page.url)).select("#job"), 90)
    return visitor.get(page.url)
