"""Proposes a column from its values, without repeating what only a few patients have."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa

from platform_node.maths.cells import Integers
from platform_node.records.casting import STRAY_SHARE, rule_for
from platform_node.records.choices import choices_in, choices_listed, suffix_of
from platform_node.records.drafting.counting import COMMON, patients_with
from platform_node.records.drafting.draft import LeftOutError, Proposal, printable
from platform_node.records.drafting.headings import Name
from platform_node.records.drafting.measurements import is_no_result, measurement
from platform_node.records.drafting.scales import completed, in_order, is_yes_or_no, levels_proposal
from platform_node.records.exporters import is_checkbox
from platform_node.records.spelling import (
    CURRENCIES,
    GAP_LABELS,
    INAPPLICABLE,
    NO_ANSWER,
    TICKS,
    UNTICKED,
    YES,
    Key,
    key_of,
)
from platform_node.records.table import Field, distinct, is_text
from platform_node.records.values import Rule

_MOST_LEVELS = 30
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}:\d\d|\d{1,2}[ -]?[a-z]{3}[ -]?\d{4}$")
_NUMBER = re.compile(
    rf"(?P<currency>[{''.join(CURRENCIES)}])?"
    r"[<>=\u2264\u2265 ]*[-+]?[\d.,' ]*\d(?:e[-+]?\d+)? ?(?P<unit>(?:[^\d\s/+-]|/\D)[^\s]{0,11})?"
)
_BAND = re.compile(r"\d+ ?(?:-|\u2013|to) ?\d+.*|\d+\+")
_DECIMAL = re.compile(r" *[<>+-]?[\d.]+,\d+ *")
_PAIR = re.compile(r"\d{2,3} ?/ ?\d{2,3}")
_GROUPED = re.compile(r"\d+(\.\d{3})+")


def propose(field: Field, people: Integers, rule: Rule) -> Proposal:
    """`rule` reads any number as this export writes it."""
    if pa.types.is_temporal(field.values.type):
        raise LeftOutError("dates or times")
    rule, name = rule_for(field, rule), Name(field.heading, field.title)
    proposal = _from_values(field, name, people, rule)
    # Codes such as 1 to 5 look like a scale, and 0 and 1 like no and yes, but not under these names.
    kind, levels = proposal.settings["type"], proposal.settings.get("levels", [0, 1])
    two_sexes = kind == "boolean" and name.words in ("sex", "gender")
    if two_sexes or (name.holds_codes and kind == "ordinal" and isinstance(levels[0], int)):
        return Proposal(proposal.settings | {"type": "category", "levels": levels, "ticked": False})
    return proposal


def listed_choices(field: Field, people: Integers) -> list[str]:
    """The common choices of a question with several answers. Nothing, if the column is not one."""
    if not is_text(field.values) or field.labels:
        return []
    values, places = distinct(field.values)
    if len(values) > 5_000:
        return []
    answers = [[] if _is_gap(value) else choices_in(value) for value in values.to_pylist()]
    counts: Counter[str] = Counter()
    for answer, patients in zip(answers, patients_with(places, people, len(values)).tolist(), strict=True):
        counts.update(dict.fromkeys(answer, patients))
    common = {suffix_of(choice): choice for choice, count in sorted(counts.items()) if count >= COMMON}
    if not choices_listed(field.values):
        lists = sum(len(answer) > 1 for answer in answers)
        # In "White, urban" the parts never stand alone, as choices do.
        alone = common.keys() & {suffix_of(answer[0]) for answer in answers if len(answer) == 1}
        known = sum(counts[choice] for choice in common.values()) > 0.8 * counts.total()
        decimals = any(_DECIMAL.fullmatch(text or "") for text in values.to_pylist())
        if decimals or lists < 2 or len(alone) <= len(common) / 2 or not known:
            return []
    return [choice for suffix, choice in common.items() if suffix] if 1 < len(common) <= _MOST_LEVELS else []


def _from_values(field: Field, name: Name, people: Integers, rule: Rule) -> Proposal:
    values, places = distinct(field.values)
    if len(values) > 10 * _MOST_LEVELS and not field.coded:
        sample = Counter(map(key_of, values[:300].to_pylist()))
        _refuse_compounds(sample)
        return _number(field, name, people, rule, sample)
    groups: dict[Key, list[int]] = {}
    for place, value in enumerate(values.to_pylist()):
        key = key_of(value)
        label = field.labels.get(key)
        gap = key in rule.missing or key in field.user_missing or _is_gap(key) or _is_gap_label(label)
        groups.setdefault("" if gap else key, []).append(place)
    merged = np.zeros(len(values), np.int64)
    for number, members in enumerate(groups.values()):
        merged[members] = number
    counts = dict(zip(groups, patients_with(merged[places], people, len(groups)).tolist(), strict=True))
    counts.pop("", None)
    if not counts:
        raise LeftOutError("no values")
    if _is_tick_box(field, counts, rule):
        return Proposal({"type": "boolean", "ticked": True}).asking(
            "It holds only yes and blanks, so a blank is read as no. If it means unknown, delete `ticked`, "
            'and add missing = [""].'
        )
    if counts.keys() <= field.labels.keys():
        return _labelled(field, counts)
    if field.unit and not field.coded and all(isinstance(key, float) for key in counts):
        return _number(field, name, people, rule, counts)
    if is_yes_or_no(list(counts)):
        if counts.keys() == {0} and name.is_never_zero:
            raise LeftOutError("only zeros, so it seems never to have been measured")
        if not (name.is_count and counts.keys() <= {0, 1} and name.is_quantity and not name.has("days?")):
            proposal = Proposal({"type": "boolean"})
            if counts.keys() <= {0, 1} and counts.get(1, 0) < COMMON and not is_checkbox(field.heading):
                proposal.asking(
                    'Nearly always 0, and taken for yes or no. If it is an amount, make it a "number".'
                )
            return proposal
    _refuse_compounds(counts)
    numbers = {key: count for key, count in counts.items() if _NUMBER.fullmatch(str(key))}
    # However many results are undetectable, the others are still numbers.
    measured = sum(numbers.values()) > 0.8 * sum(counts.values()) or len(numbers) > max(5, len(counts) / 2)
    if measured and not field.coded and not any(_BAND.fullmatch(str(key)) for key in counts):
        units = {found["unit"] for key in numbers if (found := _NUMBER.fullmatch(str(key)))} - {None}
        if len(units) <= 1 or len(counts) > _MOST_LEVELS:  # 1a, 1b and 2a are stages
            return _number(field, name, people, rule, counts)
    names = {key: _level(values[groups[key][0]].as_py()) for key in sorted(counts, key=str)}
    return _levels(names, counts, COMMON)


def _is_tick_box(field: Field, counts: dict[Key, int], rule: Rule) -> bool:
    # In FHIR and OMOP a blank is a test that was not done, and in REDCap a form that was not opened.
    if field.file or field.unit or is_checkbox(field.heading) or "" in rule.missing or len(field.labels) > 1:
        return False
    answers = {key_of(field.labels.get(key, key)) for key in counts}
    return answers <= YES | TICKS and bool(field.among(UNTICKED).mean() >= 0.1)


def _number(field: Field, name: Name, people: Integers, rule: Rule, counts: dict[Key, int]) -> Proposal:
    """Numbers that are a measurement, unless the name says that they are codes."""
    units: Counter[str] = Counter()
    for key, count in counts.items():
        if (found := _NUMBER.fullmatch(str(key))) and found.lastgroup:
            units[found[found.lastgroup]] += count
    unit = next((unit for unit, count in units.most_common(1) if count >= COMMON and len(counts) > 5), "")
    proposal = measurement(
        field, name, people, replace(rule, column=rule.column.model_copy(update={"unit": unit}))
    )
    if unit:
        written = next((text for text in field.values.to_pylist() if str(key_of(text)).endswith(unit)), unit)
        proposal.settings["unit"] = printable(written.strip()[-len(unit) :])
    coded = name.holds_codes and proposal.settings.get("whole") and not unit and not field.unit
    # "region_code" holds codes however many there are, but "type_2_glucose" does not.
    many = len(counts) > _MOST_LEVELS and not Name(name.words.rpartition(" ")[2]).holds_codes
    return _as_codes(proposal, counts) if coded and not many else proposal


def _as_codes(proposal: Proposal, counts: dict[Key, int]) -> Proposal:
    gaps = set(map(key_of, missing := proposal.settings.get("missing", [])))
    counts = {key: count for key, count in counts.items() if key not in gaps}
    ascending = sorted(counts, key=lambda key: (len(str(key)), str(key)))
    codes = _levels({key: _level(key) for key in ascending}, counts, COMMON)
    codes.settings["missing"] = [*missing, *codes.settings.get("missing", [])]
    codes.decisions += proposal.decisions if missing else []
    return codes


def _refuse_compounds(counts: dict[Key, int]) -> None:
    texts = {key: count for key, count in counts.items() if isinstance(key, str)}
    dates = sum(count for key, count in texts.items() if _DATE.match(key) and not _GROUPED.fullmatch(key))
    if dates > sum(counts.values()) / 2:
        raise LeftOutError("dates or times")
    if sum(count for key, count in texts.items() if _PAIR.fullmatch(key)) > sum(counts.values()) / 2:
        raise LeftOutError("two numbers in each cell, as in 120/80: give each a column in the export")


def _is_gap(spelt: object) -> bool:
    return (key := key_of(spelt)) in GAP_LABELS or bool(INAPPLICABLE.fullmatch(str(key)))


def _is_gap_label(label: str | None) -> bool:
    return label is not None and (_is_gap(label) or bool(NO_ANSWER.fullmatch(str(key_of(label)))))


def _level(value: object) -> int | float | str:
    key = key_of(value)
    if not isinstance(key, float):
        return printable(str(value))
    return int(key) if key.is_integer() else key


def _labelled(field: Field, counts: dict[Key, int]) -> Proposal:
    labels = {
        key: text
        for key, text in field.labels.items()
        if key not in field.user_missing and not _is_gap_label(text)
    }
    if len(counts) > 3 and max(counts.values()) == 1 and not in_order(list(labels.values())):
        raise LeftOutError("names or free text")
    # Labels that a form defines say nothing of a patient, but some are made from the values themselves.
    defined = not field.file and (sum(counts.values()) < 5 * COMMON or in_order(list(labels.values())))
    if not defined and set(labels) in ({0, 1}, {1, 2}) and min(counts.get(key, 0) for key in labels) < COMMON:
        common = completed([text for key, text in labels.items() if counts.get(key, 0) >= COMMON])
        if len(common) == 1:  # the rare answer keeps its place under its code, which names nothing
            return Proposal({"type": "category", "levels": sorted(map(_level, labels), key=str)})
    if not defined:
        labels = {key: text for key, text in labels.items() if key in counts}
    return _levels({key: printable(text) for key, text in labels.items()}, counts, 0 if defined else COMMON)


def _levels(names: dict[Key, int | float | str], counts: dict[Key, int], common: int) -> Proposal:
    shared = {key: name for key, name in names.items() if counts.get(key, 0) >= common}
    answers = [name for name in shared.values() if not is_no_result(name)]
    # Naming yes, no or a sex tells nothing, however few patients there are.
    if not answers and len(names) <= 2:
        answers = [name for name in names.values() if key_of(name) in ("female", "male", "f", "m")]
        answers = answers or (list(names.values()) if is_yes_or_no(list(names.values())) else [])
    levels = completed(list({key_of(name): name for name in answers}.values()))
    yes_or_no, known = is_yes_or_no(levels), set(map(key_of, levels))
    rare = [
        key
        for key, name in names.items()
        if key not in shared and key_of(name) not in known and not (yes_or_no and is_yes_or_no([name, "t"]))
    ]
    if len(rare) > max(len(shared), sum(counts.values()) / 2, COMMON):
        raise LeftOutError("names or free text")
    if len(levels) > _MOST_LEVELS or len(names) > 10 * _MOST_LEVELS:
        raise LeftOutError(
            f"more than {_MOST_LEVELS} different codes or words: group them with a mapping file"
        )
    if sum(counts[key] for key in rare) > STRAY_SHARE / 2 * sum(counts.values()):
        raise LeftOutError(f"too many of its values are shared by fewer than {COMMON} patients")
    if len(levels) < 2 and not yes_or_no:
        raise LeftOutError(
            f"only one value that {COMMON} or more patients share: if it has other levels, "
            "or a blank means no, add it yourself"
        )
    proposal = levels_proposal(levels)
    proposal.rare = [names[key] for key in rare]
    if unanswered := [name for name in shared.values() if is_no_result(name)]:
        proposal.settings["missing"] = unanswered
    return proposal
