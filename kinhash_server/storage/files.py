"""Writes a file whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def written_whole(path: Path, *, mode: int = 0o600, durable: bool = True) -> Iterator[Path]:
    """Gives an empty draft to write, which then takes the place of `path`. On an error, `path` is untouched.

    A durable file also survives a power cut.
    """
    draft = path.with_name(f".{secrets.token_hex(4)}.draft{path.suffix}")
    try:
        draft.touch(mode, exist_ok=False)
        yield draft
        if durable:
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if durable:
        sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Make a new name in the folder survive a power cut. Windows has no way to ask for that."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
