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


def last_change(path: Path) -> float:
    """When a file, or any file in a folder, was last written."""
    return max(file.stat().st_mtime for file in ([path, *path.iterdir()] if path.is_dir() else [path]))


def invite_text(given: str) -> str:
    """An invite as typed, or from the file that `given` names."""
    if PREFIX in given or not os.path.isfile(given):  # noqa: PTH113  (Path's own fails on a long name)
        return given
    return read_invite_file(Path(given))


def read_invite_file(path: Path) -> str:
    with path.open("rb") as file:
        # An invite is ASCII, so this reads it whichever encoding an editor or PowerShell saved it in.
        return file.read(8 * limits.INVITE_BYTES).decode("ascii", "ignore").replace("\0", "")
