"""Searches and predictions as records grow, beside faiss; and all else that is timed on a large study."""

import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import faiss
import httpx
import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks.accuracy import Figure
from benchmarks.growing import grown
from benchmarks.speed.stage import Stage, milliseconds, timed, whole
from kinhash.evaluation.nearness import Nearness, standardised
from kinhash_protocol.study import Study
from platform_node.maths.columns.layout import Layout

_QUERIES, _SCORED, _WARM_UP = 1_000, 200, 50
_BATCH = 5_000  # patients in one call
_FIRST = 6  # of a site's queries, nearly all of which are their region's first at a million records


class Searches:
    """A grown table dealt out to sites, the records to ask about, and their true neighbours."""

    def __init__(self, study: Study, table: pd.DataFrame, sites: int = 4, queries: int = _QUERIES) -> None:
        self.study, self.sites = study, datasets.split(study, table, sites)
        layout = Layout(study)
        self.points = standardised(layout, layout.encode_dense(datasets.cells_of(study, table)))
        self._nearness = Nearness(self.points)
        names, random = list(self.sites), np.random.default_rng(7)
        # Rows are numbered as in the ids. Each site asks in turn, and never twice about one record.
        rows = [
            random.choice(own.index, -(-(queries + _WARM_UP) // sites), replace=False)
            for own in self.sites.values()
        ]
        asked = [(names[at % sites], row) for at, row in enumerate(np.transpose(rows).ravel().tolist())]
        self.warm_up, self.asked = asked[:_WARM_UP], asked[_WARM_UP:]

    def first_queries(self, stage: Stage) -> np.ndarray:
        """The milliseconds of queries that fetch their region. Call it straight after the build."""
        times, results = milliseconds(partial(self.ask, stage), self.warm_up[: _FIRST * len(self.sites)])
        whole(results)
        return times[len(self.sites) :]  # a site's very first query also loads the build

    def similar(self, stage: Stage) -> tuple[np.ndarray, float]:
        """Each query's milliseconds once its region has been fetched, and the recall."""
        sites = stage.federation
        ask = partial(self.ask, stage)
        for name, own in self.sites.items():
            whole([sites[name].similar(own[self.study.id].iloc[:_SCORED].tolist())])  # fetches every region
        milliseconds(ask, self.warm_up)
        times, results = milliseconds(ask, self.asked)
        found = [
            [int(sites[match.site].resolve(match.reference)[1:]) for match in matches.itertuples()]
            for matches in whole(results)[:_SCORED]
        ]
        return times, self.recall(found)

    def predict(self, stage: Stage) -> np.ndarray:
        times, results = milliseconds(
            lambda each: stage.federation[each[0]].predict(f"p{each[1]}", "Weight"), self.asked
        )
        whole(results)
        return times

    def ask(self, stage: Stage, asked: tuple[str, int]) -> pd.DataFrame:
        return stage.federation[asked[0]].similar(f"p{asked[1]}", k=10)

    def recall(self, found: list[list[int]]) -> float:
        rows = [row for _, row in self.asked[: len(found)]]
        return self._nearness.recall({row: np.array(own) for row, own in zip(rows, found, strict=True)})

    def by_peer(self, index: faiss.Index) -> tuple[float, float, float]:
        """Seconds to build on all cores; then the median milliseconds of a query, and the recall."""
        points = self.points.astype(np.float32)
        seconds, _ = timed(index.add, points)
        rows = [row for _, row in self.asked[:_SCORED]]
        times, results = milliseconds(lambda row: index.search(points[row : row + 1], 11)[1][0], rows)
        found = [own[own != row][:10].tolist() for row, own in zip(rows, results, strict=True)]
        return seconds, float(np.median(times)), self.recall(found)


def flat(search: str, records: int = 1_000_000) -> Iterator[Figure]:
    """Only the comparison with faiss's exact index, for "private" or "exact" search."""
    work, exact = Searches(*grown(records)), search == "exact"
    with Stage(work.sites) as stage:
        stage.build(work.study, work.sites, search=search)
        if not exact:
            yield Figure("a region's first query, ms", np.median(work.first_queries(stage)))
        yield Figure(f"recall of {search} search", work.similar(stage)[1], least=0.98 if exact else -np.inf)
        yield from _beside_flat(stage, work, search, least=2 if exact else 4)


def searches(sizes: tuple[int, ...]) -> Iterator[Figure]:
    before: dict[str, float] = {}
    for records in sizes:
        work, size = Searches(*grown(records)), f"{records:,}"
        with Stage(work.sites) as stage:
            idle = stage.memory()
            built = stage.build(work.study, work.sites)
            yield Figure(f"{size}: whole build, s", built)
            if records >= 1_000_000:
                first = np.median(work.first_queries(stage))
                yield Figure(f"{size}: similar, a region's first query, ms", first)
            times, recall = work.similar(stage)
            now = {"similar": np.median(times), "predict": np.median(work.predict(stage))}
            for query, median in now.items():
                yield Figure(f"{size}: {query} p50, ms", median)
                if before:
                    yield Figure(
                        f"{size}: {query} over a tenth of the records", median / before[query], most=2
                    )
            before = now
            yield Figure(f"{size}: similar p99 over p50", np.quantile(times, 0.99) / now["similar"], most=3)
            yield Figure(f"{size}: recall of private search", recall)
            if records >= 1_000_000:
                yield from _memory(stage, idle, records)
            if records == 100_000:
                yield _throughput(stage, work)
            if records == 1_000_000:
                yield from _everything_else(stage, work)
        if records == 1_000_000:
            yield from _approximate_peers(work, built)


def _beside_flat(stage: Stage, work: Searches, search: str, least: float) -> Iterator[Figure]:
    """In turns, since a machine's speed drifts."""
    points, index = work.points.astype(np.float32), faiss.IndexFlatL2(work.points.shape[1])
    index.add(points)
    ours, theirs = [], []
    for start in range(0, len(work.asked), 100):
        asked = work.asked[start : start + 100]
        ours.extend(milliseconds(partial(work.ask, stage), asked)[0])
        theirs.extend(milliseconds(lambda each: index.search(points[each[1]][None], 11), asked)[0])
    yield Figure(f"{search} similar p50, ms", np.median(ours))
    yield Figure("faiss IndexFlatL2 p50, ms", np.median(theirs))
    yield Figure(
        f"{search} similar, times as fast as faiss", np.median(theirs) / np.median(ours), least=least
    )

    # By default faiss would not use matrix products for a batch this narrow, and be three times slower.
    faiss.cvar.distance_compute_blas_threshold = 1_000
    turns = []
    for name, own in list(work.sites.items())[:3]:
        patients = own.sample(_BATCH, random_state=0)
        seconds, result = timed(stage.federation[name].similar, patients[work.study.id].tolist(), k=10)
        if len(whole([result])[0]) < 10 * _BATCH:
            raise SystemExit("A batch came back short, so the figures would be wrong.")
        turns.append((seconds, timed(index.search, points[patients.index], 11)[0]))
    our_batch, their_batch = np.median(turns, axis=0)
    yield Figure(f"{search} similar for {_BATCH:,} patients, s", our_batch)
    yield Figure("faiss IndexFlatL2 for as many, s", their_batch)
    yield Figure(f"{search} batch, times as fast as faiss", their_batch / our_batch, least=2)


def _approximate_peers(work: Searches, built: float) -> Iterator[Figure]:
    width = work.points.shape[1]
    graph = faiss.IndexHNSWFlat(width, 16)
    graph.hnsw.efSearch = 64
    for name, index in (
        ("IndexLSH, 1,024 bits", faiss.IndexLSH(width, 1_024)),
        ("HNSW, M = 16", graph),
    ):
        if not index.is_trained:
            index.train(work.points[:10_000].astype(np.float32))
        seconds, theirs, recall = work.by_peer(index)
        yield Figure(f"faiss {name}: p50, ms", theirs)
        yield Figure(f"faiss {name}: recall", recall)
    yield Figure("faiss HNSW: build, s", seconds)
    yield Figure("whole build, times as fast as HNSW's", seconds / built, least=5)


def _throughput(stage: Stage, work: Searches) -> Figure:
    with ThreadPoolExecutor(32) as pool:
        seconds, results = timed(lambda: list(pool.map(partial(work.ask, stage), 3 * work.asked)))
    return Figure("searches a second, 32 in flight", len(whole(results)) / seconds, least=300)


def _memory(stage: Stage, idle: pd.Series, records: int) -> Iterator[Figure]:
    yield Figure("idle node, MB", idle.drop("coordinator").max() / 1e6, most=150)
    for label, field in (("serving", "VmRSS"), ("at its peak", "VmHWM")):
        added = stage.memory(field) - idle
        yield Figure(f"coordinator {label}, bytes a record", added["coordinator"] / records, most=300)
        yield Figure(f"node {label}, bytes a record", added.drop("coordinator").sum() / records, most=1_000)


def _everything_else(stage: Stage, work: Searches) -> Iterator[Figure]:
    (name, row), program = work.asked[0], Path(sys.executable).with_name("kinhash")
    site = stage.federation[name]
    for label, arguments, most in (
        ("kinhash --help", ["--help"], 0.2),
        ("kinhash similar", ["similar", site.study, f"p{row}", "--home", site.home], 0.5),
        (
            "kinhash predict",
            ["predict", site.study, f"p{row}", "--column", "Weight", "--home", site.home],
            np.inf,
        ),
        (
            "kinhash cluster",
            ["cluster", site.study, "-o", site.home / "members.csv", "--home", site.home],
            np.inf,
        ),
        ("kinhash fill", ["fill", site.study, "-o", site.home / "filled.csv", "--home", site.home], np.inf),
    ):
        times, _ = milliseconds(
            partial(subprocess.run, check=True, capture_output=True), 5 * [[program, *arguments]]
        )
        yield Figure(f"{label} as a process, s", np.median(times) / 1_000, most=most)
    yield Figure("cluster at one site, s", timed(site.cluster, 5)[0])
    yield Figure("fill at one site, s", timed(site.fill)[0])
    yield Figure("refresh of one site, s", timed(site.refresh, work.sites[name])[0])
    with httpx.Client(follow_redirects=True, trust_env=False) as browser:
        home = browser.get(stage.federation.console_url).raise_for_status().url
        pages = [home.join(path) for path in ("/", "/sites", f"/studies/{site.study}", "/traffic", "/audit")]
        yield Figure(
            "slowest console page, ms",
            milliseconds(lambda page: browser.get(page).raise_for_status(), pages)[0].max(),
        )
    for party in (name, "coordinator"):
        seconds, _ = timed(lambda party=party: (stage.restart(party), whole([work.ask(stage, (name, row))])))
        yield Figure(
            f"restart of {'a node' if party == name else 'the coordinator'} to an answer, s", seconds
        )
