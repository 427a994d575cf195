"""Every difference between two manifests of a study, as a steward should see it."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from kinhash_protocol.differences import differences
from kinhash_protocol.study import Study

_MORE = "More is used about each patient."


class Change(NamedTuple):
    what: str
    before: str  # empty for something added
    after: str  # empty for something dropped
    caution: str = ""  # why it deserves a second look


def changes(old: dict[str, Any], new: dict[str, Any]) -> list[Change]:
    """Each has a `definition`, a `protocol`, and `members` with the fingerprints of their keys."""
    before, after = (Study.from_mapping(each["definition"], "the manifest") for each in (old, new))
    found = list(_members(old["members"], new["members"]))
    if old["protocol"] < new["protocol"]:
        found.insert(0, _upgrade(after))
    cautions = {"purpose": "Check the new purpose.", "hashing.scheme": "Other things leave the site."}
    cautions["items.names, added"] = _MORE
    for place, weaker in {
        "privacy.epsilon": _bound(after.privacy.epsilon) > _bound(before.privacy.epsilon),
        "privacy.min_group": after.privacy.min_group < before.privacy.min_group,
        "privacy.queries_per_day": after.privacy.queries_per_day > before.privacy.queries_per_day,
        "privacy.search": after.privacy.search == "exact",
        "hashing.candidates": after.hashing.candidates < before.hashing.candidates,
    }.items():
        cautions[place] = "Weaker protection." if weaker else ""
    if after.items and not before.items:
        cautions["items"] = _MORE
    for name, column in after.columns.items():
        if name not in before.columns:
            cautions[f"columns.{name}"] = _MORE
        elif column.weight and not before.columns[name].weight:
            cautions[f"columns.{name}.weight"] = "It comes within a search's reach."
    return found + [
        Change(*difference, cautions.get(difference[0], ""))
        for difference in differences(before, after)
        if not difference[0].startswith("sites")  # the members say more
    ]


def _upgrade(study: Study) -> Change:
    """What the same settings mean now, for a site that approved them under the first release."""
    if study.hashing.scheme == "paper":
        before, after = "Sums were made of group means.", "Sums are plain, and no longer grouped."
        return Change("protocol", before, after, "Two overlapping sums can give one record's values.")
    before = "The index was exact, and each search or prediction showed its patient to every site."
    after = "The index is noisy, and a prediction names only a region. "
    if study.privacy.search == "exact":
        return Change("protocol", before, f"{after}Searches stay exact, since the study says so.")
    return Change(
        "protocol", before, f"{after}Searches become private, so other sites' matches are estimates."
    )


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


def _bound(epsilon: float | str) -> float:
    return math.inf if isinstance(epsilon, str) else epsilon
