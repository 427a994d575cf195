"""From a site's export to checked records. Every source goes through this one path."""

import os
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kinhash_protocol import limits
from kinhash_protocol.study import Items, Study
from platform_node.maths.cells import Floats, Integers, Records, SparseCells, Verbatim, Words
from platform_node.records import repeats
from platform_node.records.casting import Cast, are_strays, cast, rule_for, unchecked
from platform_node.records.choices import JOINT, one_choice
from platform_node.records.dates import order_of
from platform_node.records.exporters import as_meant, is_checkbox
from platform_node.records.gaps import gap_warnings, settle_blanks
from platform_node.records.ids import index_ids
from platform_node.records.mapping import SiteMap, load_mapping, table_name, toml
from platform_node.records.notation import notation_of
from platform_node.records.report import Coverage, Finding, Report
from platform_node.records.sources.opening import describe, find_mapping, open_table
from platform_node.records.sources.redcap import event_columns
from platform_node.records.spelling import Notation, heading_key, key_of, listed, shown, text_key
from platform_node.records.table import Field, Mask, Request, Table, check_size, distinct
from platform_node.records.values import Rule, closest, find_column

if TYPE_CHECKING:
    import pandas as pd

_THREADS = min(os.cpu_count() or 1, 4)
_BATCH = 8  # columns that are turned into rows together: one cache line


def read_records(study: Study, data: "str | Path | pd.DataFrame", mapping: Path | None = None) -> Records:
    """A file, folder, database URL or DataFrame as records. One DataError lists every problem."""
    return check_records(study, data, mapping).checked()


def check_records(study: Study, data: "str | Path | pd.DataFrame", mapping: Path | None = None) -> Report:
    """Read an export and report on it. This raises only if there is no table to report on."""
    mapping = Path(mapping) if mapping else find_mapping(data)
    site = load_mapping(mapping, study)
    table = open_table(data, _request(study, site))
    return replace(check_table(study, site, table), source=describe(data), mapping=mapping)


def check_table(study: Study, site: SiteMap, table: Table) -> Report:
    """`table` is as its source hands it over."""
    report = Report("The table", problems=list(table.problems), warnings=list(table.warnings))
    heading = site.id or study.id
    if (study.number_rows or site.number_rows) and not table.named(heading):
        table = table.numbered(heading)
    _Reading(study, site, as_meant(table), report, _names(study, site)).run()
    return report


def _request(study: Study, site: SiteMap) -> Request:
    names = _names(study, site)
    controls = [*site.where, *filter(None, [site.keep_latest_by])]
    measures: set[str] = set()
    numeric: set[str] = set()
    textual = {*map(heading_key, [site.id or study.id, *controls])}
    for name in names:
        key, column = heading_key(site.heading(name)), study.items or study.columns[name]
        if column.type == "number" and not (study.items and name == study.items.item):
            measures.add(key)
        plain = site.rule(name, column).takes_numbers and not site.dictionary
        (numeric if plain and not (study.items and name == study.items.item) else textual).add(key)
    units = {name: study.columns[name].unit for name in names} if study.columns else {}
    headings = (*map(site.heading, names), *controls)
    # Only the rest of a form shows whether anybody opened it, and a row is blank only if all of it is.
    everything = any(map(is_checkbox, headings)) or study.number_rows or site.number_rows
    return Request(site.id or study.id, headings, site, everything, units, measures, numeric - textual, study)


def _names(study: Study, site: SiteMap) -> list[str]:
    """The study's names for the columns that an export must have, besides the id."""
    if study.items:
        return [study.items.item, study.items.value]
    return [name for name in study.columns if name not in site.absent]


class _Reading:
    """One pass over a table. It goes on after a problem, so that the report has them all."""

    def __init__(self, study: Study, site: SiteMap, table: Table, report: Report, names: list[str]) -> None:
        self.study, self.site, self.table, self.report, self.names = study, site, table, report, names
        self.id = site.id or study.id
        self.keys = {text_key(self.id), *(text_key(site.heading(name)) for name in names)}
        # REDCap spreads a record over a row for each event, so its rows are merged column by column.
        self.events = event_columns(table.headings)

    def run(self) -> None:
        self._find_columns()
        self._filter_rows()
        if not (field := self._field(self.id)):
            self._cells_without_ids()
            return
        self.ids, self.people = index_ids(field, bool(self.table.delimiter), self.report.problems)
        self.report.count = len(self.ids)
        if len(self.ids) > limits.RECORDS:
            self._problem(f"there are more records than the limit of {limits.RECORDS:,}", "Export fewer.")
            return
        if not len(self.people):
            if not self.report.problems:
                self._problem(
                    "there are no records", f"Check the export{' and `where`' * bool(self.site.where)}."
                )
            return
        records = self._sparse(self.study.items) if self.study.items else self._dense()
        if not self.report.problems and not any(column.observed for column in self.report.coverage):
            self._problem("no record has any value", "Check the export and the mapping file.")
        if not self.report.problems:
            self.report.records = records

    def _problem(self, cause: str, remedy: str, column: str = "") -> None:
        self.report.problems.append(Finding(cause, remedy, column))

    def _field(self, heading: str) -> Field | None:
        # A column whose name is exactly another of the study's is not a loose match for this one.
        key = text_key(heading)
        named = ((field, text_key(field.heading)) for field in self.table.named(heading))
        found = [field for field, own in named if own == key or own not in self.keys]
        if len(found) > 1 and heading in (self.site.id, *(own.source for own in self.site.columns.values())):
            found = [field for field in found if field.heading.strip() == heading]
        question, _, choice = heading.rpartition(JOINT)
        if not found and question and (listing := self._field(question)):
            return one_choice(listing, choice)
        return found[0] if len(found) == 1 else None

    def _find_columns(self) -> None:
        remedies = {self.id: 'Rename the id column, or name it in the mapping file: id = "...".'}
        for name in self.names:
            absent = f", or put absent = [{toml(name)}] if it is never collected" * (not self.study.items)
            setting = f'{"code" if self.table.coded else "from"} = "..." under {table_name(name)}'
            remedies[self.site.heading(name)] = f"In the mapping file, put {setting}{absent}."
        for heading in filter(None, (*self.site.where, self.site.keep_latest_by)):
            remedies.setdefault(heading, "Correct its name in the mapping file.")
        spare = [name for name in self.table.headings if text_key(name) not in self.keys]
        reported = {problem.column for problem in self.report.problems}
        for heading, remedy in remedies.items():
            if self._field(heading) or heading in reported:
                continue
            if len(found := self.table.named(heading)) > 1:
                self._problem(
                    f"{len(found)} columns have this name", "Rename or remove all but one.", heading
                )
            else:
                close = closest(heading, spare) if len(self.report.problems) < 50 else None
                self._problem(
                    "the export has no such column" + f" (is it {close!r}?)" * bool(close), remedy, heading
                )

    def _filter_rows(self) -> None:
        for heading, wanted in self.site.where.items():
            if field := self._field(heading):
                self.table = self.table.take(np.flatnonzero(field.among(wanted)))

    def _keep(self, rows: Mask) -> None:
        if not rows.all():
            self.table, self.people = self.table.take(np.flatnonzero(rows)), self.people[rows]

    def _source(self, name: str) -> tuple[Field, Rule] | None:
        """The export's column for one of the study's, and how it is read."""
        if name not in self.names or not (field := self._field(self.site.heading(name))):
            return None
        rule = replace(
            self.site.rule(name, self.study.items or self.study.columns[name]), notation=self.notation
        )
        return field, rule_for(field, rule)

    @cached_property
    def notation(self) -> Notation:
        columns = {self.study.items.value: self.study.items} if self.study.items else self.study.columns
        fields = (self._field(self.site.heading(name)) for name, c in columns.items() if c.type == "number")
        return notation_of(self.table, filter(None, fields), self.site.decimal)

    def _cells_without_ids(self) -> None:
        for name in [self.study.items.value] if self.study.items else self.names:
            if source := self._source(name):
                cast(*source, name, self.report)

    def _order(self) -> Floats | None:
        field = self._field(self.site.keep_latest_by) if self.site.keep_latest_by else None
        if field and text_key(field.heading) in self.events:
            return field.rows.astype(np.float64)  # REDCap exports events and instances in their order
        return (
            order_of(field, self.site.date_format, self.report.problems, self.site.missing) if field else None
        )

    def _refuse_undated(self, slots: Integers, order: Floats) -> None:
        field = self._field(self.site.keep_latest_by or "")
        undated = np.isnan(order)
        if field and undated.any() and not any(p.column == field.heading for p in self.report.problems):
            undated &= repeats.repeated(slots) & (self.people >= 0)
            if undated.any():
                cause = "the id is repeated and this row has no date"
                self.report.problems.append(field.finding(undated, cause, "Add the date, or remove the row."))

    def _refuse_repeats(self, slots: Integers, what: str) -> None:
        rows = np.flatnonzero(repeats.repeated(slots) & (self.people >= 0))
        if len(rows) and not self.site.keep_latest_by and (field := self._field(self.id)):
            rows = rows[np.argsort(slots[rows], kind="stable")]
            cause = f"the id {shown(self.ids[self.people[rows[0]]].decode())} is repeated{what}"
            remedy = (
                'Keep one row of each, or name a date column in the mapping file: keep_latest_by = "...".'
            )
            self.report.problems.append(field.finding(rows, cause, remedy))

    def _merged(self, name: str, places: Integers, count: int, order: Floats | None) -> Cast:
        """One cell for each place: the latest of the rows that say anything there, which must agree."""
        if not (source := self._source(name)):
            return Cast(np.full(count, np.nan))
        if len(places) == count and (not self.study.items or (places == np.arange(count)).all()):
            found = cast(*source, name, self.report)
        else:
            found = self._latest(name, source, places, count, order)
        if self.study.columns and self.people.min() >= 0:
            settle_blanks(found.cells, places, *source, name, self.report)
        return found

    def _latest(
        self, name: str, source: tuple[Field, Rule], places: Integers, count: int, order: Floats | None
    ) -> Cast:
        field, rule = source
        wanted = self.people >= 0
        if order is not None:
            wanted &= unchecked(field, rule).answered
            wanted[wanted] = repeats.latest(places[wanted], order[wanted])
        rows = np.flatnonzero(wanted)
        found = cast(field := field.take(rows), rule, name, self.report)
        said = found.cells  # with words as numbers that no cell holds
        if found.places is not None:
            said = np.where(found.worded, -1e300 / (found.places + 2), said)
        chosen, disputed = repeats.merged(places[rows], said, count)
        if disputed.any():
            self._refuse_dispute(field, disputed, self.ids[self.people[rows[disputed.argmax()]]].decode())
        return found.take(chosen)

    def _refuse_dispute(self, field: Field, rows: Mask, patient: str) -> None:
        cause = f"the id {shown(patient)} has different values"
        if self._field(self.site.keep_latest_by or ""):
            cause += f", and {self.site.keep_latest_by} does not tell which is the latest"
            self.report.problems.append(field.finding(rows, cause, "Correct or remove one of the rows."))
        elif self.events:
            remedy = (
                'In the mapping file, choose an event with where = { redcap_event_name = "..." }, '
                'or take the last value with keep_latest_by = "redcap_event_name".'
            )
            self.report.problems.append(field.finding(rows, f"{cause} in several events", remedy))

    def _dense(self) -> Records:
        count, order, words = len(self.ids), None, []
        check_size(count, len(self.study.columns))
        if len(self.people) > count:
            order = self._order()
            if not self.events:
                self._refuse_repeats(self.people, "")
                if order is not None:
                    self._refuse_undated(self.people, order)
        cells = np.empty((count, len(self.study.columns)))
        _ = self.notation  # settled once, before the threads need it
        with ThreadPoolExecutor(_THREADS) as pool:
            for found, own in pool.map(partial(self._batch, cells, order), range(0, cells.shape[1], _BATCH)):
                self.report.problems += found.problems
                self.report.warnings += found.warnings
                self.report.coverage += found.coverage
                words += own
        self.report.warnings += gap_warnings(self.study, self.ids, cells, self.report)
        return Records(self.ids, cells, Verbatim.of(words))

    def _batch(self, cells: Floats, order: Floats | None, start: int) -> tuple[Report, list[Words]]:
        """Write some adjacent columns. They get a report of their own, so findings keep the study's order."""
        own, names = copy(self), list(self.study.columns)[start : start + _BATCH]
        own.report, batch = Report(""), np.empty((len(names), len(cells)))
        words: list[Words] = []
        for place, name in enumerate(names):
            found = own._merged(name, self.people, len(cells), order)
            batch[place] = found.cells
            if found.places is not None:
                rows = np.flatnonzero(found.worded)
                words.append((rows, start + place, found.places[rows], found.texts))
            field = self._field(self.site.heading(name)) if name in self.names else None
            own._cover(name, field, np.count_nonzero(found.cells == found.cells))
        cells[:, start : start + _BATCH] = batch.T
        return own.report, words

    def _cover(self, name: str, field: Field | None, observed: "int | np.integer") -> None:
        share = int(observed) / max(len(self.ids), 1)
        self.report.coverage.append(Coverage(name, field.heading if field else "", int(observed), share))

    def _item_positions(self, field: Field, items: Items) -> Integers:
        values, places = distinct(field.values)
        own = {key_of(code): name for code, name in self.site.of(items.item).codes.items()}
        names = values.to_pylist()
        found = [find_column(self.study, own.get(key_of(name), name)) for name in names]
        positions = np.array([-1 if place is None else place for place in found], np.int32)
        if self.site.other_items == "error" and (positions < 0).any():
            unknown = [
                "" if name is None else name
                for name, place in zip(names, found, strict=True)
                if place is None
            ]
            remedy = (
                f"In the mapping file, rename it with codes under {table_name(items.item)}, "
                'or leave such rows out with other_items = "skip".'
            )
            cause = f"the study has no item {listed(unknown, 5)}"
            rows = positions[places] < 0
            if are_strays(items, rows, ~rows):
                self.report.warnings.append(field.finding(rows, cause, "Left out, as the study says."))
            else:
                self.report.problems.append(field.finding(rows, cause, remedy))
        return positions[places]

    def _sparse(self, items: Items) -> Records | None:
        if not (field := self._field(self.site.heading(items.item))):
            self._cells_without_ids()
            return None
        width, positions = len(items.names), self._item_positions(field, items)
        usable = (positions >= 0) & (self.people >= 0)
        slots = (self.people.astype(np.int64) * width + positions)[usable]
        self._keep(usable)
        self._refuse_repeats(slots, " with the same item")
        if (order := self._order()) is not None:
            self._refuse_undated(slots, order)
        slots, places = np.unique(slots, return_inverse=True)
        found = self._merged(items.value, places, len(slots), order)
        (people, columns), seen = np.divmod(slots, width), ~np.isnan(found.cells)
        counts = np.bincount(columns[seen], minlength=width)
        for name, observed in zip(self.study.variables, counts, strict=True):
            self._cover(name, field, observed)
        cells = SparseCells.from_entries(
            people[seen], columns[seen], found.cells[seen], (len(self.ids), width)
        )
        if found.places is None:
            return Records(self.ids, cells)
        kept = found.worded
        return Records(
            self.ids, cells, Verbatim.of([(people[kept], columns[kept], found.places[kept], found.texts)])
        )
