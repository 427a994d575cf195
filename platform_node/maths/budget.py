"""How one build's privacy budget is divided among all that a site releases."""

from dataclasses import dataclass

from kinhash_protocol.study import Study


@dataclass(frozen=True)
class Shares:
    """Shares of the squared Gaussian parameter, which add up to 1."""

    index: float
    groups: float
    outcomes: float

    @property
    def model(self) -> float:
        return 1 - self.index - self.groups - self.outcomes


def shares_of(study: Study) -> Shares:
    has_outcomes = any(column.role == "outcome" for column in study.columns.values())
    return Shares(index=0.10, groups=0.07, outcomes=0.15 if has_outcomes else 0.0)
