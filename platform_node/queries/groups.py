"""The frozen, noisy groups of a region, from which neighbour means and cohorts are made."""

from functools import partial

import numpy as np

from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError
from kinhash_protocol.v1 import query_pb2 as pb
from platform_node.maths.cells import Floats, Integers
from platform_node.maths.groups.neighbours import RegionGroups, check_part
from platform_node.maths.groups.release import region_bytes, regions_sharing
from platform_node.queries.asking import FAILED, ask
from platform_node.queries.kept import KeptRegion
from platform_node.queries.patients import Patients
from platform_node.queries.question import Question
from platform_node.queries.regions import Fetched, fetch_regions, locate
from platform_node.queries.request import Heard, Request, compute
from platform_node.studies.serving import TreeIndex


async def fetch_groups(
    request: Request, index: TreeIndex, patients: Patients, purpose: str, *, batch: bool
) -> tuple[Floats, Fetched]:
    """The patients' positions, and the groups of their regions."""
    request.check_routable()
    positions = await compute(len(patients), index.model.embed, patients.cells)
    regions = await compute(len(patients), locate, request, index, positions)
    request.log("ask", f"{purpose} for {len(patients):,} patients" if batch else purpose)
    return positions, await fetch_regions(request, regions, _fetch, index.tree.region_size, batch=batch)


def region_groups(
    request: Request, index: TreeIndex, heard: Heard, buckets: range, kept: KeptRegion
) -> RegionGroups:
    """This site's groups count as it released them, so that every site gets the same answer."""

    def read() -> RegionGroups:
        size, members = index.tree.region_size, request.build.manifest.members
        smallest = range(buckets.start // size, buckets.stop // size)
        parts = {site: kept.in_order(site) for site in heard.sites}
        parts[request.node.site] = [region_bytes(index.release.groups, region) for region in smallest]
        return RegionGroups.read(
            request.study, index.model, index.tree, len(members), smallest.start, dict(sorted(parts.items()))
        )

    return kept.derived(tuple(heard.sites), read)


async def neighbour_means(
    request: Request, index: TreeIndex, patients: Patients, features: Integers, *, batch: bool
) -> tuple[Floats, Floats, Heard]:
    """Patients by `features`: each mean, NaN where noise would swamp it, and how many people it is over."""
    positions, fetched = await fetch_groups(request, index, patients, "neighbours", batch=batch)

    def work() -> tuple[Floats, Floats, Heard]:
        means, people = np.empty((2, len(patients), len(features)))
        for chosen, buckets, kept in fetched:
            groups = region_groups(request, index, fetched.heard, buckets, kept)
            means[chosen], people[chosen] = groups.neighbour_means(positions[chosen], features)
        return means, people, fetched.heard

    return await compute(len(patients), work)


async def answer(question: Question) -> pb.Findings:
    """The same bytes for every asker and every time, so neither a replay nor a quota matters."""
    index, region = question.request.serving.index, question.query.groups.region
    if not isinstance(index, TreeIndex) or region >= index.tree.size // index.tree.region_size:
        raise RefusedError("The build has no such region.")
    return pb.Findings(groups=region_bytes(index.release.groups, region))


async def _fetch(
    request: Request, sites: list[str], buckets: range
) -> tuple[dict[str, bytes], dict[str, str]]:
    index, shared = request.serving.index, request.serving.shared
    assert isinstance(index, TreeIndex)
    region = buckets.start // index.tree.region_size
    # A part covers a whole area, so every site with people anywhere in that is asked.
    area = regions_sharing(index.release.groups, region)
    tokens = shared.tokens[area.start * index.tree.region_size : area.stop * index.tree.region_size]
    query = pb.Query(groups=pb.GroupsQuery(region=region))
    replies = await ask(
        request, pb.KIND_GROUPS, dict.fromkeys(sites, query), tokens if len(tokens) <= limits.TOKENS else ()
    )
    check = partial(check_part, request.study, index.model, index.tree, len(shared.manifest.members), region)
    found, missing = {}, dict(replies.missing)
    for site in (site for site in sites if site not in replies.missing):
        if site not in replies.findings:  # it has nobody in the area, so it was not asked
            found[site] = bytes(len(region_bytes(index.release.groups, region)))
            continue
        try:
            check(replies.findings[site].groups)
            found[site] = replies.findings[site].groups
        except RefusedError:
            missing[site] = FAILED
    return found, missing
