"""The calls that ask about patients."""

from dataclasses import dataclass

from kinhash_protocol.errors import StudyError
from kinhash_protocol.manifest import show_fingerprint
from kinhash_server.interface.actors import Actor, Role
from kinhash_server.interface.calls import call
from platform_node.maths.cells import Arrays
from platform_node.node import Node
from platform_node.queries.clusters import Clustered, cluster
from platform_node.queries.cohort import Cohort, cohort
from platform_node.queries.fill import Filled, fill, fill_by_draws
from platform_node.queries.patients import Patients, Subject
from platform_node.queries.predict import ManyPredictions, Predictions, predict, predict_many
from platform_node.queries.request import Request
from platform_node.queries.similar import ManySimilar, Similar, similar, similar_many


@dataclass(frozen=True)
class Newcomers:
    """Many newcomers' cells, read with the columns of the revision that has this fingerprint."""

    fingerprint: str
    arrays: Arrays


@dataclass
class QueryCalls:
    """Clinicians ask about one patient, and analysts about many, or whole tables."""

    node: Node

    @call(Role.CLINICIAN)
    async def similar(self, actor: Actor, study: str, subject: Subject, k: int | None = 10) -> Similar:
        """The k records, at any site, that are closest to one patient. With no k, the whole Sim set."""
        return await self.node.desk.run(
            study, actor.name, lambda request: similar(request, Patients.one(request.serving, subject), k)
        )

    @call(Role.ANALYST)
    async def similar_many(
        self, actor: Actor, study: str, subjects: list[Subject] | Newcomers, k: int | None = 10
    ) -> ManySimilar:
        """As `similar`, for each of many patients."""
        return await self.node.desk.run(
            study, actor.name, lambda request: similar_many(request, _many(request, subjects), k)
        )

    @call(Role.CLINICIAN)
    async def predict(
        self,
        actor: Actor,
        study: str,
        subject: Subject,
        columns: list[str] | None = None,
        method: str | None = None,
    ) -> Predictions:
        """Estimates for one patient's gaps, or for the named columns. `method` is model or neighbours."""
        return await self.node.desk.run(
            study,
            actor.name,
            lambda request: predict(request, Patients.one(request.serving, subject), columns, method),
        )

    @call(Role.ANALYST)
    async def predict_many(
        self,
        actor: Actor,
        study: str,
        subjects: list[Subject] | Newcomers,
        columns: list[str] | None = None,
        method: str | None = None,
    ) -> ManyPredictions:
        """As `predict`, for each of many patients."""
        return await self.node.desk.run(
            study,
            actor.name,
            lambda request: predict_many(request, _many(request, subjects), columns, method),
        )

    @call(Role.CLINICIAN)
    async def cohort(self, actor: Actor, study: str, subject: Subject) -> Cohort:
        """How many patients like this one each site has, what they are like, and what happened to them."""
        return await self.node.desk.run(
            study, actor.name, lambda request: cohort(request, Patients.one(request.serving, subject))
        )

    @call(Role.ANALYST)
    async def fill(
        self,
        actor: Actor,
        study: str,
        columns: list[str] | None = None,
        rounded: bool = True,
        outcomes: bool = False,
    ) -> Filled:
        """This site's table with best guesses in its gaps. Outcomes get them if named, or with `outcomes`."""
        return await self.node.desk.run(
            study,
            actor.name,
            lambda request: fill(request, columns, rounded=rounded, outcomes=outcomes),
            routed=False,
        )

    @call(Role.ANALYST)
    async def draw(
        self,
        actor: Actor,
        study: str,
        draws: int = 20,
        columns: list[str] | None = None,
        seed: int | None = None,
    ) -> Filled:
        """Multiple imputations of this site's table. The same seed gives the same draws."""
        return await self.node.desk.run(
            study, actor.name, lambda request: fill_by_draws(request, columns, draws, seed), routed=False
        )

    @call(Role.ANALYST)
    async def cluster(self, actor: Actor, study: str, k: int = 5, fit_by_k: bool = False) -> Clustered:
        """k clusters of the joint population, and this site's members of each."""
        paper = any(build.study.hashing.scheme == "paper" for build in self.node.studies.of(study)[:1])
        return await self.node.desk.run(
            study, actor.name, lambda request: cluster(request, k, fit_by_k=fit_by_k), routed=paper
        )


def _many(request: Request, subjects: list[Subject] | Newcomers) -> Patients:
    if not isinstance(subjects, Newcomers):
        return Patients.many(request.serving, subjects)
    if subjects.fingerprint != show_fingerprint(request.build.fingerprint):
        raise StudyError(
            f"Study {request.study.name} was amended while these newcomers were read. Ask again."
        )
    return Patients.read(request.serving, subjects.arrays)
