"""Charts with one labelled row for each thing: bars, estimates with intervals, and a heat map."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from kinhash_server.charts.drawing import Chart, Scale, Writer, plain

_LOW, _MIDDLE, _HIGH = (33, 102, 172), (247, 247, 247), (179, 88, 6)


@dataclass(frozen=True)
class Row:
    """`text` gives the figures in words. A NaN is not drawn."""

    label: str
    value: float
    text: str
    low: float = math.nan
    high: float = math.nan


def bars(title: str, rows: Sequence[Row]) -> Chart:
    """Horizontal bars, for values from zero up."""
    longest = max((row.value for row in rows if row.value > 0), default=1)
    drawn = [
        {"label": row.label, "text": row.text, "length": round(100 * row.value / longest, 2)} for row in rows
    ]
    return Chart("bars.html", title, {"rows": drawn})


def estimates(title: str, rows: Sequence[Row], write: Writer = plain) -> Chart:
    """A dot and its interval for each row, on one axis whose numbers `write` puts in words."""
    scale = Scale((value for row in rows for value in (row.low, row.value, row.high)), 5)
    drawn = [
        {
            "label": row.label,
            "text": row.text,
            "dot": [scale.at(row.value)] if math.isfinite(row.value) else [],
            "ends": [scale.at(row.low), scale.at(row.high)] if math.isfinite(row.low + row.high) else [],
        }
        for row in rows
    ]
    return Chart("estimates.html", title, {"rows": drawn, "ticks": scale.ticks(write)})


def heatmap(
    title: str,
    headings: Sequence[str],
    rows: Sequence[tuple[str, Sequence[float]]],
    write: Writer,
    end: float,
) -> Chart:
    """Signed values, shaded from blue at -`end` to orange at `end`. Headings and values must be short."""

    def square(value: float) -> dict[str, str]:
        if math.isnan(value):
            return {"text": "n/a", "fill": "#ffffff", "ink": "#000000"}
        far, reach = _HIGH if value > 0 else _LOW, min(abs(value) / end, 1)
        fill = "".join(f"{round(a + (b - a) * reach):02x}" for a, b in zip(_MIDDLE, far, strict=True))
        return {"text": write(value), "fill": f"#{fill}", "ink": "#ffffff" if reach > 0.85 else "#000000"}

    drawn = [{"label": label, "text": "", "squares": list(map(square, values))} for label, values in rows]
    return Chart("heatmap.html", title, {"headings": headings, "rows": drawn})
