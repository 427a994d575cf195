"""Every difference between two manifests of a study, as a steward should see it."""

import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from kinhash.reports.pages import series
from kinhash.stewarding import study_of
from kinhash_protocol.study import Column

# An added or dropped column is shown as it would be typed, without the settings left at their defaults.
_USUAL = Column(type="boolean").model_dump(mode="json", exclude={"type"})


class Change(NamedTuple):
    what: str
    before: str  # empty for something added
    after: str  # empty for something dropped
    caution: str = ""  # why it deserves a second look


def changes(old: dict[str, Any], new: dict[str, Any]) -> list[Change]:
    """`old` and `new` each have a `definition`, and `members` with the fingerprints of their keys."""
    found = list(_members(old["members"], new["members"]))
    before, after = study_of(old), study_of(new)
    cautions = {"purpose": "Check the new purpose.", "hashing.scheme": "Other things leave the site."}
    for place, weaker in {
        "privacy.epsilon": _bound(after.privacy.epsilon) > _bound(before.privacy.epsilon),
        "privacy.min_group": after.privacy.min_group < before.privacy.min_group,
        "privacy.queries_per_day": after.privacy.queries_per_day > before.privacy.queries_per_day,
    }.items():
        cautions[place] = "Weaker protection." * weaker
    if after.items and not before.items:
        cautions["items"] = "More is used about each patient."
    for name, column in after.columns.items():
        if name not in before.columns:
            cautions[f"columns.{name}"] = "More is used about each patient."
        elif column.weight and not before.columns[name].weight:
            cautions[f"columns.{name}.weight"] = "It comes within a search's reach."
    definitions = (
        {key: value for key, value in each["definition"].items() if key != "sites"} for each in (old, new)
    )
    found += [
        change._replace(caution=change.caution or cautions.get(change.what, ""))
        for change in _differences("", *definitions)
    ]
    kept = before.columns.keys() & after.columns.keys()
    orders = [[name for name in study.columns if name in kept] for study in (before, after)]
    if orders[0] != orders[1]:
        found.append(Change("order of columns", series(orders[0], len(kept)), series(orders[1], len(kept))))
    return found


def _members(old: dict[str, str], new: dict[str, str]) -> Iterator[Change]:
    for site in sorted(old | new):
        if site not in old:
            yield Change(f"member {site}", "", f"key {new[site]}", "A new recipient.")
        elif site not in new:
            yield Change(f"member {site}", f"key {old[site]}", "")
        elif old[site] != new[site]:
            caution = (
                f"Its key has changed. Ask {site}'s steward why: someone else may have joined in its name."
            )
            yield Change(f"member {site}", f"key {old[site]}", f"key {new[site]}", caution)


def _differences(place: str, old: Any, new: Any) -> Iterator[Change]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(f"{place}.{key}" if place else key, old.get(key), new.get(key))
    elif place == "items.names" and old != new:
        had, has = set(old), set(new)
        if added := [name for name in new if name not in had]:
            yield Change("items added", "", series(added, len(added)), "More is used about each patient.")
        if removed := [name for name in old if name not in has]:
            yield Change("items removed", series(removed, len(removed)), "")
        if [name for name in old if name in has] != [name for name in new if name in had]:
            yield Change("order of items", "", "(changed)")
    elif old != new:
        yield Change(place, _shown(old), _shown(new))


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(
            f"{key} = {_shown(part)}" for key, part in value.items() if part != _USUAL.get(key, ...)
        )
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    return "" if value is None else json.dumps(value, ensure_ascii=False).removesuffix(".0")


def _bound(epsilon: float | str) -> float:
    return math.inf if isinstance(epsilon, str) else epsilon
