"""Tells from a file's own numbers whether its decimal mark is a point or a comma."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from platform_node.maths.cells import Floats
from platform_node.records.spelling import EITHER_WAY, PLAIN_NUMBER, Notation
from platform_node.records.table import (
    SAMPLE,
    Field,
    Table,
    Values,
    from_numpy,
    is_text,
    matching,
    to_floats,
    whole,
)

_SHAPES = {".": r"[+-]?(?:[0-9][0-9,' ]*)?\.[0-9]+", ",": r"[+-]?(?:[0-9][0-9.' ]*)?,[0-9]+"}


def notation_of(table: Table, numbers: Iterable[Field], declared: str | None) -> Notation:
    """The decimal mark of a file, as its first rows show it."""
    if declared:
        return Notation(declared, "," if declared == "." else ".")
    # Semicolons come from the countries that write 1.234 for a thousand and more.
    usual = Notation("" if table.delimiter == ";" else ".")
    return table.notation or shown_by([field.values[:SAMPLE] for field in numbers], usual)


def shown_by(columns: Iterable[Values], otherwise: Notation) -> Notation:
    """The notation of the numbers that can be read only one way. If they differ, neither mark is trusted."""
    parts = [whole(values.cast(pa.large_string())) for values in columns if is_text(values)]
    if not parts:
        return otherwise
    values = pc.utf8_trim_whitespace(pc.unique(pa.concat_arrays(parts)))
    certain = ~matching(values, EITHER_WAY)
    marks = {mark for mark, shape in _SHAPES.items() if (matching(values, shape) & certain).any()}
    return Notation(marks.pop() if len(marks) == 1 else "") if marks else otherwise


def plain_numbers(values: Values, notation: Notation) -> Floats:
    """Those texts that are a number in one way only, and NaN for the others."""
    values = pc.utf8_trim_whitespace(values)
    pointed = pc.replace_substring(values, ",", ".")
    other = {".": ",", ",": r"\."}.get(notation.decimal, "[.,]")
    plain = matching(pointed, PLAIN_NUMBER) & ~matching(values, EITHER_WAY.replace("[.,]", other))
    numbers = np.full(len(values), np.nan)
    numbers[plain] = to_floats(pointed.take(from_numpy(np.flatnonzero(plain))))
    return numbers
