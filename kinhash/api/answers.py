"""Answers about patients as pandas objects: matches, predictions, cohorts and referrals."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kinhash.api.exports import study_of
from kinhash.api.frames import facts
from kinhash_protocol.study import Study

_TEXT = pd.StringDtype("pyarrow", np.nan)
_Texts: Any = pd.arrays.ArrowStringArray
_MATCH = {"site": str, "reference": str, "similarity": float, "contact": str, "estimated": bool}
_NUMBERS = dict.fromkeys(("value", "low", "high", "probability", "neighbour_mean"), float)
_ESTIMATE = {"column": str, **_NUMBERS, "neighbours": int, "federation": float}
_REFERRAL = dict.fromkeys(
    (
        "referral",
        "direction",
        "site",
        "state",
        "message",
        "reply",
        "sent_by",
        "replied_by",
        "sent_at",
        "expires_at",
        "delay",
    ),
    str,
)


@dataclass(frozen=True, repr=False)
class Cohort:
    """Patients like one patient, at all sites. Every figure carries the build's privacy noise."""

    people: int
    sites: pd.DataFrame  # site, people, contact
    profile: pd.DataFrame  # column, patient, cohort, population, level, difference
    outcomes: pd.DataFrame  # outcome, treatment, level, people, value, low, high
    survival: pd.DataFrame  # outcome, time, survival, low, high
    study: Study
    attrs: dict[str, Any]

    def __repr__(self) -> str:
        tables = (self.sites, self.profile, self.outcomes)
        return "\n\n".join(table.to_string(index=False) for table in tables if len(table))


@dataclass(frozen=True)
class Referral:
    """One referral. If it went to several sites, `state` and `reply` sum up what `sites` has for each."""

    id: str
    direction: str
    state: str
    message: str
    reply: str
    patient: dict[str, Any]  # the matched columns that were sent
    sites: pd.DataFrame
    matches: pd.DataFrame


def matches(result: dict[str, Any]) -> pd.DataFrame:
    return _table(result["matches"], _MATCH, _search_facts(result))


def many_matches(result: dict[str, Any], labels: "pd.Index[Any]") -> pd.DataFrame:
    table = _table([match for own in result["matches"] for match in own], _MATCH)
    table.insert(0, "id", labels.to_flat_index().repeat([len(own) for own in result["matches"]]))
    table.attrs = _search_facts(result) | {
        name: _Values(result[name]) for name in ("known_share", "nobody_close")
    }
    return table


def predictions(result: dict[str, Any]) -> pd.DataFrame:
    return _table(result["predictions"], _ESTIMATE, facts(result))


def many_predictions(result: dict[str, Any], labels: "pd.Index[Any]") -> pd.DataFrame:
    study, arrays = study_of(result), result["arrays"]
    places, kinds = arrays["column"], list(study.variables.values())
    columns: dict[str, Any] = {"id": labels.to_flat_index()[arrays["patient"]]}
    columns |= {name: arrays[name] for name in _ESTIMATE}
    columns["column"] = _Texts(pa.array(list(study.variables), pa.large_string()).take(places), dtype=_TEXT)
    for place in [0] if study.items else np.flatnonzero(np.bincount(places)).tolist():
        column = kinds[place]
        for name in ("value", "low", "high")[: 3 if column.type == "ordinal" else bool(column.choices)]:
            rows = ~np.isnan(arrays[name]) & (bool(study.items) | (places == place))
            worded = any(isinstance(choice, str | bool) for choice in column.choices)
            if columns[name] is arrays[name] or (worded and columns[name].dtype != object):
                columns[name] = columns[name].astype(object if worded else float)
            columns[name][rows] = np.array(column.choices, object)[arrays[name][rows].astype(np.intp)]
    table = pd.DataFrame(columns, copy=False)
    table.attrs = facts(result)
    return table


def cohort(result: dict[str, Any]) -> Cohort:
    figures = dict.fromkeys(("low", "high"), float)
    kinds: dict[str, dict[str, type]] = {
        "sites": {"site": str, "people": int, "contact": str},
        "profile": {
            "column": str,
            "patient": object,
            "cohort": float,
            "population": float,
            "level": object,
            "difference": float,
        },
        "outcomes": {
            "outcome": str,
            "treatment": str,
            "level": object,
            "people": int,
            "value": float,
            **figures,
        },
        "survival": {"outcome": str, "time": float, "survival": float, **figures},
    }
    tables = {name: _table(result[name], columns, facts(result)) for name, columns in kinds.items()}
    return Cohort(result["people"], **tables, study=study_of(result), attrs=facts(result))


def referrals(entries: list[dict[str, Any]]) -> pd.DataFrame:
    return _table(entries, _REFERRAL)


def referral(details: dict[str, Any]) -> Referral:
    entries, found = details["entries"], details["matches"]
    first, states = entries[0], {entry["state"] for entry in entries}
    names = ("site", "reference") if first["direction"] == "sent" else ("id",)
    table = _table(found, {**dict.fromkeys(names, str), "similarity": float})
    values = pd.DataFrame([match["values"] for match in found], table.index)
    return Referral(
        first["referral"],
        first["direction"],
        next(state for state in ("waiting", "accepted", "declined", "expired") if state in states),
        first["message"],
        "\n".join(entry["reply"] for entry in entries if entry["reply"]),
        details["patient"],
        referrals(entries),
        pd.concat([table, values.rename(columns={name: f"{name}_" for name in table})], axis=1),
    )


class _Values(tuple[Any, ...]):
    """A value for each patient. pandas copies `attrs` at every step, and this never needs a copy."""

    def __deepcopy__(self, memo: object) -> "_Values":
        return self


def _search_facts(result: dict[str, Any]) -> dict[Any, Any]:
    return facts(result) | {name: result[name] for name in ("exact", "known_share", "nobody_close")}


def _table(
    rows: Sequence[dict[str, Any]], kinds: dict[str, Any], attrs: dict[Any, Any] | None = None
) -> pd.DataFrame:
    """Each column is given its type: inferring them would take a good part of a query's time."""
    columns: list[Any] = []
    for name, kind in kinds.items():
        values = [row[name] for row in rows]
        if kind is str:
            columns.append(_Texts(pa.array(values, pa.large_string()), dtype=_TEXT))
        elif kind is object or (kind is float and any(isinstance(value, str | bool) for value in values)):
            # Labels, perhaps among numbers.
            columns.append(pd.Series([np.nan if value is None else value for value in values], dtype=object))
        else:
            columns.append(np.array(values, kind))
    # Making an index of the headings would take as long again, so they are kept.
    table = pd.DataFrame(dict(enumerate(columns)), pd.RangeIndex(len(rows)), copy=False)
    table.columns = _headings(*kinds).view()
    table.attrs = attrs or {}
    return table


@cache
def _headings(*names: str) -> "pd.Index[str]":
    return pd.Index(names)
