"""Many newcomers at once, read as `values.parse_record` reads one. Unlike that, this loads pyarrow."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kinhash_protocol.errors import DataError
from kinhash_protocol.study import Study
from platform_node.maths.cells import Cells, Floats, SparseCells
from platform_node.records.casting import rule_for, unchecked
from platform_node.records.ids import id_texts
from platform_node.records.mapping import SiteMap
from platform_node.records.notation import notation_of
from platform_node.records.reading import read_records
from platform_node.records.sources.frames import frame_values
from platform_node.records.sources.opening import describe, find_mapping, open_table
from platform_node.records.spelling import Notation, counted, heading_key, text_key
from platform_node.records.table import Field, Request, check_size
from platform_node.records.values import BadValueError, Rule, closest, column_position, find_column

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Newcomers:
    """Patients who are not among a site's records."""

    ids: list[str]  # a file's id column, or else its rows numbered from 1
    cells: Cells
    unused: list[str]  # the file's columns that the study does not have
    only_ids: bool = False  # the file has nothing else, so it lists the site's own records


def parse_frame(study: Study, frame: "pd.DataFrame") -> Cells:
    """A row of cells for each row of the frame. Columns that are not there are gaps."""
    rows = np.arange(1, len(frame) + 1)
    fields = [
        (column_position(study, name), Field(str(name), frame_values(column), rows))
        for name, column in frame.items()
        if find_column(study, name) is not None or text_key(name) != text_key(study.id)
    ]
    return _cells(study, fields, len(frame), Notation())


def read_newcomers(study: Study, data: str | Path) -> Newcomers:
    """A file in the study's own units and labels or, with a mapping file beside it, a site's export."""
    if not find_mapping(data):
        request = Request(study.id, tuple(study.variables), SiteMap(), everything=True)
        table = open_table(data, request)
        if table.problems:
            raise DataError("\n  - ".join([f"{describe(data)} cannot be read:", *map(str, table.problems)]))
        if not (study.items and table.named(study.items.item)):
            names = {heading_key(name): place for place, name in enumerate(study.variables)}
            fields = [
                (names[key], field) for field in table.fields if (key := heading_key(field.heading)) in names
            ]
            unused = [name for name in table.headings if name and heading_key(name) not in request.keys]
            named = table.named(study.id)
            if not (only_ids := bool(named and not fields and not unused)):
                _refuse_misspelt(study, data, unused, {place for place, _ in fields})
            count = len(named[0].rows if only_ids else fields[0][1].rows)
            ids = id_texts(named[0], bool(table.delimiter)).to_pylist() if named else range(1, count + 1)
            notation = notation_of(table, (field for _, field in fields), None)
            cells = _cells(study, fields, count, notation)
            return Newcomers([str(own or "") for own in ids], cells, unused, only_ids)
    records = read_records(study, data)
    return Newcomers([own.decode() for own in records.ids.tolist()], records.cells, [])


def _refuse_misspelt(study: Study, data: str | Path, unused: list[str], found: set[int]) -> None:
    lacking = [name for place, name in enumerate(study.variables) if place not in found]
    for heading in unused:
        if closest(heading, lacking, cutoff=0.8) or not found:
            column_position(study, heading)
    if not found:
        raise DataError(f"{describe(data)} has none of the study's columns. Check its header row.")


def _cells(study: Study, fields: list[tuple[int, Field]], count: int, notation: Notation) -> Cells:
    names, columns = list(study.variables), list(study.variables.values())
    check_size(count, len(fields) if study.items else len(names))
    read: dict[int, Floats] = {}
    problems = []
    for position, field in fields:
        if position in read:
            problems.append(f"{names[position]}: two columns have this name.")
        rule = replace(rule_for(field, Rule(columns[position])), notation=notation)
        found = unchecked(field, rule)
        faults = [(fault.error, fault.rows) for fault in found.faults]
        if rule.column.out_of_range == "error" and (outside := np.asarray(rule.outside(found.cells))).any():
            faults.append((BadValueError("unknown", rule.range_cause), outside))
        for error, rows in faults:
            first, others = int(rows.argmax()), int(rows.sum()) - 1
            likewise = f", and {counted(others, 'other row')}" if others else ""
            message = error.about(names[position], field.values[first].as_py())
            problems.append(f"{message} (Row {field.rows[first]}{likewise}.)")
        read[position] = found.cells
    if problems:
        raise DataError("\n".join(problems))
    if study.items:
        given = np.array([*read.values()]).reshape(len(read), count)
        places, people = np.nonzero(~np.isnan(given))
        items = np.array([*read], np.int32)[places]
        return SparseCells.from_entries(people, items, given[places, people], (count, len(names)))
    gaps = np.full(count, np.nan)
    return np.stack([read.get(position, gaps) for position in range(len(names))], axis=1)
