"""One person's question to one build, and what goes with every result."""

import asyncio
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar

from kinhash_protocol.errors import StudyError, UnavailableError
from kinhash_protocol.study import Study
from platform_node.queries.kept import KeptRegions
from platform_node.studies import status
from platform_node.studies.build import Build
from platform_node.studies.context import Context
from platform_node.studies.serving import ServingBuild

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_INLINE_PATIENTS = 4  # a thread would cost more than their arithmetic


class OvertakenError(UnavailableError):
    """An amendment or a refresh replaced the build while a query was under way. It is asked anew."""


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What comes with every result. The first `cautions` notes weaken the result itself."""

    study: str
    missing_sites: list[str]
    notes: list[str]
    cautions: int
    built_at: str
    data_as_of: str
    site_data_as_of: dict[str, str]


@dataclass(frozen=True)
class Heard:
    """Which other sites a result speaks for, and why not for the rest."""

    sites: list[str] = field(default_factory=list)
    missing: Mapping[str, str] = field(default_factory=dict)

    def less(self, missing: Mapping[str, str]) -> "Heard":
        return Heard([site for site in self.sites if site not in missing], {**self.missing, **missing})


@dataclass(frozen=True)
class Request:
    """`by` is the person who asks, or the site that does. `room` limits the node's queries in flight."""

    node: Context
    build: Build
    serving: ServingBuild
    by: str
    kept: KeptRegions
    room: asyncio.Semaphore

    @property
    def study(self) -> Study:
        return self.build.study

    def check_routable(self) -> None:
        if problem := status.routing_problem(self.build):
            raise UnavailableError(f"In study {self.study.name}, {problem}.")

    def others(self) -> Heard:
        """The other members that may be asked. The coordinator's word is not enough for who has left."""
        self.check_routable()
        build, declining = self.build, self.build.state.declining if self.build.state else ()
        others = [site for site in build.manifest.members if site != self.node.site]
        missing = {site: "it declines routed queries" for site in others if site in declining}
        return Heard(others).less(missing | dict.fromkeys(sorted(build.left), "it has left the study"))

    def recipients(self) -> Heard:
        """The other members that may be sent a patient."""
        others, policy = self.others(), self.node.policy.current()
        shut = {site: "this site's policy shuts it out" for site in others.sites if policy.shuts_out(site)}
        return others.less(shut)

    def log(self, action: str, detail: str, pinning: Sequence[str | None] = ()) -> str:
        """Write the audit entry, before anything leaves. Returns the stem of references to `pinning`."""
        node, stem = self.node, ""
        with node.store.change(durable=False) as change:
            if pinning:
                self.check_current()
                stem = node.answers.stem(self.build.fingerprint, node.site, secrets.token_bytes(16))
                node.answers.add(change, stem, self.build.manifest, node.site, pinning)
            change.log(self.by, action, self.study.name, detail)
        return stem

    def check_current(self) -> None:
        """Before ids are stored, since a refresh or the build's end may just have removed those patients."""
        if self.build.ended:
            raise OvertakenError(f"The build of study {self.study.name} has ended.")
        if self.build.serving is not self.serving:
            raise OvertakenError(f"The records of study {self.study.name} were refreshed meanwhile.")

    def facts(
        self, notes: Sequence[str] = (), heard: Heard | None = None, cautions: Sequence[str] = ()
    ) -> dict[str, Any]:
        """The fields of `Facts`."""
        row, model, heard = self.build.row, self.serving.shared.model, heard or Heard()
        first = [f"No answer from {site}: {why}." for site, why in heard.missing.items()]
        first += [*(model.notes if model else ()), *cautions]
        if outgrown := status.outgrown(self.build):
            first.append(f"{outgrown[0].upper()}{outgrown[1:]}.")
        built_at, data_at = row.built_at or "", row.data_at or ""
        # When another site last refreshed is its own affair, so its data is dated by the build.
        days = dict.fromkeys(heard.sites, built_at[:10])
        return {
            "study": self.study.name,
            "missing_sites": list(heard.missing),
            "notes": [*first, *notes],
            "cautions": len(first),
            "built_at": built_at,
            "data_as_of": data_at,
            "site_data_as_of": days | {self.node.site: data_at[:10]} if days else {},
        }


async def compute(
    patients: int,
    work: Callable[_Arguments, _Result],
    *arguments: _Arguments.args,
    **options: _Arguments.kwargs,
) -> _Result:
    """Arithmetic for many patients runs in a thread, so that the node keeps answering."""
    if patients <= _INLINE_PATIENTS:
        return work(*arguments, **options)
    return await asyncio.to_thread(work, *arguments, **options)


def check_k(k: object, most: int) -> None:
    if type(k) is not int or not 1 <= k <= most:
        raise StudyError(f"k must be a whole number from 1 to {most}, not {k!r}.")


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10:,} more" if len(names) > 10 else "")
