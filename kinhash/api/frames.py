"""A site's whole tables, filled or clustered, as pandas objects, in the study's units and labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kinhash.api.exports import study_of
from kinhash_protocol.study import Column, Study
from platform_node.maths.cells import Floats, Verbatim
from platform_node.maths.features import Features
from platform_node.records.reported import with_reported


@dataclass(frozen=True, repr=False)
class Clusters:
    """Clusters are numbered from 1, largest first. All but `members` is the same at every site."""

    profiles: pd.DataFrame  # a row per cluster: its size and its typical value of each column
    members: "pd.Series[Any]"  # this site's id -> cluster; missing for a record that has none
    means: pd.DataFrame  # a row per cluster: the mean of each number, ordinal score, boolean and level
    contrasts: (
        pd.DataFrame
    )  # `means` less the population's, in standard deviations; empty in the paper scheme
    fit: "pd.Series[float]"  # k -> the share of variance that k clusters explain, if asked for
    study: Study
    attrs: dict[str, Any]
    size_noise: "pd.Series[float]"  # the standard deviation of each size about the sites' own counts
    shares: pd.DataFrame  # a row per cluster: the share of each NAME=true and each category's NAME=level

    @property
    def table(self) -> pd.DataFrame:
        """`profiles`, followed by `size_noise` and `shares`."""
        return pd.concat([self.profiles, self.size_noise, self.shares], axis=1)

    def __repr__(self) -> str:
        return repr(self.table)


def facts(result: dict[str, Any]) -> dict[Any, Any]:
    return {
        name: result[name]
        for name in ("study", "missing_sites", "notes", "built_at", "data_as_of", "site_data_as_of")
    }


def filled(result: dict[str, Any], *, rounded: bool, flags: bool) -> pd.DataFrame:
    study, arrays, draws = study_of(result), result["arrays"], result["draws"]
    everything = list(study.variables)
    names = [everything[position] for position in result["columns"]]
    index = _ids(study, arrays["ids"])
    if draws:
        index = _by_draw(1, draws, index).set_names([_unused("draw", study), study.id])
    if not rounded:
        table = pd.DataFrame(arrays["values"], index, _feature_names(study, names), copy=False)
    else:
        table = _labelled(study, names, arrays["values"], index)
        table = with_reported(table, study, Verbatim.from_arrays(arrays), draws or 1)
    if flags:
        marks = pd.DataFrame(arrays["filled"], index, [_unused(f"{name}_filled", study) for name in names])
        table = pd.concat([table, marks], axis=1)
    table.attrs = facts(result) | {"filled_cells": int(arrays["filled"].sum()) // (draws or 1)}
    return table


def long_form(result: dict[str, Any], *, flags: bool) -> pd.DataFrame:
    """Draws as R's mice::as.mids reads them: `.imp` 0 is the table with its gaps, and `.id` is the record."""
    arrays, draws = result["arrays"], result["draws"]
    count = len(arrays["ids"])
    drawn = arrays["filled"].reshape(draws, count, -1).any(axis=0)
    stacked = {
        "values": np.concatenate([np.where(drawn, np.nan, arrays["values"][:count]), arrays["values"]]),
        "filled": np.concatenate([np.zeros_like(drawn), arrays["filled"]]),
    }
    table = filled(result | {"arrays": arrays | stacked, "draws": draws + 1}, rounded=True, flags=flags)
    table.index = _by_draw(0, draws, _ids(study_of(result), arrays["ids"])).set_names([".imp", ".id"])
    table.attrs["filled_cells"] = int(drawn.sum())
    return table


def clusters(result: dict[str, Any]) -> Clusters:
    study, arrays = study_of(result), result["arrays"]
    names, features = list(study.variables), Features(study)
    index = pd.RangeIndex(1, len(arrays["sizes"]) + 1, name=_unused("cluster", study))
    profiles = _labelled(study, names, features.decode(arrays["profiles"]), index).copy()
    profiles.insert(0, _unused("size", study), np.rint(arrays["sizes"]).astype(int))
    # Sites' CPUs can differ in the last bits, and profiles must compare equal.
    profiles = profiles.round(9)
    means = pd.DataFrame(arrays["profiles"], index, _feature_names(study, names))
    contrasts = pd.DataFrame(index=index)
    if "means" in arrays:
        contrasts = (means - arrays["means"]) / np.where(
            arrays["deviations"] > 0, arrays["deviations"], np.inf
        )
    numbers = pd.arrays.IntegerArray(arrays["members"].astype(np.int64) + 1, arrays["members"] < 0)
    members = pd.Series(numbers, _ids(study, arrays["ids"]), name=index.name)
    counts, explained = arrays.get("fit", np.empty((0, 2))).T
    fit = pd.Series(explained, pd.Index(counts.astype(int), name="k"), name="explained")
    profiles.attrs = facts(result)
    noise = pd.Series(arrays.get("noise", 0.0), index, name=_unused("size_noise", study)).round(1)
    kinds = np.array([column.type for column in features.columns])[features.column_of]
    shares = means.set_axis(
        [
            _unused(f"{name}=true" if kind == "boolean" else name, study)
            for name, kind in zip(means.columns, kinds, strict=True)
        ],
        axis=1,
    ).loc[:, np.isin(kinds, ["boolean", "category"])]
    return Clusters(profiles, members, means, contrasts, fit, study, facts(result), noise, shares.round(4))


def _by_draw(first: int, last: int, ids: pd.Index) -> pd.Index:
    return pd.MultiIndex.from_product([pd.RangeIndex(first, last + 1), ids])


def _labelled(study: Study, names: list[str], cells: Floats, index: pd.Index) -> pd.DataFrame:
    if study.items and not any(isinstance(choice, str | bool) for choice in study.items.choices):
        # One block of numbers: thousands of separate columns would be slow.
        return pd.DataFrame(_numbers(study.items, cells), index, names, copy=False)
    return pd.DataFrame(
        {name: _labels(study.variables[name], cells[:, at]) for at, name in enumerate(names)}, index
    )


def _labels(column: Column, cells: Floats) -> Any:
    if column.type == "boolean":
        return pd.arrays.BooleanArray(cells == 1, np.isnan(cells))
    if any(isinstance(level, str) for level in column.levels):
        return pd.Categorical.from_codes(
            _codes(cells), pd.Index(column.levels), ordered=column.type == "ordinal"
        )
    numbers = _numbers(column, cells)
    return (
        pd.Series(numbers).astype("Int64").array
        if column.levels and all(type(n) is int for n in column.levels)
        else numbers
    )


def _numbers(column: Column, cells: Floats) -> Floats:
    return np.array([*column.levels, np.nan], float)[_codes(cells)] if column.levels else cells


def _codes(cells: Floats) -> Any:
    return np.where(np.isnan(cells), -1, cells).astype(np.int16)


def _feature_names(study: Study, names: list[str]) -> list[str]:
    features = []
    for name in names:
        column = study.variables[name]
        features += [f"{name}={level}" for level in column.levels] if column.type == "category" else [name]
    return features


def _ids(study: Study, ids: np.ndarray) -> pd.Index:
    index: pd.Index = pd.Index([patient.decode() for patient in ids.tolist()], dtype=str, name=study.id)
    return index


def _unused(name: str, study: Study) -> str:
    """A heading of ours must not hide one of the study's."""
    while name in study.variables or name == study.id:
        name += "_"
    return name
