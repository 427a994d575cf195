"""Puts dates in order, to tell which of a patient's rows is the latest."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa

from platform_node.maths.cells import Floats
from platform_node.records.report import Finding
from platform_node.records.spelling import GAPS, as_text, key_of, shown, text_key
from platform_node.records.table import Field, Values, distinct, is_text, to_floats

_WRITTEN = re.compile(
    r"(\d{1,4})([./-]) ?(\d{1,2})\2 ?(\d{1,4}),?(?: (\d{1,2}):(\d\d)(?::(\d\d))? ?([ap]m)?)?"
)
_NAMED_MONTH = re.compile(
    r"(?:(?P<day>\d{1,2})[ -]?)?(?P<month>[a-z]{3})[a-z]*\.?"
    r"(?: (?P<late_day>\d{1,2}),? |[ -]?)(?P<year>\d{4})[ :]?"
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_REMEDY = 'Write dates as 2024-01-31, or give their form in the mapping file: date_format = "%d/%m/%Y".'


def instant(moment: str | date) -> float:
    """Seconds since 1970 for an ISO 8601 date or time. One with no zone is taken as UTC."""
    text = str(moment).strip()
    parsed = datetime.fromisoformat(text + "-01-01"[len(text) - 4 :] if len(text) in (4, 7) else text)
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def order_of(
    field: Field, date_format: str | None, problems: list[Finding], missing: Iterable[object] = ()
) -> Floats:
    """A number for each row that grows with its date or visit number.

    It is NaN where there is none. A code for missing, the file's or one of `missing`, comes before any date.
    """
    labelled = (code for code, label in field.labels.items() if text_key(label) in GAPS)
    if not (codes := [*missing, *field.user_missing, *labelled]):
        return _order(field, date_format, problems)
    order, known = np.full(len(field.rows), -np.inf), np.flatnonzero(~field.among(codes))
    order[known] = _order(field.take(known), date_format, problems)
    return order


def _order(field: Field, date_format: str | None, problems: list[Finding]) -> Floats:
    values = field.values
    if pa.types.is_temporal(values.type):
        return _seconds(values)
    if not is_text(values) and not date_format:
        return _numbered(field, to_floats(values), problems)
    with suppress(pa.ArrowInvalid):
        if not date_format:
            return _seconds(values.cast(pa.timestamp("us")))
    found, places = distinct(values)
    spelt = (as_text(value) or "" for value in found.to_pylist())
    written = ["" if text_key(text) in GAPS else text.strip() for text in spelt]
    given = np.array([bool(text) for text in written], np.bool_)
    numbers = [key_of(text) if text else math.nan for text in written]
    if not date_format and all(isinstance(number, float) for number in numbers):
        return _numbered(field, np.array(numbers, np.float64)[places], problems)
    if date_format and re.fullmatch("(%[dmY]){3}", date_format):  # a spreadsheet drops the 0 of 01022024
        written = [text and text.zfill(8) for text in written]
    readings = [np.array([_read(text, date_format, first) for text in written]) for first in (True, False)]
    readings.sort(key=lambda reading: np.isnan(reading).sum())
    best, other = readings
    if (bad := given & np.isnan(best)).any():
        problems.append(field.finding(bad[places], f"{shown(written[bad.argmax()])} is not a date", _REMEDY))
    elif not np.isnan(other[given]).any() and (np.argsort(best[given]) != np.argsort(other[given])).any():
        unsure = given & (best != other)
        cause = f"{shown(written[unsure.argmax()])} could have the day or the month first"
        problems.append(field.finding(unsure[places], cause, _REMEDY))
    return best[places]


def _numbered(field: Field, numbers: Floats, problems: list[Finding]) -> Floats:
    """Visit numbers and 20240131 are in order as they are, but 31012024 comes before 01022024."""
    given = numbers[np.isfinite(numbers)]
    years, first, second = given % 10_000, given // 1e6, given // 10_000 % 100
    ends_in_year = (years >= 1900) & (years < 2100) & (np.minimum(first, second) >= 1)
    if len(given) and (ends_in_year & (np.maximum(first, second) <= 31)).all():
        cause = f"{shown(given[0])} looks like a date with the year last"
        problems.append(field.finding(np.isfinite(numbers), cause, _REMEDY.replace("%d/%m/", "%d%m")))
    return numbers


def _seconds(times: Values) -> Floats:
    zone = getattr(times.type, "tz", None)
    return to_floats(times.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())) / 1e6


def _read(text: str, date_format: str | None, day_first: bool) -> float:
    with suppress(ValueError, re.error):
        if date_format:
            return instant(datetime.strptime(text, date_format))
        if named := _NAMED_MONTH.match(text.lower()):
            day, month = named["day"] or named["late_day"], str(_MONTHS.index(named["month"]) + 1)
            text = f"{named['year']}-{month}-{day} {text[named.end() :].lstrip(', ')}".strip()
        if not (parts := _WRITTEN.fullmatch(text.lower())):
            return instant(text)
        year, month, day = parts[1], parts[3], parts[4]
        if len(year) < 4:
            year, day = day, year
            if not day_first and parts[2] != ".":
                month, day = day, month
        hour = int(parts[5] or 0)
        hour = hour % 12 + 12 * (parts[8] == "pm") if parts[8] else hour
        if len(year) == 4:
            time = (hour, int(parts[6] or 0), int(parts[7] or 0))
            return instant(datetime(int(year), int(month), int(day), *time))
    return math.nan
