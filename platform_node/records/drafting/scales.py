"""Tells from their wording whether levels have an order."""

from collections.abc import Sequence
from typing import Any

from platform_node.records.drafting.draft import Proposal
from platform_node.records.spelling import NO, YES, key_of, text_key

_SCALES = (
    "never|almost never|rarely|seldom|occasionally|sometimes|often|frequently|usually"
    "|very often|almost always|always",
    "very poor|very bad|poor|bad|fair|average|good|very good|vgood|excellent",
    "strongly disagree|disagree|somewhat disagree|neutral|neither agree nor disagree"
    "|somewhat agree|agree|strongly agree",
    "very dissatisfied|dissatisfied|neutral|satisfied|very satisfied",
    "none|absent|minimal|slight|mild|moderate|moderately severe|severe|very severe|extreme",
    "none|very low|low|normal|medium|moderate|high|very high",
    "not at all|slightly|a little|somewhat|moderately|quite a bit|very|very much|extremely",
    "not at all|several days|more than half the days|nearly every day",
    "not difficult at all|somewhat difficult|very difficult|extremely difficult",
    "i|ii|iii|iv|v",
)


def in_order(labels: Sequence[Any]) -> list[Any] | None:
    """The labels from lowest to highest, if they are all on one well-known scale."""
    for scale in (scale.split("|") for scale in _SCALES):
        if len(labels) > 2 and all(text_key(label) in scale for label in labels):
            return sorted(labels, key=lambda label: scale.index(text_key(label)))
    return None


def is_yes_or_no(labels: Sequence[object]) -> bool:
    keys = set(map(key_of, labels))
    # On its own, F is more likely female than false.
    return keys <= YES | NO and len(keys & YES) <= 2 and ("f" not in keys or "t" in keys)


def levels_proposal(labels: Sequence[Any]) -> Proposal:
    if is_yes_or_no(labels):
        return Proposal({"type": "boolean"})
    if ordered := in_order(labels):
        return Proposal({"type": "ordinal", "levels": ordered})
    advice = 'if the levels have an order, make this "ordinal" and list them in it' * (len(labels) > 2)
    return Proposal({"type": "category", "levels": list(labels)}, {"type": advice})
