"""The patients that a query is about: this site's own, or newcomers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError, StudyError
from kinhash_protocol.study import Column, Study
from platform_node.maths.cells import Arrays, Cells, Integers, SparseCells, cells_from_arrays, dense
from platform_node.records.values import column_position, parse_record
from platform_node.studies.serving import ServingBuild

Label = bool | int | float | str | None
Subject = str | dict[str, Any]  # an id of this site's, or a newcomer's values
_MOST_TYPED_CELLS = 100_000  # they are read one by one, while the node waits


@dataclass(frozen=True)
class Patients:
    """Their ids never leave the node."""

    cells: Cells
    rows: Integers  # among the site's records, or -1 for a newcomer

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Integers | slice) -> "Patients":
        return Patients(self.cells[chosen], self.rows[chosen])

    @classmethod
    def one(cls, serving: ServingBuild, subject: Subject) -> "Patients":
        if not isinstance(subject, str):
            return cls(parse_record(serving.shared.manifest.study, subject), np.array([-1]))
        rows = serving.rows_of([subject])
        return cls(serving.records.cells[rows], rows)

    @classmethod
    def many(cls, serving: ServingBuild, subjects: list[Subject]) -> "Patients":
        _check_count(len(subjects))
        if len(ids := [subject for subject in subjects if isinstance(subject, str)]) == len(subjects):
            rows = serving.rows_of(ids)
            return cls(serving.records.cells[rows], rows)
        if len(subjects) * len(serving.shared.features.columns) > _MOST_TYPED_CELLS:
            raise RefusedError(
                f"One list of newcomers may have {_MOST_TYPED_CELLS:,} cells. Send fewer at a time."
            )
        each = [cls.one(serving, subject) for subject in subjects]
        cells = np.concatenate([dense(patient.cells) for patient in each])
        sparse = serving.shared.manifest.study.items
        return cls(
            SparseCells.from_dense(cells) if sparse else cells, np.concatenate([one.rows for one in each])
        )

    @classmethod
    def read(cls, serving: ServingBuild, arrays: Arrays) -> "Patients":
        """Newcomers whose cells the caller has read, as `cells_to_arrays` gives them."""
        study = serving.shared.manifest.study
        try:
            cells = cells_from_arrays(arrays)
            sound = _are_cells_of(study, cells)
        except (KeyError, IndexError, TypeError, ValueError):
            sound = False
        if not sound:
            raise StudyError(f"These newcomers were not read with the columns of study {study.name}.")
        _check_count(len(cells))
        return cls(cells, np.full(len(cells), -1))


def check_matchable(serving: ServingBuild, patient: Patients) -> None:
    if not serving.shared.features.matchable(patient.cells)[0]:
        raise StudyError(
            "This record has no value in any column that the study matches on. "
            "Give at least one column whose weight is above 0."
        )


def column_positions(serving: ServingBuild, names: list[str]) -> list[int]:
    return list(dict.fromkeys(column_position(serving.shared.manifest.study, name) for name in names))


def label(column: Column, cell: float) -> Label:
    """What a cell stands for, or None for a gap."""
    return number(cell) if math.isnan(cell) or not column.choices else column.choices[int(cell)]


def number(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def values_of(serving: ServingBuild, patient: Patients, columns: Iterable[int]) -> dict[str, Label]:
    """One patient's values in these columns, as the study's labels or else the export's words."""
    cells, words = dense(patient.cells)[0], serving.records.verbatim.of_record(int(patient.rows[0]))
    names, kinds = list(serving.shared.manifest.study.variables), serving.shared.features.columns
    return {names[at]: words.get(at) or label(kinds[at], cells[at]) for at in columns}


def _check_count(patients: int) -> None:
    if patients > limits.PATIENTS:
        raise RefusedError(f"One call takes up to {limits.PATIENTS:,} patients.")


def _are_cells_of(study: Study, cells: Cells) -> bool:
    """The arithmetic trusts its cells: a wrong code reads as another level, and SciPy checks no index."""
    if isinstance(cells, SparseCells):
        starts, items, values = cells.starts, cells.items, cells.values
        laid_out = (
            bool(study.items)
            and cells.width == len(study.variables)
            and starts.dtype.kind == items.dtype.kind == "i"
            and starts.ndim == 1
            and starts[0] == 0
            and items.shape == values.shape == (starts[-1],)
            and (np.diff(starts) >= 0).all()
            and ((items >= 0) & (items < cells.width)).all()
            and not np.isnan(values).any()
        )
        table = values[:, None]
    else:
        laid_out = not study.items and cells.shape[1:] == (len(study.columns),)
        table = cells
    if not laid_out or table.dtype.kind != "f" or np.isinf(table).any():
        return False
    kinds = list(study.variables.values())[: table.shape[1]]  # all items are of one kind
    return all(
        (np.isin(own, np.arange(len(kind.choices))) | np.isnan(own)).all()
        for kind, own in zip(kinds, table.T, strict=True)
        if kind.choices
    )
