"""`predict`: the model's estimate of a patient's gaps, with the neighbours' evidence beside it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol import limits
from kinhash_protocol.errors import DataError, RefusedError, StudyError, UnavailableError
from kinhash_protocol.study import Column
from platform_node.maths.cells import Arrays, Cells, Floats, Integers, SparseCells, dense
from platform_node.maths.features import Features
from platform_node.queries import groups, sim_sets
from platform_node.queries.patients import Label, Patients, check_matchable, column_positions, label, number
from platform_node.queries.request import Facts, Heard, OvertakenError, Request, compute, listed
from platform_node.studies.serving import PaperIndex, TreeIndex

_BLOCK_CELLS = 1_000_000


@dataclass(frozen=True)
class Estimate:
    """One column of one patient, in the study's units and labels. `low` and `high` bound a 90% interval.

    For a boolean or a category, they and `federation` and `neighbour_mean` speak of `probability`.
    """

    column: str
    value: Label
    low: Label
    high: Label
    probability: float | None
    neighbour_mean: float | None
    neighbours: int
    federation: float | None  # the shared model's estimate, before this site's adjustment


@dataclass(frozen=True)
class Predictions(Facts):
    """One patient's estimates."""

    predictions: list[Estimate]


@dataclass(frozen=True)
class ManyPredictions(Facts):
    """An array for each field of `Estimate`, and `patient`. Columns are places, and labels are codes."""

    arrays: Arrays
    definition: dict[str, Any]


async def predict(
    request: Request, patient: Patients, columns: list[str] | None, method: str | None
) -> Predictions:
    if np.isnan(dense(patient.cells)).all():
        raise DataError("This record has no values, so there is nothing to predict from.")
    table, heard, notes = await _estimates(request, patient, columns, method, batch=False)
    names, kinds = list(request.study.variables), request.serving.shared.features.columns
    rows = [
        dict(zip(table, row, strict=True))
        for row in zip(*(array.tolist() for array in table.values()), strict=True)
    ]
    if skipped := sorted(
        set(column_positions(request.serving, columns or [])) - {row["column"] for row in rows}
    ):
        notes += [f"{names[at]} is not known to apply to this record." for at in skipped]
    elif not rows:
        notes.append("This record has no gaps. Name a column to predict it anyway.")
    estimates = [_estimate(names[row["column"]], kinds[row["column"]], row) for row in rows]
    return Predictions(estimates, **request.facts(notes, heard))


async def predict_many(
    request: Request, patients: Patients, columns: list[str] | None, method: str | None
) -> ManyPredictions:
    table, heard, notes = await _estimates(request, patients, columns, method, batch=True)
    if left_out := len(patients) - np.count_nonzero(np.bincount(table["patient"])):
        notes.append(f"{left_out:,} of the patients have no row: they have no values, or nothing to predict.")
    return ManyPredictions(table, request.study.as_mapping(), **request.facts(notes, heard))


async def _estimates(
    request: Request, patients: Patients, names: list[str] | None, method: str | None, *, batch: bool
) -> tuple[Arrays, Heard, list[str]]:
    serving, model = request.serving, request.serving.shared.model
    features = serving.shared.features
    if method not in (None, "model", "neighbours"):
        raise StudyError(f'The method must be "model" or "neighbours", not {method!r}.')
    if method == "model" and not model:
        raise StudyError('A study with scheme = "paper" has no model. Use the method "neighbours".')
    columns = np.array(column_positions(serving, names) if names else range(len(features.columns)))
    spans = (
        np.concatenate([np.r_[features.span(at)] for at in columns]) if names else np.arange(features.width)
    )
    if len(patients) * len(spans) > limits.FILL_CELLS // 10:
        raise RefusedError("That is too many estimates for one call. Name fewer patients or columns.")
    wanted = await compute(len(patients), _wanted, request, patients, columns, named=bool(names))

    neighbours, heard, notes = None, Heard(), []
    if wanted.any() and method != "model":
        rest = Patients(_without(patients.cells, columns), patients.rows) if names else patients
        try:
            *neighbours, heard = await _neighbours(request, rest, spans, batch=batch)
        except (UnavailableError, StudyError) as error:
            if method or not model or isinstance(error, OvertakenError):
                raise
            notes.append(f"No neighbours were asked, so this is the model's estimate alone. {error}")
            if isinstance(error, UnavailableError):
                others = [site for site in request.build.manifest.members if site != request.node.site]
                heard = Heard(missing=dict.fromkeys(others, "it could not be asked"))
    if wanted.any() and not neighbours:
        request.log("predict", f"for {len(patients):,} patients, at this site" if batch else "at this site")
    table = await compute(
        len(patients),
        _table,
        request,
        patients,
        columns,
        spans,
        wanted,
        neighbours,
        by_model=method != "neighbours",
    )
    return table, heard, notes + _notes(request, table, asked=bool(neighbours))


def _wanted(request: Request, patients: Patients, columns: Integers, *, named: bool) -> NDArray[np.bool_]:
    """Patients by `columns`: what to estimate."""
    features, verbatim = request.serving.shared.features, request.serving.records.verbatim
    wanted = np.empty((len(patients), len(columns)), bool)
    for block in _blocks(len(patients), features):
        cells = dense(patients.cells[block])
        gaps = np.isnan(cells)
        wanted[block] = (features.applicable(cells) & ~gaps.all(axis=1, keepdims=True) & (gaps | named))[
            :, columns
        ]
    if len(verbatim) and not named:  # what the export says in words is no gap
        for patient, row in enumerate(patients.rows.tolist()):
            wanted[patient, list(verbatim.of_record(row))] = False
    return wanted


async def _neighbours(
    request: Request, patients: Patients, spans: Integers, *, batch: bool
) -> tuple[Floats, Floats, Heard]:
    index, features = request.serving.index, request.serving.shared.features
    request.check_routable()
    if isinstance(index, PaperIndex):
        return await sim_sets.neighbour_means(request, index, patients, spans)
    assert isinstance(index, TreeIndex)
    if not batch:
        check_matchable(request.serving, patients)
    means, people, heard = await groups.neighbour_means(request, index, patients, spans, batch=batch)
    unplaced = ~features.matchable(patients.cells)
    means[unplaced], people[unplaced] = np.nan, 0
    return means, people, heard


def _table(
    request: Request,
    patients: Patients,
    columns: Integers,
    spans: Integers,
    wanted: NDArray[np.bool_],
    neighbours: list[Floats] | None,
    *,
    by_model: bool,
) -> Arrays:
    """A row for each wanted cell. The value is the model's if there is one, and else the neighbours' mean."""
    features, model = request.serving.shared.features, request.serving.shared.model
    is_category = np.array([features.columns[at].type == "category" for at in columns])
    is_ordered = np.array([features.columns[at].type in ("number", "ordinal") for at in columns])
    parts = []
    for block in _blocks(len(patients), features):
        shape = (len(wanted[block]), features.width)
        means, people = np.full(shape, np.nan), np.zeros(shape)
        if neighbours:
            means[:, spans], people[:, spans] = neighbours[0][block], neighbours[1][block]
        expected = means
        low = high = federation = np.full(shape, np.nan)
        if model and by_model and wanted[block].any():
            mask = np.zeros((shape[0], len(features.columns)), bool)
            mask[:, columns] = wanted[block]
            found = model.predict(patients.cells[block], mask, request.serving.calibration)
            expected, low, high, federation = found.expected, found.low, found.high, found.federation
        rows, places = np.nonzero(wanted[block])
        decoded = features.decode(np.concatenate([expected, low, high])).reshape(
            3, shape[0], len(features.columns)
        )
        value, lowest, highest = decoded[:, rows, columns[places]]
        # A category's figures are those of its likeliest level.
        at = (
            rows,
            features.starts[columns[places]]
            + np.where(is_category[places] & (value == value), value, 0).astype(int),
        )
        ordered = is_ordered[places]
        parts.append(
            {
                "patient": rows + block.start,
                "column": columns[places],
                "value": value,
                "low": np.where(ordered, lowest, low[at]),
                "high": np.where(ordered, highest, high[at]),
                "probability": np.where(ordered, np.nan, expected[at]),
                "neighbour_mean": means[at],
                "neighbours": np.rint(people[at]).astype(np.int64),
                "federation": federation[at],
            }
        )
    return (
        parts[0]
        if len(parts) == 1
        else {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    )


def _notes(request: Request, table: Arrays, *, asked: bool) -> list[str]:
    study, notes = request.study, []

    def names(rows: NDArray[np.bool_]) -> str:
        every = list(study.variables)
        return listed([every[at] for at in np.flatnonzero(np.bincount(table["column"][rows]))])

    if asked and (hidden := table["neighbours"] == 0).any():
        cause = (
            "the privacy noise would swamp it"
            if 0 < study.epsilon < math.inf
            else "a smaller group is not shown"
        )
        notes.append(
            f"There is no neighbour mean of {names(hidden)}: too few neighbours have a value, so {cause}."
        )
    if (risks := ~np.isnan(table["probability"] + table["federation"])).any():
        notes.append(
            f"The probability of {names(risks)} is adjusted to this hospital's own patients. "
            "`federation` is that of all the hospitals together."
        )
    return notes


def _without(cells: Cells, columns: Integers) -> Cells:
    """The neighbours are those of the rest of the record, or a column would predict itself."""
    if isinstance(cells, SparseCells):
        return cells.holding(np.where(np.isin(cells.items, columns), np.nan, cells.values))
    rest = cells.copy()
    rest[:, columns] = np.nan
    return rest


def _blocks(count: int, features: Features) -> list[slice]:
    step = max(_BLOCK_CELLS // features.width, 1)
    return [slice(start, start + step) for start in range(0, max(count, 1), step)]


def _estimate(name: str, column: Column, row: dict[str, Any]) -> Estimate:
    ends = [
        label(column, row[end]) if column.type == "ordinal" else number(row[end]) for end in ("low", "high")
    ]
    return Estimate(
        name,
        label(column, row["value"]),
        ends[0],
        ends[1],
        number(row["probability"]),
        number(row["neighbour_mean"]),
        row["neighbours"],
        number(row["federation"]),
    )
