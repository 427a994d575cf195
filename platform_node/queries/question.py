"""Another site's query, as a kind's `answer` gets it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from kinhash_protocol.errors import RefusedError
from kinhash_protocol.v1 import query_pb2 as pb
from platform_node.queries.request import Request
from platform_node.storage.store import Change


class NoAnswerError(RefusedError):
    """The asker is told only the `absence`, which never depends on this site's records."""

    def __init__(self, absence: pb.Absence.ValueType) -> None:
        super().__init__(pb.Absence.Name(absence).removeprefix("ABSENCE_").lower().replace("_", " "))
        self.absence = absence


@dataclass(frozen=True)
class Question:
    """`request.by` is the member that sealed the query."""

    request: Request
    query_id: bytes
    candidates: bytes
    query: pb.Query

    @cached_property
    def stem(self) -> str:
        """What this answer's references start with."""
        return self.request.node.answers.stem(self.request.build.fingerprint, self.request.by, self.query_id)

    def check_quota(self, patients: int) -> None:
        node, study = self.request.node, self.request.study
        if node.answers.used(study.name, self.request.by) + patients > node.policy.current().quota(study):
            raise NoAnswerError(pb.ABSENCE_OVER_QUOTA)

    @contextmanager
    def recording(
        self, patients: int, ids: Sequence[str | None] = (), *, durable: bool = False
    ) -> Iterator[Change]:
        """Count the answer towards the quota, pin its references, and refuse a replay, before it leaves."""
        request = self.request
        self.check_quota(patients)
        with request.node.store.change(durable=durable) as change:
            request.node.answers.add(
                change, self.stem, request.build.manifest, request.by, ids, patients=patients
            )
            yield change

    def record(self, detail: str, patients: int, ids: Sequence[str | None] = ()) -> None:
        with self.recording(patients, ids) as change:
            change.log(self.request.by, "answer", self.request.study.name, f"{detail}, as {self.stem}")
