"""A federation on half of a public table. The other half is the public sample that every party may use."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd

import kinhash
from benchmarks import datasets
from kinhash_protocol.study import Study
from platform_node.studies.build import Ready

UNLIMITED = {"queries_per_day": 10**6}  # the attempts count their own queries


@dataclass(frozen=True)
class Stage:
    study: Study
    federation: kinhash.Federation
    public: np.ndarray  # cells

    def ready(self, site: str) -> Ready:
        """All that one site's node holds."""
        return self.federation.parties[site].studies.of(self.study.name)[-1].ready

    def cells(self, site: str) -> np.ndarray:
        return self.ready(site).index.records.cells

    def standard(self, cells: np.ndarray) -> np.ndarray:
        return (cells - np.nanmean(self.public, axis=0)) / np.nanstd(self.public, axis=0)

    def plain(self, standard: np.ndarray) -> np.ndarray:
        """The nearest valid cells."""
        cells = standard * np.nanstd(self.public, axis=0) + np.nanmean(self.public, axis=0)
        for at, column in enumerate(self.study.columns.values()):
            whole = np.rint(cells[..., at]).clip(0, len(column.choices) - 1)
            cells[..., at] = cells[..., at].clip(*column.range) if column.range else whole
        return cells

    def newcomer(self, cells: np.ndarray) -> dict[str, object]:
        return {
            name: column.choices[int(cell)] if column.choices else cell
            for (name, column), cell in zip(self.study.columns.items(), cells, strict=True)
            if not np.isnan(cell)
        }


def halves(table: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    shuffled = table.sample(frac=1, random_state=seed)
    return shuffled.iloc[::2], shuffled.iloc[1::2]


@contextmanager
def staged(study: Study, private: pd.DataFrame, public: pd.DataFrame) -> Iterator[Stage]:
    with kinhash.simulate(study, datasets.split(study, private)) as federation:
        yield Stage(study, federation, datasets.cells_of(study, public))


def r_squared(truth: np.ndarray, guess: np.ndarray) -> float:
    """Averaged over columns. 0 is no better than the population's mean, and 1 is exact."""
    return float(np.mean(1 - np.mean((truth - guess) ** 2, axis=0) / truth.var(axis=0)))
