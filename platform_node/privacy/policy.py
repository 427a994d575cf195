"""The site's own floors, in `policy.toml` in its home. No study can weaken them."""

import math
import os
from pathlib import Path
from typing import Annotated

from pydantic import Field

from kinhash_protocol.errors import StudyError
from kinhash_protocol.settings import Settings
from kinhash_protocol.study import Name, Study


class Policy(Settings):
    max_epsilon: Annotated[float, Field(ge=0, strict=True)] | None = None
    max_total_epsilon: Annotated[float, Field(ge=0, strict=True)] | None = None
    min_group: Annotated[int, Field(ge=1, strict=True)] = 1
    max_queries_per_day: Annotated[int, Field(ge=0, strict=True)] | None = None
    allow_paper_scheme: Annotated[bool, Field(strict=True)] = True
    allow_exact_search: Annotated[bool, Field(strict=True)] = True
    min_candidates: Annotated[int, Field(ge=1, strict=True)] = 1
    shut_out: tuple[Name, ...] = ()  # members that this site neither answers nor sends a patient to

    def objections(self, study: Study, total_epsilon: float) -> list[str]:
        """Why this site may not start a build that would bring its total to `total_epsilon`."""
        found = self.objections_to_answering(study)
        for what, epsilon, most in (
            ("the study's epsilon is", study.epsilon, self.max_epsilon),
            ("this node's total epsilon would be", total_epsilon, self.max_total_epsilon),
        ):
            if most is not None and study.epsilon and epsilon > most + 1e-9:
                shown = "unlimited (no noise)" if math.isinf(epsilon) else f"{epsilon:.4g}"
                found.append(f"{what} {shown}, above the policy's {most:g}")
        return found

    def objections_to_answering(self, study: Study) -> list[str]:
        found = []
        if study.privacy.min_group < self.min_group:
            found.append(
                f"the study's min_group is {study.privacy.min_group}, below the policy's {self.min_group}"
            )
        if (
            study.hashing.scheme == "tuned"
            and study.privacy.search == "exact"
            and not self.allow_exact_search
        ):
            found.append("the policy does not allow exact search")
        return found + self.objections_to_asking(study)

    def objections_to_asking(self, study: Study) -> list[str]:
        """Why a query would say more about this site's own patient than the policy allows."""
        if study.hashing.scheme == "paper":
            return [] if self.allow_paper_scheme else ["the policy does not allow the paper scheme"]
        if (candidates := study.hashing.candidates) < self.min_candidates:
            return [f"the study's candidates is {candidates:,}, below the policy's {self.min_candidates:,}"]
        return []

    def shuts_out(self, site: str) -> bool:
        return site.lower() in map(str.lower, self.shut_out)

    def quota(self, study: Study) -> int:
        if self.max_queries_per_day is None:
            return study.privacy.queries_per_day
        return min(study.privacy.queries_per_day, self.max_queries_per_day)


class PolicyFile:
    """Read again whenever it changes. While it is broken, `current` raises, so nothing is allowed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._content, self._policy = b"", Policy()

    def current(self) -> Policy:
        try:
            content = self._path.read_bytes() if os.path.lexists(self._path) else b""
        except FileNotFoundError:  # such as on a share that is not mounted
            raise StudyError(f"{self._path} links to a file that is missing. Restore that file.") from None
        except OSError as error:
            raise StudyError(f"Cannot read {self._path}: {error.strerror}.") from None
        if content != self._content:
            self._policy, self._content = Policy.from_toml(content, str(self._path)), content
        return self._policy
