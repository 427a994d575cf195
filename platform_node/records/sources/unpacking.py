"""A file's bytes, unpacked within the size limits, and as UTF-8."""

import codecs
import gzip
import zipfile
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from kinhash_protocol import limits
from kinhash_protocol.errors import DataError
from platform_node.records.table import one_text

WESTERN = "cp1252"  # for text that is not UTF-8 and does not say what it is
_BLOCK = 1 << 22


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def damaged(error: Exception) -> DataError:
    return DataError(
        f"it is damaged, cut short or protected by a password ({error!s:.200}). Export it again."
    )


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


def read_utf8(path: Path, encoding: str | None) -> bytes:
    """Text with a byte order mark, or in UTF-8, or else in Windows-1252, unless the encoding is given."""
    content = _unpacked(path)
    if encoding:
        return content.decode(encoding).removeprefix("\ufeff").encode()
    with suppress(pa.ArrowInvalid):  # converting UTF-8 to itself would take a fifth of the reading time
        one_text(content).cast(pa.large_string())
        return content.removeprefix(codecs.BOM_UTF8)
    marked = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    errors = "replace" if b"\0" in content and not marked else "strict"  # with NULs, it is not text at all
    return content.decode("utf-16" if marked else WESTERN, errors).encode()


def _unpacked(path: Path) -> bytes:
    """The content of a plain or gzipped file, or of a zip that holds one file."""
    size = path.stat().st_size
    check_unpacked(size, size)
    with path.open("rb", buffering=0) as file:
        magic = file.read(4)
        file.seek(0)
        if magic == b"PK\x03\x04":
            return _only_member(zipfile.ZipFile(file), size)
        if magic[:2] != b"\x1f\x8b":
            file.seek(len(codecs.BOM_UTF8) * magic.startswith(codecs.BOM_UTF8))  # saves a copy of the whole
            return file.readall()
        blocks: list[bytes] = []
        with gzip.open(file) as stream:
            while block := stream.read(_BLOCK):
                blocks.append(block)
                check_unpacked(stream.tell(), file.tell())
        return b"".join(blocks)


def _only_member(archive: zipfile.ZipFile, size: int) -> bytes:
    members = [m for m in archive.infolist() if not m.is_dir() and not m.filename.startswith("__MACOSX")]
    if len(members) != 1:
        raise DataError(f"it is a zip of {len(members)} files. Save the export itself as CSV or .xlsx.")
    check_archive(archive, size)
    try:
        with archive.open(members[0]) as member:
            return member.read(members[0].file_size + 1)
    except RuntimeError as error:  # encrypted
        raise damaged(error) from None


def check_archive(archive: zipfile.ZipFile, size: int, most: int = 0) -> None:
    """zipfile stops at the size that a deflated member declares, so the declared sizes can be trusted."""
    if any(
        member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in archive.filelist
    ):
        raise DataError("it is a zip with an unusual kind of compression. Unpack it first.")
    check_unpacked(sum(member.file_size for member in archive.filelist), size, most)
