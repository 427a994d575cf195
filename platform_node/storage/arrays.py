"""Large arrays on disk, beside the database: a folder per build, and in it a folder per set of arrays.

A set is written whole before the database names it, and never changed, so a crash cannot leave half of one
in use. Large arrays are mapped, not read, so a restart is quick and an idle node is small.
"""

import os
import secrets
import shutil
import threading
from collections.abc import Collection, Mapping
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from kinhash_protocol.errors import RefusedError
from kinhash_server.storage.files import sync_folder
from platform_node.maths.cells import Arrays

_MAP_FROM_BYTES = 2**22  # each mapping holds a file open
# NumPy reads a header with ast.parse, which Python 3.11 can fail when two threads are in it.
_loading = threading.Lock()


class ArrayStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def make_room(self, fingerprint: bytes) -> None:
        (self._folder / fingerprint.hex()).mkdir(mode=0o700, parents=True, exist_ok=True)

    def put(self, fingerprint: bytes, arrays: Arrays) -> str:
        """Returns the set's new name. Fails if the build was cleared meanwhile."""
        folder = self._folder / fingerprint.hex() / secrets.token_hex(8)
        folder.mkdir(mode=0o700)
        try:
            for key, array in arrays.items():
                with (folder / f"{key}.npy").open("wb") as file:
                    # Given the file itself, NumPy writes through C and misses a disk that fills at the end.
                    np.save(SimpleNamespace(write=file.write), array, allow_pickle=False)
                    file.flush()
                    os.fsync(file.fileno())
            for parent in (folder, folder.parent, self._folder):
                sync_folder(parent)
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return folder.name

    def get(self, fingerprint: bytes, name: str | None) -> Arrays:
        """With no name, there are no arrays."""
        if not name:
            return {}
        folder = self._folder / fingerprint.hex() / name
        try:
            with _loading:
                return {
                    file.stem: np.asarray(
                        np.load(file, mmap_mode="r" if file.stat().st_size > _MAP_FROM_BYTES else None)
                    )
                    for file in folder.iterdir()
                }
        except (FileNotFoundError, EOFError, ValueError):
            raise RefusedError(
                f"The arrays in {folder} are missing or damaged. Restore the node from a backup."
            ) from None

    def clear(self, fingerprint: bytes, keep: Collection[str] = ()) -> None:
        """Delete a build's sets. Where the system refuses to delete a mapped file, `sweep` does it later."""
        folder = self._folder / fingerprint.hex()
        for path in folder.iterdir() if keep else [folder]:
            if path.name not in keep:
                shutil.rmtree(path, ignore_errors=True)

    def sweep(self, keep: Mapping[bytes, Collection[str]]) -> None:
        """Delete what a crash left behind."""
        for folder in self._folder.glob("[0-9a-f]" * 64):
            self.clear(bytes.fromhex(folder.name), keep.get(bytes.fromhex(folder.name), ()))
