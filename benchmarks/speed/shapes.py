"""Other shapes of federation: many columns, many sites, and a distant coordinator."""

from collections.abc import Iterator

import numpy as np

from benchmarks.accuracy import Figure
from benchmarks.growing import grown
from benchmarks.speed.searching import Searches
from benchmarks.speed.stage import Stage, timed


def wide() -> Iterator[Figure]:
    study, table = grown(20_000, 500)
    work = Searches(study, table, queries=200)
    random, columns = np.random.default_rng(0), list(study.columns)
    work.sites = {
        name: own.assign(**own[columns].mask(random.random((len(own), len(columns))) < 0.1))
        for name, own in work.sites.items()
    }
    with Stage(work.sites) as stage:
        yield Figure("20,000 by 500, a tenth missing: whole build, s", stage.build(study, work.sites))
        yield Figure("similar p50, ms", np.median(work.similar(stage)[0]))
        yield Figure("predict p50, ms", np.median(work.predict(stage)))
        yield Figure("fill at one site, s", timed(stage.federation["site1"].fill)[0])


def sites() -> Iterator[Figure]:
    work = Searches(*grown(100_000), sites=20, queries=200)
    with Stage(work.sites) as stage:
        yield from _build_and_search("100,000 at 20 sites", stage, work)


def link() -> Iterator[Figure]:
    """A round trip between any node and the coordinator takes 50 ms. Bytes include TLS and HTTP/2."""
    records = 1_000_000
    work = Searches(*grown(records), queries=20)
    with Stage(work.sites) as stage:
        relay = stage.relayed(delay=0.025)
        yield Figure("1,000,000 over 50 ms: whole build, s", stage.build(work.study, work.sites))
        carried = relay.sent + relay.received
        yield Figure("build, bytes a record over all links", carried / records)
        for label, ask in (("similar", work.first_queries), ("predict", work.predict)):
            times = ask(stage)
            before, carried = carried, relay.sent + relay.received
            yield Figure(f"{label}, a region's first query, ms", np.median(times))
            yield Figure(f"{label}, bytes a query over all links", (carried - before) / len(times))


def _build_and_search(label: str, stage: Stage, work: Searches) -> Iterator[Figure]:
    yield Figure(f"{label}: whole build, s", stage.build(work.study, work.sites))
    times, recall = work.similar(stage)
    yield Figure("similar p50, ms", np.median(times))
    yield Figure("recall of private search", recall)
