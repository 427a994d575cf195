"""Reads, filters and exports an audit log a page at a time, so that its length does not matter."""

import json
import shutil
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count, islice
from pathlib import Path
from typing import IO, Any

from kinhash_protocol import audit_chain
from kinhash_protocol.audit_chain import Entry, timestamp
from kinhash_protocol.errors import KinhashError, RefusedError, StudyError
from kinhash_protocol.study import fold
from kinhash_server.interface.client import Caller
from kinhash_server.storage.files import written_whole

PAGE = 5_000
_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl")
_SHEET_ENTRIES = 250_000  # a workbook is put together in memory
_LINE_BYTES = 1_000_000
_NAMES = ("study", "action", "actor")
_KINDS = tuple(Entry.__annotations__.values())


@dataclass(frozen=True)
class Filter:
    """Names match whole, in any letter case. `since` and `until` are timestamps, and both ends count."""

    study: str | None = None
    action: str | None = None
    actor: str | None = None
    since: str | None = None
    until: str | None = None

    def __bool__(self) -> bool:
        return any(value is not None for value in vars(self).values())

    def apply(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        typed = {name: getattr(self, name) for name in _NAMES}
        wanted = {name: fold(value) for name, value in typed.items() if value is not None}
        for entry in entries:
            if (self.since or entry.at) <= entry.at <= (self.until or entry.at) and all(
                fold(getattr(entry, name)) == value for name, value in wanted.items()
            ):
                yield entry


class StoredLog:
    """A node's or coordinator's log, as it stood when this was made."""

    def __init__(self, side: Caller) -> None:
        self._side = side
        self._end = bisect_left(range(2**62), True, key=lambda after: not self._page(after, 1))

    def entries(self, last: int | None = None) -> Iterator[Entry]:
        """With `last`, it may leave out all but that many."""
        after = max(self._end - last, 0) if last else 0
        while after < self._end and (page := self._page(after, PAGE)):
            yield from (_entry(row, "The audit log") for row in page if row[0] <= self._end)
            after = page[-1][0]

    def _page(self, after: int, most: int) -> Any:
        return self._side.call("audit", after=after, most=most)


class ExportedLog:
    def __init__(self, path: Path) -> None:
        if path.suffix.lower() != ".jsonl":
            raise KinhashError(f"{path} is not a .jsonl export. Write one with `audit -o audit.jsonl`.")
        self._path = path

    def entries(self, last: int | None = None) -> Iterator[Entry]:
        with self._path.open("rb") as file:
            for number in count(1):
                if not (line := file.readline(_LINE_BYTES)):
                    return
                if line.strip():
                    yield _entry(_parsed(line), f"Line {number:,} of {self._path}")


def verify(log: StoredLog | ExportedLog, noted: str | None, memory: Path | None = None) -> Entry:
    """The head of a log whose chain is whole.

    `memory` is a file with the head that was last verified, which the log must still hold.
    """
    # An empty one, as from a shell variable that is not set, must not pass for none.
    noted = "" if noted is None else noted.strip().lower() or "empty"
    remembered = memory.read_text("ascii", "replace").strip() if memory and memory.exists() else ""
    held = not remembered

    def watched() -> Iterator[Entry]:
        nonlocal held
        for entry in log.entries():
            held = held or entry.digest == remembered
            yield entry

    try:
        head = audit_chain.verify(watched(), noted)
    except RefusedError as error:
        if isinstance(log, ExportedLog):
            raise RefusedError(f"{error} (An export that was made with a filter never verifies.)") from None
        raise
    if not head.number:
        raise RefusedError("The audit log is empty, though every log begins with an entry: it was erased.")
    if not held:
        raise RefusedError(
            "The audit log no longer holds the head that was last verified here: it was cut short or "
            f"rewritten. If an older backup was restored on purpose, delete {memory} and verify again."
        )
    if memory:
        with written_whole(memory) as draft:
            draft.write_text(f"{head.digest}\n")
    return head


def moment(text: str | None, *, end: bool = False) -> str | None:
    """A date or time, in UTC unless it says otherwise, as a timestamp. A date's `end` is its last second."""
    if text is None:
        return None
    try:
        parsed = datetime.fromisoformat(text.strip())
        if end and len(text.strip()) <= len("2026-01-31"):
            parsed += timedelta(days=1, seconds=-1)
        return timestamp(parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp())
    except (ValueError, OverflowError, OSError):
        raise StudyError(
            f"{text!r} is not a date or time. Write 2026-01-31, or 2026-01-31T14:30 in UTC."
        ) from None


def advice(log: StoredLog | ExportedLog, wanted: Filter) -> str:
    """Why nothing matches, if a name is nowhere in the log."""
    seen = {(entry.study, entry.action, entry.actor) for entry in log.entries()}
    for name, values in zip(_NAMES, zip(*seen, strict=True), strict=False):
        typed, known = getattr(wanted, name), sorted(set(values) - {""})
        if typed is not None and fold(typed) not in map(fold, known):
            return f"The log has no {name} {typed!r}." + f" It has: {', '.join(known[:40])}." * bool(known)
    return ""


def pages(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    rest = iter(entries)
    return iter(lambda: list(islice(rest, PAGE)), [])


def check_export_path(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise KinhashError(f"{path} cannot be written: end its name with one of {', '.join(_SUFFIXES)}.")
    if not path.parent.is_dir():
        raise KinhashError(f"{path} cannot be written: there is no folder {path.parent}. Create it first.")


def export(entries: Iterable[Entry], path: Path) -> int:
    """Write all or nothing, and return the number of entries."""
    if path.suffix.lower() == ".xlsx":
        if len(kept := list(islice(entries, _SHEET_ENTRIES + 1))) > _SHEET_ENTRIES:
            raise KinhashError(
                f"A workbook takes {_SHEET_ENTRIES:,} entries. Filter them, or write a .csv file."
            )
        _write_table(kept, path)
        return len(kept)
    written = 0
    with written_whole(path) as draft:
        part = draft.with_suffix(path.suffix)
        lines = path.suffix.lower() == ".jsonl"
        if not lines:
            _write_table([], part)
            part.replace(draft)
        with draft.open("ab") as file:
            for page in pages(entries):
                if lines:
                    file.writelines(json.dumps(entry._asdict()).encode() + b"\n" for entry in page)
                else:
                    _append_rows(page, part, file)
                written += len(page)
    return written


def _append_rows(page: list[Entry], scratch: Path, file: IO[bytes]) -> None:
    _write_table(page, scratch)
    with scratch.open("rb") as rows:
        rows.readline()  # the header
        shutil.copyfileobj(rows, file)


def _write_table(entries: list[Entry], path: Path) -> None:
    import pandas as pd

    from kinhash.api.output import write_table

    write_table(pd.DataFrame(entries, columns=list(Entry._fields)), path)


def _parsed(line: bytes) -> list[Any]:
    try:
        # Pairs, because a repeated key would let a reader see one value while another is verified.
        pairs = json.loads(line, object_pairs_hook=tuple)
        fields = dict(pairs)
        return [fields[name] for name in Entry._fields] if len(pairs) == len(Entry._fields) else []
    except (ValueError, TypeError, KeyError, RecursionError):
        return []


def _entry(row: Any, where: str) -> Entry:
    if tuple(map(type, row)) != _KINDS:
        raise RefusedError(f"{where} was altered: it holds something that is not an audit entry.")
    return Entry(*row)
