"""A site's mapping file: how its own export differs from the study. It never leaves the site."""

import json
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from kinhash_protocol import limits
from kinhash_protocol.errors import StudyError
from kinhash_protocol.settings import Settings
from kinhash_protocol.study import Column, Heading, Scalar, Scalars, Study
from platform_node.records.spelling import Key, key_of, shown, text_key
from platform_node.records.values import BadValueError, Rule, column_position


def _undotted(codes: Any) -> Any:
    """TOML reads the key in `1.5 = "x"` as a table 1 with a key 5."""
    if not isinstance(codes, Mapping):
        return codes
    flat: dict[str, Any] = {}
    for key, value in codes.items():
        flat |= {f"{key}.{k}": v for k, v in value.items()} if isinstance(value, Mapping) else {key: value}
    return flat


def _factors(units: Any) -> Any:
    """Each unit that is expected, with the factor that brings its values into line with the others."""
    if isinstance(units, Mapping):
        return units
    return dict.fromkeys(map(str, units if isinstance(units, list) else [units]), 1.0)


class ColumnMap(Settings):
    source: Heading | None = Field(None, alias="from")
    code: Scalars = ()  # FHIR and OMOP
    unit: Annotated[dict[str, Annotated[float, Field(gt=0)]], BeforeValidator(_factors)] = Field(
        default_factory=dict
    )
    factor: Annotated[float, Field(strict=True)] = 1.0
    offset: Annotated[float, Field(strict=True)] = 0.0
    missing: Scalars = ()
    codes: Annotated[dict[str, Scalar], BeforeValidator(_undotted)] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        if self.factor == 0:
            raise ValueError("factor cannot be 0")
        if self.source and self.code:
            raise ValueError("give either from or code")
        keys = [*map(key_of, self.codes), *set(map(key_of, self.missing))]
        if len(set(keys)) < len(keys):
            raise ValueError(
                "a value is given twice in codes and missing (1.0 is 1, and case does not count)"
            )
        return self


@cache
def _as_it_is() -> ColumnMap:
    return ColumnMap()


class SiteMap(Settings):
    id: Heading | None = None
    number_rows: bool = False
    absent: Scalars = ()
    keep_latest_by: Heading | None = None
    date_format: str | None = None
    where: dict[str, Scalars] = Field(default_factory=dict)
    missing: Scalars = ()
    header: Annotated[tuple[str, ...], Field(max_length=limits.FILE_COLUMNS)] = ()
    sheet: str | None = None
    sql: str | None = None
    dictionary: str | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    other_items: Literal["error", "skip"] = "error"
    columns: dict[str, ColumnMap] = Field(default_factory=dict)

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "ascii")
        except LookupError:
            raise ValueError('is not the name of an encoding, such as "cp1250" or "utf-16-le"') from None
        return name

    def of(self, name: str) -> ColumnMap:
        return self.columns.get(name) or _as_it_is()

    def heading(self, name: str) -> str:
        """What the export calls one of the study's columns."""
        return self.of(name).source or name

    def rule(self, name: str, column: Column) -> Rule:
        own, plain = self.of(name), Rule(column)
        if column.type != "number" and (own.factor, own.offset) != (1, 0):
            raise StudyError(f"columns.{name}: factor and offset are for numbers. Use codes for this column.")
        codes: dict[Key, float] = {}
        for code, meaning in own.codes.items():
            try:
                codes[key_of(code)] = plain.cell(meaning)
            except BadValueError as bad:
                raise StudyError(f"columns.{name}.codes: {shown(meaning)} {bad.cause}.") from None
        # A code for the whole file gives way to what the study or the column's own codes name.
        named = {*codes, *map(key_of, column.levels)}
        missing = {key for key in map(key_of, self.missing) if key not in named} | set(
            map(key_of, own.missing)
        )
        return Rule(column, frozenset(missing), codes, own.factor, own.offset)

    def fitted(self, study: Study) -> Self:
        """The same mapping in the study's own spelling of each name, or an error if it does not fit."""
        columns = {_column_name(study, name): own for name, own in self.columns.items()}
        if len(columns) < len(self.columns):
            raise StudyError("a column is given twice (letter case and spaces do not count).")
        names = list(study.variables)
        absent = tuple(names[column_position(study, name)] for name in self.absent)
        if both := [name for name in absent if name in columns]:
            raise StudyError(f"{both[0]} is listed as absent and also has a [columns] table. Remove one.")
        fitted = self.model_copy(update={"columns": columns, "absent": absent})
        for name, column in ({study.items.value: study.items} if study.items else study.columns).items():
            fitted.rule(name, column)
        return fitted


def _column_name(study: Study, name: str) -> str:
    if not study.items:
        return list(study.columns)[column_position(study, name)]
    for heading in (study.items.item, study.items.value):
        if text_key(heading) == text_key(name):
            return heading
    raise StudyError(f"columns.{name}: this study's columns are {study.items.item} and {study.items.value}.")


def mapping_beside(data: Path) -> Path | None:
    """`x.map.toml` beside `x.csv`, `x.csv.gz` or the folder `x`."""
    data = data.absolute()
    stem = data.name if data.is_dir() else Path(data.stem if data.suffix.lower() == ".gz" else data).stem
    found = (data.parent / f"{name}.map.toml" for name in (stem, data.name))
    return next((path for path in found if path.is_file()), None)


def load_mapping(path: Path | None, study: Study | None) -> SiteMap:
    if path is None:
        return SiteMap()
    try:
        with path.open("rb") as file:
            mapping = SiteMap.from_toml(file.read(limits.STUDY_FILE_BYTES + 1), str(path))
    except OSError as error:
        raise StudyError(f"The mapping file {path} cannot be read: {error.strerror}.") from None
    if mapping.dictionary:
        mapping = mapping.model_copy(update={"dictionary": str(path.parent / mapping.dictionary)})
    try:
        return mapping.fitted(study) if study else mapping
    except StudyError as error:
        raise StudyError(f"{path}: {error}") from None


def toml(value: object) -> str:
    """A value as TOML spells it."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml, value))}]"
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{toml(key)} = {toml(entry)}" for key, entry in value.items()) + " }"
    if isinstance(value, float):
        return f"{value:.15g}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def table_name(column: str) -> str:
    """The line that opens a column's table in a study or mapping file."""
    return f"[columns.{column if re.fullmatch('[A-Za-z0-9_-]+', column) else toml(column)}]"
