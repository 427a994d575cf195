"""Runs commands in this process, reads pages, and makes studies whose text is awkward."""

from html.parser import HTMLParser

import numpy as np
from typer.testing import CliRunner

from kinhash.api import frames
from kinhash.cli import app
from platform_node.maths.features import Features
from tests.kit import make_study

MARKUP = "</svg></td><script>alert(1)</script>{{ 7 * 7 }}\"'&"
STEM = "Over the last two weeks, how often have you been bothered by this, "


def run(*arguments, typed=None):
    """What the command printed. Its `KinhashError` is raised."""
    done = CliRunner().invoke(app, list(map(str, arguments)), typed, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.rows, self._text, self._in_cell = set(), [], [], [], False
        self.feed(html)
        self.text = " ".join("".join(self._text).split())
        self.rows = [[" ".join(cell.split()) for cell in row] for row in self.rows]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True
        if tag in ("br", "dd"):
            self.handle_data(" ")

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, text):
        self._text.append(text)
        if self._in_cell:
            self.rows[-1][-1] += text


def awkward_study(sites=("north", "south")):
    """Markup in every text, the widest letters, and long labels that differ only in the middle."""
    columns = {
        MARKUP: {"type": "number", "range": [-1e7, 1e7], "unit": MARKUP},
        "W" * 100: {"type": "ordinal", "levels": [MARKUP, "More than half of the days in the period"]},
        "job": {"type": "category", "label": MARKUP, "levels": [f"{MARKUP} {at}" for at in range(20)]},
        "ما هو تقييمك لصحتك العامة": {"type": "boolean"},
    }
    columns |= {f"q{at}": {"type": "boolean", "label": f"{STEM}{at}, {STEM}?"} for at in range(120)}
    return make_study(sites, columns=columns, purpose=MARKUP + " long" * 200)


def clusters_of(study, sizes, profiles=None, **arrays):
    """As a node would give them, with a patient of its own."""
    features = Features(study)
    if profiles is None:
        profiles = np.random.default_rng(0).uniform(features.low, features.high, (len(sizes), features.width))
    given = {
        "ids": np.array([b"SECRET-ID"]),
        "members": np.array([0]),
        "sizes": np.array(sizes, float),
        "profiles": np.array(profiles, float),
    }
    if study.hashing.scheme == "tuned":
        given["means"], given["deviations"] = (
            (features.low + features.high) / 2,
            (features.high - features.low) / 2,
        )
        given["fit"] = np.array([[k, 0.6 - 0.6 / k] for k in range(1, max(len(sizes), 10) + 1)])
    facts = {"study": study.name, "missing_sites": [], "notes": [], "site_data_as_of": {}}
    facts |= dict.fromkeys(["built_at", "data_as_of"], "2026-01-31T00:00:00Z")
    return frames.clusters(facts | {"definition": study.as_mapping(), "arrays": given | arrays})


def facts_of(study, **changes):
    """As a node gives them for a review."""
    return {
        "site": "north",
        "coordinator": "hub.example:7443",
        "fingerprint": "-".join(["01234"] * 8),
        "revision": 1,
        "protocol": 2,
        "definition": study.as_mapping(),
        "members": {site: f"key-of-{site}" for site in study.sites},
        "approved": False,
        "previous": None,
        "total_epsilon_before": 0.0,
        "total_epsilon_after": 8.0,
        "delta": 1e-6,
        "quota": study.privacy.queries_per_day,
        "objections": [],
        "policy": {},
        "answers_queries": True,
        "what_if": False,
    } | changes
