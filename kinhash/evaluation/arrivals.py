"""Newcomers: records that a round keeps out of its builds, and asks about before any outcome is known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kinhash.evaluation import hiding
from kinhash.evaluation.arms import Arm
from kinhash.evaluation.population import Population
from platform_node.maths.cells import Floats, Integers, dense


@dataclass(frozen=True)
class Arrivals:
    """One round's newcomers."""

    rows: Integers
    cells: Floats
    unknown: dict[int, NDArray[np.bool_]]  # for each target, the columns that are blank when it is predicted

    @classmethod
    def choose(
        cls, population: Population, targets: list[int], outcomes: list[int], blocks: Integers,
        share: float, seed: int, turn: int,
    ) -> "Arrivals":  # fmt: skip
        """There are none without a target, or a model of columns to predict it."""
        study = population.study
        if not targets or study.items or study.hashing.scheme == "paper":
            return cls(np.empty(0, np.intp), np.empty((0, 0)), {})
        cells = dense(population.cells)
        chosen = hiding.newcomers(cells.shape, share, seed, turn, blocks[(outcomes or targets)[0]])
        for span in population.spans.values():
            chosen[span] &= not chosen[span].all()
        unknown = {at: np.isin(blocks, blocks[[at, *outcomes]]) for at in targets}
        return cls(np.flatnonzero(chosen), cells[chosen], unknown)

    def risks(self, arm: Arm) -> pd.DataFrame:
        """A row for each newcomer's known target: its `column`, true `value` and predicted `risk`."""
        parts = []
        for column, unknown in self.unknown.items():
            shown = self.cells.copy()
            shown[:, unknown] = np.nan
            askable = arm.population.layout.applicable(shown)[:, column] & ~np.isnan(shown).all(axis=1)
            known = askable & ~np.isnan(values := self.cells[:, column])
            risks = arm.risks(self.rows[known], shown[known], column)
            # Silence is scored as even odds, so that it cannot win.
            found = {"column": column, "value": values[known], "risk": np.nan_to_num(risks, nan=0.5)}
            parts.append(pd.DataFrame(found))
        return pd.concat(parts)
