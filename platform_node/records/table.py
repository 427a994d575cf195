"""An export as every source hands it over: named columns of values that nobody has interpreted yet."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kinhash_protocol import limits
from kinhash_protocol.errors import DataError
from kinhash_protocol.study import Study
from platform_node.maths.cells import Floats, Integers
from platform_node.records.mapping import SiteMap
from platform_node.records.report import Finding
from platform_node.records.spelling import Key, Notation, as_text, heading_key, key_of, text_key

SAMPLE = 2_000  # rows that are enough to show how a column is written

Mask: TypeAlias = NDArray[np.bool_]
Values: TypeAlias = Any  # a pyarrow array or chunked array; pyarrow has no type stubs


@dataclass(frozen=True)
class Request:
    """What a source is asked for."""

    id: str
    headings: tuple[str, ...]  # the header is the row that holds most of these
    mapping: SiteMap
    everything: bool = False  # a draft looks at every column
    units: Mapping[str, str] = field(default_factory=dict)  # the study's unit for each of its columns
    measures: Collection[str] = ()  # keys of the headings that the study reads as numbers
    numeric: Collection[str] = ()  # keys of those where a number's spelling does not matter
    study: Study | None = None  # None for a draft

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset(map(heading_key, (self.id, *self.headings)))

    @property
    def drafting(self) -> bool:
        return self.everything and self.study is None

    def wants(self, heading: object) -> bool:
        return self.everything or heading_key(heading) in self.keys


@dataclass(frozen=True)
class Field:
    """One column of an export."""

    heading: str
    values: Values
    rows: Integers  # where each value stands in the file
    file: str = ""  # within a folder
    title: str = ""  # a description that the file carries
    unit: str = ""
    personal: bool = False  # the file marks it as an identifier
    labels: Mapping[Key, str] = field(default_factory=dict)
    user_missing: frozenset[Key] = frozenset()
    coded: bool = False  # its values are codes of a terminology, however much they look like numbers

    def take(self, positions: Integers, rows: Integers | None = None) -> "Field":
        rows = self.rows[positions] if rows is None else rows
        return replace(self, values=self.values.take(from_numpy(positions)), rows=rows)

    def among(self, wanted: Iterable[object]) -> Mask:
        """Which rows hold one of these values, or a code that has one of them as its label."""
        keys, (values, places) = set(map(key_of, wanted)), distinct(self.values)
        keys |= {code for code, label in self.labels.items() if key_of(label) in keys}
        return np.array([key_of(value) in keys for value in values.to_pylist()], np.bool_)[places]

    def finding(self, where: Any, cause: str, remedy: str) -> Finding:
        return Finding.at(self.rows[where], cause, remedy, self.heading, self.file)


@dataclass
class Table:
    headings: list[str]  # of every column, read or not
    fields: list[Field]
    problems: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    delimiter: str = ""  # of a text file
    notation: Notation | None = None  # if the source has had to settle it
    queried: bool = False  # the result of the mapping file's query
    coded: bool = False  # FHIR or OMOP, whose columns are found by their codes

    def named(self, heading: str) -> list[Field]:
        found = self._by_key.get(heading_key(heading), [])
        return [column for column in found if text_key(column.heading) == text_key(heading)] or found

    def numbered(self, heading: str) -> "Table":
        """With a new first column that numbers the records from 1, for an export that has no ids."""
        rows = self.fields[0].rows if self.fields else np.zeros(0, np.int64)
        ids = Field(heading, from_numpy(np.arange(1, len(rows) + 1)), rows)
        return replace(self, headings=[heading, *self.headings], fields=[ids, *self.fields])

    def take(self, positions: Integers) -> "Table":
        rows = {id(column.rows): column.rows for column in self.fields}  # most fields share one array
        taken = {key: numbers[positions] for key, numbers in rows.items()}
        return replace(
            self, fields=[column.take(positions, taken[id(column.rows)]) for column in self.fields]
        )

    @cached_property
    def _by_key(self) -> dict[str, list[Field]]:
        found: dict[str, list[Field]] = {}
        for column in self.fields:
            found.setdefault(heading_key(column.heading), []).append(column)
        return found


def check_size(rows: int, columns: int, width: int = 0) -> None:
    """Refuse a table past a limit. `columns` counts those that are read, and `width` all."""
    if max(columns, width) > limits.FILE_COLUMNS:
        raise DataError(f"it has more columns than the limit of {limits.FILE_COLUMNS:,}. Export fewer.")
    if rows * columns > limits.CELLS:
        raise DataError(f"it has more cells than the limit of {limits.CELLS:,}. Export fewer rows.")


def too_long(row: int) -> DataError:
    return DataError(
        f"a row is longer than the limit of {limits.ROW_BYTES:,} bytes (row {row}). Leave out its long texts."
    )


def check_rows(table: Table) -> None:
    """Refuse a row whose texts, in the columns that were read, are past the limit."""
    columns = [column for column in table.fields if is_text(column.values)]
    if sum(column.values.nbytes for column in columns) > limits.ROW_BYTES:
        sizes = np.zeros(len(columns[0].rows))
        for column in columns:
            sizes += np.nan_to_num(to_floats(pc.binary_length(column.values)), copy=False)
        if sizes.max() > limits.ROW_BYTES:
            raise too_long(columns[0].rows[sizes.argmax()])


def is_text(values: Values) -> bool:
    return bool(pa.types.is_string(values.type) or pa.types.is_large_string(values.type))


def texts(values: Iterable[object]) -> Values:
    """Cells of any mix of types as one column."""
    return pa.array([as_text(value) for value in values], pa.large_string())


def typed(values: Sequence[object]) -> Values:
    """Python values as one column: of their type if they share one, and as text if not."""
    if len(set(map(type, values)) - {type(None)}) == 1:
        with suppress(pa.ArrowException, OverflowError):
            return simplified(pa.array(values, from_pandas=True))
    return texts(values)


def simplified(values: Values) -> Values:
    """A typed column as text, integers, doubles, booleans or times."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return simplified(values.cast(kind.value_type))
    if pa.types.is_float32(kind) or pa.types.is_decimal(kind):
        # Through text, so that a single-precision 2.3 is 2.3 and a long whole number keeps its digits.
        text = values.cast(pa.string())
        return text if getattr(kind, "scale", None) == 0 else text.cast(pa.float64())
    plain = (
        pa.types.is_integer,
        pa.types.is_float64,
        pa.types.is_boolean,
        pa.types.is_date,
        pa.types.is_timestamp,
    )
    return values if is_text(values) or any(test(kind) for test in plain) else texts(values.to_pylist())


def distinct(values: Values) -> tuple[Values, Integers]:
    """The distinct values, null among them, and the place of each value in that list."""
    if values.type in (pa.float64(), pa.int16()) and (found := _small_codes(values)):
        return found
    if isinstance(values, pa.ChunkedArray) and values.nbytes < 1 << 22:  # each chunk has a cost of its own
        values = values.combine_chunks()
    coded = pc.dictionary_encode(values, null_encoding="encode")
    chunks: Sequence[Values] = getattr(coded, "chunks", [coded])
    if not chunks:
        return values, np.zeros(0, np.int32)
    return chunks[-1].dictionary, np.concatenate([np.from_dlpack(chunk.indices) for chunk in chunks])


def _small_codes(values: Values) -> tuple[Values, Integers] | None:
    """Most levels are whole numbers from 0 to 254, which need no hashing."""
    try:
        small = whole(values).cast(pa.int16())
    except pa.ArrowInvalid:
        return None
    if not len(small):
        return None
    valid, data = small.buffers()
    codes = np.frombuffer(data, np.uint16, len(small), 2 * small.offset)
    if small.null_count:
        gaps = _gaps(small, valid)
        codes = codes * ~gaps | gaps * np.uint16(255)  # a gap's own bytes can be anything
    if codes.max() > 255:
        return None
    counts = np.bincount(wide := codes.astype(np.intp), minlength=256)
    if counts[255] != small.null_count:
        return None
    present = np.flatnonzero(counts)
    known = pa.py_buffer(np.packbits(present != 255, bitorder="little"))
    found = pa.Array.from_buffers(pa.int16(), len(present), [known, pa.py_buffer(present.astype(np.int16))])
    return found.cast(values.type), (np.cumsum(counts > 0) - 1).take(wide, mode="clip")


def _gaps(array: Values, valid: Any) -> Mask:
    bits = np.unpackbits(~np.frombuffer(valid, np.uint8), bitorder="little")
    return bits[array.offset :][: len(array)].view(np.bool_)


# pyarrow's own conversions to and from numpy import pandas, which takes longer than reading most files.


def whole(values: Values) -> Values:
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def to_mask(flags: Values) -> Mask:
    """Null counts as false."""
    certain = pc.and_kleene(flags, pc.is_valid(flags))
    return np.from_dlpack(whole(certain.cast(pa.uint8()))).astype(np.bool_)


def to_floats(values: Values) -> Floats:
    """A writable copy, in which null is NaN."""
    floats = values if pa.types.is_float64(values.type) else values.cast(pa.float64(), safe=False)
    if not len(floats):
        return np.zeros(0)
    floats = pa.concat_arrays(getattr(floats, "chunks", [floats]))  # this is the copy
    valid, data = floats.buffers()
    numbers = np.frombuffer(data, np.float64, len(floats))
    if floats.null_count:
        numbers[_gaps(floats, valid).nonzero()[0]] = np.nan
    return numbers


def from_numpy(positions: Integers) -> Values:
    wide = np.ascontiguousarray(positions, np.int64)
    return pa.Array.from_buffers(pa.int64(), len(wide), [None, pa.py_buffer(wide)])


def one_text(content: object) -> Values:
    """Bytes as an array of one entry, without copying them."""
    data = pa.py_buffer(content)
    offsets = pa.py_buffer(np.array([0, data.size], np.int64))
    return pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, data])


def matching(values: Values, pattern: str) -> Mask:
    """Which texts match a pattern from end to end."""
    return to_mask(pc.match_substring_regex(values, f"^(?:{pattern})$"))


def blank(values: Values) -> Mask:
    empty = to_mask(pc.is_null(values, nan_is_null=True))
    if is_text(values):
        empty |= to_mask(pc.utf8_is_space(values)) | ~to_mask(pc.binary_length(values).cast(pa.bool_()))
    return empty
