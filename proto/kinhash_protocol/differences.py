"""What an amendment changes, setting by setting, in the study file's own terms."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from kinhash_protocol.study import Study

Difference = tuple[str, str, str]  # the setting, and its value before and after; "" where it has none
_NAMES = ("sites", "items.names")


def differences(before: Study, after: Study) -> list[Difference]:
    old, new = (study.model_dump(mode="json") for study in (before, after))
    for tables, study in ((old, before), (new, after)):
        for name in before.columns.keys() ^ after.columns.keys():
            if name in study.columns:  # a whole column is shown as someone would write it
                tables["columns"][name] = study.columns[name].model_dump(mode="json", exclude_defaults=True)
    found = list(_between("", old, new))
    was = [name for name in before.columns if name in after.columns]
    now = [name for name in after.columns if name in before.columns]
    return found if was == now else [*found, ("order of columns", _text(was), _text(now))]


def _between(place: str, old: Any, new: Any) -> Iterator[Difference]:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in {**old, **new}:
            yield from _between(f"{place}.{key}" if place else key, old.get(key), new.get(key))
    elif place in _NAMES and set(old) != set(new):  # one name among fifty is easy to miss
        had, has = set(old), set(new)
        if dropped := [name for name in old if name not in has]:
            yield f"{place}, dropped", _text(dropped), ""
        if added := [name for name in new if name not in had]:
            yield f"{place}, added", "", _text(added)
        if [name for name in old if name in has] != [name for name in new if name in had]:
            yield f"{place}, order", "", "changed"
    elif old != new:
        yield place, _text(old), _text(new)


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{key} = {_text(each)}" for key, each in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    return "" if value is None else json.dumps(value, ensure_ascii=False).removesuffix(".0")
