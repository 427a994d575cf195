"""`fill`: the site's own table with its gaps filled, by best guesses or by draws. It asks nobody."""

import asyncio
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError, StudyError
from platform_node.maths.cells import Arrays, Floats, dense
from platform_node.maths.sim_sets import SimSetMeans
from platform_node.queries.patients import column_positions
from platform_node.queries.request import Facts, Request, listed
from platform_node.studies.serving import PaperIndex, ServingBuild

_BLOCK_CELLS = 2_000_000


@dataclass(frozen=True)
class Filled(Facts):
    """`arrays` has `ids`, `verbatim_*`, and `values` and `filled` with the records once for each draw."""

    arrays: Arrays
    columns: list[int]
    draws: int | None
    definition: dict[str, Any]


async def fill(request: Request, names: list[str] | None, *, rounded: bool, outcomes: bool) -> Filled:
    """Outcomes are filled only if they are named, or with `outcomes`."""
    serving, features = request.serving, request.serving.shared.features
    columns = _columns(serving, names)
    held_back = features.is_outcome & (not names and not outcomes)
    arrays = await asyncio.to_thread(_best_guesses, serving, columns, held_back, rounded=rounded)
    request.log("fill", "at this site")
    if not serving.shared.model:
        notes = ["Each gap has the mean of its Sim set at this site, if that has the column."]
    else:
        notes = [
            "These are best guesses, for prediction. Analysed as data, they make effects look stronger "
            "and surer than they are"
        ]
        notes[0] += "." if request.study.items else ": for an analysis, fill with draws."
    if held_back.any():
        skipped = listed([name for name, held in zip(request.study.columns, held_back, strict=True) if held])
        notes.append(f"Outcomes are not filled unless asked for: {skipped}.")
    return _filled(request, arrays, columns, None, notes)


async def fill_by_draws(request: Request, names: list[str] | None, draws: int, seed: int | None) -> Filled:
    if type(draws) is not int or not 1 <= draws <= limits.DRAWS:
        raise StudyError(f"draws must be a whole number from 1 to {limits.DRAWS}, not {draws!r}.")
    if seed is not None and seed < 0:
        raise StudyError("The seed must not be negative.")
    columns = _columns(request.serving, names)
    # Sites that agree on a seed must still draw independently, or their errors would add up.
    own = secrets.randbits(63) if seed is None else int.from_bytes(f"{seed}/{request.node.site}".encode())
    arrays = await asyncio.to_thread(_draws, request.serving, columns, draws, own)
    request.log("fill", f"{draws} draws, at this site")
    return _filled(
        request,
        arrays,
        columns,
        draws,
        ["Analyse each draw by itself, and pool the results by Rubin's rules."],
    )


def _columns(serving: ServingBuild, names: list[str] | None) -> list[int]:
    return column_positions(serving, names) if names else list(range(len(serving.shared.features.columns)))


def _filled(
    request: Request, arrays: Arrays, columns: list[int], draws: int | None, notes: list[str]
) -> Filled:
    records, cautions = request.serving.records, []
    if request.build.may_have_lost_values():
        cautions.append(
            "An earlier release read these records, and took values outside a column's range for gaps. "
            "Refresh the study's data to get those values back."
        )
    arrays |= {"ids": records.ids, **records.verbatim.arrays()}
    return Filled(
        arrays, columns, draws, request.study.as_mapping(), **request.facts(notes, cautions=cautions)
    )


def _check_size(rows: int, columns: int) -> None:
    if rows * columns > limits.FILL_CELLS:
        raise RefusedError(f"The filled table would pass {limits.FILL_CELLS:,} cells. Name fewer columns.")


def _gaps(serving: ServingBuild, cells: Floats, start: int) -> NDArray[np.bool_]:
    """Not those of a record with no values, nor a cell that the export answers in words."""
    gaps: NDArray[np.bool_] = np.isnan(cells)
    return gaps & ~gaps.all(axis=1, keepdims=True) & ~serving.records.verbatim.mask(start, cells.shape)


def _expected(serving: ServingBuild) -> Iterator[tuple[slice, Floats, Floats]]:
    """Block by block: the rows, their cells, and each feature's expected value."""
    features, model, cells = serving.shared.features, serving.shared.model, serving.records.cells
    sim_sets, step = None, max(_BLOCK_CELLS // features.width, 1)
    if isinstance(serving.index, PaperIndex) and len(cells):
        sim_sets = SimSetMeans(serving.index.hashed, features, cells)
    for start in range(0, len(cells), step):
        rows = slice(start, min(start + step, len(cells)))
        if sim_sets:
            yield rows, dense(cells[rows]), sim_sets.estimate(np.r_[rows])
        elif model:
            yield rows, dense(block := cells[rows]), model.estimate(block, serving.calibration)


def _best_guesses(
    serving: ServingBuild, columns: list[int], held_back: NDArray[np.bool_], *, rounded: bool
) -> Arrays:
    """The chosen columns as cells or, if not `rounded`, as expected features."""
    features, count = serving.shared.features, len(serving.records)
    kept = np.array(columns) if rounded else np.concatenate([np.r_[features.span(at)] for at in columns])
    _check_size(count, len(kept))
    values, flags = np.empty((count, len(kept))), np.empty((count, len(columns)), bool)
    for rows, cells, expected in _expected(serving):
        gaps = _gaps(serving, cells, rows.start) & features.applicable(cells) & ~held_back
        if rounded:
            whole = np.where(gaps, features.decode(expected), cells)
        else:
            whole = np.where(gaps[:, features.column_of], expected, features.encode_dense(cells))
        values[rows] = whole[:, kept]
        flags[rows] = (gaps & ~np.isnan(expected[:, features.starts[:-1]]))[:, columns]
    return {"values": values, "filled": flags}


def _draws(serving: ServingBuild, columns: list[int], count: int, seed: int) -> Arrays:
    from platform_node.maths.draws import draw

    study, records = serving.shared.manifest.study, serving.records
    _check_size(count * len(records), len(columns))
    copies = draw(study, serving.shared.model, records.cells, count, seed)
    observed = dense(records.cells)
    gaps, values = _gaps(serving, observed, 0), np.empty((count, len(records), len(columns)))
    for table, drawn in zip(values, copies, strict=True):
        # What was drawn for an answer in words is dropped, and with it what applies only because of that.
        kept = gaps & serving.shared.features.applicable(np.where(gaps, drawn, observed))
        table[:] = np.where(kept, drawn, observed)[:, columns]
    flags = gaps[:, columns] & ~np.isnan(values)
    return {"values": values.reshape(-1, len(columns)), "filled": flags.reshape(-1, len(columns))}
