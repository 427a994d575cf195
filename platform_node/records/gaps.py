"""What an export's empty cells mean, and the gaps that a steward should know of."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol.study import Condition, Interval, Study
from platform_node.maths.cells import Floats
from platform_node.records.casting import unchecked
from platform_node.records.mapping import table_name
from platform_node.records.report import Finding, Report
from platform_node.records.spelling import UNTICKED, listed, shown
from platform_node.records.table import SAMPLE, Field, Mask
from platform_node.records.values import Rule

_FEWEST = 10  # answers and blanks, before a column with no "no" is taken for a tick box


def only_ticks(field: Field, rule: Rule) -> Mask | None:
    """The blank rows of a yes-or-no column, if it has some and nobody's answer is no."""
    if len(field.rows) > SAMPLE and (unchecked(field.take(np.arange(SAMPLE)), rule).cells == 0).any():
        return None
    cells = unchecked(field, rule).cells
    if (cells == 0).any() or not (blanks := field.among(UNTICKED) & np.isnan(cells)).any():
        return None
    return blanks if rule.column.ticked or (cells == 1).any() else None


def blanks_settled(field: Field, rule: Rule, name: str, report: Report) -> Rule:
    """Where an export holds only yes and blanks, taking the blanks for gaps would make everybody a yes."""
    said = "" in rule.missing or "" in rule.codes or "" in rule.column.missing
    if rule.column.type != "boolean" or said or (blanks := only_ticks(field, rule)) is None:
        return rule
    place = f"under {table_name(name)} in the mapping file"
    if rule.column.ticked:
        if blanks.all():
            remedy = f'Read as no. If this site does not record it, put missing = [""] {place}.'
            report.warnings.append(Finding("every row is blank", remedy, field.heading))
        return replace(rule, codes={**dict.fromkeys(UNTICKED - rule.missing, 0.0), **rule.codes})
    if blanks.sum() >= max(_FEWEST, len(blanks) / 10) and not rule.column.applies_if:
        spelt = field.values[int(blanks.argmax())].as_py() or ""
        remedy = (
            f'If a blank means no, put codes = {{ "{spelt}" = false }} {place}; '
            'if it means unknown, put missing = [""] there.'
        )
        # A few answers may all be yes by chance.
        findings = report.problems if np.count_nonzero(~blanks) >= _FEWEST else report.warnings
        findings.append(field.finding(blanks, "every answer is yes, and these rows are blank", remedy))
    return rule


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
