"""The papers' queries: a patient's Sim set, which is everyone who shares a bucket, and plain sums over it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError
from kinhash_protocol.packing import COUNT, FLOAT, RANGE, SINGLE, pack, spread, unpack
from kinhash_protocol.v1 import query_pb2 as pb
from platform_node.maths.cells import Floats, Integers
from platform_node.maths.sim_sets import plain_sums
from platform_node.queries.asking import Replies, ask
from platform_node.queries.exact_search import check_matches
from platform_node.queries.matches import Found, Match, list_matches
from platform_node.queries.patients import Patients
from platform_node.queries.question import Question
from platform_node.queries.request import Heard, Request
from platform_node.studies.journal import several_at_once
from platform_node.studies.serving import PaperIndex


async def search(request: Request, index: PaperIndex, patients: Patients, k: int | None) -> Found:
    """With no k, the whole Sim set."""
    heard = request.recipients()
    missing = dict(heard.missing)

    async def one(patient: int) -> list[Match]:
        tokens, rows, own = _own_sim_set(index, patients[patient : patient + 1], k or limits.SIM_SET)
        stem = request.log("ask", f"similar, k = {k}" if k else "similar", request.serving.ids_of(rows))
        query = pb.Query(sim_set=pb.SimSetQuery(k=k or 0))
        replies = await ask(request, pb.KIND_SIM_SET, dict.fromkeys(heard.sites, query), tokens)
        replies = replies.checked(lambda found: check_matches(found, 0, k or limits.SIM_SET))
        missing.update(replies.missing)
        stems = [stem, *(found.reference_stem for found in replies.findings.values())]
        lists = [own, *(np.frombuffer(found.distances, SINGLE) for found in replies.findings.values())]
        owners = np.repeat(np.arange(len(lists)), list(map(len, lists)))
        ranks, distances = np.concatenate([np.arange(len(each)) for each in lists]), np.concatenate(lists)
        # Ties are dealt out across sites, so that neither a site's name nor asking favours its records.
        turns = np.random.default_rng().permutation(len(lists))
        best = np.lexsort((turns[owners], ranks, distances))[None, :k]
        alike = np.rint(20 * (1 - distances[best].astype(float) / index.scheme.tables)).clip(0, 20) / 20
        sites = list(replies.findings)
        return list_matches(
            request,
            sites,
            owners[best],
            ranks[best],
            alike,
            lambda _, owner: (stems[owner], 0),
            estimated=False,
        )[0]

    matches = await several_at_once(one, range(len(patients)))
    return Found(matches, heard.less(missing), [not found for found in matches])


async def neighbour_means(
    request: Request, index: PaperIndex, patients: Patients, features: Integers
) -> tuple[Floats, Floats, Heard]:
    """Patients by `features`: the mean over each Sim set, and how many people that is over."""
    heard = request.recipients()
    missing = dict(heard.missing)
    means, people = np.empty((2, len(patients), len(features)))

    async def one(patient: int) -> None:
        tokens, rows, _ = _own_sim_set(index, patients[patient : patient + 1], None)
        request.log("ask", "neighbours")
        query = pb.Query(sim_set=pb.SimSetQuery(sums=True))
        replies = await ask(request, pb.KIND_SIM_SET, dict.fromkeys(heard.sites, query), tokens)
        found, counts, absent = pooled_means(request, replies, [rows])
        means[patient], people[patient] = found[0, features], counts[0, features]
        missing.update(absent)

    await several_at_once(one, range(len(patients)))
    return means, people, heard.less(missing)


async def answer(question: Question) -> pb.Findings:
    request, query, index = question.request, question.query.sim_set, question.request.serving.index
    assert isinstance(index, PaperIndex)
    if query.k > limits.MATCHES:
        raise RefusedError("The query is outside the study's limits.")
    ranges = checked_ranges(question, index, index.scheme.tables)
    most = None if query.sums else query.k or limits.SIM_SET
    rows, distances = index.scheme.rank(index.hashed, spread(ranges["first"], ranges["count"]), most, None)
    if query.sums:
        question.record(f"sums over {len(rows):,} neighbours", 1)
        return findings_of_sums(request, [rows])
    question.record(f"{len(rows):,} similar records", 1, request.serving.ids_of(rows))
    return pb.Findings(reference_stem=question.stem, distances=pack(SINGLE, distances))


def checked_ranges(question: Question, index: PaperIndex, most: int) -> NDArray[np.void]:
    """Neither the asker nor the coordinator can make this site do more than the study allows."""
    question.check_quota(1)
    ranges, pairs = unpack(RANGE, question.candidates, most=most), len(index.hashed.rows)
    counts = ranges["count"].astype(np.int64)
    if counts.sum() > pairs or (ranges["first"] + counts).max(initial=0) > pairs:
        raise RefusedError("The query is outside the study's limits.")
    return ranges


def findings_of_sums(request: Request, sets: Sequence[Integers]) -> pb.Findings:
    serving = request.serving
    sums, counts = plain_sums(
        serving.shared.features, serving.records.cells, sets, request.study.privacy.min_group
    )
    return pb.Findings(sums=pack(FLOAT, sums), counts=pack(COUNT, counts))


def pooled_means(
    request: Request, replies: Replies, own_sets: Sequence[Integers]
) -> tuple[Floats, Floats, dict[str, str]]:
    """PPCP's equation 7, as sets by features: the means, their counts, and the sites that are not in them."""
    size = len(own_sets) * request.serving.shared.features.width

    def check(found: pb.Findings) -> None:
        unpack(COUNT, found.counts, least=size, most=size)
        if not np.isfinite(unpack(FLOAT, found.sums, least=size, most=size)).all():
            raise RefusedError("The findings are malformed.")

    replies = replies.checked(check)
    parts = replies.findings | {request.node.site: findings_of_sums(request, own_sets)}
    sums, counts = np.zeros((2, size))
    for _, found in sorted(parts.items()):  # in one order, so that every site gets the same last digits
        sums += np.frombuffer(found.sums, FLOAT)
        counts += np.frombuffer(found.counts, COUNT)
    means = np.divide(sums, counts, out=np.full(size, np.nan), where=counts > 0)
    shape = (len(own_sets), request.serving.shared.features.width)
    return means.reshape(shape), counts.reshape(shape), replies.missing


def _own_sim_set(
    index: PaperIndex, patient: Patients, k: int | None
) -> tuple[NDArray[np.uint64], Integers, Integers]:
    """The patient's tokens, and the rows and distances of this site's records that share one."""
    tokens, row = index.scheme.query(patient.cells), int(patient.rows[0])
    return tokens, *index.scheme.rank(index.hashed, index.record_ids(tokens), k, row if row >= 0 else None)
