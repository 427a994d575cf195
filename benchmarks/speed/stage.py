"""A federation of separate processes, and the clocks and gauges that the speed benchmark puts on it."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

import kinhash
from benchmarks.faults.relay import Relay
from kinhash.api.exports import Export
from kinhash.hosting.processes import spawned, wait_until_running
from kinhash_protocol.study import Study

UNLIMITED = {"queries_per_day": 10**9}  # for exact searches; otherwise the settings are the defaults


def timed(work: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work(*arguments, **options)
    return time.perf_counter() - started, result


def milliseconds(work: Callable[[Any], Any], inputs: Iterable[Any]) -> tuple[np.ndarray, list[Any]]:
    """One call at a time."""
    seconds, results = zip(*(timed(work, each) for each in inputs), strict=True)
    return 1_000 * np.array(seconds), list(results)


def whole(results: list[pd.DataFrame]) -> list[pd.DataFrame]:
    if any(result.empty or result.attrs["missing_sites"] for result in results):
        raise SystemExit("A query was not answered in full, so the figures would be wrong.")
    return results


class Stage(ExitStack):
    """Running nodes with no study yet, as hospitals have them before a build."""

    def __init__(self, names: Iterable[str]) -> None:
        super().__init__()
        self.start_seconds, federation = timed(kinhash.Federation, list(names), processes=True)
        self.federation = self.enter_context(federation)
        self.nodes, self.address = federation.nodes, federation.coordinator.call("status")["address"]
        self.wait_until_online()

    def __enter__(self) -> Self:
        return self

    def build(self, study: Study, sites: Mapping[str, pd.DataFrame], **privacy: object) -> float:
        """Seconds to read and check each site's table, approve, fit the model, hash, upload and merge."""
        study = study.changed(sites=list(sites), privacy=UNLIMITED | privacy)
        started = time.perf_counter()
        self.federation.build(study, {name: Export.read(study, table) for name, table in sites.items()})
        return time.perf_counter() - started

    def memory(self, field: str = "VmRSS") -> pd.Series:
        """Bytes by party, mapped files included. VmHWM gives the peak."""
        sizes = {}
        for name, process in self.federation.parties.items():
            lines = dict(
                line.split(":") for line in Path(f"/proc/{process.pid}/status").read_text().splitlines()
            )
            sizes[name] = 1_024 * int(lines[field].split()[0])
        return pd.Series(sizes)

    def restart(self, name: str, *options: str) -> None:
        self.federation.parties[name].terminate()
        self.federation.parties[name].wait()
        client = self.nodes.get(name, self.federation.coordinator)
        if name not in self.nodes:
            options = ("--listen", self.address, "--console", "127.0.0.1:0")
        self.federation.parties[name] = self.enter_context(spawned(client.home, *options))
        wait_until_running(client.home, self.federation.parties[name])
        self.wait_until_online()

    def relayed(self, delay: float) -> Relay:
        """Put every node behind a link that delays each direction and counts its bytes."""
        relay = self.enter_context(closing(Relay(delay=delay, pace=0)))
        relay.target = int(self.address.rpartition(":")[2])
        for name in self.nodes:
            self.restart(name, "--coordinator", relay.address)
        return relay

    def wait_until_online(self) -> None:
        while not all(node.call("status")["connected"] for node in self.nodes.values()):
            time.sleep(0.02)
