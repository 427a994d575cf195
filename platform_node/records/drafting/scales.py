"""Tells from their wording whether levels have an order, and which other levels go with them."""

import re
from collections.abc import Sequence
from typing import Any

from platform_node.records.drafting.draft import Proposal
from platform_node.records.spelling import NO, YES, key_of, text_key

# A word in brackets is in some versions of the scale only.
_SCALES = (
    "never|(almost never)|rarely|(seldom)|(occasionally)|sometimes|often|(frequently)|(usually)"
    "|(very often)|(almost always)|(always)",
    "(very poor)|(very bad)|poor|(bad)|fair|(average)|good|(very good)|(vgood)|excellent",
    "strongly disagree|disagree|(somewhat disagree)|(neutral)|(neither agree nor disagree)"
    "|(somewhat agree)|agree|strongly agree",
    "very dissatisfied|dissatisfied|(neutral)|satisfied|very satisfied",
    "(none)|(absent)|(minimal)|(slight)|mild|moderate|(moderately severe)|severe|(very severe)|(extreme)"
    "|(critical)",
    "(none)|(very low)|low|(normal)|(medium)|(moderate)|high|(very high)",
    "not at all|(slightly)|(a little)|(somewhat)|(moderately)|(quite a bit)|(very)|(very much)|(extremely)",
    "not at all|several days|more than half the days|nearly every day",
    "not difficult at all|somewhat difficult|very difficult|extremely difficult",
    "i|ii|iii|iv|(v)",
)
_OPEN_PAIRS = ("no|yes", "n|y", "negative|positive", "absent|present")
_PAIRS = (
    *_OPEN_PAIRS,
    "female|male",
    "f|m",
    "neg|pos",
    "alive|dead",
    "abnormal|normal",
)
_BAND = re.compile(
    r"([<>\u2264\u2265]?)=? ?(\d+(?:\.\d+)?)(?: ?(?:-|\u2013|to|_) ?\d+(?:\.\d+)?|\+|[ _]\D+)?"
)


def in_order(labels: Sequence[Any]) -> list[Any] | None:
    """The labels from lowest to highest, if they are all on one well-known scale, or bands of a number."""
    if len(labels) <= 2:
        return None
    for scale in (re.sub("[()]", "", scale).split("|") for scale in _SCALES):
        if all(text_key(label) in scale for label in labels):
            return sorted(labels, key=lambda label: scale.index(text_key(label)))
    bands = [_BAND.fullmatch(text_key(label)) for label in labels]
    if not all(bands) or not any(isinstance(label, str) for label in labels):
        return None
    starts = [(float(band[2]), band[1] not in ("<", "\u2264"), bool(band[1])) for band in bands if band]
    return [label for _, label in sorted(zip(starts, labels, strict=True), key=lambda pair: pair[0])]


def completed(labels: Sequence[Any]) -> list[Any]:
    """With the rest of their scale, such as "severe", whether or not any patient here has it."""
    keys = [text_key(label) for label in labels]
    for scale in (*_PAIRS, *_SCALES):
        words = set(re.sub("[()]", "", scale).split("|"))
        own = [label for label in labels if text_key(label) in words]
        # A pair may stand beside "unsure". One word of a longer scale could be anything.
        fits = len(labels) - len(own) <= (scale in _OPEN_PAIRS) and (len(own) > 1 or len(words) == 2)
        if own and fits:
            like = str(own[0])
            spell = str.upper if like.isupper() else str.capitalize if like[0].isupper() else str.lower
            return [
                *labels,
                *(spell(word) for word in scale.split("|") if word not in keys and word[0] != "("),
            ]
    if len(labels) == 1 and (denied := re.fullmatch(r"(?i)(?:no|not|non)[ -](.+)", str(labels[0]))):
        return [*labels, denied[1]]
    return list(labels)


def is_yes_or_no(labels: Sequence[object]) -> bool:
    keys = set(map(key_of, labels))
    # On its own, F is more likely female than false.
    return bool(keys) and keys <= YES | NO and len(keys & YES) <= 2 and ("f" not in keys or "t" in keys)


def levels_proposal(labels: Sequence[Any]) -> Proposal:
    if is_yes_or_no(labels):
        return Proposal({"type": "boolean"})
    if ordered := in_order(labels):
        return Proposal({"type": "ordinal", "levels": ordered})
    return Proposal({"type": "category", "levels": list(labels)})
