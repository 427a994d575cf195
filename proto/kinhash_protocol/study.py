"""The study file: what every member agrees to measure, and under which privacy settings."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    PlainValidator,
    Tag,
    model_validator,
)

from kinhash_protocol import limits
from kinhash_protocol.errors import StudyError
from kinhash_protocol.settings import Settings

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
_SHORT_NUMBER = re.compile(r"[+-]?[0-9]{1,15}(\.[0-9]*)?")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def check_name(name: str) -> str:
    """Site and study names end up in paths, URLs and commands, so they are plain."""
    if not _NAME.fullmatch(name):
        raise StudyError(
            f"{name[:80]!r} cannot be a name: use up to 63 letters, digits, '-', '_' or '.', "
            "starting with a letter or digit"
        )
    return name


def fold(label: object) -> str:
    """The form in which headers and labels are compared: letter case and stray spaces do not count."""
    return " ".join(str(label).split()).casefold()


def _name(name: str) -> str:
    try:
        return check_name(name)
    except StudyError as error:
        raise ValueError(str(error)) from None


def _printable(text: str) -> str:
    # Control characters could hide part of a study from the steward who reviews it in a terminal.
    if _CONTROL.search(text):
        raise ValueError("must not hold control characters")
    return text


def _heading(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return _printable(text)


def _as_compared(level: object) -> object:
    """An export cannot tell the level "1.0" from 1."""
    return float(level) if isinstance(level, str) and _SHORT_NUMBER.fullmatch(level.strip()) else level


def _scalar(value: Any) -> bool | int | float | str:
    if isinstance(value, str) and len(value) <= limits.NAME_CHARS:
        return _printable(value)
    if isinstance(value, int | float) and abs(value) < 1e100:
        return value
    raise ValueError(f"must be a number or text of up to {limits.NAME_CHARS} characters")


def _epsilon(value: Any) -> float | Literal["none"]:
    if value == "none":
        return "none"
    if isinstance(value, int | float) and not isinstance(value, bool) and 0.001 <= value <= 500:
        return float(value)
    raise ValueError('must be a number from 0.001 to 500, or "none" to turn the noise off for public data')


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _refuse_repeats(labels: Iterable[object], what: str) -> None:
    counts = Counter(float(label) if isinstance(label, int | float) else fold(label) for label in labels)
    if repeated := [label for label, count in counts.items() if count > 1]:
        raise ValueError(f"{what} {repeated[0]!r} is given twice (letter case and spaces do not count)")


Name = Annotated[str, AfterValidator(_name)]
Text = Annotated[str, Field(max_length=2_000), AfterValidator(_printable)]
Heading = Annotated[str, Field(max_length=limits.NAME_CHARS), AfterValidator(_heading)]
Scalar = Annotated[bool | int | float | str, PlainValidator(_scalar)]
Scalars = Annotated[tuple[Scalar, ...], BeforeValidator(_listed)]


class Interval(Settings):
    """A condition on a number. Both ends are included."""

    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if (self.min is None and self.max is None) or self.ends[0] > self.ends[1]:
            raise ValueError("give min, max or both, with min no higher than max")
        return self

    @property
    def ends(self) -> tuple[float, float]:
        return -math.inf if self.min is None else self.min, math.inf if self.max is None else self.max


def _kind_of_condition(given: Any) -> str:
    return "interval" if isinstance(given, Mapping | Interval) else "levels"


Condition = Annotated[
    Annotated[Interval, Tag("interval")] | Annotated[Scalars, Tag("levels")],
    Discriminator(_kind_of_condition),
]


class Column(Settings):
    type: Literal["number", "ordinal", "category", "boolean"]
    label: Text = ""
    range: tuple[float, float] | None = None
    unit: Text = ""
    scale: Literal["linear", "log"] = "linear"
    out_of_range: Literal["error", "keep", "missing"] = "error"  # "missing" is a looser "keep"
    levels: Annotated[tuple[Scalar, ...], Field(max_length=limits.LEVELS)] = ()
    better: Literal["higher", "lower"] = "higher"
    missing: Scalars = ()
    weight: Annotated[float, Field(ge=0, le=100)] = 1.0
    applies_if: dict[str, Condition] = Field(default_factory=dict)
    role: Literal["baseline", "treatment", "outcome"] = "baseline"
    event: Heading | None = None  # this column is a time to that event, censored where it is false
    whole: bool = False
    ticked: bool = False  # in an export that holds only yes and blanks, a blank is no

    @model_validator(mode="before")
    @classmethod
    def _only_baseline_is_matched(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and given.get("role") in ("treatment", "outcome"):
            if given.get("weight", 0) != 0:
                raise ValueError(f'a column with role = "{given["role"]}" has weight 0; leave the weight out')
            return {**given, "weight": 0}
        return given

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        if self.type == "number":
            if self.range is None:
                raise ValueError("a number needs range = [lowest, highest]")
            low, high = self.range
            if not (low < high and max(-low, high) < 1e100):
                raise ValueError("range must be [lowest, highest], with lowest below highest")
            if self.scale == "log" and low < 0:
                raise ValueError('scale = "log" needs a range that starts at 0 or above')
        elif self.range is not None or self.scale != "linear":
            raise ValueError(f"range and scale are for numbers, and this column is {self.type}")
        if self.whole and (self.range is None or math.ceil(self.range[0]) > self.range[1]):
            raise ValueError("whole = true is for a number whose range holds a whole number")
        if self.ticked and self.type != "boolean":
            raise ValueError('ticked = true is for type = "boolean"')
        if self.event and (self.role != "outcome" or self.range is None or self.range[0] < 0):
            raise ValueError('event is for a time: a number from 0 up, with role = "outcome"')
        if self.type in ("ordinal", "category"):
            if len(self.levels) < 2:
                raise ValueError(f"type {self.type} needs levels = [...] with two or more entries")
            if any(isinstance(level, bool) or not fold(level) for level in self.levels):
                raise ValueError('levels must be numbers or text; for true and false use type = "boolean"')
            _refuse_repeats(map(_as_compared, [*self.levels, *self.missing]), "the level or missing code")
        elif self.levels:
            raise ValueError(f"levels are for ordinals and categories, and this column is {self.type}")
        return self

    @property
    def choices(self) -> tuple[bool | int | float | str, ...]:
        """What a cell's code stands for: code i is `choices[i]`. Empty for a number."""
        return (False, True) if self.type == "boolean" else self.levels


class Items(Column):
    """Wide, sparse data as rows of (id, item, value). Every item has this one type."""

    item: Heading
    value: Heading
    names: Annotated[tuple[Scalar, ...], Field(min_length=1, max_length=limits.ITEMS)]

    @model_validator(mode="after")
    def _is_one_scale(self) -> Self:
        if self.type == "category":
            raise ValueError("items must be of type number, ordinal or boolean")
        if self.applies_if or self.role != "baseline":
            raise ValueError("applies_if and role are for [columns], not [items]")
        _refuse_repeats(map(str, self.names), "the item")
        return self


class Privacy(Settings):
    epsilon: Annotated[float | Literal["none"], PlainValidator(_epsilon)] = 8.0
    min_group: Annotated[int, Field(ge=1, le=10_000, strict=True)] = 10
    queries_per_day: Annotated[int, Field(ge=0, le=10**12, strict=True)] = 100
    search: Literal["private", "exact"] = "private"


class Hashing(Settings):
    scheme: Literal["tuned", "paper"] = "tuned"
    tables: Annotated[int, Field(ge=1, le=limits.TABLES, strict=True)] | None = None
    bits: Annotated[int, Field(ge=1, le=limits.BITS, strict=True)] | None = None
    candidates: Annotated[int, Field(ge=1, le=limits.CANDIDATES, strict=True)] = 16_000
    normalise: bool = True

    @model_validator(mode="after")
    def _raw_values_are_for_the_paper_scheme(self) -> Self:
        if not self.normalise and self.scheme != "paper":
            raise ValueError('normalise = false is for scheme = "paper"')
        return self

    @property
    def table_count(self) -> int:
        return (self.tables or 15) if self.scheme == "paper" else 1


class Study(Settings):
    name: Name
    purpose: Text = ""
    id: Heading
    number_rows: bool = False  # an export with no id column has its rows numbered
    sites: Annotated[tuple[Name, ...], Field(max_length=limits.SITES)] = ()
    columns: Annotated[dict[Heading, Column], Field(max_length=limits.COLUMNS)] = Field(default_factory=dict)
    items: Items | None = None
    privacy: Privacy = Field(default_factory=Privacy)
    hashing: Hashing = Field(default_factory=Hashing)

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        if bool(self.columns) == bool(self.items):
            raise ValueError("give either [columns.NAME] tables or one [items] table")
        _refuse_repeats(self.sites, "the site")
        headings = [self.items.item, self.items.value] if self.items else self.columns
        _refuse_repeats([self.id, *headings], "the id or column")
        if not any(column.weight for column in self.variables.values()):
            raise ValueError("at least one column needs a weight above 0, or nothing can be matched")
        if sum(len(c.levels) if c.type == "category" else 1 for c in self.columns.values()) > limits.FEATURES:
            raise ValueError(f"columns and category levels together exceed the limit of {limits.FEATURES:,}")
        for name, column in self.columns.items():
            for other, wanted in column.applies_if.items():
                self._check_condition(name, other, wanted)
            event = self.columns.get(column.event or "")
            if column.event and not (event and event.type == "boolean" and event.role == "outcome"):
                raise ValueError(f'columns.{name}.event must name a boolean column with role = "outcome"')
        return self

    def _check_condition(self, name: str, other: str, wanted: Condition) -> None:
        place = f"columns.{name}.applies_if"
        if other == name or other not in self.columns:
            raise ValueError(f"{place}: {other!r} must be another column")
        if not (choices := self.columns[other].choices):
            if not isinstance(wanted, Interval):
                raise ValueError(f"{place}: {other} is a number, so give it as {{ min = ..., max = ... }}")
        elif isinstance(wanted, Interval) or not wanted or not set(wanted) <= set(choices):
            raise ValueError(f"{place}: {other} takes one of {list(choices)}")

    @cached_property
    def variables(self) -> dict[str, Column]:
        """The columns, or the items, by name and in the order in which cells hold them."""
        return dict.fromkeys(map(str, self.items.names), self.items) if self.items else self.columns

    @property
    def epsilon(self) -> float:
        """What a build costs: infinite with the noise off, and 0 in the paper scheme, which has no sums."""
        if self.hashing.scheme == "paper":
            return 0.0
        return math.inf if self.privacy.epsilon == "none" else self.privacy.epsilon

    @property
    def notes(self) -> list[str]:
        """What is accepted in the file but has no effect."""
        if self.hashing.tables and self.hashing.scheme != "paper":
            return ['hashing.tables now applies only to scheme = "paper", so it has no effect here.']
        return []

    def changed(self, **changes: Any) -> "Study":
        """A checked copy with other values for some top-level keys."""
        return Study.from_mapping(self.as_mapping() | changes, f"study {self.name}")

    def as_mapping(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)
