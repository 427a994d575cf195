"""A site's records as they are searched: hashed, with their frozen group means and their ids in order."""

from dataclasses import dataclass

import numpy as np

from kinhash_protocol.errors import NotFoundError, RefusedError
from kinhash_protocol.study import Study
from platform_node.maths import frozen_groups, regrouping
from platform_node.maths.cells import (
    Arrays,
    Cells,
    Integers,
    Records,
    SparseCells,
    cells_from_arrays,
    cells_to_arrays,
)
from platform_node.maths.features import Features
from platform_node.maths.hashing.index import Hashed
from platform_node.maths.hashing.scheme import Scheme, scheme_for
from platform_node.maths.model import Model

_SHORTEST_REFRESH = 0.75  # an export that has lost more than a quarter was probably cut short


@dataclass(frozen=True)
class Shared:
    """What a build gives every member alike."""

    features: Features
    scheme: Scheme
    model: Model | None  # the paper scheme has none

    @classmethod
    def of(cls, study: Study, hashing_key: bytes, model: Model | None) -> "Shared":
        return cls(Features(study), scheme_for(study, hashing_key, model), model)


@dataclass(frozen=True)
class Index:
    name: str  # on the shelf, and as an upload
    records: Records
    id_order: Integers
    hashed: Hashed
    frozen: Cells  # a row of group means for each record
    calibration: Arrays

    @classmethod
    def from_arrays(cls, name: str, records: Records, arrays: Arrays) -> "Index":
        def part(prefix: str) -> Arrays:
            return {
                key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)
            }

        hashed, frozen = Hashed.from_arrays(part("hashed.")), cells_from_arrays(part("frozen."))
        return cls(name, records, arrays["id_order"], hashed, frozen, part("calibration."))

    def rows_of(self, ids: np.ndarray) -> Integers:
        """Each id's row, or -1."""
        own = self.records.ids
        if not len(own):
            return np.full(len(ids), -1)
        # Without the cast, NumPy would copy all our ids to the other width.
        places = np.searchsorted(own, ids.astype(own.dtype), sorter=self.id_order)
        rows = self.id_order[places.clip(max=len(own) - 1)]
        return np.where(own[rows] == ids, rows, -1)

    def row_of(self, patient: str) -> int:
        row = int(self.rows_of(np.array([patient.strip().encode(errors="replace")]))[0])
        if row < 0:
            raise NotFoundError(
                f"This site has no record {patient[:200]!r}. Ids are text, so leading zeros count. "
                "If the record is new, run `kinhash node refresh`."
            )
        return row


def index_arrays(shared: Shared, records: Records, before: tuple[Shared, Index] | None) -> Arrays:
    """`before` is what the site has answered from so far: this build at a refresh, or the one it amends."""
    features, cells = shared.features, records.cells
    if before:
        then, old = before
        earlier = regrouping.Earlier(then.features, old.records.cells, old.frozen, old.rows_of(records.ids))
        frozen = regrouping.carried_over(earlier, features, cells)
        if then is not shared:  # only a steward's approval makes new groups
            frozen = regrouping.completed(frozen, features, cells, shared.scheme.order(cells))
    else:
        frozen = frozen_groups.freeze(
            features, cells, shared.scheme.order(cells), features.study.privacy.min_group
        )
    parts = {
        "hashed": shared.scheme.hash(records.cells).arrays(),
        "frozen": cells_to_arrays(frozen),
        "calibration": shared.model.calibrate(records.cells) if shared.model else {},
    }
    arrays = {f"{prefix}.{key}": array for prefix, part in parts.items() for key, array in part.items()}
    return arrays | {"id_order": np.argsort(records.ids, kind="stable")}


def check_not_much_shorter(study: Study, old: Records, new: Records) -> None:
    counts = {"records": (len(old), len(new))}
    if isinstance(old.cells, SparseCells) and isinstance(new.cells, SparseCells):
        counts["values"] = (len(old.cells.values), len(new.cells.values))
    elif not isinstance(old.cells, SparseCells) and not isinstance(new.cells, SparseCells):
        had, has = (np.count_nonzero(cells == cells, axis=0).tolist() for cells in (old.cells, new.cells))
        counts |= {f"values of {name}": pair for name, *pair in zip(study.columns, had, has, strict=True)}  # type: ignore[misc]
    for what, (before, now) in counts.items():
        if now < _SHORTEST_REFRESH * before and (before - now > 3 or (what == "records" and not now)):
            raise RefusedError(
                f"The new data has {now:,} {what}, down from {before:,}, so the old index keeps serving. "
                "If the export is whole, refresh with --allow-shorter."
            )
