"""Puts dates in order, to tell which of a patient's rows is the latest."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import lru_cache

import numpy as np
import pyarrow as pa
from dateutil import parser

from platform_node.maths.cells import Floats
from platform_node.records.report import Finding
from platform_node.records.spelling import GAPS, INAPPLICABLE, NO_ANSWER, as_text, key_of, shown, text_key
from platform_node.records.table import Field, Values, distinct, is_text, to_floats

DAY = 86_400
_CLOCK = re.compile(r"(.+?\d)(?:,? +|[T:])(\d{1,2}[:.]\d\d(?:[:.]\d\d(?:[.,]\d+)?)?(?: ?[-+A-Za-z].*)?)")
_NUMERIC = re.compile(r"(\d{1,2})([./-]) ?\d{1,2}\2 ?\d{4}")
_REMEDY = 'Write dates as 2024-01-31, or give their form in the mapping file: date_format = "%d/%m/%Y".'


def instant(moment: str | date) -> float:
    """Seconds since 1970 for an ISO 8601 date or time. One with no zone is taken as UTC."""
    text = str(moment).strip()
    text = text + "-01-01"[len(text) - 4 :] if len(text) in (4, 7) else text
    parsed = datetime.fromisoformat(text.replace(":59:60", ":59:59"))  # Python has no leap seconds
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def order_of(
    field: Field, date_format: str | None, problems: list[Finding], missing: Iterable[object] = ()
) -> Floats:
    """A number for each row that grows with its date or visit number.

    It is NaN where there is none. A code for missing, the file's or one of `missing`, comes before any date.
    """
    labelled = (code for code, label in field.labels.items() if _is_gap(label))
    if not (codes := [*missing, *field.user_missing, *labelled]):
        return _order(field, date_format, problems)
    order, known = np.full(len(field.rows), -np.inf), np.flatnonzero(~field.among(codes))
    order[known] = _order(field.take(known), date_format, problems)
    return order


def times_of(field: Field, date_format: str | None, problems: list[Finding]) -> Floats:
    """Seconds since 1970, where the date itself matters and not only its order."""
    return _order(field, date_format, problems, exact=True)


def _order(field: Field, date_format: str | None, problems: list[Finding], exact: bool = False) -> Floats:
    values = field.values
    if pa.types.is_temporal(values.type):
        return _seconds(values)
    if not is_text(values) and not date_format and not exact:
        return _numbered(field, to_floats(values), problems)
    with suppress(pa.ArrowInvalid):
        if is_text(values) and not date_format:
            return _seconds(values.cast(pa.timestamp("us")))
    found, places = distinct(values)
    spelt = (as_text(value) or "" for value in found.to_pylist())
    written = ["" if _is_gap(text) else text.strip() for text in spelt]
    given = np.array([bool(text) for text in written], np.bool_)
    numbers = [key_of(text) if text else math.nan for text in written]
    if not date_format and not exact and all(isinstance(number, float) for number in numbers):
        return _numbered(field, np.array(numbers, np.float64)[places], problems)
    if date_format and re.fullmatch("(%[dmY]){3}", date_format):  # a spreadsheet drops the 0 of 01022024
        written = [text.zfill(8) if len(text) == 7 else text for text in written]
    readings = [np.array([_read(text, date_format, first) for text in written]) for first in (True, False)]
    readings.sort(key=lambda reading: np.isnan(reading).sum())
    best, other = readings
    if (bad := given & np.isnan(best)).any():
        problems.append(field.finding(bad[places], f"{shown(written[bad.argmax()])} is not a date", _REMEDY))
    elif (
        not np.isnan(other[given]).any()
        and (unsure := given & (best != other)).any()
        and (exact or (np.argsort(best[given]) != np.argsort(other[given])).any())
    ):
        cause = f"{shown(written[unsure.argmax()])} could have the day or the month first"
        problems.append(field.finding(unsure[places], cause, _REMEDY))
    return best[places]


def _is_gap(text: str) -> bool:
    key = text_key(text)
    return key in GAPS or bool(INAPPLICABLE.fullmatch(key) or NO_ANSWER.fullmatch(key))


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
    """A date may have a time after it, and an ISO date may stand beside those that `date_format` gives."""
    with suppress(ValueError, re.error):
        if date_format:
            return instant(datetime.strptime(text, date_format))
    day, clock = parts.groups() if (parts := _CLOCK.fullmatch(text)) else (text, "")
    with suppress(ValueError, OverflowError, re.error):
        return _midnight(day, date_format, day_first) + time_of_day(clock)
    return math.nan


@lru_cache(50_000)
def _midnight(day: str, date_format: str | None, day_first: bool) -> float:
    with suppress(ValueError):
        if date_format:
            return instant(datetime.strptime(day, re.sub(r"[ T:,]*%[HIX].*", "", date_format)))
    if re.fullmatch(r"\d{4}(-\d\d){0,2}", day) or (len(day) == 8 and day.isdigit() and not date_format):
        return instant(day)
    if date_format or len(day) > 40 or day.isdigit() or not re.search(r"\d{4}", day):
        raise ValueError  # with a year of two digits, any of the three numbers could be the year
    numeric = _NUMERIC.fullmatch(day)
    day_first = numeric is not None and (day_first or numeric[2] == ".")
    parsed = parser.parse(day, default=datetime(1, 1, 1), dayfirst=day_first, ignoretz=True)
    # dateutil swaps the day and the month if that makes a date, but a column has one order throughout.
    if parsed.year == 1 or (numeric and int(numeric[1]) != (parsed.day if day_first else parsed.month)):
        raise ValueError
    return instant(parsed)


@lru_cache(50_000)
def time_of_day(clock: str) -> float:
    """Seconds from midnight in UTC, or on the clock itself if it has no zone or only a zone's name."""
    with suppress(ValueError):
        return instant(f"1970-01-01T{clock or '00'}")
    clock = re.sub(r"^(\d+)\.(\d\d)(?:\.(\d\d))?", lambda time: ":".join(filter(None, time.groups())), clock)
    epoch = datetime(1970, 1, 1)
    parsed = parser.parse(clock[:60], default=epoch, tzinfos=lambda name, offset: offset or 0)
    if parsed.date() != epoch.date():
        raise ValueError
    return instant(parsed)
