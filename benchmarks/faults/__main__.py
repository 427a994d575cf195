"""Seeded faults against real processes, and how soon service is back after each.

python -m benchmarks.faults [--faults 200] [--seed 0] [--federations 2]
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from benchmarks.faults.party import FAKETIME
from benchmarks.faults.trial import Fault, Outcome, draw, federation, strike

TARGET_SECONDS = 10


def work_through(faults: list[Fault], folder: Path) -> list[Outcome]:
    """After a failure, the remaining faults get a new federation."""
    outcomes, remaining = [], iter(faults)
    for _ in range(5):
        own, fault = Path(tempfile.mkdtemp(dir=folder)), None
        try:
            with federation(own, own_disks=True) as (rig, checks):
                if not rig.hub.own_disk:
                    print("No tmpfs can be mounted, so a limit on file sizes stands for a full disk.")
                for fault in remaining:
                    outcomes.append(outcome := strike(rig, checks, fault))
                    print(f"{outcome.queries:5.1f} s {outcome.recovery:5.1f} s  {fault}", file=sys.stderr)
            break
        except Exception:
            print(f"FAILED: {fault!r}. The logs are in {own}.\n{traceback.format_exc()}", file=sys.stderr)
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--federations", type=int, default=2, help="how many share the faults, side by side")
    options = parser.parse_args()
    if not FAKETIME:
        print("No clock will be set wrong: install libfaketime for that.")
    faults = draw(options.faults, options.seed)
    lanes = [faults[lane :: options.federations] for lane in range(options.federations)]
    folder, started = Path(tempfile.mkdtemp(prefix="kinhash-faults-")), time.monotonic()
    with ThreadPoolExecutor(len(lanes)) as pool:
        try:
            outcomes = [
                each for done in pool.map(work_through, lanes, [folder] * len(lanes)) for each in done
            ]
        finally:
            for lane in lanes:
                lane.clear()  # so that Ctrl-C stops after the fault in hand, and the disks are unmounted
    if not outcomes:
        sys.exit("No fault passed its checks.")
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
    failed, late = len(faults) - len(outcomes), int((table["recovery"] > TARGET_SECONDS).sum())
    if len(naming := table["naming"].dropna()):
        print(f"{len(naming)} queries named the site that was down; the slowest took {naming.max():.1f} s.")
    print(f"The load average of the last 15 minutes is {os.getloadavg()[2]:.1f}, on {os.cpu_count()} cores.")
    minutes = (time.monotonic() - started) / 60
    print(f"{table['answers'].sum():,} answers were checked, in {minutes:.1f} minutes.")
    print(f"Of {len(faults)} faults, {failed} failed a check, and {late} took over {TARGET_SECONDS} s.")
    if failed or late:
        sys.exit(f"The logs are in {folder}.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
