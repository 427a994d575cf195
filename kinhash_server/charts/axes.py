"""Charts with two axes: columns, lines, and survival curves."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from kinhash_server.charts.drawing import Chart, Scale, Writer, percent, plain


@dataclass(frozen=True)
class Bar:
    """One of a chart's columns."""

    label: str  # on the axis, so short, and for a few columns only
    title: str  # what a pointer or a screen reader finds
    value: float
    inner: float = 0  # drawn over the value, in the second colour


@dataclass(frozen=True)
class Curve:
    """Points from left to right, with a band if `low` and `high` are given. A NaN is left out."""

    x: Collection[float]
    y: Collection[float]
    low: Collection[float] = ()
    high: Collection[float] = ()
    label: str = ""


def columns(
    title: str, bars: Sequence[Bar], write: Writer = plain, *, least: float = 0, legend: Sequence[str] = ()
) -> Chart:
    """Upright bars. The axis reaches at least `least`, and `legend` names the two colours."""
    scale, step = Scale([least, *(bar.value for bar in bars)], 3), 100 / max(len(bars), 1)
    drawn = [
        {
            "title": bar.title,
            "x": round((place + 0.12) * step, 2),
            "heights": [max(scale.at(value), 1) if value > 0 else 0 for value in (bar.value, bar.inner)],
        }
        for place, bar in enumerate(bars)
        if bar.value > 0
    ]
    values = {
        "bars": drawn,
        "width": round(0.76 * step, 2),
        "x_ticks": [(round((at + 0.5) * step, 2), bar.label) for at, bar in enumerate(bars) if bar.label],
        "y_ticks": scale.ticks(write),
    }
    return Chart("columns.html", title, values | {"legend": legend, "across": "", "height": 150})


def lines(
    title: str,
    curves: Sequence[Curve],
    write: Writer = plain,
    *,
    across: str = "",
    marked: tuple[float, float] | None = None,
) -> Chart:
    """Curves, told apart by colour and dashes. `across` names the horizontal axis; `marked` is a point."""
    xs = [x for curve in curves for x in curve.x]
    horizontal = Scale(xs, 5, whole=all(x % 1 == 0 for x in xs))
    vertical = Scale((y for curve in curves for y in (*curve.y, *curve.low, *curve.high)), 5)

    def places(xs: Collection[float], ys: Collection[float]) -> list[tuple[float, float]]:
        pairs = zip(xs, ys, strict=False)
        return [(horizontal.at(x), round(100 - vertical.at(y), 2)) for x, y in pairs if math.isfinite(x + y)]

    drawn = [
        {"points": places(one.x, one.y), "band": places(one.x, one.high) + places(one.x, one.low)[::-1]}
        for one in curves
    ]
    values = {
        "curves": drawn,
        "marked": places(marked[:1], marked[1:]) if marked else [],
        "mark": write(marked[1]) if marked else "",
        "x_ticks": horizontal.ticks(plain),
        "y_ticks": vertical.ticks(write),
    }
    legend = [curve.label for curve in curves] if any(curve.label for curve in curves) else []
    return Chart("lines.html", title, values | {"legend": legend, "across": across, "height": 220})


def survival(title: str, curves: Sequence[Curve], *, across: str = "") -> Chart:
    """Shares still free of an event, by time. A curve that starts after time 0 is joined to 100% there."""

    def from_zero(curve: Curve) -> Curve:
        if min(curve.x, default=0) <= 0:
            return curve
        y, low, high = ([1, *shares] if len(shares) else [] for shares in (curve.y, curve.low, curve.high))
        return Curve([0, *curve.x], y, low, high, curve.label)

    return lines(title, list(map(from_zero, curves)), percent, across=across)
