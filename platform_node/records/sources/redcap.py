"""REDCap's data dictionary, and the columns by which its exports tell a record's rows apart."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from platform_node.records.spelling import key_of, text_key
from platform_node.records.table import Field, Table

DICTIONARY_IDS = ("Variable / Field Name", "field_name")
_EVENTS = ("redcap_event_name", "redcap_repeat_instrument", "redcap_repeat_instance")
_EVENT_LABELS = ("event name", "repeat instrument", "repeat instance")

# Each part of an entry, under its heading in a downloaded dictionary and in one from the API.
_PARTS = (
    DICTIONARY_IDS,
    ("Field Type", "field_type"),
    ("Field Label", "field_label"),
    ("Choices, Calculations, OR Slider Labels", "select_choices_or_calculations"),
    ("Text Validation Type OR Show Slider Number", "text_validation_type_or_show_slider_number"),
    ("Text Validation Min", "text_validation_min"),
    ("Text Validation Max", "text_validation_max"),
    ("Identifier?", "identifier"),
    ("Branching Logic (Show field only if...)", "branching_logic"),
)


@dataclass(frozen=True)
class Entry:
    name: str
    kind: str
    label: str
    options: str
    validation: str
    lowest: str
    highest: str
    identifier: str
    branching: str

    @property
    def choices(self) -> dict[str, str]:
        """Code -> label, from "0, Female | 1, Male"."""
        if self.kind not in ("radio", "dropdown", "checkbox"):
            return {}
        pairs = (option.partition(",") for option in self.options.split("|"))
        return {code.strip(): without_markup(label) for code, _, label in pairs if code.strip()}


def without_markup(label: str) -> str:
    return " ".join(re.sub(r"</?[A-Za-z][^<>]*>", " ", label).split())


def event_columns(headings: Iterable[str]) -> set[str]:
    """The keys of those headings that tell a record's rows apart, in a raw or a labelled export."""
    keys = set(map(text_key, headings))
    return keys & {*_EVENTS, *(_EVENT_LABELS if "complete?" in keys else ())}


def dictionary_entries(table: Table) -> list[Entry]:
    """Nothing, if the table is not a data dictionary."""
    found = [table.named(download) or table.named(api) for download, api in _PARTS]
    if not all(found[:4]):
        return []
    count = len(found[0][0].rows)
    parts = [fields[0].values.to_pylist() if fields else [None] * count for fields in found]
    entries = (Entry(*(str(part or "").strip() for part in row)) for row in zip(*parts, strict=True))
    return [replace(entry, kind=entry.kind.lower()) for entry in entries if entry.name]


def labelled(table: Table, entries: list[Entry]) -> list[Field]:
    """The fields with their value labels, so that a study may name either codes or labels."""
    by_name = {text_key(entry.name): entry for entry in entries}
    by_label = {text_key(without_markup(entry.label)): entry for entry in entries}
    # "Sex" can be a name or a label, so the export as a whole shows whether it holds codes.
    keys = set(map(text_key, table.headings))
    of_codes = len(keys & by_name.keys()) >= len(keys & by_label.keys()) and "complete?" not in keys
    result = []
    for field in table.fields:
        key = text_key(field.heading)
        raw = key in by_name and (of_codes or key not in by_label)
        if (entry := (by_name if raw else by_label).get(key)) is None:
            result.append(field)
            continue
        labels = {
            key_of(code if raw else label): label if raw else code for code, label in entry.choices.items()
        }
        result.append(
            replace(field, labels=labels, title=without_markup(entry.label), personal=bool(entry.identifier))
        )
    return result
