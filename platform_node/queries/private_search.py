"""The default search. It estimates other sites' closest patients from noisy counts, and asks no site."""

import secrets
from functools import partial

import numpy as np

from kinhash_protocol import limits
from kinhash_protocol.packing import COUNT
from kinhash_protocol.v1 import query_pb2 as pb
from platform_node.maths.cells import Floats, Integers
from platform_node.maths.hashing import estimates
from platform_node.maths.hashing.similarity import nobody_is_close, similarity
from platform_node.queries.asking import FAILED, ask
from platform_node.queries.kept import KeptRegion
from platform_node.queries.matches import Found, list_matches
from platform_node.queries.patients import Patients
from platform_node.queries.references import sealed_stem
from platform_node.queries.regions import Fetched, fetch_regions, locate
from platform_node.queries.request import Request, compute
from platform_node.studies.serving import TreeIndex

_BLOCK = 2_048  # patients whose distances to a region's buckets are held at once


async def search(request: Request, index: TreeIndex, patients: Patients, k: int, *, batch: bool) -> Found:
    def search_here() -> tuple[Floats, Integers, list[str | None], Floats]:
        positions = index.model.embed(patients.cells)
        rows, distances = index.search.nearest(positions, k + estimates.EXTRA, patients.rows)
        return positions, locate(request, index, positions), request.serving.ids_of(rows[:, :k]), distances

    request.check_routable()
    positions, regions, ids, own = await compute(len(patients), search_here)
    whom = f" for {len(patients):,} patients" if batch else ""
    stem = request.log("ask", f"similar{whom}, private, k = {k}", ids)
    fetched = await fetch_regions(request, regions, _fetch_counts, limits.TOKENS, batch=batch)
    return await compute(len(patients), _merge, request, index, positions, own, stem, fetched, k)


async def _fetch_counts(
    request: Request, sites: list[str], buckets: range
) -> tuple[dict[str, bytes], dict[str, str]]:
    tokens = request.serving.shared.tokens[buckets.start : buckets.stop]
    replies = await ask(request, pb.KIND_COUNTS, dict.fromkeys(sites), tokens)
    places = tokens.argsort().argsort()  # the counts come in the order of the sorted tokens
    found, missing = {}, dict(replies.missing)
    for outcome in replies.result.outcomes:
        if outcome.site not in missing and len(outcome.counts) == len(tokens) * COUNT.itemsize:
            found[outcome.site] = np.frombuffer(outcome.counts, COUNT)[places].tobytes()
        else:
            missing.setdefault(outcome.site, FAILED)
    return found, missing


def _merge(
    request: Request, index: TreeIndex, positions: Floats, own: Floats, stem: str, fetched: Fetched, k: int
) -> Found:
    sites = fetched.heard.sites
    others = np.empty((len(positions), len(sites), k))
    for chosen, buckets, kept in fetched if sites else ():
        region = kept.derived((request.serving.name, *sites), partial(_region, index, sites, buckets, kept))
        places = np.arange(len(positions))[chosen]
        for start in range(0, len(places), _BLOCK):
            block = places[start : start + _BLOCK]
            others[block] = region.distances(positions[block], k, own[block])
    owners, ranks, distances = estimates.best(own, others, k, secrets.randbits(16))

    def stem_of(patient: int, owner: int) -> tuple[str, int]:
        return (
            (sealed_stem(request, sites[owner - 1], positions[patient]), 0) if owner else (stem, patient * k)
        )

    matches = list_matches(
        request, sites, owners, ranks, similarity(index.tree, distances), stem_of, estimated=True
    )
    return Found(matches, fetched.heard, nobody_is_close(index.estimator, distances).tolist())


def _region(index: TreeIndex, sites: list[str], buckets: range, kept: KeptRegion) -> estimates.Region:
    counts = np.frombuffer(b"".join(piece for site in sites for piece in kept.in_order(site)), COUNT)
    return index.estimator.region(buckets.start, counts.reshape(len(sites), -1))
