"""Many sites and many askers at once: are there errors, and does memory stay flat? It needs Linux.

python -m benchmarks.load [--seconds 300] [--sites 50] [--askers 64]

Every site and the coordinator is a process. Each asker sends its next query as soon as the last has ended:
a search for a record that another site holds, or, one time in four, a routed prediction.
"""

import argparse
import os
import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

import kinhash
from benchmarks.faults.rig import BY, COLUMNS, people
from kinhash.hosting.client import Client

RECORDS = 200  # at each site. Everyone is then a candidate, so a search that misses its record is an error.
SAMPLES = 200
FLAT = 0.03  # the most that any process may grow from the run's second quarter to its last
STUDY = {
    "name": "load",
    "id": "id",
    "columns": {name: {"type": "number", "range": [-8, 8]} for name in COLUMNS},
    "privacy": {"queries_per_day": 10**9},
}


@dataclass
class Load:
    seconds: list[float] = field(default_factory=list)  # that each query took
    errors: list[str] = field(default_factory=list)
    samples: list[dict[str, float]] = field(default_factory=list)
    memory: list[dict[str, float]] = field(default_factory=list)  # megabytes, by party

    def growth(self) -> pd.Series:
        """Medians, since the queries in flight make single samples jump."""
        memory, quarter = pd.DataFrame(self.memory), len(self.memory) // 4
        return memory[-quarter:].median() / memory[quarter : 2 * quarter].median() - 1


def ask(node: Client, owner: str, record: dict[str, float], *, predict: bool) -> str | None:
    """What was wrong with the answer, if anything."""
    request = {"study": STUDY["name"], "subject": record, "by": BY}
    try:
        if predict:
            result = node.call("predict", columns=["c0"], method="neighbours", **request)
            right = result["predictions"][0]["neighbours"] > 0
        else:
            result = node.call("similar", k=10, **request)
            right = any(each["site"] == owner and each["similarity"] == 1 for each in result["matches"])
    except kinhash.KinhashError as error:
        return str(error)
    if result["missing_sites"]:
        return f"A site is missing:{result['notes'][0].partition(':')[2]}"
    return None if right else "The answer is wrong."


def run(sites: int, askers: int, seconds: float) -> Load:
    tables = {f"site{number:02}": people([number], RECORDS) for number in range(sites)}
    names, load, stop = list(tables), Load(), threading.Event()
    records = [(name, record) for name, table in tables.items() for record in table.to_dict("records")]
    data = {name: table.assign(id=table.index.astype(str)) for name, table in tables.items()}
    with kinhash.simulate(STUDY, data, processes=True) as federation, ThreadPoolExecutor(askers) as pool:
        pids = {name: process.pid for name, process in federation.parties.items()}

        def keep_asking(number: int) -> None:
            chance, node = random.Random(number), federation.nodes[names[number % sites]]
            while not stop.is_set():
                started = time.monotonic()
                if error := ask(node, *chance.choice(records), predict=chance.random() < 0.25):
                    load.errors.append(error)
                load.seconds.append(time.monotonic() - started)

        work, started = [pool.submit(keep_asking, number) for number in range(askers)], time.monotonic()
        try:
            for sample in range(SAMPLES + 1):
                time.sleep(max(0.0, started + seconds * sample / SAMPLES - time.monotonic()))
                _sample(load, pids, time.monotonic() - started)
        finally:
            stop.set()
        for asker in work:
            asker.result()
    return load


def _sample(load: Load, pids: dict[str, int], seconds: float) -> None:
    pages = {name: int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for name, pid in pids.items()}
    memory = {name: count * os.sysconf("SC_PAGE_SIZE") / 1e6 for name, count in pages.items()}
    nodes = [size for name, size in memory.items() if name != "coordinator"]
    load.memory.append(memory)
    load.samples.append(
        {
            "seconds": round(seconds),
            "queries": len(load.seconds),
            "errors": len(load.errors),
            "coordinator MB": memory["coordinator"],
            "median node MB": float(np.median(nodes)),
            "largest node MB": max(nodes),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--sites", type=int, default=50)
    parser.add_argument("--askers", type=int, default=64)
    options = parser.parse_args()
    print(f"Starting {options.sites} sites, and building their study", file=sys.stderr)
    load = run(options.sites, options.askers, options.seconds)
    print(pd.DataFrame(load.samples[:: SAMPLES // 10]).round(1).to_string(index=False))
    median, p99, worst = np.quantile(load.seconds, [0.5, 0.99, 1])
    print(f"{len(load.seconds):,} queries, {len(load.seconds) / options.seconds:.1f} a second.")
    print(f"Seconds for one: median {median:.2f}, p99 {p99:.2f}, worst {worst:.2f}.")
    growth = load.growth()
    print(f"From the second quarter to the last, {growth.idxmax()} grew most: by {growth.max():.1%}.")
    for error, count in Counter(load.errors).most_common():
        print(f"{count:,} times: {error}")
    if load.errors or growth.max() > FLAT:
        sys.exit(f"Missed: the target is no errors, and growth of {FLAT:.0%} at most.")


if __name__ == "__main__":
    main()
