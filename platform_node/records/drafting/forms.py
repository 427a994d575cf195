"""Drafts from the definition of a form: a REDCap data dictionary or a FHIR Questionnaire."""

import re
from contextlib import suppress
from typing import Any

from platform_node.records.drafting.draft import Draft, LeftOutError, Proposal, printable
from platform_node.records.drafting.personal import refuse_personal
from platform_node.records.drafting.scales import in_order, levels_proposal
from platform_node.records.sources.fhir.elements import Json, nested_items, value_of
from platform_node.records.sources.redcap import Entry, without_markup
from platform_node.records.spelling import Key, Notation, key_of, number_in, text_key

_NO_RANGE = 'a number with no stated range: add it with type = "number" and range = [lowest, highest]'


def from_dictionary(entries: list[Entry], id_column: str | None) -> Draft:
    draft = Draft(id_column or entries[0].name)  # REDCap's first field is always the record's id
    for entry in entries:
        try:
            if text_key(entry.name) != text_key(draft.id) and entry.kind != "descriptive":
                refuse_personal(entry.name, marked=bool(entry.identifier))
                _add_entry(draft, entry)
        except LeftOutError as why:
            draft.left_out[entry.name] = str(why)
    for entry in entries:
        rule = re.fullmatch(r"""\[(\w+)\] *= *["']?(\w+)["']?""", entry.branching)
        if rule and rule[1] != entry.name and {entry.name, rule[1]} <= draft.columns.keys():
            other = draft.columns[rule[1]].settings
            choices: dict[Key, Any] = (
                {0.0: False, 1.0: True}
                if other["type"] == "boolean"
                else {key_of(c): c for c in other.get("levels", ())}
            )
            with suppress(KeyError):
                draft.columns[entry.name].settings["applies_if"] = {rule[1]: choices[key_of(rule[2])]}
    return draft


def _add_entry(draft: Draft, entry: Entry) -> None:
    label = without_markup(entry.label)
    if entry.kind == "checkbox":
        for code, choice in entry.choices.items():
            name = f"{entry.name}___{re.sub(r'[^a-z0-9]', '_', code.lower())}"
            draft.add(name, Proposal({"type": "boolean"}), f"{label[:200]}: {choice}")
    elif entry.kind in ("yesno", "truefalse"):
        draft.add(entry.name, Proposal({"type": "boolean"}), label)
    elif entry.choices:
        # The levels are the codes, since those are what an export holds.
        codes = {
            choice: int(code) if re.fullmatch(r"0|-?[1-9]\d{0,9}", code) else code
            for code, choice in entry.choices.items()
        }
        ordered = in_order(list(codes)) if len(codes) == len(entry.choices) else None
        if ordered:
            proposal = Proposal({"type": "ordinal", "levels": [codes[choice] for choice in ordered]})
        else:
            proposal = levels_proposal(
                list(codes.values()) if len(codes) == len(entry.choices) else list(entry.choices)
            )
        if proposal.settings["type"] == "boolean":  # 0 and 1 may well be female and male
            proposal = Proposal({"type": "category", "levels": list(codes.values())})
        proposal.comments["levels"] = ", ".join(
            f"{code} = {choice}" for code, choice in entry.choices.items()
        )
        draft.add(entry.name, proposal, label)
    elif entry.kind in ("slider", "calc") or re.match("integer|number", entry.validation):
        ends = (
            (entry.lowest or "0", entry.highest or "100")
            if entry.kind == "slider"
            else (entry.lowest, entry.highest)
        )
        proposal = _number(*(number_in(text_key(end), Notation()) for end in ends))
        proposal.settings["out_of_range"] = "missing"
        proposal.comments["out_of_range"] = "REDCap warns of such values, but stores them"
        draft.add(entry.name, proposal, label)
    elif re.match("date|time", entry.validation):
        raise LeftOutError("dates or times")
    else:
        raise LeftOutError("free text or a file")


def _number(lowest: Any, highest: Any) -> Proposal:
    if lowest is None or highest is None:
        raise LeftOutError(_NO_RANGE)
    return Proposal({"type": "number", "range": [lowest, highest]})


def from_questionnaire(form: Json, id_column: str | None) -> Draft:
    """Columns are named by linkId, so responses are read with no mapping file."""
    draft = Draft(id_column or "patient_id")
    for item in nested_items(form):
        if item["type"] in ("group", "display"):
            continue
        name, extras = str(item["linkId"]).removeprefix("/"), _extensions(item)
        try:
            unit = extras.get("questionnaire-unit") or ""
            draft.add(name, _question(item, extras, form), str(item.get("text") or ""), str(unit))
        except LeftOutError as why:
            draft.left_out[name] = str(why)
    return draft


def _extensions(holder: Json) -> dict[str, Any]:
    return {
        str(extra["url"]).rpartition("/")[2]: value_of(extra)[0] for extra in holder.get("extension") or ()
    }


def _question(item: Json, extras: dict[str, Any], form: Json) -> Proposal:
    if item.get("repeats"):
        raise LeftOutError("a question with several answers")
    if item["type"] == "boolean":
        return Proposal({"type": "boolean"})
    options = item.get("answerOption") or [
        {"valueCoding": concept}
        for values in form.get("contained") or ()
        if f"#{values.get('id')}" == item.get("answerValueSet")
        for part in (values.get("compose") or {}).get("include") or [values.get("expansion") or {}]
        for concept in part.get("concept") or part.get("contains") or ()
    ]
    if options:
        levels = [printable(label) or value for value, label, _ in map(value_of, options)]
        extensions = [
            _extensions(option) | _extensions(option.get("valueCoding") or {}) for option in options
        ]
        scores = [found.get("ordinalValue", found.get("itemWeight")) for found in extensions]
        if None in scores or len(levels) < 3:
            return levels_proposal(levels)
        ranked = sorted(zip(scores, range(len(levels)), strict=True))
        return Proposal({"type": "ordinal", "levels": [levels[place] for _, place in ranked]})
    if item["type"] in ("integer", "decimal", "quantity"):
        return _number(extras.get("minValue"), extras.get("maxValue"))
    raise LeftOutError(
        "its choices are not in the file" if "choice" in item["type"] else "free text, a date or a file"
    )
