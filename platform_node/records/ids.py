"""The id column: text that names one record, exactly as the site knows it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kinhash_protocol import limits
from platform_node.maths.cells import Integers
from platform_node.records.report import Finding
from platform_node.records.spelling import GUARDED_FORMULA, shown
from platform_node.records.table import Field, Values, distinct, is_text, matching, texts, to_floats, to_mask

_SPACES = " \t\r\n\u00a0\u2009\u200b\u202f\u3000\ufeff"
_FAULTS = (
    (
        r"|NA|N/A|#N/A|NULL|null|NaN|nan|None|\\N|\?|\.|-",
        "there is no id",
        "Give each row its id, or remove the row.",
    ),
    (
        r"[0-9](?:[.,][0-9]*)?[eE]\+[0-9]+",
        "the id {} was stored as a number and has lost digits",
        "Export it again with the id column as text.",
    ),
    (r"(?s:.*[\x00-\x1f\x7f].*)", "the id {} holds a line break or control character", "Correct the export."),
    (
        r"(?i:(?:grand )?totals?|sum|average|mean):?",
        "{} is a summary, not a record",
        "Remove the row.",
    ),
)


def id_texts(field: Field, guarded: bool = False) -> Values:
    """Ids as trimmed text. `guarded` is for text files, where an apostrophe may guard a formula."""
    values = field.values
    if pa.types.is_floating(values.type):
        numbers = to_floats(values)
        exact = np.isnan(numbers) | ((np.abs(numbers) < 1e15) & (numbers == np.floor(numbers)))
        if exact.all() and np.isnan(numbers).sum() == values.null_count:
            values = values.cast(pa.int64())
    if not is_text(values):
        values = values.cast(pa.string()) if pa.types.is_integer(values.type) else texts(values.to_pylist())
    if guarded and _holds(
        values, b'"'
    ):  # ="007" keeps its zeros in Excel; a quote after a space is still one
        values = pc.replace_substring_regex(values, r'^(?:=| +)"([^"]*)" *$', r"\1")
    if guarded and _holds(values, b"'"):
        values = pc.replace_substring_regex(values, GUARDED_FORMULA, r"\1\2")
    return pc.utf8_trim(values, _SPACES)


def _holds(values: Values, letter: bytes) -> bool:
    return any(letter in bytes(part.buffers()[2] or b"") for part in getattr(values, "chunks", [values]))


def index_ids(field: Field, guarded: bool, problems: list[Finding]) -> tuple[NDArray[np.bytes_], Integers]:
    """The distinct ids in order of appearance, and each row's place among them: -1 where the id is bad."""
    ids, places = distinct(id_texts(field, guarded))
    absent = to_mask(pc.is_null(ids))
    lengths = np.nan_to_num(to_floats(pc.binary_length(ids))).astype(np.int64)
    long = f"the id {{}} is longer than the limit of {limits.ID_BYTES} bytes"
    faults = [(lengths > limits.ID_BYTES, long, "Use a shorter id.")]
    if absent.any() or _may_have_faults(ids, lengths):
        faults += [(matching(ids, pattern), cause, remedy) for pattern, cause, remedy in _FAULTS]
        faults[1][0][absent] = True
    good = np.ones(len(ids), np.bool_)
    for bad, cause, remedy in faults:
        if bad.any():
            problems.append(
                field.finding(bad[places], cause.format(shown(ids[bad.argmax()].as_py())), remedy)
            )
            good &= ~bad
    if not good.all():
        places = np.where(good, np.cumsum(good) - 1, -1)[places]
        ids, lengths = ids.filter(pa.array(good)), lengths[good]
    return _fixed_width(ids, lengths), places


def _may_have_faults(ids: Values, lengths: Integers) -> bool:
    """A quick look at the bytes: every fault is an id with no digit, a plus sign or a control character."""
    if not len(ids) or not lengths.all():
        return True
    letters = np.frombuffer(ids.buffers()[2], np.uint8, lengths.sum())
    if ((letters < 32) | (letters == 127) | (letters == ord("+"))).any():
        return True
    digits = (letters >= ord("0")) & (letters <= ord("9"))
    return not np.logical_or.reduceat(digits, np.cumsum(lengths) - lengths).all()


def _fixed_width(ids: Values, lengths: Integers) -> NDArray[np.bytes_]:
    width = int(lengths.max(initial=1))
    letters = np.zeros((len(ids), width), np.uint8)
    if len(ids):  # a freshly built array, so its text starts at the start of its buffer
        letters[np.arange(width) < lengths[:, None]] = np.frombuffer(
            ids.buffers()[2], np.uint8, lengths.sum()
        )
    return letters.view(f"S{width}").ravel()
