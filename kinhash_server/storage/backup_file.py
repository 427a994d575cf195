"""The backup file: a zip archive of a label, a SQLite database and, for a node, its arrays and policy.

Nothing in it is compressed, so it never unpacks to more than its own size.
"""

import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from kinhash_protocol import limits
from kinhash_protocol.audit_chain import timestamp
from kinhash_protocol.errors import RefusedError, UnavailableError

DATABASE = "database.sqlite"
POLICY = "policy.toml"
_LABEL = "kinhash-backup.json"
_LABEL_BYTES = 4_000_000
# No name can reach outside the folder that the backup is unpacked in.
_NAME = re.compile(rf"{DATABASE}|{POLICY}|builds/[0-9a-f]{{64}}/[0-9a-f]+/\w[\w.-]*\.npy")


class Label(BaseModel):
    side: Literal["node", "coordinator"]
    made_at: str = Field(max_length=30)
    files: list[str]  # a damaged archive can hide its last entries without any error


def write(file: Path, side: Literal["node", "coordinator"], contents: Mapping[str, Path]) -> Label:
    label = Label(side=side, made_at=timestamp(), files=list(contents))
    with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
        archive.writestr(_LABEL, label.model_dump_json())
        for name, path in contents.items():
            archive.write(path, name)
    _check_size(file)
    return label


def read_label(file: Path, side: str) -> Label:
    with _opened(file, side) as (_, label):
        return label


def unpack(file: Path, side: str, folder: Path) -> Label:
    """Every file is checked against its checksum on the way."""
    with _opened(file, side) as (archive, label):
        if file.stat().st_size > shutil.disk_usage(folder).free:
            raise UnavailableError(f"The disk of {folder.parent} has no room for {file}. Free some space.")
        for name in label.files:
            archive.extract(name, folder)
        return label


def damaged(file: Path) -> RefusedError:
    return RefusedError(f"{file} is damaged, cut short or not a Kinhash backup. Use another copy.")


@contextmanager
def _opened(file: Path, side: str) -> Iterator[tuple[zipfile.ZipFile, Label]]:
    _check_size(file)
    try:
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            if (
                any(entry.compress_type != zipfile.ZIP_STORED or entry.header_offset < 0 for entry in entries)
                or sum(entry.file_size for entry in entries) > file.stat().st_size
                or archive.getinfo(_LABEL).file_size > _LABEL_BYTES
            ):
                raise damaged(file)
            label = Label.model_validate_json(archive.read(_LABEL))
            if label.side != side:
                raise RefusedError(f"{file} is a {label.side}'s backup. Use `kinhash {label.side} restore`.")
            listed = archive.namelist() == [_LABEL, *label.files] and DATABASE in label.files
            if not listed or not all(map(_NAME.fullmatch, label.files)):
                raise damaged(file)
            yield archive, label
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError, RuntimeError):  # the last: odd flags
        raise damaged(file) from None


def _check_size(file: Path) -> None:
    if file.stat().st_size > limits.BACKUP_BYTES:
        raise RefusedError(f"{file} is larger than a backup may be: {limits.BACKUP_BYTES:,} bytes.")
