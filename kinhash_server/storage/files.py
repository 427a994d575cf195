"""Writes a file whole, so that a crash leaves the old one or the new, and tells when one last changed."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Gives an empty draft, for its owner's eyes only, which takes the place of `path` if all goes well.

    The draft's folder may hold scratch files. It lies beside `path`, so that the rename is atomic and no
    copy lands in a shared temporary folder.
    """
    with tempfile.TemporaryDirectory(prefix=".kinhash-", dir=path.parent) as folder:
        (draft := Path(folder) / "draft").touch(0o600)
        yield draft
        put_in_place(draft, path)


def put_in_place(draft: Path, path: Path) -> None:
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    draft.replace(path)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Make a new name in the folder survive a power cut. Windows has no way to ask for that."""
    if os.name == "posix" and os.access(folder, os.R_OK):  # a drop folder may allow writing alone
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def last_change(path: Path) -> float:
    """When a file, or any file in a folder, was last written."""
    return max(file.stat().st_mtime for file in ([path, *path.iterdir()] if path.is_dir() else [path]))
