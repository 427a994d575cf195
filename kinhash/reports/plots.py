"""The cluster report's figures. Each reads without colour."""

import math
from functools import partial

import numpy as np
import pandas as pd

from kinhash.reports.traits import Trait
from kinhash_server import charts
from kinhash_server.charts import Chart
from platform_node.maths.cells import Floats


def sizes_plot(sizes: Floats) -> Chart:
    rows = [
        charts.Row(f"Cluster {number}", size, f"{size:,.0f} ({percent(size / sizes.sum())})")
        for number, size in enumerate(sizes, 1)
    ]
    return charts.bars("Records in each cluster", rows)


def contrasts_plot(traits: list[Trait], *, standardised: bool) -> Chart:
    largest = max(float(np.nanmax(np.abs(trait.contrasts))) for trait in traits)
    # Floors keep small differences pale, and the cap keeps one rare level from washing out the rest.
    end = min(math.ceil(2 * largest - 1e-9) / 2, 2.0) if standardised else 10 * math.ceil(largest / 10)
    rows = [
        (": ".join(map(shortened, filter(None, [trait.name, trait.level]))) + trait.mark, [*trait.contrasts])
        for trait in traits
    ]
    unit = "standard deviations" if standardised else "% of the column's range"
    return charts.heatmap(
        f"How far each cluster lies from the overall mean, in {unit}",
        [str(number + 1) for number in range(len(traits[0].contrasts))],
        rows,
        partial(signed, standardised=standardised),
        max(end, 1.0 if standardised else 20),
    )


def fit_plot(fit: "pd.Series[float]", chosen: int) -> Chart:
    return charts.lines(
        "Share of variance explained, by the number of clusters",
        [charts.Curve(fit.index, fit.tolist())],
        "{:.0%}".format,
        across="Number of clusters (k)",
        marked=(chosen, fit.get(chosen, math.nan)),
    )


def percent(share: float) -> str:
    return "<1%" if share < 0.005 else f"{share:.0%}"


def signed(contrast: float, *, standardised: bool) -> str:
    text = f"{contrast:+.{int(standardised)}f}"
    return text.replace("-", "\N{MINUS SIGN}") if float(text) else text[1:]


def shortened(text: str, most: int = 72) -> str:
    """Cut in the middle, since a questionnaire's labels often begin alike."""
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: 2 * most // 3 - 1]}…{text[-most // 3 :]}"
