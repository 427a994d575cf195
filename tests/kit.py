"""Made-up data, and real coordinators and nodes that a test can start, stop and look inside."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks import datasets
from kinhash.api.exports import Export
from kinhash.api.site import Site
from kinhash.hosting import background, coordinator, node
from kinhash.hosting.client import Client
from kinhash.hosting.homes import Home
from kinhash_protocol.study import Study

needs_public_data = pytest.mark.skipif(not datasets.FOLDER.is_dir(), reason="needs the public data sets")

SPORT = ["Never", "Rarely", "Sometimes", "Often", "Very often"]
COLUMNS = {
    "age": {"type": "number", "range": [18, 100]},
    "height": {"type": "number", "range": [120, 220]},
    "weight": {"type": "number", "range": [30, 200], "better": "lower"},
    "sport": {"type": "ordinal", "levels": SPORT},
    "sex": {"type": "category", "levels": ["female", "male"]},
    "smoker": {"type": "boolean"},
    "pregnant": {"type": "boolean", "weight": 0, "applies_if": {"sex": "female"}},
}


EXACT = {"search": "exact"}


def make_study(sites=(), **changes):
    return Study.from_mapping(
        {"name": "fitness", "id": "id", "sites": list(sites), "columns": COLUMNS} | changes, "test"
    )


def make_people(site, count=150, gaps=0.1):
    """Ids are like `north-0017`. The same site name gives the same people."""
    random = np.random.default_rng(list(site.encode()))
    male = random.random(count) < 0.5
    age = random.uniform(20, 80, count)
    height = 163 + 13 * male + random.normal(0, 6, count)
    sport = np.clip(np.rint(4 - age / 25 + random.normal(0, 1, count)), 0, 4).astype(int)
    table = pd.DataFrame(
        {
            "age": age.round(1),
            "height": height.round(1),
            "weight": (height - 95 - 3 * sport + random.normal(0, 6, count)).round(1),
            "sport": np.array(SPORT)[sport],
            "sex": np.where(male, "male", "female"),
            "smoker": pd.array(random.random(count) < 0.4 - 0.07 * sport, "boolean"),
            "pregnant": pd.Series(random.random(count) < 0.1, dtype="boolean").mask(male),
        }
    )
    table = table.mask((random.random(table.shape) < gaps) & (table.columns != "age"))
    table.insert(0, "id", [f"{site}-{number:04}" for number in range(count)])
    return table


def stored(folder):
    """All the bytes in a folder. Unlike Path.rglob, os.walk survives a folder that is deleted meanwhile."""
    return b"".join(Path(at, name).read_bytes() for at, _, names in os.walk(folder) for name in names)


def eventually(holds, seconds=30):
    """Wait for something that another thread or process will bring about, and return it."""
    deadline = time.monotonic() + seconds
    while not (found := holds()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.02)
    return found


def kinhash(*arguments, check=True, env=None):
    """Run the command line as a user would."""
    done = subprocess.run(
        [sys.executable, "-m", "kinhash", *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        timeout=240,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done


class Network:
    """A coordinator and its nodes in this process, over real gRPC and TLS.

    `hub` and `nodes[site]` are the live objects, whose state belongs to the background loop.
    `operator` and `stewards[site]` take the same commands as the command line sends.
    """

    def __init__(self, folder, database_url=None, *, existing=False):
        self.folder, self.database_url = folder, database_url
        self.nodes, self.stewards, self._running = {}, {}, {}
        self.operator = Client(Home(folder / "coordinator", "coordinator"))
        if not existing:
            coordinator.init(self.operator.home, "127.0.0.1:0", None, "tester", database_url)
        self.address = None
        self.start("coordinator")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in sorted(self._running, key=lambda name: name == "coordinator"):
            self.stop(name)

    def home(self, site):
        return Home(self.folder / site, "node")

    def invite(self, site, **options):
        return self.operator.call("invite", site=site, by="tester", **options)

    def enrol(self, *sites):
        for site in sites:
            node.join(self.home(site), self.invite(site), "tester")
            self.start(site)

    def start(self, name, **settings):
        stack = ExitStack()
        if name == "coordinator":
            options = coordinator.Options(self.database_url, self.address)
            self.hub = stack.enter_context(coordinator.serving(self.operator.home, options))
            self.address = self.hub.address
        else:
            self.nodes[name] = stack.enter_context(node.serving(self.home(name), settings))
            self.stewards[name] = Client(self.home(name))
        self._running[name] = stack

    def stop(self, name):
        self._running.pop(name).close()

    def offer(self, study, command="add_study"):
        return self.operator.call(command, definition=study.as_mapping(), by="tester")["fingerprint"]

    def approve(self, site, study, fingerprint, data=None, answers_queries=True):
        export = Export.read(study, make_people(site) if data is None else data)
        options = {"study": study.name, "fingerprint": fingerprint, "answers_queries": answers_queries}
        return self.stewards[site].call("approve", **options, **export.arguments(), by="tester")

    def wait(self, study, fingerprint):
        for site in study.sites:
            status = self.stewards[site].call(
                "wait_until_built", study=study.name, fingerprint=fingerprint, seconds=90
            )
            assert status["state"] == "ready", status

    def build(self, study, data=None, command="add_study"):
        """Enrol the study's new sites, offer it, approve it everywhere, and wait until it serves."""
        self.enrol(*(site for site in study.sites if site not in self.nodes))
        fingerprint = self.offer(study, command)
        for site in study.sites:
            self.approve(site, study, fingerprint, (data or {}).get(site))
        self.wait(study, fingerprint)
        return fingerprint

    def site(self, site, study="fitness"):
        return Site(study, self.home(site))

    def build_at(self, site, study="fitness"):
        """The site's oldest live build of the study."""
        return self.nodes[site].studies.of(study)[0]

    def actions(self, site, *actions):
        """The details of the site's audit entries with these actions."""
        return [entry[5] for entry in self.audit(site) if entry[3] in actions]

    def resolved(self, matches, study="fitness"):
        return [self.site(row.site, study).resolve(row.reference) for row in matches.itertuples()]

    def audit(self, site):
        """Entries as (number, at, actor, action, study, detail, digest)."""
        return self.stewards[site].call("audit", after=0, most=100_000)

    @staticmethod
    def on_loop(function, *arguments):
        """Call a function, or await a coroutine function, where the live objects run."""

        async def call():
            result = function(*arguments)
            return await result if hasattr(result, "__await__") else result

        return background.run(call())
