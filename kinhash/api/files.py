"""Reads the settings files that users name."""

from pathlib import Path
from typing import TypeVar

from kinhash_protocol import limits
from kinhash_protocol.errors import StudyError
from kinhash_protocol.settings import Settings
from kinhash_protocol.study import Study

_Settings = TypeVar("_Settings", bound=Settings)


def load_study(path: str | Path) -> Study:
    return load(Study, Path(path))


def load(kind: type[_Settings], path: Path) -> _Settings:
    try:
        with path.open("rb") as file:
            return kind.from_toml(file.read(limits.STUDY_FILE_BYTES + 1), str(path))
    except OSError as error:
        raise StudyError(f"Cannot read {path}: {error.strerror}.") from None
