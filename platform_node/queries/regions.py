"""Fetches what other sites have released for a region, and runs a query's arithmetic region by region.

Invariants:
- All that leaves the node about a patient is their region, which follows from the shared tree and this
  site's own released counts. Nothing that comes back changes what is asked next, but to ask for it again.
- Several patients in one call fetch every region, so they name none.
"""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

import numpy as np

from kinhash_protocol.v1 import query_pb2 as pb
from platform_node.maths.cells import Floats, Integers
from platform_node.queries.asking import REASONS
from platform_node.queries.kept import KeptRegion
from platform_node.queries.request import Heard, Request
from platform_node.studies.journal import several_at_once
from platform_node.studies.serving import TreeIndex

# Asks these sites for a run of buckets. Returns what each has released there, and why some did not answer.
Fetch = Callable[[Request, list[str], range], Awaitable[tuple[dict[str, bytes], dict[str, str]]]]


@dataclass(frozen=True)
class Fetched:
    """The regions of some patients, with the sites that have given all of them."""

    heard: Heard
    regions: dict[int, tuple[range, KeptRegion]]  # by number: its buckets, and what was fetched
    numbers: Integers  # each patient's region

    def __iter__(self) -> Iterator[tuple[Integers | slice, range, KeptRegion]]:
        """Each region that has patients: which of them, its buckets, and what was fetched."""
        if len(self.regions) == 1:
            yield slice(None), *next(iter(self.regions.values()))
            return
        order = np.argsort(self.numbers, kind="stable")
        for number, patients in enumerate(np.split(order, np.cumsum(np.bincount(self.numbers))[:-1])):
            if len(patients):
                yield patients, *self.regions[number]


def locate(request: Request, index: TreeIndex, positions: Floats) -> Integers:
    """Each patient's region, among those that this site names."""
    edges = request.serving.shared.region_edges
    if len(edges) == 2:
        return np.zeros(len(positions), np.intp)
    return edges.searchsorted(index.tree.buckets(positions), side="right") - 1


async def fetch_regions(
    request: Request, numbers: Integers, fetch: Fetch, width: int, *, batch: bool
) -> Fetched:
    """`fetch` gets `width` buckets at a time, and only what the node has not kept."""
    edges, others = request.serving.shared.region_edges, request.others()
    regions = {
        number: (range(edges[number], edges[number + 1]), request.kept.get((fetch, number)))
        for number in (range(len(edges) - 1) if batch else numbers.tolist())
    }
    missing = dict(others.missing)

    async def piece(job: tuple[KeptRegion, range]) -> None:
        kept, buckets = job
        while sites := [site for site in kept.lacking(others.sites, buckets.start) if site not in missing]:
            found, absent = await fetch(request, sites, buckets)
            for site, content in found.items():
                kept.add(site, buckets.start, content)
            # Answers that did not fit the message are asked for again, for as long as others do fit.
            again = REASONS[pb.ABSENCE_NO_ROOM] if found else None
            missing.update({site: why for site, why in absent.items() if why != again})

    jobs = [
        (kept, buckets[start : start + width])
        for buckets, kept in regions.values()
        for start in range(0, len(buckets), width)
        if kept.lacking(others.sites, buckets[start])
    ]
    if jobs:
        await several_at_once(piece, jobs)
        request.kept.trim()
    return Fetched(others.less(missing), regions, numbers)
