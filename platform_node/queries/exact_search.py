"""The search of a study with search = "exact": each site gets the patient's position, and ranks its own."""

import re
import secrets
from functools import partial

import numpy as np

from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError
from kinhash_protocol.packing import SINGLE, pack, unpack
from kinhash_protocol.v1 import query_pb2 as pb
from platform_node.maths.cells import Floats
from platform_node.maths.hashing import estimates
from platform_node.maths.hashing.similarity import nobody_is_close, similarity
from platform_node.queries.asking import ask
from platform_node.queries.matches import Found, list_matches
from platform_node.queries.patients import Patients
from platform_node.queries.question import Question
from platform_node.queries.request import Request, compute
from platform_node.storage.answers import STEM
from platform_node.studies.serving import TreeIndex


async def search(request: Request, index: TreeIndex, patients: Patients, k: int, *, batch: bool) -> Found:
    def search_here() -> tuple[Floats, list[str | None], Floats]:
        positions = index.model.embed(patients.cells)
        rows, distances = index.search.nearest(positions, k, patients.rows)
        return positions, request.serving.ids_of(rows), distances

    heard = request.recipients()
    sites, missing = heard.sites, dict(heard.missing)
    positions, ids, own = await compute(len(patients), search_here)
    whom = f" for {len(patients):,} patients" if batch else ""
    stem = request.log("ask", f"similar{whom}, exact, k = {k}, to {', '.join(sites) or 'nobody'}", ids)
    others = np.full((len(patients), len(sites), k), np.inf)
    stems: dict[tuple[int, str], str] = {}
    # One call holds a sealed copy of the positions for each site.
    step = min(limits.EXACT_PATIENTS, limits.REFERRAL_BYTES // (positions[0].nbytes * max(len(sites), 1)))
    for start in range(0, len(patients), step):
        block = positions[start : start + step]
        query = pb.Query(exact=pb.ExactQuery(positions=pack(SINGLE, block), k=k))
        if not (asked := [site for site in sites if site not in missing]):
            break
        replies = await ask(request, pb.KIND_EXACT, dict.fromkeys(asked, query))
        replies = replies.checked(partial(check_matches, least=len(block) * k, most=len(block) * k))
        missing |= replies.missing
        for site, found in replies.findings.items():
            others[start : start + step, sites.index(site)] = np.frombuffer(found.distances, SINGLE).reshape(
                -1, k
            )
            stems[start // step, site] = found.reference_stem
    owners, ranks, distances = await compute(
        len(patients), estimates.best, own, others, k, secrets.randbits(16)
    )

    def stem_of(patient: int, owner: int) -> tuple[str, int]:
        return (
            (stems[patient // step, sites[owner - 1]], patient % step * k) if owner else (stem, patient * k)
        )

    alike = similarity(index.tree, distances)
    return Found(
        await compute(
            len(patients), list_matches, request, sites, owners, ranks, alike, stem_of, estimated=False
        ),
        heard.less(missing),
        nobody_is_close(index.estimator, distances).tolist(),
    )


async def answer(question: Question) -> pb.Findings:
    request, query, index = question.request, question.query.exact, question.request.serving.index
    if request.study.privacy.search != "exact" or not isinstance(index, TreeIndex):
        raise RefusedError("The members have not agreed to exact searches.")
    dimensions = index.model.dimensions
    positions = unpack(SINGLE, query.positions, least=dimensions, most=limits.EXACT_PATIENTS * dimensions)
    if (
        len(positions) % dimensions
        or not (np.abs(positions) < 1e9).all()
        or not 1 <= query.k <= limits.MATCHES
    ):
        raise RefusedError("The query is outside the study's limits.")
    patients = len(positions) // dimensions
    question.check_quota(patients)
    rows, distances = await compute(patients, index.search.nearest, positions.reshape(patients, -1), query.k)
    request.check_current()
    whom = f" for each of {patients:,} patients" if patients > 1 else ""
    question.record(f"up to {query.k} similar records{whom}", patients, request.serving.ids_of(rows))
    return pb.Findings(reference_stem=question.stem, distances=pack(SINGLE, estimates.coarse(distances)))


def check_matches(found: pb.Findings, least: int, most: int) -> None:
    distances = unpack(SINGLE, found.distances, least=least, most=most)
    if not (distances >= 0).all() or not re.fullmatch(STEM, found.reference_stem):
        raise RefusedError("The findings are malformed.")
