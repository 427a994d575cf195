"""Proposes which columns are outcomes and treatments, from their names and values."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from platform_node.maths.cells import Floats
from platform_node.records.drafting.counting import COMMON
from platform_node.records.drafting.draft import Draft
from platform_node.records.drafting.headings import Name
from platform_node.records.spelling import text_key

_OUTCOME = (
    r"\w?dead\w?|died|deaths?|deceased|expired?|mortality|fatal|alive|surviv\w+|vital status|outcomes?"
    r"|endpoint|readmi\w+|rehospitali\w+|relapsed?|recurr\w+|progression|progressed|remission|complications?"
    r"|mace|discharge\w*|length of stay|los|follow ?up|followed|futime|fustat"
)
_EVENT = r"events?|status|censor\w*"  # an outcome only beside a time
_TIME = (
    r"follow ?up|followed|fu|futime|surv\w*|os|pfs|dfs|rfs|tte"
    r"|(?:time|days|weeks|months|years) (?:to|until)|^time$"
)
_EARLIER = (
    r"prior|previous|prev|past|pre|before|history|hx|baseline|family|fam|mother|father|parents?|sibling|spouse"
    r"|allerg\w+|home|usual|ever|predicted|risk|onset"
)
_TREATMENT = (
    r"treatment|treated|trt|treat|therapy|intervention|allocat\w+|randomi[sz]ed|regimen|placebo|rx\w*"
)
_ARM = r"^(?:(?:study|trial|rand\w*|assigned) )?(?:arm|group)$"
_DRUG = (
    r"aspirin|\w*parin|warfarin|clopidogrel|alteplase|thrombolysis|thrombectomy|\w*statins?|metformin|steroids?"
    r"|dexamethasone|predniso\w+|antibiotics?|chemo\w*|radiotherapy|surgery|vaccin\w+|drug"
    r"|\w{3,}(?:mab|nib|pril|sartan|olol|cillin|mycin|xaban|gliflozin|vir)"
)


def propose_roles(draft: Draft, cells: Mapping[str, Floats]) -> None:
    """`cells` has each column's values. It is empty for a form, whose names must do."""
    names = {name: Name(name, own.settings.get("label", "")) for name, own in draft.columns.items()}
    settings = {name: own.settings for name, own in draft.columns.items()}
    later = {name: words for name, words in names.items() if not _is_earlier(words)}
    times = [name for name, words in later.items() if _is_time(words, settings[name])]
    outcomes = [
        name
        for name, words in later.items()
        if words.says(_OUTCOME) or _has_deaths(settings[name]) or (times and _is_event(words, settings[name]))
    ]
    outcomes += [name for name in names if name not in outcomes and _follows(name, outcomes, draft, cells)]
    events = {name: _event_of(name, outcomes, draft, cells) for name in times}
    for name, event in events.items():
        if name not in outcomes and (event or (outcomes and not names[name].has("to|until"))):
            outcomes.append(name)
    limbs = any(words.has("legs?") for words in names.values())
    treatments = [
        name
        for name, words in names.items()
        if name not in outcomes and _is_treatment(words, settings[name], limbs=limbs, studied=bool(outcomes))
    ]
    if not any(own.get("weight", 1) for name, own in settings.items() if name not in outcomes + treatments):
        return  # something must be left to match on
    for name in outcomes:
        settings[name]["role"] = "outcome"
        draft.columns[name].asking(
            "Taken for an outcome: predicted from the other columns, never used to match, "
            "and filled only on request. Delete `role` if it is known at the start."
        )
    for name in treatments:
        settings[name]["role"] = "treatment"
        draft.columns[name].asking(
            "Taken for a treatment: not matched on, and outcomes are compared by it. Delete `role` if it "
            "describes the patient at the start."
        )
    for name, event in events.items():
        if event:
            settings[name]["event"] = event
            draft.columns[name].asking(f"Taken for the time to {event}, censored where that is no.")
        elif name in outcomes and "applies_if" not in settings[name]:
            draft.columns[name].asking(
                'For a survival curve, name the boolean outcome that ends it: event = "...".'
            )


def sounds_like_outcome(name: str, label: str = "") -> bool:
    words = Name(name, label)
    return words.says(_OUTCOME) and not _is_earlier(words)


def _is_earlier(name: Name) -> bool:
    return name.says(rf"{_EARLIER}|admission|arrival|needle|door|treatment|randomi\w+") and not name.says(
        "outcome|after|since|from|post"
    )


def _is_time(name: Name, settings: Mapping[str, Any]) -> bool:
    return settings["type"] == "number" and settings["range"][0] >= 0 and name.says(_TIME)


def _has_deaths(settings: Mapping[str, Any]) -> bool:
    return any(text_key(level) in ("dead", "died", "deceased") for level in settings.get("levels", ()))


def _is_event(name: Name, settings: Mapping[str, Any]) -> bool:
    return settings["type"] != "number" and bool(re.fullmatch(rf"(?:(?:{_TIME}) )?(?:{_EVENT})", name.words))


def _is_treatment(name: Name, settings: Mapping[str, Any], *, limbs: bool, studied: bool) -> bool:
    if settings["type"] == "number" or name.says(_EARLIER):
        return False
    # Without an outcome to compare, a drug is one more fact about the patient.
    return studied and (name.says(_TREATMENT) or name.has(_DRUG) or (name.has(_ARM) and not limbs))


def _follows(name: str, outcomes: list[str], draft: Draft, cells: Mapping[str, Floats]) -> bool:
    """Whether a column is recorded only after an outcome, or is yes only where a rarer outcome is."""
    own = draft.columns[name].settings
    if any(other in outcomes for other in own.get("applies_if", ())):
        return True
    if own["type"] != "boolean" or name not in cells or (yes := cells[name] == 1).sum() < 2 * COMMON:
        return False
    flags = (cells[other] for other in outcomes if draft.columns[other].settings["type"] == "boolean")
    return any((flag[yes] == 1).mean() > 0.99 and (flag == 1).mean() < 0.5 for flag in flags)


def _event_of(time: str, outcomes: list[str], draft: Draft, cells: Mapping[str, Floats]) -> str | None:
    """The outcome that ends this time: one that shares its name, or else the commonest that cuts it short."""
    if "applies_if" in draft.columns[time].settings:  # a time that only some have is not censored
        return None
    ranked = []
    for name in outcomes:
        if draft.columns[name].settings["type"] != "boolean" or Name(name).has(r"alive|survived|censor\w*"):
            continue
        yes, no = (cells[time][cells[name] == answer] if cells else np.zeros(0) for answer in (1, 0))
        yes, no = yes[~np.isnan(yes)], no[~np.isnan(no)]
        shorter = len(yes) and len(no) and np.median(yes) < np.median(no)
        akin = len(
            set(Name(name).words.split()) & set(Name(time).words.split()) - {"days", "months", "years"}
        )
        if shorter or akin or not cells:
            ranked.append((akin, Name(name).has(r"\w?dead|died|death|event|status"), len(yes), name))
    return max(ranked)[-1] if ranked else None
