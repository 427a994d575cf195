"""Puts what an export said, and cells could not hold, back into a table of results."""

import numpy as np
import pandas as pd

from kinhash_protocol.study import Study
from platform_node.maths.cells import Verbatim
from platform_node.records.spelling import key_of


def with_reported(table: pd.DataFrame, study: Study, verbatim: Verbatim, copies: int = 1) -> pd.DataFrame:
    """`table` has the study's names and labels, and a row for each record in order, `copies` times over.

    An unlisted level goes back into its cell. A column of numbers stays one, so the words for results beyond
    a detection limit go into a last column, NAME_reported.
    """
    names, table = list(study.variables), table.copy(deep=False)
    texts = np.array([text.decode() for text in verbatim.texts.tolist()], object)
    spoken = (texts != "")[verbatim.places]
    for position in np.unique(verbatim.columns[spoken]).tolist():
        if (name := names[position]) not in table.columns:
            continue
        entries = spoken & (verbatim.columns == position)
        rows = (np.arange(copies)[:, None] * (len(table) // copies) + verbatim.rows[entries]).ravel()
        words = np.tile(texts[verbatim.places[entries]], copies)
        if study.variables[name].choices:
            table[name] = _with_levels(table[name], rows, words)
            continue
        heading, reported = f"{name}_reported", np.full(len(table), "", object)
        while heading in study.variables or heading == study.id:
            heading += "_"
        reported[rows] = words
        table[heading] = pd.array(reported, dtype="str")
    return table


def _with_levels(column: pd.Series, rows: np.ndarray, words: np.ndarray) -> pd.Series:
    keys = [*map(key_of, words)]
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.add_categories(sorted(set(words) - set(column.cat.categories)))
        column = column.cat.as_unordered()  # nobody has said where the new levels stand
    elif column.dtype.kind in "iuf" and all(isinstance(key, float) for key in keys):
        words = np.array(keys)
        column = column.copy() if (words == np.floor(words)).all() else column.astype(float)
    else:
        column = column.astype(object)
    column.iloc[rows] = words  # type: ignore[call-overload]
    return column
