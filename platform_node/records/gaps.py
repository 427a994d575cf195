"""What an export's empty cells mean, and the gaps that a steward should know of."""

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol.study import Condition, Interval, Study
from platform_node.maths.cells import Floats, Integers
from platform_node.records.exporters import is_checkbox
from platform_node.records.mapping import table_name
from platform_node.records.report import Finding, Report
from platform_node.records.spelling import UNTICKED, listed, shown
from platform_node.records.table import Field, Mask
from platform_node.records.values import Rule

_FEWEST = 10  # answers and blanks, before a column with no "no" is taken for a tick box


def settle_blanks(
    cells: Floats, places: Integers, field: Field, rule: Rule, name: str, report: Report
) -> None:
    """Where an export holds only yes and blanks, taking the blanks for gaps would make everybody a yes.

    `cells` are the records', and `places` has the record of each of the field's rows.
    """
    said = "" in rule.missing or "" in rule.codes or "" in rule.column.missing
    if rule.column.type != "boolean" or said or is_checkbox(name) or (cells == 0).any():
        return
    blanks = np.isnan(cells)
    blanks[places[~field.among(UNTICKED - rule.missing)]] = False
    answers, place = np.count_nonzero(cells == 1), f"under {table_name(name)} in the mapping file"
    if rule.column.ticked:
        if blanks.all():
            remedy = f'Read as no. If this site does not record it, put missing = [""] {place}.'
            report.warnings.append(Finding("every row is blank", remedy, field.heading))
        cells[blanks] = 0
    elif answers and blanks.sum() >= max(_FEWEST, len(blanks) / 10) and not rule.column.applies_if:
        spelt = field.values[int(blanks[places].argmax())].as_py() or ""
        remedy = (
            f'If a blank means no, put codes = {{ "{spelt}" = false }} {place}; '
            'if it means unknown, put missing = [""] there.'
        )
        # A few answers may all be yes by chance.
        findings = report.problems if answers >= _FEWEST else report.warnings
        findings.append(
            field.finding(blanks[places], "every answer is yes, and these rows are blank", remedy)
        )


def gap_warnings(study: Study, ids: NDArray[np.bytes_], cells: Floats, report: Report) -> list[Finding]:
    troubled = {finding.column for finding in (*report.problems, *report.warnings)}
    found = [
        Finding("no record has a value", "Check that this is as expected.", column.source)
        for column in report.coverage
        if column.source and not column.observed and column.source not in troubled
    ]
    empty = np.flatnonzero(np.isnan(cells[:, 0]))
    for column in cells.T[1:]:
        empty = empty[np.isnan(column[empty])]
    if len(empty):
        example = shown(ids[empty[0]].decode())
        cause = f"no column has a value in {len(empty):,} of the records, such as {example}"
        found.append(Finding(cause, "They cannot be matched or filled.", count=len(empty)))
    columns = dict(zip(study.columns, cells.T, strict=True))
    for name, rules in study.columns.items():
        for other, wanted in rules.applies_if.items():
            # A no or a count of zero is what many forms hold where a question does not apply.
            answered = columns[name] > 0 if not rules.levels else ~np.isnan(columns[name])
            excluded = ~_holds(study, other, wanted, columns[other]) & ~np.isnan(columns[other])
            if odd := int((excluded & answered).sum()):
                cause = f"{odd:,} of the records have a value though {other} is not {described(wanted)}"
                found.append(Finding(cause, f"They are kept. Check how {other} is coded.", name, odd))
    return found


def described(wanted: Condition) -> str:
    if not isinstance(wanted, Interval):
        return listed(wanted)
    ends = {"at least": wanted.min, "at most": wanted.max}
    return " and ".join(f"{words} {shown(end)}" for words, end in ends.items() if end is not None)


def _holds(study: Study, name: str, wanted: Condition, cells: Floats) -> Mask:
    if isinstance(wanted, Interval):
        return (wanted.ends[0] <= cells) & (cells <= wanted.ends[1])
    return np.isin(cells, [study.columns[name].choices.index(choice) for choice in wanted])
