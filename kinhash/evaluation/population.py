"""All sites' records in one table. A record is named by its row, so sites' own ids may repeat."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from kinhash.api.exports import Data, Export
from kinhash_protocol.audit_chain import timestamp
from kinhash_protocol.errors import DataError, StudyError
from kinhash_protocol.study import Study
from platform_node.maths.cells import Cells, Integers, Records, SparseCells
from platform_node.maths.columns.layout import Layout
from platform_node.records.report import Report


class Population:
    def __init__(self, study: Study, sites: Mapping[str, Data]) -> None:
        if not isinstance(sites, Mapping) or not sites:
            raise StudyError('Give each site its data in a dict, like {"north": north_df, "va": "va.csv"}.')
        self.study, self.layout, self.names = study, Layout(study), list(study.variables)
        self.nodes = {name: f"site{number}" for number, name in enumerate(sites, 1)}
        study.changed(sites=list(self.nodes.values()))  # too many are refused before any is read
        parts = [_read(study, name, data) for name, data in sites.items()]
        ends = np.cumsum([len(part) for part in parts]).tolist()
        self.spans = {
            name: slice(end - len(part), end) for name, part, end in zip(sites, parts, ends, strict=True)
        }
        self.site_of = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        self.cells = _stacked(parts)

    @property
    def observed(self) -> Integers:
        """How many values each column has."""
        if isinstance(self.cells, SparseCells):
            return np.bincount(self.cells.items, minlength=self.cells.width)
        return np.asarray(np.count_nonzero(~np.isnan(self.cells), axis=0))

    @property
    def room(self) -> int:
        """How many numbers a table without gaps may have, if memory is to follow the data."""
        return max(8 * (self.cells.values if isinstance(self.cells, SparseCells) else self.cells).size, 2**21)

    @property
    def matchable(self) -> NDArray[np.bool_]:
        return self.layout.matchable(self.cells)

    def export(self, cells: Cells, span: slice, without: Integers | None = None) -> Export:
        """These rows of `cells`, which is the whole table or the same with some cells hidden."""
        rows = np.setdiff1d(np.r_[span], [] if without is None else without, assume_unique=True)
        report = Report(
            "the evaluation", records=Records(rows.astype(f"S{len(str(span.stop))}"), cells[rows])
        )
        return Export(report, {"source": None, "mapping": None, "data_at": timestamp()})

    def sample(self, rows: Integers, most: int, random: np.random.Generator) -> Integers:
        """Up to about `most` of these rows, as many from a small site as from a large one."""
        each = -(-most // len(self.spans))
        parts = [rows[self.site_of[rows] == site] for site in range(len(self.spans))]
        return np.sort(np.concatenate([random.permutation(part)[:each] for part in parts]))


def _read(study: Study, site: str, data: Data) -> Cells:
    try:
        return Export.read(study, data).report.checked().cells
    except DataError as error:
        raise DataError(f"Site {site}: {error}") from None


def _stacked(parts: list[Cells]) -> Cells:
    sparse = [part for part in parts if isinstance(part, SparseCells)]
    if not sparse:
        return np.vstack([part for part in parts if not isinstance(part, SparseCells)])
    return SparseCells(
        np.r_[0, np.cumsum(np.concatenate([np.diff(part.starts) for part in sparse]))],
        np.concatenate([part.items for part in sparse]),
        np.concatenate([part.values for part in sparse]),
        sparse[0].width,
    )
