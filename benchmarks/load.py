"""Many sites and many askers at once: are there errors, and does memory stay flat? It needs Linux.

python -m benchmarks.load [--seconds 120] [--sites 50] [--askers 64] [--search private]

Every site and the coordinator is a process, and no node keeps a region, so every query crosses the network.
Each asker starts its next piece of work as soon as the last has ended. Ctrl-C ends the run with its summary.
"""

import argparse
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.faults.party import Party
from benchmarks.faults.rig import BY, STUDY, TWINS, page_is_whole, table_of, twin_id, wait_for
from kinhash.api.exports import Export
from kinhash.hosting import coordinator, node
from kinhash_protocol.errors import KinhashError

RECORDS = 200  # at each site
SAMPLES = 200
FLAT = 0.03  # the most that any process may grow from the run's second quarter to its last
Nodes = dict[str, Party]
Work = Callable[[Nodes, str, int], None]


@dataclass
class Load:
    """What a run has measured so far."""

    done: list[tuple[str, float]] = field(default_factory=list)  # each piece of work's kind and seconds
    errors: list[str] = field(default_factory=list)
    memory: list[dict[str, float]] = field(default_factory=list)  # megabytes, by party
    seconds: float = 0.0

    def growth(self) -> pd.Series:
        """Medians, since the queries in flight make single samples jump."""
        memory, quarter = pd.DataFrame(self.memory), len(self.memory) // 4
        return memory[-quarter:].median() / memory[quarter : 2 * quarter].median() - 1

    def progress(self) -> str:
        nodes = dict(self.memory[-1])
        return (
            f"{self.seconds:4.0f} s: {len(self.done):,} done, {len(self.errors):,} errors; the coordinator "
            f"has {nodes.pop('coordinator'):.0f} MB, and the largest node {max(nodes.values()):.0f} MB."
        )


def search(nodes: Nodes, site: str, twin: int) -> None:
    """The best match at another site is resolved there."""
    matches = _query(nodes[site], "similar", twin, k=10)["matches"]
    assert matches[0]["similarity"] == 1, "A search missed the asker's own twin."
    for match in [each for each in matches if each["site"] != site][:1]:
        found = nodes[match["site"]].call("resolve", text=match["reference"], by=BY)["id"]
        assert found == twin_id(match["site"], twin), "A reference stood for the wrong patient."


def predict(nodes: Nodes, site: str, twin: int) -> None:
    (row,) = _query(nodes[site], "predict", twin, columns=["c0"], method="neighbours")["predictions"]
    assert row["neighbours"], "A prediction had no neighbours."


def page(nodes: Nodes, site: str, twin: int) -> None:
    """A clinician types an id, and gets the answer page."""
    assert page_is_whole(nodes[site], twin), "An answer page lacked a site."


def refer(nodes: Nodes, site: str, twin: int) -> None:
    """To one site, which accepts. The referral and the reply must each arrive at the first try."""
    to, subject = random.choice([other for other in nodes if other != site]), TWINS.iloc[twin].to_dict()
    (sent,) = nodes[site].call("refer", study=STUDY.name, subject=subject, to=[to], message="Load", by=BY)
    assert not sent["delay"], f"A referral was delayed: {sent['delay']}."
    nodes[to].call("accept", referral=sent["referral"], share=[twin_id(to, twin)], by=BY)
    shared = nodes[site].call("referral", referral=sent["referral"], by=BY)["matches"]
    assert [match["similarity"] for match in shared] == [1], "A reply was late or wrong."


WORK: dict[Work, int] = {search: 5, predict: 2, page: 2, refer: 1}  # and how often each is chosen


def _query(party: Party, command: str, twin: int, **arguments: Any) -> Any:
    result = party.call(command, study=STUDY.name, subject=TWINS.iloc[twin].to_dict(), by=BY, **arguments)
    assert not result["missing_sites"], f"A site is missing:{result['notes'][0].partition(':')[2]}"
    return result


@contextmanager
def federation(sites: int, searches: str) -> Iterator[tuple[Party, Nodes]]:
    """The coordinator and the nodes, with their study built."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kinhash-load-")))
        hub = stack.enter_context(closing(Party(folder, "coordinator", "--console", "127.0.0.1:0")))
        coordinator.init(hub.home, "127.0.0.1:0", None, BY)
        hub.start()
        wait_for("the coordinator", lambda: hub.call("status"))
        names = [f"site{number:02}" for number in range(sites)]
        nodes = {name: stack.enter_context(closing(Party(folder, name, forgetful=True))) for name in names}
        for name, party in nodes.items():
            node.join(party.home, hub.call("invite", site=name), BY)
        for party in nodes.values():
            party.start()
        privacy = {"search": searches, "queries_per_day": 10**9}
        definition = STUDY.as_mapping() | {"sites": names, "privacy": privacy, "hashing": {}}
        build = {
            "study": STUDY.name,
            "fingerprint": hub.call("add_study", definition=definition)["fingerprint"],
        }
        for name, party in nodes.items():
            export = Export.read(STUDY, table_of(name, RECORDS))
            wait_for(f"the offer at {name}", lambda party=party: party.call("status")["studies"], 0.5)
            party.call("approve", **build, **export.arguments())
        for name, party in nodes.items():
            state = party.call("wait_until_built", **build, seconds=900)["state"]
            assert state == "ready", f"The build at {name} is {state}."
        warm_up(nodes)
        yield hub, nodes


def warm_up(nodes: Nodes) -> None:
    """Each node does each kind of work once, since the code that it loads then would look like a leak."""
    with ThreadPoolExecutor(4) as pool:
        for work in WORK:
            list(pool.map(partial(work, nodes, twin=0), nodes))


def run(hub: Party, nodes: Nodes, askers: int, seconds: float, show: Callable[[str], None] = print) -> Load:
    load, stop, parties = Load(), threading.Event(), {"coordinator": hub, **nodes}

    def keep_asking(number: int) -> None:
        chance, site = random.Random(number), list(nodes)[number % len(nodes)]
        while not stop.is_set():
            started, (work,) = time.monotonic(), chance.choices(list(WORK), list(WORK.values()))
            try:
                work(nodes, site, chance.randrange(len(TWINS)))
            except (KinhashError, AssertionError) as error:
                load.errors.append(str(error))
            load.done.append((work.__name__, time.monotonic() - started))

    with ThreadPoolExecutor(askers) as pool:
        running, started = [pool.submit(keep_asking, number) for number in range(askers)], time.monotonic()
        try:
            with suppress(KeyboardInterrupt):
                for sample in range(1, SAMPLES + 1):
                    time.sleep(max(0.0, started + seconds * sample / SAMPLES - time.monotonic()))
                    load.memory.append({name: party.megabytes for name, party in parties.items()})
                    load.seconds = time.monotonic() - started
                    if sample % (SAMPLES // 10) == 0:
                        show(load.progress())
        finally:
            stop.set()
    load.seconds = time.monotonic() - started
    for asker in running:
        asker.result()
    load.errors += [f"{name} logged {line}" for name, party in parties.items() for line in party.new_errors()]
    return load


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--sites", type=int, default=50)
    parser.add_argument("--askers", type=int, default=64)
    parser.add_argument("--search", choices=["private", "exact"], default="private")
    options, show, started = parser.parse_args(), partial(print, flush=True), time.monotonic()
    show(f"Starting {options.sites} sites, and building their study")
    with federation(options.sites, options.search) as (hub, nodes):
        show(f"That took {time.monotonic() - started:.0f} s.")
        load = run(hub, nodes, options.askers, options.seconds, show)
    table = pd.DataFrame(load.done, columns=["work", "seconds"]).groupby("work")["seconds"]
    print("Seconds for one piece of work")
    print(table.describe(percentiles=[0.5, 0.99])[["count", "50%", "99%", "max"]].round(2).to_string())
    count = len(load.done)
    print(f"{count:,} in all, {count / load.seconds:.1f} a second, with {len(load.errors):,} errors.")
    growth = load.growth()
    print(f"From the second quarter to the last, {growth.idxmax()} grew most: by {growth.max():.1%}.")
    for error, count in Counter(load.errors).most_common(20):
        print(f"{count:,} times: {error}")
    if load.errors or growth.max() > FLAT:
        sys.exit(f"Missed: the target is no errors, and growth of {FLAT:.0%} at most.")


if __name__ == "__main__":
    main()
