"""Turns the TOML that people write into checked models, with messages that name the place and the cause."""

import difflib
import re
import tomllib
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from kinhash_protocol import limits
from kinhash_protocol.errors import StudyError


class Settings(BaseModel):
    """A table of settings. An unknown key is an error, since a misspelt privacy setting must not pass."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, Mapping) else ():
            if key not in known:
                close = difflib.get_close_matches(str(key), known, n=1)
                advice = f"did you mean {close[0]!r}?" if close else f"the keys here are {', '.join(known)}"
                raise ValueError(f"unknown key {key!r}; {advice}")
        return given

    @classmethod
    def from_toml(cls, content: bytes, source: str) -> Self:
        """Parse a file's bytes. `source` names the file in messages."""
        if len(content) > limits.STUDY_FILE_BYTES:
            raise StudyError(f"{source} is larger than the limit of {limits.STUDY_FILE_BYTES:,} bytes.")
        try:
            return cls.from_mapping(tomllib.loads(content.decode("utf-8-sig")), source)
        except UnicodeDecodeError:
            raise StudyError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
        except RecursionError:
            raise StudyError(f"{source} nests its values too deeply.") from None
        except ValueError as error:
            raise StudyError(f"{source} is not valid TOML: {error}{_hint(content, str(error))}") from None

    @classmethod
    def from_mapping(cls, given: Mapping[str, Any], source: str) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problems = [
                ": ".join(filter(None, [".".join(map(str, problem["loc"])), _plain(problem["msg"])]))
                for problem in error.errors()[:20]
            ]
            raise StudyError(f"{source}: " + "\n  ".join(problems)) from None


def _hint(content: bytes, message: str) -> str:
    """Text pasted from a document or a chat holds characters that only look like TOML's."""
    place = re.search(r"at line (\d+), column (\d+)", message)
    line = content.decode("utf-8-sig").split("\n")[int(place[1]) - 1] if place else ""
    found = line[int(place[2]) - 1 :][:1] if place else ""
    if found and (not found.isascii() or found in "\r`"):
        return f". It has {found!a} there: use plain spaces, straight quotes and ordinary line ends."
    if "overwrite" in message:
        return ". A key is given twice; one with a dot needs quotes."
    if "value" in message:
        return '. Text needs quotes, as in type = "number", and numbers take a decimal point.'
    return ""


def _plain(message: str) -> str:
    return message.removeprefix("Value error, ").replace("Field required", "this key is required")
