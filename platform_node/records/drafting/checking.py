"""Tries a draft on the export that it came from, so that `study check` holds no surprise."""

from collections import defaultdict

import numpy as np

from kinhash_protocol.errors import StudyError
from platform_node.maths.cells import Floats, SparseCells
from platform_node.records.drafting.draft import Draft
from platform_node.records.mapping import SiteMap
from platform_node.records.reading import check_table
from platform_node.records.report import Finding, Report
from platform_node.records.spelling import heading_key, listed
from platform_node.records.table import Table

_SAMPLE_CELLS = 2_000_000


def check_draft(draft: Draft, site: SiteMap, table: Table) -> dict[str, Floats]:
    """Leave out the columns that this export could not supply, and tell the steward of what remains.

    Returns each column's cells, for a sample of the records, if the export can be read.
    """
    report = None
    try:
        if (report := _checked(draft, site, table)) and report.problems:
            _note_problems(draft, site, report.problems)
            report = _checked(draft, site, table)
        if draft.columns or draft.items:
            site.fitted(draft.study())
    except StudyError as error:
        draft.notes.append(f"To fix before approval, in the draft or the mapping file: {error}")
    if not report or not report.records or isinstance(cells := report.records.cells, SparseCells):
        return {}
    ends = np.array([own.settings.get("range", [-np.inf, np.inf]) for own in draft.columns.values()])
    beyond = np.count_nonzero((cells < ends[:, 0]) | (cells > ends[:, 1]), axis=0)
    if names := [name for name, outside in zip(draft.columns, beyond, strict=True) if outside]:
        draft.notes.append(
            f"A few values of {listed(names)} are outside the drafted range. They are kept as they are, and "
            "count as the end of the range. `kinhash study check` shows them."
        )
    sample = np.random.default_rng(0).permutation(len(cells))[: max(_SAMPLE_CELLS // len(ends), 2_000)]
    return dict(zip(draft.columns, np.ascontiguousarray(cells[sample].T), strict=True))


def _checked(draft: Draft, site: SiteMap, table: Table) -> Report | None:
    if not draft.columns and not draft.items:
        return None
    known = {name: own for name, own in site.columns.items() if name in draft.columns or draft.items}
    study = draft.study()
    return check_table(study, site.model_copy(update={"columns": known, "absent": ()}).fitted(study), table)


def _note_problems(draft: Draft, site: SiteMap, problems: list[Finding]) -> None:
    names = {heading_key(site.heading(name)): name for name in draft.columns}
    by_remedy: dict[str, list[Finding]] = defaultdict(list)
    for problem in problems:
        if name := names.get(heading_key(problem.column)):
            draft.columns.pop(name, None)
            words = "is not a number" in problem.cause
            cause = "it has words among its numbers" if words else "the export has a problem here"
            draft.left_out[name] = f"{cause}: mend it, and draft again"
            by_remedy[problem.remedy].append(problem)
        elif problem.column not in draft.left_out or draft.items:
            draft.notes.append(f"To fix before approval: {problem}")
    for first, *others in by_remedy.values():
        likewise = f" Likewise {listed([problem.column for problem in others])}." if others else ""
        draft.notes.append(f"Left out {first}{likewise}")
