"""Finds the header among the first rows of a text file or a sheet, and where the records start."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from platform_node.records.spelling import heading_key, key_of, text_key
from platform_node.records.table import Request, Table, blank, from_numpy

Rows = Sequence[Sequence[str]]
_IMPORT_ID = re.compile(r"\{.ImportId.:")


@dataclass(frozen=True)
class Header:
    names: list[str]
    start: int  # how many rows come before the first record
    score: tuple[int, int]  # how many wanted names it holds, and how many names
    titles: Sequence[str] = ()  # the wording of each question

    def title(self, place: int) -> str:
        return self.titles[place].strip() if place < len(self.titles) else ""


def find_header(rows: Rows, request: Request) -> Header:
    if given := request.mapping.header:
        keys = [*map(text_key, given)]
        named = (place + 1 for place, row in enumerate(rows) if [*map(text_key, row)] == keys)
        return Header(list(given), next(named, 0), (sum(len(row) == len(given) for row in rows), 0))
    scores = []
    for row in rows:
        scores.append(_score(row, request))
        if scores[-1] == (len(request.keys), 3):  # no later row can do better
            break
    if not scores:
        return Header([], 0, (0, 0))
    if max(scores)[0]:
        place = scores.index(max(scores))
    else:  # a title fills a cell or two, and a header nearly all
        place = next(place for place, score in enumerate(scores) if score[1] >= 0.8 * max(scores)[1])
    return _past_qualtrics_rows(Header(list(rows[place]), place + 1, scores[place]), rows, request)


def _score(row: Sequence[str], request: Request) -> tuple[int, int]:
    keys = {heading_key(cell) for cell in row if len(cell) < 2_000} - {""}
    wanted = len(keys & request.keys)
    # The first of several rows that hold the same names is the header, unless it is a mere title.
    return wanted, min(len(keys), 3) if wanted else len(keys)


def _past_qualtrics_rows(header: Header, rows: Rows, request: Request) -> Header:
    """Qualtrics puts each question's wording under its name, and often a row of import ids under that."""
    names, start = header.names, header.start
    if start > 1 and _is_legacy(rows[start - 2], names):
        names, start = list(rows[start - 2]), start - 1
    below = [*islice((place for place in range(start, len(rows)) if any(map(str.strip, rows[place]))), 2)]
    if not below:
        return Header(names, start, header.score)
    wordings = rows[below[0]]
    if _is_legacy(names, wordings):
        names = [
            wording if re.fullmatch(r"V\d+", name) and text_key(name) not in request.keys else name
            for name, wording in zip(names, wordings, strict=True)
        ]
        start = below[0] + 1
    elif {"startdate", "responseid", "recordeddate"} <= set(keys := [*map(text_key, names)]):
        date = "".join(wordings[keys.index("recordeddate") :][:1])
        if date and not any(map(str.isdigit, date)):
            start = below[0] + 1
    for place in below:
        if any(_IMPORT_ID.match(cell) for cell in rows[place]):
            start = place + 1
    worded = start > below[0] and not any(map(_IMPORT_ID.match, wordings))
    return Header(names, start, header.score, wordings if worded else ())


def _is_legacy(names: Sequence[str], wording: Sequence[str]) -> bool:
    return len(names) == len(wording) and [*map(key_of, [*names[:1], *wording[:1]])] == ["v1", "responseid"]


def without_blank_rows(table: Table) -> Table:
    """Drop rows that are empty in every column that was read."""
    if not table.fields:
        return table
    first = table.fields[0]
    empty = np.flatnonzero(blank(first.values))
    for field in table.fields[1:]:
        if len(empty):
            empty = empty[blank(field.values.take(from_numpy(empty)))]
    return table.take(np.delete(np.arange(len(first.rows)), empty)) if len(empty) else table
