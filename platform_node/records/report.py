"""What reading an export found. It can quote values, so it stays at the site."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from kinhash_protocol.errors import DataError
from platform_node.maths.cells import Integers, Records
from platform_node.records.spelling import counted

ROWS_SHOWN = 5


@dataclass(frozen=True)
class Finding:
    """One kind of trouble in one column, however many rows have it."""

    cause: str
    remedy: str
    column: str = ""
    count: int = 0
    rows: tuple[int, ...] = ()  # the first few, numbered as a spreadsheet would
    file: str = ""  # within a folder

    @classmethod
    def at(
        cls, rows: Integers | Sequence[int], cause: str, remedy: str, column: str = "", file: str = ""
    ) -> "Finding":
        return cls(cause, remedy, column, len(rows), tuple(map(int, rows[:ROWS_SHOWN])), file)

    def __str__(self) -> str:
        place = [self.file, f"column {self.column}" if self.column else ""]
        if self.rows:
            rows = ", ".join(map(str, self.rows)) + (", ..." if self.count > len(self.rows) else "")
            place.append(f"row{'s' * (self.count != 1)} {rows} ({counted(self.count, 'row')})")
        return ": ".join(filter(None, [", ".join(filter(None, place)), f"{self.cause}. {self.remedy}"]))


@dataclass(frozen=True)
class Coverage:
    column: str
    source: str  # the export's own heading; empty if it has none
    observed: int
    share: float  # of the records, from 0 to 1


@dataclass
class Report:
    source: str  # safe to print: a database URL has no password here
    mapping: Path | None = None  # the mapping file that was used
    count: int = 0  # records, counted even when there are problems
    records: Records | None = None  # None when there are problems
    coverage: list[Coverage] = field(default_factory=list)
    problems: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)

    def checked(self) -> Records:
        """The records, or one error that lists every problem."""
        if self.records is None:
            heading = f"{self.source} has {counted(len(self.problems), 'problem')}:"
            raise DataError("\n  - ".join([heading, *map(str, self.problems)]))
        return self.records

    def as_json(self) -> dict[str, Any]:
        return {
            "ok": not self.problems,
            "source": self.source,
            "mapping": self.mapping and str(self.mapping),
            "records": self.count,
            "coverage": [asdict(column) for column in self.coverage],
            "problems": [asdict(finding) for finding in self.problems],
            "warnings": [asdict(finding) for finding in self.warnings],
        }
