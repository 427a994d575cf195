"""The data folder: the only place from which a page or a token can have the node read.

A path is inside if it is so once every symbolic link is followed. That goes for an export, for each file of
an export that is a folder, for its mapping file, and for the dictionary that the mapping names.
"""

import os
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from kinhash_protocol import limits
from kinhash_protocol.audit_chain import timestamp
from kinhash_protocol.errors import NotFoundError, RefusedError, SetupError
from platform_node.records.mapping import load_mapping, mapping_beside

_NO_EXPORTS = (".toml", ".pem", ".key", ".crt", ".invite", ".backup")


@dataclass(frozen=True)
class ExportFile:
    """A file or a folder in the data folder."""

    name: str
    bytes: int | None  # None for a folder
    changed_at: str


class DataFolder:
    """Its methods read the disk, which may be a slow share: call them in a thread."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()

    def check_apart_from(self, home: Path) -> None:
        if not self.path.is_dir():
            raise SetupError(f"The data folder {self.path} is not a folder. Create it first.")
        if home.resolve().is_relative_to(self.path.resolve()):
            raise SetupError(
                f"The data folder {self.path} holds the node's home, keys and all. Choose another."
            )

    def exports(self) -> list[ExportFile]:
        """What lies in it and in its folders, newest first."""
        try:
            top = self._entries(self.path)
        except OSError as error:
            raise NotFoundError(f"The data folder cannot be read: {error.strerror}.") from None
        below = [path for folder in top if _can_list(folder) for path in self._entries(folder)]
        found = [
            ExportFile(
                path.relative_to(self.path).as_posix(),
                None if path.is_dir() else path.stat().st_size,
                timestamp(path.stat().st_mtime),
            )
            for path in [*top, *below][: limits.EXPORTS_LISTED]
        ]
        return sorted(found, key=lambda export: export.changed_at, reverse=True)

    def holds(self, source: str) -> bool:
        """For a build's stored source, which is a whole path or a database's URL."""
        return Path(source).is_absolute() and self._is_inside(Path(source))

    def open(self, name: str, mapping: str | None = None) -> tuple[Path, Path | None]:
        """An export and its mapping file, once all that reading them would touch is known to be inside."""
        export = self._checked(self.path / name, "That export")
        if not export.exists() or not _is_export(export):
            raise NotFoundError("The data folder has no such export.")
        for part in export.iterdir() if export.is_dir() else ():
            self._checked(part, "A file of that export")
        if not (found := Path(mapping) if mapping else mapping_beside(export)):
            return export, None
        named = load_mapping(self._checked(found, "Its mapping file"), None).dictionary
        if named and self._checked(Path(named), "The dictionary that its mapping file names").is_dir():
            raise RefusedError("The dictionary that its mapping file names is a folder.")
        return export, found

    def _entries(self, folder: Path) -> list[Path]:
        return [
            path
            for path in sorted(islice(folder.iterdir(), limits.EXPORTS_LISTED))
            if _is_export(path) and self._is_inside(path) and path.exists()
        ]

    def _is_inside(self, path: Path) -> bool:
        try:
            return path.resolve().is_relative_to(self.path.resolve())
        except (OSError, RuntimeError, ValueError):  # a loop of links, or a null character
            return False

    def _checked(self, path: Path, what: str) -> Path:
        if not self._is_inside(path):
            raise RefusedError(f"{what} lies outside the data folder, so it cannot be read from here.")
        return path


def _is_export(path: Path) -> bool:
    """A check quotes a file's first line, so the secrets that can lie among the exports are not read."""
    hidden = path.name.startswith(".") or not path.name.isprintable()
    return not (hidden or path.name == "invite" or path.suffix.lower() in _NO_EXPORTS)


def _can_list(path: Path) -> bool:
    return path.is_dir() and os.access(path, os.R_OK | os.X_OK)
