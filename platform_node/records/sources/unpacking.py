"""A file's bytes, unpacked within the size limits, and as UTF-8."""

import gzip
import zipfile
from collections.abc import Iterator
from pathlib import Path

from kinhash_protocol import limits
from kinhash_protocol.errors import DataError

_BLOCK = 1 << 22


def check_unpacked(size: int, packed: int, most: int = 0) -> None:
    """Refuse what is too large, or packed too tightly to be data."""
    most = most or limits.DATA_BYTES
    if size > most:
        raise DataError(f"it is larger than the limit of {most:,} bytes. Export fewer rows or columns.")
    if size > max(limits.EXPANSION_FREE_BYTES, packed * limits.EXPANSION):
        raise DataError(
            f"it unpacks to more than the limit of {limits.EXPANSION} times its size. "
            "If it really is an export, save it as uncompressed CSV."
        )


def blocks(path: Path) -> Iterator[bytes]:
    """The content of a plain or gzipped file, or of a zip that holds one file."""
    size = path.stat().st_size
    check_unpacked(size, size)
    with path.open("rb") as file:
        magic, done = file.peek(4)[:4], 0
        if magic == b"PK\x03\x04":
            archive = zipfile.ZipFile(file)
            members = [
                m for m in archive.infolist() if not m.is_dir() and not m.filename.startswith("__MACOSX")
            ]
            if len(members) != 1:
                raise DataError(
                    f"it is a zip of {len(members)} files. Unpack it, and name the export itself."
                )
            check_unpacked(members[0].file_size, size)
            stream = archive.open(members[0])
        else:
            stream = gzip.open(file) if magic[:2] == b"\x1f\x8b" else file  # type: ignore[assignment]  # noqa: SIM115
        while block := stream.read(_BLOCK):
            done += len(block)
            check_unpacked(done, file.tell() if file.seekable() else done)
            yield block


def utf8(content: bytes, encoding: str | None) -> bytes:
    """Text with a byte order mark, or in UTF-8, or else in Windows-1252, unless the encoding is given."""
    if encoding:
        return content.decode(encoding).removeprefix("\ufeff").encode()
    if content.isascii():
        return content
    from bs4.dammit import UnicodeDammit

    return (UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup or "").encode()
