"""Tries a draft on the export that it came from, so that `study check` holds no surprise."""

from collections import defaultdict

from kinhash_protocol.errors import StudyError
from platform_node.records.drafting.draft import Draft
from platform_node.records.mapping import SiteMap
from platform_node.records.reading import check_table
from platform_node.records.report import Finding
from platform_node.records.spelling import heading_key, listed
from platform_node.records.table import Table


def check_draft(draft: Draft, site: SiteMap, table: Table) -> None:
    """Leave out the columns that this export could not supply, and tell the steward of what remains."""
    if not draft.columns and not draft.items:
        return
    known = {name: own for name, own in site.columns.items() if name in draft.columns or draft.items}
    try:
        fitted = site.model_copy(update={"columns": known, "absent": ()}).fitted(draft.study())
        _note_problems(draft, site, check_table(draft.study(), fitted, table).problems)
        if draft.columns or draft.items:
            site.fitted(draft.study())
    except StudyError as error:
        draft.notes.append(f"To fix before approval, in the draft or the mapping file: {error}")
    settings = {name: proposal.settings for name, proposal in draft.columns.items()}
    if lossy := [name for name, given in settings.items() if {"range", "out_of_range"} <= given.keys()]:
        draft.notes.append(
            f"A few values of {listed(lossy)} are outside the drafted range, and read as missing. "
            "`kinhash study check` shows them: widen the range if they are real."
        )


def _note_problems(draft: Draft, site: SiteMap, problems: list[Finding]) -> None:
    names = {heading_key(site.heading(name)): name for name in draft.columns}
    by_remedy: dict[str, list[Finding]] = defaultdict(list)
    for problem in problems:
        if name := names.get(heading_key(problem.column)):
            draft.columns.pop(name, None)
            draft.left_out[name] = "the export has a problem here: mend it, and draft again"
            by_remedy[problem.remedy].append(problem)
        elif problem.column not in draft.left_out or draft.items:
            draft.notes.append(f"To fix before approval: {problem}")
    for first, *others in by_remedy.values():
        likewise = f" Likewise {listed([problem.column for problem in others])}." if others else ""
        draft.notes.append(f"Left out {first}{likewise}")
