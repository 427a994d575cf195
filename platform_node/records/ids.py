"""The id column: text that names one record, exactly as the site knows it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kinhash_protocol import limits
from platform_node.maths.cells import Integers
from platform_node.records.report import Finding
from platform_node.records.spelling import GUARDED_FORMULA, shown
from platform_node.records.table import (
    SAMPLE,
    Field,
    Values,
    blank,
    distinct,
    is_text,
    matching,
    texts,
    to_floats,
    to_mask,
    whole,
)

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
    # ="007" keeps its zeros in Excel, and a quote after a space is still one.
    if guarded and _holds(values, b'"'):
        values = pc.replace_substring_regex(values, r'^(?:=| +)"([^"]*)" *$', r"\1")
    if guarded and _holds(values, b"'"):
        values = pc.replace_substring_regex(values, GUARDED_FORMULA, r"\1\2")
    values = pc.utf8_trim(values, _SPACES)
    # pandas writes a column of whole numbers as 1.0, 2.0 once it has had a gap.
    if all((matching(part, r"[0-9]+[.,]0") | blank(part)).all() for part in (values[:SAMPLE], values)):
        return pc.utf8_slice_codeunits(values, 0, -2)
    return values


def _holds(values: Values, letter: bytes) -> bool:
    return any(letter in bytes(part.buffers()[2] or b"") for part in getattr(values, "chunks", [values]))


def index_ids(field: Field, guarded: bool, problems: list[Finding]) -> tuple[NDArray[np.bytes_], Integers]:
    """The distinct ids in order of appearance, and each row's place among them: -1 where the id is bad."""
    ids = whole(id_texts(field, guarded))
    lengths = _lengths(ids)
    if lengths.max(initial=0) <= limits.ID_BYTES and not _may_have_faults(ids, lengths):
        fixed = _fixed_width(ids, lengths)
        if _all_differ(fixed):
            return fixed, np.arange(len(fixed))
    ids, places = distinct(ids)
    absent, lengths = to_mask(pc.is_null(ids)), _lengths(ids)
    long = f"the id {{}} is longer than the limit of {limits.ID_BYTES} bytes"
    faults = [(lengths > limits.ID_BYTES, long, "Use a shorter id.")]
    if _may_have_faults(ids, lengths):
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


def _lengths(ids: Values) -> Integers:
    """In bytes, and 0 where there is no id."""
    return np.nan_to_num(to_floats(pc.binary_length(ids)), copy=False).astype(np.int64)


def _all_differ(ids: NDArray[np.bytes_]) -> bool:
    """Never true if an id is repeated. Sorting digests is several times as fast as looking each id up."""
    words = ids.astype(f"S{-(-ids.itemsize // 8) * 8}").view(np.uint64).reshape(len(ids), -1)
    digests = np.zeros(len(ids), np.uint64)
    for word in words.T:
        digests = (digests ^ (digests >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15) + word
    digests.sort()
    return bool((digests[1:] != digests[:-1]).all())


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
    # A freshly built array, so its text starts at the start of its buffer.
    text = np.frombuffer(ids.buffers()[2] or b"", np.uint8, lengths.sum())
    if len(text) == len(ids) * width:
        return text.view(f"S{width}").copy()
    letters = np.zeros((len(ids), width), np.uint8)
    letters[np.arange(width) < lengths[:, None]] = text
    return letters.view(f"S{width}").ravel()
