"""Charts for pages and reports: plain HTML and SVG, with no script and no inline style.

Put a chart in a template as `{{ chart }}`. Reports and web pages already load `STYLESHEET`.

    bars("Patients by site", [Row("north", 120, "120"), Row("south", 45, "45")])
    estimates("Deaths", [Row("Aspirin", 0.2, "20% (15 to 25)", low=0.15, high=0.25)], percent)
    survival("Survival", [Curve(days, shares, low, high, label="Everyone")], across="Days")

A chart fills its container, keeps its text at full size on a phone, and takes the page's text colour. Its
title is for screen readers, so give it a heading or a caption too. A page may set the colours `--chart-1` to
`--chart-4`. `chart.address` is the chart as an SVG file, for a link that saves it.

No text is measured here: marks are placed in percentages, and the browser lays out and wraps the labels.
"""

from kinhash_server.charts.axes import Bar, Curve, columns, lines, survival
from kinhash_server.charts.drawing import STYLESHEET, Chart, percent
from kinhash_server.charts.rows import Row, bars, estimates, heatmap

__all__ = [
    "STYLESHEET",
    "Bar",
    "Chart",
    "Curve",
    "Row",
    "bars",
    "columns",
    "estimates",
    "heatmap",
    "lines",
    "percent",
    "survival",
]
