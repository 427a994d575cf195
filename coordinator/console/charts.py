"""The console's charts: traffic by the minute, and the sizes of buckets."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from coordinator.routing.traffic import Minute
from kinhash_server.charts import Bar, Chart, columns
from kinhash_server.web.rendering import counted, duration, number

_CHUNK = 2**20


def percentile(ordered: Sequence[float], share: float) -> float | None:
    return ordered[math.ceil(share * len(ordered)) - 1] if ordered else None


def queries_chart(minutes: Sequence[Minute]) -> Chart:
    bars = [
        Bar(
            _axis(minute),
            f"{_clock(minute)}: {minute.queries:,} routed, {minute.incomplete:,} incomplete",
            minute.queries,
            minute.incomplete,
        )
        for minute in minutes
    ]
    return columns("Queries a minute (UTC)", bars, _short, least=2, legend=["Complete", "Incomplete"])


def latency_chart(minutes: Sequence[Minute]) -> Chart:
    bars = []
    for minute in minutes:
        ordered = sorted(minute.seconds)
        median, slow = percentile(ordered, 0.5), percentile(ordered, 0.95)
        title = f"{_clock(minute)}: median {duration(median)}, 95th percentile {duration(slow)}"
        bars.append(Bar(_axis(minute), title, slow or 0, median or 0))
    return columns("Latency", bars, duration, least=0.002, legend=["95th percentile", "Median"])


@dataclass(frozen=True)
class Buckets:
    count: int
    mean: float
    largest: int
    by_size: Chart
    records_by_size: Chart


def bucket_charts(sizes: NDArray[np.uint32]) -> Buckets | None:
    """Sizes are grouped as 1, 2 to 3, 4 to 7 and so on."""
    if not len(sizes):
        return None
    largest = int(sizes.max())
    groups = max(6, largest.bit_length())
    buckets, rows = np.zeros(groups), np.zeros(groups)
    for at in range(0, len(sizes), _CHUNK):
        part = sizes[at : at + _CHUNK]
        places = np.frexp(part)[1] - 1
        buckets += np.bincount(places, minlength=groups)
        rows += np.bincount(places, part, minlength=groups)
    by_size, by_records = [], []
    for group, (count, share) in enumerate(
        zip(buckets.tolist(), (100 * rows / rows.sum()).tolist(), strict=True)
    ):
        low = 2**group
        label = "" if group % math.ceil(groups / 8) else _short(low, 2 if low > 999 else 3)
        span = f"{low:,} to {2 * low - 1:,} records" if group else "1 record"
        by_size.append(Bar(label, f"{span}: {counted(int(count), 'bucket')}", count))
        by_records.append(Bar(label, f"{span}: {share:.1f}% of records", share))
    return Buckets(
        len(sizes),
        float(rows.sum() / len(sizes)),
        largest,
        columns("Buckets, by the records that they hold", by_size, _short, least=2),
        columns("Share of records, by their bucket's size", by_records, "{:g}%".format, least=2),
    )


def _clock(minute: Minute) -> str:
    return time.strftime("%H:%M", time.gmtime(60 * minute.number))


def _axis(minute: Minute) -> str:
    return "" if minute.number % 15 else _clock(minute)


def _short(count: float, digits: int = 3) -> str:
    for unit, length in (("M", 1e6), ("k", 1e3)):
        if count >= length:
            return f"{float(f'{count / length:.{digits}g}'):g}{unit}"
    return number(int(count))
