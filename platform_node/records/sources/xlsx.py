"""What an .xlsx file says of its cells that calamine does not pass on: number formats and formulas.

calamine also trusts a sheet to fit in memory, so its size is checked here first. Sheets are searched with
patterns, because parsing their XML in Python takes several times as long as calamine needs for the values.
"""

import io
import re
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from xml.etree import ElementTree

import numpy as np
import pyarrow.compute as pc

from kinhash_protocol import limits
from kinhash_protocol.errors import DataError
from platform_node.records.sources.unpacking import check_archive, check_unpacked
from platform_node.records.table import one_text

Place = tuple[int, int]  # row and column, from 0

_BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%"}
_EMPTY_CELLS = 8_000_000  # that any sheet may have among its values; calamine takes 32 bytes for each
_CELL = rb'<c r="([A-Z]+)(\d+)"'
# A sheet whose cells' tags are as nearly every program writes them. Others are brought into this form.
_USUAL = r'^(?:[^<]|<[^c]|<c\w|<c r="[A-Z]{1,3}\d+"(?: s="\d+")?(?: t="\w+")?(?: (?:cm|vm|ph)="\w+")* ?/?>)*$'


@dataclass(frozen=True)
class Marks:
    """The cells of one sheet that are not just their value."""

    styled: Iterator[tuple[int, int, int]]  # row, column and style
    uncalculated: list[Place]


class Markup:
    """The XML inside a workbook."""

    def __init__(self, content: bytes) -> None:
        self._archive, self._packed = zipfile.ZipFile(io.BytesIO(content)), len(content)
        check_archive(self._archive, len(content), limits.WORKBOOK_BYTES)
        self._names = {name.lower().replace("\\", "/"): name for name in self._archive.namelist()}
        if "xl/workbook.xml" not in self._names:
            raise DataError("it is not an .xlsx workbook. Save it as .xlsx or CSV.")
        book, styles = self._tree("workbook.xml"), self._tree("styles.xml")
        parts = {link.get("Id"): link.get("Target", "") for link in self._tree("_rels/workbook.xml.rels")}
        self._sheets = {
            sheet.get("name"): parts[next(link for key, link in sheet.items() if key.endswith("}id"))]
            for sheet in book.iterfind("{*}sheets/{*}sheet")
        }
        own = styles.iterfind("{*}numFmts/{*}numFmt")
        forms = _BUILT_IN_FORMATS | {form.get("numFmtId", ""): form.get("formatCode", "") for form in own}
        self.formats = [forms.get(xf.get("numFmtId", ""), "") for xf in styles.iterfind("{*}cellXfs/{*}xf")]
        # A program that cannot calculate asks Excel to do so on opening, or does not mention calculation.
        settings = book.find("{*}calcPr")
        self._calculated = settings is not None and settings.get("fullCalcOnLoad") not in ("1", "true")
        shared = re.split(rb"<(?:\w+:)?si\b", self._read("sharedStrings.xml"))
        self._text_sizes = np.array([*map(len, shared[1:]), 0])

    def marks(self, sheet: str, styles: Collection[int]) -> Marks:
        """`styles` are the places in `formats` that matter."""
        xml = self._read(self._sheets[sheet])
        if b"<sheetData" not in xml or not _holds(xml, _USUAL) or _holds(xml, r":c[\s/>]") or 0 in styles:
            xml = _usual(xml)
        self._check_size(sheet, xml)
        wanted = b"|".join(b"%d" % style for style in styles)
        styled = re.findall(_CELL + rb' s="(%b)"' % wanted, xml) if styles else ()
        return Marks(
            ((int(row) - 1, _column(letters), int(style)) for letters, row, style in styled),
            self._uncalculated(xml) if _holds(xml, r"<f[\s/>]") else [],
        )

    def _check_size(self, sheet: str, xml: bytes) -> None:
        most = _EMPTY_CELLS + len(xml) // 2
        # Nearly every sheet lies within 104 columns and a number of rows that a quick search can confirm.
        rows = str(most // 104)
        far = rf'<c r="(?:[A-Z]{{3}}|[D-Z][A-Z]|[A-Z]+(?:[{rows[0]}-9]|\d\d)\d{{{len(rows) - 1}}})'
        if _holds(xml, far):
            filled = rb'"[^<>]*(?<!/)>'
            last = max({b"A", *re.findall(rb'<c r="([A-Z]+)\d+' + filled, xml)}, key=_column)
            height = max(map(int, {b"1", *re.findall(rb'<c r="[A-Z]+(\d+)' + filled, xml)}))
            if height * (_column(last) + 1) > most:
                raise DataError(
                    f"the sheet {sheet!r} reaches to column {last.decode()} and row {height:,}, but is nearly"
                    " empty. Clear the cells that lie far from the table, or save the table as CSV."
                )
        # One long text, stored once, can stand in every cell.
        sizes, count = self._text_sizes, xml.count(b' t="s"')
        if count * sizes.max() > limits.EXPANSION_FREE_BYTES:
            used = np.array([*map(int, re.findall(rb' t="s"[^<>]*>\s*<v>(\d+)<', xml))], np.int64)
            size = sizes.take(used, mode="clip").sum() + (count - len(used)) * sizes.max()
            check_unpacked(int(size), self._packed, limits.WORKBOOK_BYTES)

    def _uncalculated(self, xml: bytes) -> list[Place]:
        """Formulas with no result, or with the 0 that some programs write in place of every result."""
        formula = _CELL + rb"([^<>]*)>\s*<f\b[^<]*(?:</f>)?\s*(?:<v\b[^<>]*>([^<]*))?"
        empty, zeros, worked = [], [], set()
        for cell in re.finditer(formula, xml):
            if cell[4] in (b"0", b"0.0"):
                zeros.append(_place(cell))
            elif cell[4] or (b't="str"' in cell[3] and self._calculated):  # a result can be empty text
                worked.add(_column(cell[1]))
            else:
                empty.append(cell)
        blank = [
            _place(cell) for cell in empty if b't="str"' not in cell[3] or _column(cell[1]) not in worked
        ]
        return blank + [place for place in zeros if not self._calculated and place[1] not in worked]

    def _read(self, part: str) -> bytes:
        name = self._names.get("xl/" + part.lower().removeprefix("/").removeprefix("xl/"))
        return self._archive.read(name) if name else b""

    def _tree(self, part: str) -> ElementTree.Element:
        return ElementTree.fromstring(self._read(part) or b"<none/>")


def _holds(xml: bytes, pattern: str) -> bool:
    return bool(pc.match_substring_regex(one_text(xml), pattern)[0].as_py())


@cache
def _column(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters.upper()))) - 1


def _letters(column: int) -> str:
    return (_letters(column // 26 - 1) if column >= 26 else "") + chr(65 + column % 26)


def _place(cell: re.Match[bytes]) -> Place:
    return int(cell[2]) - 1, _column(cell[1])


def _usual(xml: bytes) -> bytes:
    """A sheet's cells with no namespace prefix, and each with its address, style and type in that order."""
    cells, row = [], 0
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if element.tag.rpartition("}")[2] != "row":
            continue
        row, column = int(element.get("r", row + 1)), -1
        for cell in element.iterfind("{*}c"):
            letters, digits = re.findall(r"([A-Za-z]{1,3})(\d+)|$", cell.get("r", ""))[0]
            column = _column(letters.encode()) if letters else column + 1
            if len(cell):
                tag = f'r="{_letters(column)}{digits or row}" s="{cell.get("s", 0)}" t="{cell.get("t", "n")}"'
                formula = "" if cell.find("{*}f") is None else "<f></f>"
                cells.append(f"<c {tag}>{formula}<v>{cell.findtext('{*}v', '').partition('<')[0]}</v></c>")
        element.clear()
    return "".join(cells).encode()
