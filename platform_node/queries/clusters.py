"""`cluster`: groups of the joint population, from the model's cells or, in the paper scheme, its buckets."""

import asyncio
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError
from kinhash_protocol.packing import RUN, unpack
from kinhash_protocol.v1 import query_pb2 as pb
from platform_node.maths.cells import Arrays
from platform_node.maths.clusters import group
from platform_node.maths.model import Model
from platform_node.queries import sim_sets
from platform_node.queries.asking import ask
from platform_node.queries.question import Question
from platform_node.queries.request import Facts, Heard, Request, check_k
from platform_node.studies.serving import PaperIndex, ServingBuild

_BLOCK = 50_000


@dataclass(frozen=True)
class Clustered(Facts):
    """`arrays` has each cluster's `sizes` and `profiles`, and the `ids` and `members` of this site."""

    arrays: Arrays
    definition: dict[str, Any]


async def cluster(request: Request, k: int, *, fit_by_k: bool) -> Clustered:
    check_k(k, limits.CLUSTERS)
    serving, heard, notes = request.serving, Heard(), []
    if isinstance(serving.index, PaperIndex):
        arrays, heard = await _largest_buckets(request, serving.index, k)
        notes.append("Clusters are the first table's largest buckets. A record outside them has no cluster.")
    else:
        assert serving.shared.model
        arrays = await asyncio.to_thread(_from_model, serving, serving.shared.model, k, fit_by_k=fit_by_k)
        notes += _notes_on(arrays)
    if (shown := len(arrays["sizes"])) < k:
        notes.append(
            f"Only {shown} of {k} clusters can be shown: each needs {request.study.privacy.min_group} people."
        )
    request.log("cluster", "at this site")
    arrays["ids"] = serving.records.ids
    return Clustered(arrays, request.study.as_mapping(), **request.facts(notes, heard))


async def answer(question: Question) -> pb.Findings:
    index, k = question.request.serving.index, question.query.clusters.k
    if not isinstance(index, PaperIndex) or k > _most_buckets(question.request):
        raise RefusedError("The query is outside the study's limits.")
    ranges = sim_sets.checked_ranges(question, index, k)
    question.record(f"means of {len(ranges)} clusters", 1)
    sets = [index.hashed.rows[first : first + count] for first, count in ranges.tolist()]
    return await asyncio.to_thread(sim_sets.findings_of_sums, question.request, sets)


def _from_model(serving: ServingBuild, model: Model, k: int, *, fit_by_k: bool) -> Arrays:
    cells, smallest = serving.records.cells, serving.shared.manifest.study.privacy.min_group
    clustering = group(model.cluster_cells, k, smallest)
    members = np.empty(len(cells), np.int32)
    for start in range(0, len(cells), _BLOCK):
        block = cells[start : start + _BLOCK]
        found = clustering.assign(model.embed(block))
        members[start : start + _BLOCK] = np.where(serving.shared.features.matchable(block), found, -1)
    fits = [group(model.cluster_cells, count, smallest) for count in range(1, max(k, 10) + 1) if fit_by_k]
    explained = {len(fit.sizes): fit.explained for fit in reversed(fits) if len(fit.sizes)}
    return {
        "members": members,
        "sizes": clustering.sizes,
        "noise": clustering.noise,
        "profiles": clustering.profiles,
        "means": model.means,
        "deviations": model.deviations,
        "fit": np.array(sorted(explained.items())).reshape(-1, 2),
    }


def _notes_on(arrays: Arrays) -> list[str]:
    notes = []
    if np.isnan(arrays["noise"]).any():
        notes.append(
            "An earlier release built these clusters, and their sizes are rough. A new build counts them."
        )
    elif noise := arrays["noise"].max(initial=0):
        notes.append(
            f"Sizes carry noise: 19 in 20 are within {math.ceil(2 * noise):,} of the sites' own count."
        )
    if np.isnan(arrays["profiles"]).any():
        notes.append(
            "A profile leaves a column empty where too few of its members are known to have a value."
        )
    return notes


async def _largest_buckets(request: Request, index: PaperIndex, k: int) -> tuple[Arrays, Heard]:
    check_k(k, _most_buckets(request))
    heard = request.others()
    request.log("ask", f"clusters, k = {k}")
    query = pb.Query(clusters=pb.ClustersQuery(k=k))
    replies = await ask(request, pb.KIND_CLUSTERS, dict.fromkeys(heard.sites, query), k=k)
    buckets = unpack(RUN, replies.result.buckets, most=k)
    sets = [index.hashed.rows[index.record_ids(buckets["token"][at : at + 1])] for at in range(len(buckets))]
    members = np.full(len(request.serving.records), -1, np.int32)
    for number, rows in enumerate(sets):
        members[rows] = number
    profiles, _, missing = await asyncio.to_thread(sim_sets.pooled_means, request, replies, sets)
    arrays = {"members": members, "sizes": buckets["count"].astype(float), "profiles": profiles}
    return arrays, heard.less(missing)


def _most_buckets(request: Request) -> int:
    return min(limits.CLUSTERS, limits.FINDINGS_BYTES // (12 * request.serving.shared.features.width + 512))
