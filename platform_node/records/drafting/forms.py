"""Drafts from the definition of a form: a REDCap data dictionary or a FHIR Questionnaire."""

import math
import operator
import re
from typing import Any

from platform_node.records.choices import JOINT
from platform_node.records.drafting.draft import Draft, LeftOutError, Proposal, printable
from platform_node.records.drafting.headings import Name, refuse_personal
from platform_node.records.drafting.measurements import is_no_result
from platform_node.records.drafting.roles import propose_roles
from platform_node.records.drafting.scales import in_order, levels_proposal
from platform_node.records.sources.fhir.elements import Json, nested_items, value_of
from platform_node.records.sources.redcap import Entry, without_markup
from platform_node.records.spelling import GAP_LABELS, Notation, key_of, number_in, text_key

_TERM = re.compile(
    r"""[\s(]*\[(?P<name>\w+)(?:\((?P<choice>\w+)\))?\]"""
    r""" *(?P<sign><>|[<>!]?=|[<>]) *["']?(?P<value>[\w.-]+)["']?[\s)]*"""
)
_SIGNS: dict[str, Any] = {"=": operator.eq, "<>": operator.ne, "!=": operator.ne}
_SIGNS |= {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_NO_RANGE = 'a number with no stated range: add it with type = "number" and range = [lowest, highest]'


def from_dictionary(entries: list[Entry], id_column: str | None) -> Draft:
    draft = Draft(id_column or entries[0].name)  # REDCap's first field is always the record's id
    for entry in entries:
        try:
            if text_key(entry.name) != text_key(draft.id) and entry.kind != "descriptive":
                kind = (
                    "boolean" if entry.kind in ("yesno", "truefalse") else "category" if entry.choices else ""
                )
                refuse_personal(Name(entry.name), kind, marked=bool(entry.identifier))
                _add_entry(draft, entry)
        except LeftOutError as why:
            draft.left_out[entry.name] = str(why)
    for entry in entries:
        for name in draft.columns:
            if entry.branching and entry.name in (name, name.rpartition(JOINT)[0]):
                _add_branching(draft, name, entry.branching)
    propose_roles(draft, {})
    return draft


def _add_branching(draft: Draft, name: str, logic: str) -> None:
    """Comparisons joined by "and" become `applies_if`, as do answers to one question joined by "or"."""
    either = re.search(r"(?i)\bor\b", logic)
    terms = [_TERM.fullmatch(term) for term in re.split(r"(?i)\bor\b" if either else r"(?i)\band\b", logic)]
    conditions: dict[str, Any] = {}
    for term in terms:
        other = (_checkbox(term["name"], term["choice"]) if term["choice"] else term["name"]) if term else ""
        known = other in draft.columns and other != name
        wanted = (
            _condition(draft.columns[other].settings, term["sign"], term["value"]) if term and known else None
        )
        earlier = conditions.get(other)
        if not wanted or (either and (isinstance(wanted, dict) or conditions.keys() - {other})):
            draft.columns[name].asking(
                "The form shows it only to some. If it cannot apply to the others, add `applies_if`."
            )
            return
        if isinstance(wanted, dict):
            conditions[other] = (earlier or {}) | wanted
        elif either:
            conditions[other] = [*(earlier or ()), *wanted]
        else:
            conditions[other] = [choice for choice in wanted if choice in (earlier or wanted)] or wanted
    draft.columns[name].settings["applies_if"] = conditions


def _condition(other: dict[str, Any], sign: str, value: str) -> Any:
    """The choices or the interval that a comparison allows. Nothing, if a study cannot say it."""
    compare, key = _SIGNS[sign], key_of(value)
    if other["type"] != "number":
        choices = [False, True] if other["type"] == "boolean" else other["levels"]
        keys = [float(choice) if isinstance(choice, bool) else key_of(choice) for choice in choices]
        pairs = zip(choices, keys, strict=True)
        return [choice for choice, own in pairs if type(own) is type(key) and compare(own, key)]
    if not isinstance(key, float) or not math.isfinite(key) or compare is operator.ne:
        return None
    step = 0 if "=" in sign else 1 if other.get("whole") else 0.001
    ends = {"min": key + step, "max": key - step}
    return {end: number for end, number in ends.items() if {"min": "<", "max": ">"}[end] not in sign}


def _checkbox(question: str, code: str) -> str:
    return f"{question}{JOINT}{re.sub(r'[^a-z0-9]', '_', code.lower())}"


def _add_entry(draft: Draft, entry: Entry) -> None:
    label = without_markup(entry.label)
    if entry.kind == "checkbox":
        for code, choice in entry.choices.items():
            draft.add(_checkbox(entry.name, code), Proposal({"type": "boolean"}), f"{label[:200]}: {choice}")
    elif entry.kind in ("yesno", "truefalse"):
        draft.add(entry.name, Proposal({"type": "boolean"}), label)
    elif entry.choices:
        # The levels are the codes, since those are what an export holds.
        codes = {
            choice: int(code) if re.fullmatch(r"0|-?[1-9]\d{0,9}", code) else code
            for code, choice in entry.choices.items()
        }
        distinct = len(codes) == len(entry.choices)
        gaps = [choice for choice in codes if text_key(choice) in GAP_LABELS or is_no_result(choice)]
        missing = [codes.pop(choice) for choice in gaps] if distinct and len(codes) - len(gaps) > 1 else []
        ordered = in_order(list(codes)) if distinct else None
        if ordered:
            proposal = Proposal({"type": "ordinal", "levels": [codes[choice] for choice in ordered]})
        else:
            proposal = levels_proposal(list(codes.values()) if distinct else list(entry.choices))
        if proposal.settings["type"] == "boolean":  # 0 and 1 may well be female and male
            proposal = Proposal({"type": "category", "levels": list(codes.values())})
        proposal.settings["missing"] = missing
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
        proposal.settings["whole"] = entry.kind == "slider" or entry.validation == "integer"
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
        proposal = _number(extras.get("minValue"), extras.get("maxValue"))
        proposal.settings["whole"] = item["type"] == "integer"
        return proposal
    raise LeftOutError(
        "its choices are not in the file" if "choice" in item["type"] else "free text, a date or a file"
    )
