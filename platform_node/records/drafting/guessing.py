"""Proposes a column from its values, without repeating what only a few patients have."""

import math
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from kinhash_protocol.study import Column
from platform_node.maths.cells import Floats, Integers
from platform_node.records.casting import STRAY_SHARE, unchecked
from platform_node.records.drafting.draft import LeftOutError, Proposal, printable
from platform_node.records.drafting.scales import in_order, is_yes_or_no, levels_proposal
from platform_node.records.spelling import GAP_LABELS, GAPS, Key, key_of, text_key
from platform_node.records.suspicion import likely_codes
from platform_node.records.table import Field, Mask, distinct, from_numpy
from platform_node.records.values import Rule

COMMON = 10  # patients who must share a value before a draft names it
ANY_NUMBER = Column(type="number", range=(-1e99, 1e99))
_SEXES = ("female", "male", "f", "m")  # naming these tells nothing, however few patients there are
_MOST_LEVELS = 30
_MOST_STEPS = 11  # whole numbers that still read as a scale, as 0 to 10 does
_UNORDERED = re.compile(r"\b(?:sex|gender|race|ethnic\w*|marital|religion|country|language|region|type)\b")
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}:\d\d|\d{1,2}[ -]?[a-z]{3}[ -]?\d{4}$")


def patients_with(places: Integers, people: Integers, count: int) -> Integers:
    """How many patients, not rows, have each distinct value."""
    if people.max(initial=0) + 1 < len(people):
        places = np.unique(people.astype(np.int64) * count + places) % count
    return np.bincount(places, minlength=count)


def propose(field: Field, people: Integers, rule: Rule) -> Proposal:
    """`rule` reads any number as this export writes it."""
    proposal = _from_values(field, people, rule)
    # Codes such as 1 to 5 look like a scale, and 0 and 1 like no and yes, but not under these names.
    if _UNORDERED.search(text_key(f"{field.heading} {field.title}").replace("_", " ")):
        kind, levels = proposal.settings["type"], proposal.settings.get("levels", [0, 1])
        two_sexes = kind == "boolean" and text_key(field.heading) in ("sex", "gender")
        if two_sexes or (kind == "ordinal" and isinstance(levels[0], int)):
            proposal.settings |= {"type": "category", "levels": levels}
            proposal.comments.pop("type", None)
    return proposal


def _from_values(field: Field, people: Integers, rule: Rule) -> Proposal:
    if pa.types.is_temporal(field.values.type):
        raise LeftOutError("dates or times")
    rule = replace(rule, labels=field.labels, user_missing=field.user_missing)
    values, places = distinct(field.values)
    if len(values) > 10 * _MOST_LEVELS:
        return _measurement(field, rule, people)
    groups: dict[Key, list[int]] = {}
    for place, value in enumerate(values.to_pylist()):
        key = key_of(value)
        gap = key in rule.missing or key in field.user_missing or _is_gap(field.labels.get(key, key))
        groups.setdefault("" if gap else key, []).append(place)
    merged = np.zeros(len(values), np.int64)
    for number, members in enumerate(groups.values()):
        merged[members] = number
    counts = dict(zip(groups, patients_with(merged[places], people, len(groups)).tolist(), strict=True))
    counts.pop("", None)
    if not counts:
        raise LeftOutError("no values")
    if counts.keys() <= field.labels.keys():
        return _labelled(field, counts)
    # All zeros may be a measurement that was never taken, unless it is one of REDCap's checkboxes.
    if is_yes_or_no(list(counts)) and (counts.keys() != {0} or "___" in field.heading):
        return Proposal({"type": "boolean"})
    numeric = sum(count for key, count in counts.items() if re.fullmatch(r"[-+]?[\d.,' e+-]+%?", str(key)))
    if any(
        _DATE.match(key) and not re.fullmatch(r"\d+(\.\d{3})+", key) for key in counts if isinstance(key, str)
    ):
        raise LeftOutError("dates or times")
    if numeric > 0.8 * sum(counts.values()) and not any(
        re.fullmatch(r"\d+ ?- ?\d+", str(key)) for key in counts
    ):
        return _measurement(field, rule, people)
    names = {key: _level(values[groups[key][0]].as_py()) for key in sorted(counts, key=str)}
    return _levels(names, counts, COMMON)


def _is_gap(spelt: object) -> bool:
    return key_of(spelt) in GAP_LABELS


def _level(value: object) -> int | float | str:
    key = key_of(value)
    return key if isinstance(key, float) else printable(str(value))


def _labelled(field: Field, counts: dict[Key, int]) -> Proposal:
    labels = {
        key: text for key, text in field.labels.items() if key not in field.user_missing and not _is_gap(text)
    }
    if len(counts) > 3 and max(counts.values()) == 1 and not in_order(list(labels.values())):
        raise LeftOutError("names or free text")
    # Labels that a form defines say nothing of a patient, but some are made from the values themselves.
    defined = not field.file and (sum(counts.values()) < 5 * COMMON or in_order(list(labels.values())))
    if not defined:
        labels = {key: text for key, text in labels.items() if key in counts}
    return _levels({key: printable(text) for key, text in labels.items()}, counts, 0 if defined else COMMON)


def _levels(names: dict[Key, int | float | str], counts: dict[Key, int], common: int) -> Proposal:
    rare = [key for key in names if counts.get(key, 0) < common and key_of(names[key]) not in _SEXES]
    levels = list({key_of(name): name for key, name in names.items() if key not in rare}.values())
    if len(names) == 1:
        raise LeftOutError("only one value")
    if len(levels) > _MOST_LEVELS or sum(counts[key] for key in rare) > STRAY_SHARE / 2 * sum(
        counts.values()
    ):
        raise LeftOutError(f"names, free text, or levels that fewer than {COMMON} patients share")
    if len(levels) < 2:
        raise LeftOutError(f"only one level that {COMMON} or more patients share")
    proposal = levels_proposal(levels)
    if rare:
        proposal.rare = [names[key] for key in rare]
        proposal.settings["out_of_range"] = "missing"
        proposal.comments["out_of_range"] = (
            "rare levels are left out: list every level, then delete this line"
        )
    return proposal


def _measurement(field: Field, rule: Rule, people: Integers) -> Proposal:
    found = unchecked(field, rule)
    words = _missing_words(field, found.cells, people) if found.faults else []
    if words:
        found = unchecked(field, replace(rule, missing=rule.missing | set(map(key_of, words))))
    cells = np.where(found.worded, np.nan, found.cells)
    seen = ~np.isnan(cells)
    # A few bad values are left to the check of the draft, which names their rows.
    if seen.sum() < sum(fault.rows.sum() for fault in found.faults):
        if any(fault.error.fault == "ambiguous" for fault in found.faults):
            raise LeftOutError("numbers with an unclear decimal mark: give `decimal` in a mapping file")
        raise LeftOutError("names, dates or free text")
    codes = likely_codes(cells[seen]) if len(np.unique(cells[seen])) > 1 else []
    seen &= ~np.isin(cells, codes)
    values, places = np.unique(cells[seen], return_inverse=True)
    patients = np.count_nonzero(np.bincount(people[seen]))
    if len(values) < (2 if patients >= COMMON else 1):
        raise LeftOutError("only one value")
    whole = bool((values == np.floor(values)).all())
    if whole and np.median(np.abs(values)) >= 1e6:
        raise LeftOutError("long whole numbers, which may be identifiers or dates")
    if (
        whole
        and not field.unit
        and len(values) == len(cells) >= 30
        and values[-1] - values[0] < 2 * len(values)
    ):
        raise LeftOutError("a serial number")
    shared = patients_with(places, people[seen], len(values)) >= COMMON
    steps = whole and (rule.factor, rule.offset) == (1, 0)
    proposal = (steps and _steps(values, shared)) or _range(cells[seen], patients, whole)
    if steps and len(values) <= _MOST_STEPS and proposal.settings["type"] == "number":
        proposal.comments["type"] = (
            'if these are codes: "category" or "ordinal", with levels in place of range'
        )
    if codes or words:
        proposal.settings["missing"] = [*codes, *words]
        proposal.comments["missing"] = "these look like codes for missing: delete any that is a real value"
    return proposal


def _missing_words(field: Field, cells: Floats, people: Integers) -> list[str]:
    """Words such as "refused" that many patients have in a column of numbers."""
    gaps = np.flatnonzero(np.isnan(cells))
    if len(gaps) > len(cells) / 2:
        return []
    values, places = distinct(field.values.take(from_numpy(gaps)))
    common = np.flatnonzero(patients_with(places, people[gaps], len(values)) >= COMMON)
    words = (printable(str(values[place].as_py() or "")) for place in common)
    return [word for word in words if key_of(word) not in GAPS and not any(map(str.isdigit, word))]


def _steps(values: Floats, shared: Mask) -> Proposal | None:
    """A short scale or a set of codes, if every value that shapes it is common."""
    if values.tolist() == [0, 1]:
        return Proposal({"type": "boolean"})
    span = int(values[-1] - values[0]) + 1
    if not (shared[0] and shared[-1]) or len(values) > _MOST_STEPS:
        return None
    if 2 < span <= min(_MOST_STEPS, 1.5 * shared.sum()):
        levels = list(range(int(values[0]), int(values[-1]) + 1))
        return Proposal(
            {"type": "ordinal", "levels": levels}, {"type": 'if these are codes with no order: "category"'}
        )
    return levels_proposal([int(value) for value in values]) if shared.all() and span < 20 else None


def _range(numbers: Floats, patients: "int | np.integer", whole: bool) -> Proposal:
    """Wide and round, and set by neither an entry error nor the most extreme patients."""
    low, middle, high = np.quantile(numbers, [0.05, 0.5, 0.95], method="nearest")
    skewed = len(numbers) >= 50 and low >= 0 and middle > low and high - middle > 5 * (middle - low)
    if patients < COMMON:  # anything closer than a power of ten would describe these few
        top = 10.0 ** math.ceil(math.log10(max(1.5 * abs(low), 1.5 * abs(high), 1 + whole)))
        ends = [-top if low < 0 else 0.0, top]
    else:
        fence = math.inf if skewed or low == high else 3 * (high - low)
        ends = _widened(np.sort(numbers[(numbers >= low - fence) & (numbers <= high + fence)]), skewed, whole)
    comments = {"range": "rounded and widened: set what is plausible"}
    proposal = Proposal({"type": "number", "range": ends}, comments)
    if skewed:
        proposal.settings["scale"] = "log"
    if numbers.min() < ends[0] or numbers.max() > ends[1]:
        proposal.settings["out_of_range"] = "missing"
        comments["out_of_range"] = "the export has a few values outside: see if they are entry errors"
    return proposal


def _widened(ordered: Floats, skewed: bool, whole: bool) -> list[float]:
    spare = max(len(ordered) // 200, min(4, len(ordered) // 10))
    low, high = float(ordered[spare]), float(ordered[-1 - spare])
    span = high - low or abs(high) or 1.0
    # The fewer the patients, the further beyond them will other hospitals' values lie.
    room = span * (3 if len(ordered) < 100 else 1.5 if len(ordered) < 1_000 else 0)
    below = max(span / 2, min(room, abs(low) / 2))
    above = max(span * (2 if skewed else 0.7), min(room, abs(high) / 2))
    step = max(_rounded_down(max(span, above) / 3), whole)
    bottom, top = math.floor((low - below) / step) * step, math.ceil((high + above) / step) * step
    if low >= 0:  # a measurement that is never near zero should refuse a 0 that stands for missing
        bottom = max(bottom, _rounded_down(low / 2) if low > high / 6 and low > 5 else 0)
    return [float(f"{end:.12g}") for end in (0 if skewed else bottom, top)]


def _rounded_down(number: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(number))
    return power * max(multiple for multiple in (1, 2, 5) if multiple == 1 or multiple * power <= number)
