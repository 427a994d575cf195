"""Puts dates in order, to tell which of a patient's rows is the latest."""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa

from platform_node.maths.cells import Floats
from platform_node.records.report import Finding
from platform_node.records.spelling import GAPS, key_of, shown, text_key
from platform_node.records.table import Field, Values, distinct, is_text, to_floats

_WRITTEN = re.compile(
    r"(\d{1,4})([./-]) ?(\d{1,2})\2 ?(\d{1,4}),?(?: (\d{1,2}):(\d\d)(?::(\d\d))? ?([ap]m)?)?"
)
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d%b%Y", "%b %d, %Y", "%B %d, %Y", "%d%b%Y:%H:%M:%S")


def instant(moment: str | date) -> float:
    """Seconds since 1970 for an ISO 8601 date or time. One with no zone is taken as UTC."""
    text = str(moment).strip()
    parsed = datetime.fromisoformat(text + "-01-01"[len(text) - 4 :] if len(text) in (4, 7) else text)
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def order_of(field: Field, date_format: str | None, problems: list[Finding]) -> Floats:
    """A number for each row that grows with its date or visit number. NaN where there is none."""
    values = field.values
    if pa.types.is_temporal(values.type):
        return _seconds(values)
    if not is_text(values) and not date_format:
        return to_floats(values)
    with suppress(pa.ArrowInvalid):
        if not date_format:
            return _seconds(values.cast(pa.timestamp("us")))
    found, places = distinct(values)
    written = [
        "" if text is None or text_key(text) in GAPS else str(text).strip() for text in found.to_pylist()
    ]
    given = np.array([bool(text) for text in written], np.bool_)
    numbers = [key_of(text) if text else math.nan for text in written]
    if not date_format and all(isinstance(number, float) for number in numbers):
        return np.array(numbers, np.float64)[places]
    readings = [np.array([_read(text, date_format, first) for text in written]) for first in (True, False)]
    readings.sort(key=lambda reading: np.isnan(reading).sum())
    best, other = readings
    remedy = 'Write dates as 2024-01-31, or give their form in the mapping file: date_format = "%d/%m/%Y".'
    if (bad := given & np.isnan(best)).any():
        problems.append(field.finding(bad[places], f"{shown(written[bad.argmax()])} is not a date", remedy))
    elif not np.isnan(other[given]).any() and (np.argsort(best[given]) != np.argsort(other[given])).any():
        unsure = given & (best != other)
        cause = f"{shown(written[unsure.argmax()])} could have the day or the month first"
        problems.append(field.finding(unsure[places], cause, remedy))
    return best[places]  # type: ignore[no-any-return]


def _seconds(times: Values) -> Floats:
    zone = getattr(times.type, "tz", None)
    return to_floats(times.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())) / 1e6


def _read(text: str, date_format: str | None, day_first: bool) -> float:
    if not date_format:
        with suppress(ValueError):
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
    for form in (date_format,) if date_format else _NAMED_MONTHS:
        with suppress(ValueError, re.error):
            return instant(datetime.strptime(text, form))
    return math.nan
