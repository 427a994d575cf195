"""How people and programs spell numbers, gaps, yes and no. Imports nothing heavy."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kinhash_protocol.study import fold

GAPS = frozenset(
    ["", ".", "..", "-", "--", "---", "\u2013", "\u2014", "?", "na", "n/a", "n.a.", "n.a", "#n/a", "#na",
     "<na>", "nan", "nat", "null", "(null)", "<null>", "[null]", "#null!", "\\n", "none", "missing",
     "unknown", "(blank)", "not available", "not recorded"]
)  # fmt: skip
GAP_LABELS = GAPS - {"none"}  # among words, None is an answer
INAPPLICABLE = re.compile(
    r"(?:n/?a\W+)?(?:not applicable|inapplicable|does not apply|n/app|nap|niu|not in universe"
    r"|(?:legitimate|valid|logical) skip|nicht zutreffend|trifft nicht zu|sans objet|no aplica)"
    r"(?: ?[(,:-].*)?"
)
NO_ANSWER = re.compile(
    r"(?:refused?|declined?|prefer not)(?: to (?:answer|say))?|(?:do not|don'?t) know(?:/.*)?|dk|missing .*"
    r"|not (?:asked|answered|stated|done|known|measured|tested|assessed|collected|ascertained)"
    r"|no (?:answer|data|response|information|result)|unknown[ /].*"
)
# Results beyond a detection limit that give no number. ND is left out: it also stands for "not done".
BELOW_LIMIT = re.compile(
    r"(?:<=?|\u2264|below|under|less than) ?(?:the )?"
    r"(?:l?lo[dq]|m?dl|ql|(?:lower )?(?:detection |quantification )?limit.*|detection|range)"
    r"|b(?:dl|ld|lq|ql|lod|loq)|un-?detect(?:able|ed)|(?:target )?no(?:t|ne|n)[ -]?detect(?:able|ed)?|tnd"
    r"|neg(?:ativ|ative)?|nicht nachweisbar|ind[e\u00e9]tectable"
)
ABOVE_LIMIT = re.compile(
    r"(?:>=?|\u2265|above|over|more than) ?(?:the )?(?:u?lo[dq]|uln|(?:upper )?(?:\w+ )?limit.*|range)"
    r"|alq|tntc"
)
BEYOND_NUMBER = re.compile(
    r"(?:(?P<below><=?|=<|\u2264|less than|below|under)|>=?|=>|\u2265|(?:more|greater) than|above|over)"
    r" ?(?P<limit>.+)"
)
YES = frozenset(
    [1.0, "true", "t", "yes", "y", "checked", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "si"]
)
NO = frozenset([0.0, "false", "f", "no", "n", "unchecked", "falsch", "nein", "nee", "faux", "non", "falso"])
CURRENCIES = ("$", "\u00a3", "\u20ac")  # units that stand before their number
TICKS = frozenset(["x", "on", "selected", "\u2713", "\u2714", "\u2611"])
UNTICKED = frozenset(["", "na", "nan", "null", "\\n", "."])  # how programs write an empty cell

# A spreadsheet would run such text, so output files put an apostrophe before it and readers take that off.
# Where Excel splits rows at semicolons, a cell can also start in the middle of the text.
FORMULA_SIGNS = "-=+@\uff0d\uff1d\uff0b\uff20"  # East Asian versions of Excel take the full-width ones too
FORMULA = rf"(^|[;\t\r\n])('* *[{FORMULA_SIGNS}])"
GUARDED_FORMULA = rf"(^|[;\t\r\n])'('* *[{FORMULA_SIGNS}])"

PLAIN_NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
EITHER_WAY = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"  # 1,234 is a little over one, or over a thousand
_PLAIN, _EITHER_WAY, _GUARDED = map(re.compile, (PLAIN_NUMBER, EITHER_WAY, GUARDED_FORMULA))
_GROUPED = re.compile(r"([+-]?[1-9][0-9]{0,2}([ ,.'\u2019])[0-9]{3}(?:\2[0-9]{3})*)(?:(?!\2)[.,]([0-9]+))?")
_LOOKALIKES = {0xFEFF: None, 0x200B: None, 0x200E: None, 0x200F: None, 0x2212: "-", 0x2019: "'"}
_LOOKALIKES |= {wide: chr(wide - 0xFEE0) for wide in range(0xFF01, 0xFF5F)}  # full-width digits and letters

Key = float | str  # the form in which values are compared: 1, 1.0 and "1" are one key, as are "No" and " no"


class Notation(NamedTuple):
    """What the mark in 1,234 or 1.234 is known to mean. A mark that is neither is refused."""

    decimal: str = "."
    thousands: str = ""


class AmbiguousNumberError(ValueError):
    pass


def text_key(text: object) -> str:
    """Headers and labels as they are compared."""
    text = str(text)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_LOOKALIKES)
    return fold(_GUARDED.sub(r"\1\2", text) if "'" in text else text)


def heading_key(heading: object) -> str:
    """Looser than `text_key`: "Patient ID" is patient_id."""
    return text_key(heading).replace(" ", "_")


def key_of(value: object) -> Key:
    if isinstance(value, str):
        text = text_key(value)
        return float(text) if len(text) < 16 and _PLAIN.fullmatch(text) else _long_key(text)
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, int | np.integer):
        size = abs(int(value))
        return float(value) if size < 10**15 else str(value) if size < 10**100 else math.inf
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else float(value if isinstance(value, float) else str(value))
    return "" if value is None else key_of(str(value))


def _long_key(text: str) -> Key:
    # Codes of 16 digits or more, such as SNOMED's, would collide as floats.
    return float(text) if not text.isdigit() and _PLAIN.fullmatch(text) else text


def number_in(text: str, notation: Notation) -> float | None:
    """The number that a `text_key` spells, if any."""
    if _EITHER_WAY.fullmatch(text):
        mark = text[-4]
        if mark not in notation:
            raise AmbiguousNumberError
        return float(text.replace(mark, "." if mark == notation.decimal else ""))
    if _PLAIN.fullmatch(pointed := text.replace(",", ".")):
        return float(pointed)
    if grouped := _GROUPED.fullmatch(text):
        return float(f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}")
    return None


def as_text(value: object) -> str | None:
    """A typed cell as text that reads back as the same value under any notation."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float | np.floating):
        if math.isnan(value):
            return None
        if abs(float(value)) >= 1e15:
            return np.format_float_scientific(value)
        text = str(int(value)) if value == int(value) else str(value)
        return text + "0" if _EITHER_WAY.fullmatch(text) else text
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def shown(value: object) -> str:
    """A value as a message quotes it: short, and with nothing that a terminal would act on."""
    if isinstance(value, float | np.floating):
        return f"{value:.12g}"
    if isinstance(value, int):
        return str(value).lower() if abs(value) < 10**100 else "a very large number"
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(values: Sequence[object], most: int = 12) -> str:
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(shown, values[:most])) + more
