"""Gathers all that the answer page says about one patient."""

import time
from collections import Counter
from dataclasses import dataclass, field

from kinhash_protocol import limits
from kinhash_protocol.audit_chain import timestamp
from kinhash_protocol.errors import StudyError, UnavailableError
from kinhash_protocol.study import Study
from kinhash_server import charts
from kinhash_server.interface.actors import Actor
from platform_node.pages.backend import Backend
from platform_node.queries.patients import Subject
from platform_node.queries.request import Facts
from platform_node.service.finding import Patient
from platform_node.wording.cohort import Portrait, portray
from platform_node.wording.estimates import Guess, guesses


@dataclass
class Answer:
    """The tuned scheme gives a `portrait`, and the paper scheme a `sim_set`. Either can be out of reach."""

    study: Study
    patient: Patient
    asked_at: str = field(default_factory=lambda: timestamp(time.time()))
    portrait: Portrait | None = None
    sim_set: Counter[str] | None = None
    guesses: list[Guess] = field(default_factory=list)
    gaps: int = 0
    estimated: bool = False
    cautions: dict[str, None] = field(default_factory=dict)  # in order, and each once
    facts: Facts | None = None

    @property
    def sim_set_chart(self) -> charts.Chart:
        rows = [
            charts.Row(site, count, f"{count:,}") for site, count in (self.sim_set or Counter()).most_common()
        ]
        return charts.bars("The closest matches, by hospital", rows)

    def heed(self, facts: Facts) -> None:
        self.facts = self.facts or facts
        self.cautions |= dict.fromkeys(facts.notes[: facts.cautions])


async def answer_about(backend: Backend, who: Actor, name: str, subject: Subject) -> Answer:
    """It makes no tuned search, since an exact one would show the patient to every site."""
    service = backend.service
    patient = await service.patient(who, name, subject)
    answer = Answer(study := await backend.study(who, name), patient)
    paper, reached = study.hashing.scheme == "paper", False
    try:
        if paper:
            answer.heed(similar := await service.similar(who, name, subject, limits.MATCHES))
            answer.sim_set = Counter(match.site for match in similar.matches)
        else:
            answer.heed(cohort := await service.cohort(who, name, subject))
            answer.portrait = portray(study, cohort)
        reached = True
    except (StudyError, UnavailableError) as error:
        answer.cautions[f"Patients like this one cannot be shown. {error}"] = None
    if patient.values and (reached or not paper):
        answer.heed(found := await service.predict(who, name, subject, None, None if reached else "model"))
        # Nobody wants a guess at the treatment, and a cohort says more of an outcome than one guess can.
        roles = ("baseline", "outcome") if paper else ("baseline",)
        wanted = [each for each in found.predictions if study.variables[each.column].role in roles]
        answer.guesses, answer.gaps, answer.estimated = guesses(study, wanted), len(wanted), True
    return answer
