"""Seeded faults against real processes, and how soon service is back after each.

python -m benchmarks.faults [--faults 200] [--seed 0] [--federations 2] [--steps STEP ...]

Each line ends with the totals so far. Ctrl-C ends the run with its summary, after the faults in hand.
"""

import argparse
import os
import shutil
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from benchmarks.faults.party import FAKETIME
from benchmarks.faults.steps import MOMENTS
from benchmarks.faults.trial import Fault, Outcome, draw, federation, strike

TARGET_SECONDS = 10


@dataclass
class Run:
    """The faults that several federations share, and what has come of them so far."""

    remaining: Iterator[Fault]
    folder: Path
    outcomes: list[Outcome] = field(default_factory=list)
    failures: list[Fault | None] = field(default_factory=list)  # None: before the first fault
    stop: threading.Event = field(default_factory=threading.Event)

    @property
    def late(self) -> int:
        return sum(each.recovery > TARGET_SECONDS for each in self.outcomes)

    def totals(self) -> str:
        worst = max((each.recovery for each in self.outcomes), default=0)
        return (
            f"{len(self.outcomes) + len(self.failures)} faults, {len(self.failures)} failed a check, "
            f"{self.late} took over {TARGET_SECONDS} s, the slowest {worst:.1f} s"
        )

    def work_through(self) -> None:
        """After a failure, the remaining faults get a new federation."""
        for _ in range(5):
            own, fault = Path(tempfile.mkdtemp(dir=self.folder)), None
            try:
                with federation(own, own_disks=True) as (rig, checks):
                    if not rig.hub.own_disk:
                        print("No tmpfs can be mounted, so a limit on file sizes stands for a full disk.")
                    while not self.stop.is_set() and (fault := next(self.remaining, None)):
                        self.outcomes.append(outcome := strike(rig, checks, fault))
                        line = f"{outcome.queries:4.1f} s {outcome.recovery:4.1f} s  {fault}"
                        print(f"{line:<100} [{self.totals()}]", flush=True)
                return
            except Exception:
                self.failures.append(fault)
                print(f"FAILED: {fault!r}. The logs are in {own}.\n{traceback.format_exc()}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--federations", type=int, default=2, help="how many share the faults, side by side")
    parser.add_argument("--steps", nargs="+", choices=MOMENTS, default=list(MOMENTS))
    options, started = parser.parse_args(), time.monotonic()
    if not FAKETIME:
        print("No clock will be set wrong: install libfaketime for that.")
    faults = draw(options.faults, options.seed, options.steps)
    run = Run(iter(faults), Path(tempfile.mkdtemp(prefix="kinhash-faults-")))
    with ThreadPoolExecutor(options.federations) as pool:
        lanes = [pool.submit(run.work_through) for _ in range(options.federations)]
        with suppress(KeyboardInterrupt):
            for lane in lanes:
                lane.result()
        run.stop.set()
    if not run.outcomes:
        sys.exit("No fault passed its checks.")
    summarise(run.outcomes, (time.monotonic() - started) / 60)
    print(f"Of {len(faults)} planned: {run.totals()}.")
    if run.failures or run.late:
        sys.exit(f"The logs are in {run.folder}.")
    shutil.rmtree(run.folder)


def summarise(outcomes: list[Outcome], minutes: float) -> None:
    table = pd.DataFrame([vars(each.fault) | vars(each) for each in outcomes]).assign(all="all")
    figures = {"faults": ("recovery", "count")} | {
        f"{column} {name}": (column, how)
        for column in ("queries", "recovery")
        for name, how in (("median", "median"), ("worst", "max"))
    }
    print(
        "Seconds from a fault's end until queries are whole, and until the step that it struck has ended too"
    )
    summary = pd.concat(table.groupby(key).agg(**figures) for key in ("kind", "step", "all"))
    print(summary.round(1).to_string())
    if len(naming := table["naming"].dropna()):
        print(f"{len(naming)} queries named the site that was down; the slowest took {naming.max():.1f} s.")
    print(f"The load average of the last 5 minutes is {os.getloadavg()[1]:.1f}, on {os.cpu_count()} cores.")
    print(f"{table['answers'].sum():,} answers were checked, in {minutes:.1f} minutes.")


if __name__ == "__main__":
    main()
