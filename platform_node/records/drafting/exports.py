"""Drafts a study from whatever file the user names, and checks the draft against it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kinhash_protocol.errors import DataError
from kinhash_protocol.study import check_name
from platform_node.maths.cells import Integers
from platform_node.records.choices import JOINT
from platform_node.records.choices import suffix_of as choice_suffix
from platform_node.records.drafting.checking import check_draft
from platform_node.records.drafting.conditions import propose_conditions
from platform_node.records.drafting.counting import COMMON, patients_with
from platform_node.records.drafting.draft import Draft, LeftOutError, Proposal, name_from
from platform_node.records.drafting.forms import from_dictionary, from_questionnaire
from platform_node.records.drafting.guessing import listed_choices, propose
from platform_node.records.drafting.headings import Name, refuse_bookkeeping, refuse_personal
from platform_node.records.drafting.measurements import ANY_NUMBER
from platform_node.records.drafting.roles import propose_roles
from platform_node.records.exporters import as_meant, is_qualtrics, is_redcap
from platform_node.records.ids import id_texts
from platform_node.records.mapping import ColumnMap, SiteMap, load_mapping
from platform_node.records.notation import notation_of
from platform_node.records.sources.fhir import elements as fhir
from platform_node.records.sources.opening import describe, explained, find_mapping, is_url, open_table
from platform_node.records.sources.redcap import DICTIONARY_IDS, dictionary_entries, event_columns
from platform_node.records.sources.unpacking import suffix_of
from platform_node.records.spelling import heading_key, key_of, listed
from platform_node.records.table import Field, Request, Table, blank, distinct, from_numpy, texts
from platform_node.records.values import Rule, closest

_ID_WORDS = (
    r"(?:p|pt|pat|patient|u?subj|study|case|record|user|response|uu)?id"
    r"|mrn|record|patient|subject|participant|person|case|seqn|rownames|nr"
)
_HEADLESS = "the export may have no header row. Give the column names in a mapping file: header = [...]."


def draft_study(
    data: str | Path,
    id_column: str | None = None,
    mapping: Path | None = None,
    *,
    name: str | None = None,
    sites: Sequence[str] = (),
    items: tuple[str, str] | None = None,
    number_rows: bool = False,
) -> Draft:
    """`items` names the item and value columns of an export with a row for each (id, item)."""
    site = load_mapping(mapping or find_mapping(data), None)
    if not (draft := _from_questionnaire(data, id_column)):
        # In a data dictionary, the id's name stands in the first row under the header.
        headings, units = (*(items or ()), *DICTIONARY_IDS), dict.fromkeys(site.columns, "")
        request = Request(site.id or id_column or "patient_id", headings, site, True, units)
        table = open_table(data, request)
        if entries := dictionary_entries(table):
            draft = from_dictionary(entries, id_column)
        else:
            heading = site.id or id_column or (request.id if table.coded else "")
            wanted = number_rows or site.number_rows or not _may_have_ids(table, heading)
            if numbered := wanted and not table.named(heading := heading or ("row" if wanted else "")):
                _refuse_headless(table)
                table = table.numbered(heading)
            draft = _from_table(table, site, heading, items)
            draft.id, draft.number_rows = id_column or draft.id, numbered
    if not draft.columns and not draft.items:
        reasons = [f"{column}: {why}" for column, why in list(draft.left_out.items())[:50]]
        raise DataError("\n  - ".join([f"No column of {describe(data)} can go into a study.", *reasons]))
    draft.name = check_name(name or name_from("" if is_url(data) else Path(data).name.partition(".")[0]))
    draft.sites = [check_name(member) for member in sites]
    draft.study()
    return draft


def _from_questionnaire(data: str | Path, id_column: str | None) -> Draft | None:
    if is_url(data) or suffix_of(Path(data)) != ".json":
        return None
    with explained(data):
        _, text = next(fhir.documents(Path(data), None))
        try:
            form = fhir.parse(text)
            return from_questionnaire(form, id_column) if form["resourceType"] == "Questionnaire" else None
        except fhir.MALFORMED:
            raise DataError("it is not a valid FHIR resource in JSON. Export it again.") from None


def _unique(table: Table) -> list[str]:
    """The columns that differ in every row, other than measurements with decimals."""
    return [
        field.heading
        for field in table.fields
        if len(distinct(field.values)[0]) == len(field.rows)
        and not any(
            isinstance(key := key_of(value), float) and key % 1 for value in field.values[:50].to_pylist()
        )
    ]


def _may_have_ids(table: Table, heading: str) -> bool:
    named = (Name(other).has(_ID_WORDS) for other in table.headings)
    close = heading and closest(heading, table.headings)
    return bool(not table.fields or close or any(named) or _unique(table))


def _refuse_headless(table: Table) -> None:
    """With no id to look for, a patient's row could be taken for the header, and go into the draft."""
    for field in table.fields:
        repeated = (
            field.heading and field.take(np.arange(min(len(field.rows), 200))).among([field.heading]).any()
        )
        if repeated or isinstance(key_of(field.heading), float):
            raise DataError(f"{field.heading!r} looks like a value, so {_HEADLESS}")


def _id_field(table: Table, heading: str) -> Field:
    if heading and len(found := table.named(heading)) == 1:
        return found[0]
    unique = _unique(table)
    close = closest(heading, table.headings) if heading else None
    cause = f"The export has no single column {heading!r}." if heading else "Name the id column with --id."
    if close or unique:
        cause += f" Did you mean {close!r}?" if close else f" These differ in every row: {listed([*unique])}."
    raise DataError(
        f"{cause} If there is no id column, add one that names each patient and stays the same in later "
        "exports, such as the record number; for data that will not change, use --number-rows. "
        "If there is no header row, give one in a mapping file: header = [...]."
    )


def _from_table(table: Table, site: SiteMap, heading: str, items: tuple[str, str] | None) -> Draft:
    _id_field(table, heading)
    exported, table = table, as_meant(table)
    for column, wanted in site.where.items():
        for field in table.named(column):
            table = table.take(np.flatnonzero(field.among(wanted)))
    ids = _id_field(table, heading)
    found, people = distinct(id_texts(ids))
    if re.search(r"\d", ids.heading) and _shape(ids.heading) in map(_shape, found[:20].to_pylist()):
        raise DataError(f"{ids.heading!r} looks like a patient's id, so {_HEADLESS}")
    draft = Draft(ids.heading)
    others = [field for field in table.fields if field is not ids and field.heading]
    rule = Rule(
        ANY_NUMBER, frozenset(map(key_of, site.missing)), notation=notation_of(table, others, site.decimal)
    )
    long = len(others) == 2 and len(people) > 2 * len(found) and not site.keep_latest_by
    if items or (long and not event_columns(table.headings)):
        item, value = (_named(table, name) for name in items) if items else others
        _propose_items(draft, item, value, people, rule)
    else:
        _propose_columns(draft, table, site, others, people, rule)
    if cells := check_draft(draft, site, exported):
        propose_conditions(draft, cells)
    propose_roles(draft, cells)
    return draft


def _shape(text: str | None) -> str:
    return re.sub(r"\d+", "0", text or "")


def _named(table: Table, heading: str) -> Field:
    if not (found := table.named(heading)):
        raise DataError(f"The export has no column {heading!r}. It has {listed([*table.headings])}.")
    return found[0]


def _propose_columns(
    draft: Draft, table: Table, site: SiteMap, fields: list[Field], people: Integers, rule: Rule
) -> None:
    renamed = {heading_key(site.heading(name)): name for name in site.columns}
    qualtrics, redcap, rare = is_qualtrics(table), is_redcap(table), []
    for field in fields:
        name = renamed.get(heading_key(field.heading), field.heading)
        # In FHIR and OMOP a column is there only because a patient has had that test.
        coded = table.coded and len(people) >= 5 * COMMON and name not in site.columns
        if coded and np.count_nonzero(~blank(field.values)) < COMMON:
            rare.append(name)
            continue
        try:
            if len(table.named(field.heading)) > 1 or (name in site.columns and name in draft.columns):
                raise LeftOutError("several columns have this name")
            refuse_bookkeeping(name, qualtrics=qualtrics, redcap=redcap)
            _propose_column(draft, name, people, *_as_mapped(field, site.of(name), rule))
        except LeftOutError as why:
            draft.left_out[name] = str(why)
    if rare:
        draft.notes.append(f"Left out, as fewer than {COMMON} patients have them: {listed(rare, 100)}.")


def _propose_column(draft: Draft, name: str, people: Integers, field: Field, rule: Rule) -> None:
    words = Name(name, field.title)
    if not rule.notation.thousands and (choices := listed_choices(field, people)):
        refuse_personal(words, "category", marked=field.personal)
        for choice in choices:
            proposal = Proposal({"type": "boolean"})
            if choice == choices[0]:
                proposal.asking(f"{name} lists several choices in a cell, so each common one is a column.")
            draft.add(f"{name}{JOINT}{choice_suffix(choice)}", proposal, f"{field.title or name}: {choice}")
        return
    try:
        proposal = propose(field, people, rule)
    except LeftOutError as why:
        kind = "category" if str(why).startswith(("no values", "only")) else ""
        refuse_personal(words, kind, marked=field.personal, codes=True)
        raise
    codes = not any(isinstance(level, str) for level in proposal.settings.get("levels", ()))
    refuse_personal(words, proposal.settings["type"], marked=field.personal, codes=codes)
    if words.words == "country":
        proposal.settings["weight"] = 0
        proposal.asking("Not matched on, so that patients abroad are found. Delete `weight` to match on it.")
    draft.add(name, proposal, field.title, field.unit)
    if proposal.rare:
        draft.notes.append(
            f"Too rare to name in the draft, so kept in {name} but not counted: {listed(proposal.rare)}. "
            "Add them to its levels if naming them shows nothing about a patient."
        )


def _as_mapped(field: Field, own: ColumnMap, rule: Rule) -> tuple[Field, Rule]:
    """A column as the site's mapping file has it read, so that the draft is in the study's terms."""
    if codes := {key_of(code): meaning for code, meaning in own.codes.items()}:
        values, places = distinct(field.values)
        meanings = texts(codes.get(key_of(value), value) for value in values.to_pylist())
        labels = {code: label for code, label in field.labels.items() if code not in codes}
        field = replace(field, values=meanings.take(from_numpy(places)), labels=labels)
    if (own.factor, own.offset) != (1, 0):
        field = replace(field, unit="")
    missing = rule.missing | set(map(key_of, own.missing))
    return field, replace(rule, missing=missing, factor=own.factor, offset=own.offset)


def _propose_items(draft: Draft, item: Field, value: Field, people: Integers, rule: Rule) -> None:
    try:
        draft.items = propose(value, people, rule)
        if draft.items.settings["type"] == "category":
            draft.items.settings["type"] = "ordinal"
            draft.items.asking("Check the order of the levels.")
        draft.items.settings.pop("ticked", None)
        refuse_personal(Name(item.heading), "category", marked=item.personal)
    except LeftOutError as why:
        raise DataError(
            f"The columns {item.heading} and {value.heading} cannot be items and values: {why}."
        ) from None
    found, places = distinct(id_texts(item))
    counts = patients_with(places, people, len(found))
    names = sorted(
        (name for name, count in zip(found.to_pylist(), counts, strict=True) if name and count >= COMMON),
        key=lambda name: (len(name), name),
    )
    if not names:
        raise DataError(
            f"No {item.heading} is shared by {COMMON} patients. If ids repeat by visit, use keep_latest_by."
        )
    draft.items.settings = {
        "item": item.heading,
        "value": value.heading,
        **draft.items.settings,
        "names": names,
    }
    if len(names) < len(found):
        draft.left_out[item.heading] = f"items that fewer than {COMMON} patients have"
