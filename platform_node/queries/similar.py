"""`similar`: the closest records at any site, by the kind of search that the study has."""

from dataclasses import dataclass

import numpy as np

from kinhash_protocol import limits
from kinhash_protocol.errors import StudyError
from platform_node.maths.hashing.similarity import known_share
from platform_node.queries import exact_search, private_search, sim_sets
from platform_node.queries.matches import Found, Match
from platform_node.queries.patients import Patients, check_matchable
from platform_node.queries.request import Facts, Request, check_k
from platform_node.studies.serving import PaperIndex, TreeIndex


@dataclass(frozen=True)
class Similar(Facts):
    """One patient's matches, best first. Unless the search was `exact`, other sites' are estimates."""

    matches: list[Match]
    exact: bool
    known_share: float  # of the matched columns, by weight, that the patient has a value in
    nobody_close: bool


@dataclass(frozen=True)
class ManySimilar(Facts):
    """As `Similar`, with an entry in each list for each patient."""

    matches: list[list[Match]]
    exact: bool
    known_share: list[float]
    nobody_close: list[bool]


async def similar(request: Request, patient: Patients, k: int | None) -> Similar:
    """With no k, the whole Sim set."""
    if not request.serving.shared.paper:
        check_matchable(request.serving, patient)
    found, exact, notes = await _search(request, patient, k, batch=False)
    (matches,), (alone,) = found.matches, found.nobody_close
    known = round(float(known_share(request.study, patient.cells)[0]), 2)
    if known < 1 and request.study.columns:
        notes.append(
            f"This patient has {known:.0%} of the matched columns. The search took the rest as typical for "
            "them."
        )
    if len(matches) >= limits.SIM_SET:
        notes.append(f"A site returns at most {limits.SIM_SET:,} matches, so the Sim set may be larger.")
    cautions = (
        ["Nobody is close to this patient: these are only the least unlike."] if alone and matches else []
    )
    return Similar(matches, exact, known, alone, **request.facts(notes, found.heard, cautions))


async def similar_many(request: Request, patients: Patients, k: int | None) -> ManySimilar:
    matchable = np.flatnonzero(request.serving.shared.features.matchable(patients.cells))
    found, exact, notes = await _search(request, patients[matchable], k, batch=True)
    matches: list[list[Match]] = [[] for _ in range(len(patients))]
    alone = [True] * len(patients)
    for patient, own, is_alone in zip(matchable.tolist(), found.matches, found.nobody_close, strict=True):
        matches[patient], alone[patient] = own, is_alone
    cautions = []
    if empty := len(patients) - len(matchable):
        cautions.append(f"{empty:,} of the patients have no value in a matched column, and so no matches.")
    if far := sum(found.nobody_close):
        notes.append(f"Nobody is close to {far:,} of the patients: their matches are only the least unlike.")
    known = known_share(request.study, patients.cells).round(2).tolist()
    return ManySimilar(matches, exact, known, alone, **request.facts(notes, found.heard, cautions))


async def _search(
    request: Request, patients: Patients, k: int | None, *, batch: bool
) -> tuple[Found, bool, list[str]]:
    """What was found, whether that is exact, and the notes that say how to read it."""
    index = request.serving.index
    if k is not None:
        check_k(k, limits.MATCHES)
    elif not isinstance(index, PaperIndex):
        raise StudyError(
            f'Only a study with scheme = "paper" has Sim sets. Ask for up to {limits.MATCHES} with k.'
        )
    request.check_routable()
    if isinstance(index, PaperIndex):
        return await sim_sets.search(request, index, patients, k), True, []
    assert isinstance(index, TreeIndex) and k
    # A policy that forbids exact search keeps this site's own patients at home too.
    exact = request.study.privacy.search == "exact" and request.node.policy.current().allow_exact_search
    if not len(patients):
        return Found([], request.others(), []), exact, []
    if exact:
        found = await exact_search.search(request, index, patients, k, batch=batch)
        return (
            found,
            True,
            ["This study has exact search, so each site that was asked saw the matched columns."],
        )
    found = await private_search.search(request, index, patients, k, batch=batch)
    notes = [
        "Similarities at other sites are estimates, from their noisy index of "
        f"{(request.build.row.built_at or '')[:10]}. "
        "No other site was asked, and none has seen a patient.",
        "A reference to another site means its closest patient, its second closest, and so on. Handing "
        "one over, "
        "or sending a referral, shows that site the patient's matched columns.",
    ]
    return found, False, notes if found.heard.sites else []
