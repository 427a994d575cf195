"""The calls with which a clinician chooses a study and a patient."""

from dataclasses import dataclass

import numpy as np

from kinhash_protocol import limits
from kinhash_protocol.errors import DataError
from kinhash_protocol.manifest import show_fingerprint
from kinhash_server.interface.actors import Actor, Role
from kinhash_server.interface.calls import call
from platform_node.maths.cells import Integers, dense
from platform_node.node import Node
from platform_node.queries.patients import Label, Patients, Subject, values_of
from platform_node.queries.request import Request
from platform_node.studies.serving import ServingBuild
from platform_node.studies.status import describe


@dataclass(frozen=True)
class OpenStudy:
    """A study that this site has approved, in the revision that serves or else in the newest."""

    name: str
    purpose: str
    fingerprint: str
    ready: bool
    state: str
    sites: list[str]
    records: int | None
    data_as_of: str | None


@dataclass(frozen=True)
class Patient:
    """One patient's values, without the gaps. A newcomer has no `id`."""

    id: str | None
    values: dict[str, Label]


@dataclass(frozen=True)
class FoundPatients:
    """The first few of this site's patients whose id starts with some text, and how many there are."""

    patients: list[Patient]
    count: int


@dataclass
class FindingCalls:
    """These look only at this site's own records."""

    node: Node

    @call(Role.CLINICIAN)
    async def catalogue(self, actor: Actor) -> list[OpenStudy]:
        """The studies that can be asked, or soon can."""
        studies, found = self.node.studies, []
        for name in sorted({build.study.name for build in studies.builds.values()}):
            build = (serving := studies.serving(name)) or studies.of(name)[-1]
            found.append(
                OpenStudy(
                    name,
                    build.study.purpose,
                    show_fingerprint(build.fingerprint),
                    bool(serving),
                    describe(build),
                    list(build.manifest.members),
                    len(build.serving.records) if build.serving else None,
                    build.row.data_at,
                )
            )
        return found

    @call(Role.CLINICIAN)
    async def find_patients(self, actor: Actor, study: str, start: str) -> FoundPatients:
        """This site's patients whose id starts with `start`. The audit log counts them, and has no id."""

        async def look(request: Request) -> FoundPatients:
            serving, text = request.serving, start.strip()
            spellings = (_starting_with(serving, each) for each in (text, text.upper(), text.lower()))
            rows = max(spellings, key=lambda found: bool(len(found)))
            shown = rows[: limits.PATIENTS_FOUND]
            patients = Patients(serving.records.cells[shown], shown)
            request.log("look up", f"{len(shown)} of this site's records")
            return FoundPatients(
                [_patient(serving, patients[at : at + 1]) for at in range(len(shown))], len(rows)
            )

        return await self.node.desk.run(study, actor.name, look, routed=False)

    @call(Role.CLINICIAN)
    async def patient(self, actor: Actor, study: str, subject: Subject) -> Patient:
        """One of this site's patients, or a newcomer's values as the study reads them."""

        async def look(request: Request) -> Patient:
            patient = _patient(request.serving, Patients.one(request.serving, subject))
            if patient.id is not None:
                request.log("look up", "1 of this site's records")
            elif not patient.values:
                raise DataError("This patient has no values. Give at least one.")
            return patient

        return await self.node.desk.run(study, actor.name, look, routed=False)


def _starting_with(serving: ServingBuild, text: str) -> Integers:
    ids, start = serving.records.ids, text.encode(errors="replace")
    if len(start) > ids.itemsize or b"\0" in start:
        return serving.id_order[:0]
    # The bounds have the ids' own width, or NumPy would copy every id.
    first = ids.searchsorted(np.array(start, ids.dtype), "left", serving.id_order)
    last = ids.searchsorted(
        np.array(start.ljust(ids.itemsize, b"\xff"), ids.dtype), "right", serving.id_order
    )
    return serving.id_order[first:last]


def _patient(serving: ServingBuild, patient: Patients) -> Patient:
    known = {*np.flatnonzero(~np.isnan(dense(patient.cells)[0])).tolist()}
    known |= serving.records.verbatim.of_record(int(patient.rows[0])).keys()
    values = values_of(serving, patient, sorted(known))
    return Patient(serving.ids_of(patient.rows)[0], {k: v for k, v in values.items() if v is not None})
