"""Puts a model's estimate and the neighbours' evidence side by side, in the study's units and labels."""

import math
from typing import Any

import numpy as np

from kinhash_protocol.study import Column
from platform_node.maths.cells import Floats
from platform_node.maths.features import Features
from platform_node.maths.model import Prediction


def prediction_rows(
    features: Features,
    columns: list[int],
    model: Prediction | None,
    neighbours: tuple[Floats, Floats] | None,
) -> list[dict[str, Any]]:
    """The value is the model's where one is given, and otherwise the neighbours' mean."""
    nothing = np.full(features.width, np.nan)
    means, counts = neighbours or (nothing, np.zeros(features.width))
    expected, low, high = (
        (model.expected[0], model.low[0], model.high[0]) if model else (means, nothing, nothing)
    )
    cells = features.decode(np.vstack([expected, low, high])).T.tolist()
    names = list(features.study.variables)
    rows = []
    for position in columns:
        column, (value, lowest, highest) = features.columns[position], cells[position]
        feature = int(features.starts[position])
        if column.type == "category" and not math.isnan(value):
            feature += int(value)
        ordered = column.type in ("number", "ordinal")
        rows.append(
            {
                "column": names[position],
                "value": _label(column, value),
                "low": _label(column, lowest) if ordered else None,
                "high": _label(column, highest) if ordered else None,
                "probability": None if ordered else _number(expected[feature]),
                "neighbour_mean": _number(means[feature]),
                "neighbours": int(counts[feature]),
            }
        )
    return rows


def _label(column: Column, cell: float) -> bool | int | float | str | None:
    return _number(cell) if math.isnan(cell) or not column.choices else column.choices[int(cell)]


def _number(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
