"""The calls that ask about patients."""

from dataclasses import dataclass
from typing import Any

from kinhash_server.interface.actors import Actor, Role
from kinhash_server.interface.calls import call
from platform_node.maths.cells import Arrays
from platform_node.node import Node

Subject = str | dict[str, Any]  # an id of this site's, or a newcomer's values


@dataclass(frozen=True)
class Result:
    """What comes with every answer. `cautions` is how many of the first notes weaken the answer itself."""

    study: str
    missing_sites: list[str]
    notes: list[str]
    cautions: int
    built_at: str
    data_as_of: str
    site_data_as_of: dict[str, str]


@dataclass(frozen=True)
class Matches(Result):
    """The closest records, best first."""

    matches: list[dict[str, Any]]


@dataclass(frozen=True)
class Predictions(Result):
    """An estimate for each column."""

    predictions: list[dict[str, Any]]


@dataclass(frozen=True)
class FilledTable(Result):
    """The site's `ids`, `values` and `filled` flags, for the study's columns at these positions."""

    arrays: Arrays
    columns: list[int]
    definition: dict[str, Any]


@dataclass(frozen=True)
class Clustering(Result):
    """The clusters' `sizes` and `profiles`, and the site's `ids` and `members`."""

    arrays: Arrays
    definition: dict[str, Any]


@dataclass
class QueryCalls:
    """Clinicians ask about one patient, and analysts about whole tables."""

    node: Node

    @call(Role.CLINICIAN)
    async def similar(self, actor: Actor, study: str, subject: Subject, k: int | None = 10) -> Matches:
        """The k records, at any site, that are closest to one patient. With no k, the whole Sim set."""
        return Matches(**await self.node.queries.similar(study, subject=subject, k=k, by=actor.name))

    @call(Role.CLINICIAN)
    async def predict(
        self,
        actor: Actor,
        study: str,
        subject: Subject,
        columns: list[str] | None = None,
        method: str | None = None,
    ) -> Predictions:
        """Estimates for one patient's gaps, or for the named columns."""
        asked = {"subject": subject, "columns": columns, "method": method}
        return Predictions(**await self.node.queries.predict(study, **asked, by=actor.name))

    @call(Role.ANALYST)
    async def fill(
        self, actor: Actor, study: str, columns: list[str] | None = None, rounded: bool = True
    ) -> FilledTable:
        """This site's table with its gaps filled."""
        return FilledTable(**await self.node.queries.fill(study, columns, rounded, actor.name))

    @call(Role.ANALYST)
    async def cluster(self, actor: Actor, study: str, k: int = 5, fit_by_k: bool = False) -> Clustering:
        """k clusters of the joint population, and this site's members of each."""
        return Clustering(**await self.node.queries.cluster(study, k=k, fit_by_k=fit_by_k, by=actor.name))
