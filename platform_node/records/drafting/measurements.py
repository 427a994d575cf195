"""Proposes a column of numbers: a short scale, or a range that no single patient sets."""

import math
import re
from dataclasses import replace

import numpy as np

from kinhash_protocol.study import Column
from platform_node.maths.cells import Floats, Integers
from platform_node.records.casting import STRAY_SHARE, Cast, unchecked
from platform_node.records.drafting.counting import COMMON, patients_with
from platform_node.records.drafting.draft import LeftOutError, Proposal, printable
from platform_node.records.drafting.headings import Name
from platform_node.records.spelling import NO_ANSWER, key_of, listed, shown, text_key
from platform_node.records.suspicion import USUAL_CODE, likely_codes
from platform_node.records.table import Field, Mask, distinct, from_numpy
from platform_node.records.values import Rule

ANY_NUMBER = Column(type="number", range=(0, 1e99))  # a range is not checked here; 0 is where <LOD goes
_MOST_STEPS = 11  # whole numbers that still read as a scale, as 0 to 10 does
_NO_VALUE = re.compile(r"-.*|9+[89](?:\.9+)?")  # 7, 88 and 97 often mean "daily", "none" or "not applicable"
_NO_RESULT = re.compile(
    r"#(?:name\?|div/0!|value!|ref!|num!|spill!|calc!)|err(?:or)?|invalid|pending|cancell?ed|qns|clotted"
    r"|ha?emoly[sz]ed|insufficient(?: sample)?|no sample"
)


def is_no_result(word: object) -> bool:
    """Words that say only that there is no value, such as "refused" and a spreadsheet's errors."""
    key = text_key(word)
    return len(key) <= 20 and bool(NO_ANSWER.fullmatch(key) or _NO_RESULT.fullmatch(key))


def measurement(field: Field, name: Name, people: Integers, rule: Rule) -> Proposal:
    found, words = _read(field, rule)
    limited = found.worded & ~np.isnan(found.cells)
    seen = ~np.isnan(found.cells) & ~limited
    sure, unsure = _codes(found.cells[seen], people[seen], name, rule)
    # A doubtful code stays outside the range or the levels, where it is kept, unless it is very common.
    apart = [
        code for code in unsure if code and np.mean(found.cells[seen] == code) < STRAY_SHARE / 2 / len(unsure)
    ]
    seen &= ~np.isin(found.cells, [*sure, *apart])
    values, places = np.unique(found.cells[seen], return_inverse=True)
    patients = np.count_nonzero(np.bincount(people[seen | limited]))
    if not len(values) or (len(values) == 1 and patients >= COMMON and values[0] != 0 and not limited.any()):
        raise LeftOutError("only one value")
    # One patient's decimal among many whole numbers changes nothing.
    whole = bool(np.count_nonzero(found.cells[seen] % 1) < min(COMMON, seen.sum() / 100)) and (
        rule.factor,
        rule.offset,
    ) == (1, 0)
    if whole and not field.unit:
        _refuse_identifiers(values, len(found.cells))
    shared = patients_with(places, people[seen], len(values)) >= COMMON
    steps = whole and not limited.any() and not field.unit and not (values % 1).any()
    proposal = _steps(values, shared, name) if steps else None
    if proposal is None:
        stand_ins = limited & (found.cells > 0) & (found.cells < 1e99)
        from_zero = bool((found.cells[limited] <= values[0]).any())
        proposal = _range(found.cells[seen | stand_ins], int(patients), whole=whole, from_zero=from_zero)
        if (
            steps
            and len(values) <= min(_MOST_STEPS, patients / 4)
            and not (name.is_count or name.holds_codes)
        ):
            proposal.asking('Taken for a count. If these are codes, make it a "category" or an "ordinal".')
    elif proposal.settings["type"] == "category" and len(proposal.settings["levels"]) > 2:
        proposal.asking('Taken for codes. If these are amounts, make it a "number".')
    if any(word.startswith("#") for word in words):
        proposal.asking(
            "A spreadsheet's errors are taken for missing. Mend the formula if it should give values."
        )
    if patients_with(limited.astype(int), people, 2)[1] >= COMMON:
        proposal.asking(
            "Some results lie beyond a detection limit. <5 counts as 2.5, and a word such as undetectable as "
            "the low end of the range. A site can give other numbers with `codes` in its mapping file."
        )
    proposal.settings["missing"] = [*sure, *words]
    if sure:
        proposal.asking(
            f"{listed(sure)} is taken for missing, and will be filled. Delete it if it is a value."
        )
    if unsure:
        proposal.asking(
            f"{listed(unsure)} is common and far from the other values, and is kept as it is. If it stands "
            f"for missing, add missing = [{listed(unsure)}]."
        )
    return proposal


def _read(field: Field, rule: Rule) -> tuple[Cast, list[str]]:
    """The cells, and the words among them that stand for missing."""
    found, words = unchecked(field, rule), {}
    if found.faults:
        rows = np.flatnonzero(np.any([fault.rows for fault in found.faults], axis=0))
        texts = map(str, distinct(field.values.take(from_numpy(rows)))[0][:1_000].to_pylist())
        words = {key_of(text): printable(text) for text in texts if is_no_result(text)}
        found = unchecked(field, replace(rule, missing=rule.missing | words.keys()))
    # A few bad values are left to the check of the draft, which names their rows.
    if np.count_nonzero(~np.isnan(found.cells)) < sum(fault.rows.sum() for fault in found.faults) / 10:
        if any(fault.error.fault == "ambiguous" for fault in found.faults):
            raise LeftOutError("numbers with an unclear decimal mark: give `decimal` in a mapping file")
        raise LeftOutError("names or free text")
    return found, sorted(words.values())


def _codes(numbers: Floats, people: Integers, name: Name, rule: Rule) -> tuple[list[float], list[float]]:
    """Common values that can only be codes for missing, and those that may also be measurements."""
    values, places = np.unique(numbers, return_inverse=True)
    if len(values) < 2 or (rule.factor, rule.offset) != (1, 0):  # the study's codes are matched unconverted
        return [], []
    counts = patients_with(places, people, len(values))
    suspects = set(likely_codes(numbers))
    usual = np.array([bool(USUAL_CODE.fullmatch(shown(value))) for value in values[: 2 * _MOST_STEPS]])
    if len(values) == len(usual) and not (values % 1).any():
        # Beside a short scale, 9 and -9 stand out too.
        scale = values[(values == 0) | ~(usual | ((values >= 7) & (values <= 9)))]
        if len(scale) > 1 and scale[-1] - scale[0] < len(scale) + 1 and counts[values == scale[-1]] >= COMMON:
            others = values[(values < min(scale[0], 0) - 2) | (values > scale[-1] + 1)]
            suspects |= set(others.tolist()) if len(scale) + len(others) == len(values) else set()
    sure: list[float] = []
    unsure: list[float] = []
    rest = numbers[~np.isin(numbers, list(suspects))]
    for code in sorted(code for code in suspects if counts[values == code] >= COMMON):
        near = np.count_nonzero(np.abs(rest - code) <= max(abs(code) / 4, 1))
        alone = near <= counts[values == code][0] / 10 and bool(_NO_VALUE.fullmatch(shown(code)))
        if code == 0:  # even a pressure can be 0, but not in one patient of twenty
            alone = name.is_never_zero and np.mean(numbers == 0) >= 0.05
        (sure if alone else unsure).append(code)
    return sure, unsure


def _refuse_identifiers(values: Floats, rows: int) -> None:
    # Large measurements vary in length, or are rounded.
    low, high = np.quantile(np.abs(values), [0.05, 0.95])
    if low >= 1e6 and high < 10 * low and np.mean(values % 10 == 0) < 0.5:
        raise LeftOutError("long whole numbers, which may be identifiers or dates")
    if len(values) == rows >= 30 and values[-1] - values[0] < 2 * len(values):
        raise LeftOutError("a serial number")


def _steps(values: Floats, shared: Mask, name: Name) -> Proposal | None:
    """A short scale or a set of codes, if every value that shapes it is common."""
    if name.is_count and (name.is_quantity or len(values) > 2):
        return None
    if set(values.tolist()) <= {0, 1}:
        return Proposal({"type": "boolean"})
    if (
        values.tolist() == [1, 2] and shared.any()
    ):  # the usual codes of two answers, so a rare one tells nothing
        return Proposal({"type": "category", "levels": [1, 2]})
    span = int(values[-1] - values[0]) + 1
    if not (shared[0] and shared[-1]) or len(values) > _MOST_STEPS:
        return None
    if 2 < span <= min(_MOST_STEPS, 1.5 * shared.sum()):
        return Proposal({"type": "ordinal", "levels": list(range(int(values[0]), int(values[-1]) + 1))})
    levels = [int(value) for value in values]
    return Proposal({"type": "category", "levels": levels}) if shared.all() and span < 20 else None


def _range(numbers: Floats, patients: int, *, whole: bool, from_zero: bool) -> Proposal:
    """Wide and round, and set by neither an entry error nor the most extreme patients."""
    low, middle, high = np.quantile(numbers, [0.05, 0.5, 0.95], method="nearest")
    # Where most results are zero or undetectable, the others show the shape.
    others = numbers[numbers > low] if middle == low else numbers
    least, centre, most = np.quantile(others if len(others) else numbers, [0.05, 0.5, 0.95], method="nearest")
    skewed = (
        len(numbers) >= 50
        and len(others) >= 3 * COMMON
        and low >= 0
        and most - centre > 5 * (centre - least) > 0
    )
    if patients < COMMON:  # anything closer than a power of ten would describe these few
        top = 10.0 ** math.ceil(math.log10(max(1.5 * abs(low), 1.5 * abs(high), 1 + whole)))
        ends = [-top if low < 0 else 0.0, top]
    else:
        ordered = np.sort(numbers)
        tail = 4 if skewed else 2 if high - middle > 2.5 * (middle - low) else 0.7
        ends = _widened(ordered if skewed or low == high else _plausible(ordered, low, high), tail, whole)
    if from_zero or skewed:
        ends[0] = min(ends[0], 0.0)
    settings = {"type": "number", "range": ends, "scale": "log" if skewed else "", "whole": whole}
    return Proposal(settings)


def _plausible(ordered: Floats, low: float, high: float) -> Floats:
    """Without entry errors. Those lie far out beyond a gap, where the sickest patients trail off."""
    fence = 3 * (high - low)
    jumps = np.flatnonzero((ordered[1:] > high + fence) & (ordered[1:] > 2 * ordered[:-1]))
    ordered = ordered[: jumps[0] + 1] if len(jumps) else ordered
    return ordered[ordered >= low - fence]


def _widened(ordered: Floats, tail: float, whole: bool) -> list[float]:
    """`tail` is the room above the values, as a multiple of their span."""
    spare = max(len(ordered) // 400, min(COMMON - 1, len(ordered) // 20), min(4, len(ordered) // 10))
    low, high = float(ordered[spare]), float(ordered[-1 - spare])
    span = high - low or abs(high) or 1.0
    # The fewer the patients, the further beyond them will other hospitals' values lie.
    room = span * (3 if len(ordered) < 100 else 1.5 if len(ordered) < 1_000 else 0)
    below = max(span / 2, min(room, abs(low) / 2))
    above = max(span * tail, min(room, abs(high) / 2), 4 * whole)
    step = max(_rounded_down(max(span, above) / 3), whole)
    bottom, top = math.floor((low - below) / step) * step, math.ceil((high + above) / step) * step
    if low >= 0:  # a measurement that is never near zero should have a 0 stand out
        bottom = max(bottom, _rounded_down(low / 2) if low > high / 6 and low > 5 else 0)
    return [float(f"{end:.12g}") for end in (bottom, top)]


def _rounded_down(number: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(number))
    return power * max(multiple for multiple in (1, 2, 5) if multiple == 1 or multiple * power <= number)
