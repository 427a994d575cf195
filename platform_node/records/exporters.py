"""What survey tools write by themselves, which is no answer: their codes for missing, and their defaults."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pyarrow as pa

from platform_node.records.spelling import GAPS, Key, key_of, text_key
from platform_node.records.table import SAMPLE, Field, Mask, Table, blank, distinct

_QUALTRICS_CODES: frozenset[Key] = frozenset([-99.0])  # seen, but not answered
# REDCap's standard missing data codes, but for NA and those that could be an answer, such as "other".
_REDCAP_CODES: frozenset[Key] = frozenset(
    ["ni", "inv", "unk", "nask", "asku", "nav", "navu", "msk", "np", "naq"]
)
_CHECKBOX = re.compile(r"(.+?)(?:___(\w+)| \(choice=(.*)\))")
_FORM_STATUS = re.compile(r".+_complete|complete\?")


def is_qualtrics(table: Table) -> bool:
    return "responseid" in map(text_key, table.headings)


def is_redcap(table: Table) -> bool:
    """Other exports have a "treatment_complete" too, but not with REDCap's 2 for a complete form."""
    keys = [*map(text_key, table.headings)]
    if any(key.startswith("redcap_") or key == "complete?" for key in keys):
        return True
    statuses = [key for key in keys if _FORM_STATUS.fullmatch(key)]
    read = [field for key in statuses for field in table.named(key)]
    signs = (
        "record_id" in keys or any(map(is_checkbox, keys)) or any(field.among([2]).any() for field in read)
    )
    return bool(statuses) and (signs or (keys[-1] in statuses and not read))


def is_checkbox(heading: str) -> bool:
    return bool(_CHECKBOX.fullmatch(text_key(heading)))


def as_meant(table: Table) -> Table:
    """The table without what its exporter put in the place of answers."""
    if is_qualtrics(table):
        return _with_codes(table, _QUALTRICS_CODES)
    if not is_redcap(table):
        return table
    fields: list[Field] = []
    form: list[Field] = []
    for field in table.fields:  # REDCap ends each form with its status
        if _FORM_STATUS.fullmatch(text_key(field.heading)):
            fields += [*_without_defaults(form, field, first=not fields), field]
            form = []
        else:
            form.append(field)
    return _with_codes(replace(table, fields=fields + form), _REDCAP_CODES)


def _with_codes(table: Table, codes: frozenset[Key]) -> Table:
    fields = []
    for field in table.fields:
        # Among words, MSK or INV could be an answer.
        others = (
            {key_of(value) for value in distinct(field.values[:SAMPLE])[0][:50].to_pylist()} - codes - GAPS
        )
        if field.labels or all(isinstance(key, float) or not key[:1].isalpha() for key in others):
            field = replace(field, user_missing=field.user_missing | (codes - field.labels.keys()))
        fields.append(field)
    return replace(table, fields=fields)


def _without_defaults(form: list[Field], status: Field, first: bool) -> list[Field]:
    """REDCap exports the checkboxes of a form that nobody opened as unticked. Make them gaps."""
    boxes = {
        place: found
        for place, field in enumerate(form)
        if (found := _CHECKBOX.fullmatch(text_key(field.heading)))
    }
    if not boxes:
        return form
    unopened = blank(status.values) | status.among([0, "Incomplete"])
    unknown: dict[str, Mask] = defaultdict(lambda: np.zeros(len(unopened), np.bool_))
    for place, field in enumerate(form):
        if place in boxes:
            ticked = field.among([1, "Checked"]) if boxes[place][2] else ~_unticked(field)
            unopened &= ~ticked
            if boxes[place][2] in _REDCAP_CODES:  # a question that is marked as missing gets a box for that
                unknown[boxes[place][1]] |= ticked
        elif not (first and place == 0) and not _is_bookkeeping(field.heading):  # the first is the id
            unopened &= blank(field.values)
    return [
        _emptied(field, unopened | unknown[boxes[place][1]]) if place in boxes else field
        for place, field in enumerate(form)
    ]


def _unticked(field: Field) -> Mask:
    return blank(field.values) | field.among([0, "Unchecked"])


def _is_bookkeeping(heading: str) -> bool:
    pattern = (
        r"redcap_.*|.*_timestamp|event name|repeat inst\w+|data access group|survey (?:identifier|timestamp)"
    )
    return bool(re.fullmatch(pattern, text_key(heading)))


def _emptied(field: Field, rows: Mask) -> Field:
    return replace(field, values=field.values.take(pa.array(np.arange(len(rows)), mask=rows)))
