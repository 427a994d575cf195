"""The cluster report's figures. Each is an SVG that stands alone, and reads without colour."""

import base64
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from kinhash.reports.pages import render
from kinhash.reports.traits import Trait
from platform_node.maths.cells import Floats

WIDTH = 720
_NARROW, _WIDE = " .,:;'!()fijlrtI", "mwMW@%&"
_LOW, _MIDDLE, _HIGH = (33, 102, 172), (247, 247, 247), (179, 88, 6)


@dataclass(frozen=True)
class Plot:
    svg: Markup

    @property
    def address(self) -> str:
        """The figure as a file to save."""
        file = str(self.svg).replace("<svg", '<svg xmlns="http://www.w3.org/2000/svg"', 1)
        return "data:image/svg+xml;base64," + base64.b64encode(file.encode()).decode()


def sizes_plot(sizes: Floats) -> Plot:
    bars = [
        {"size": f"{size:,.0f}", "share": percent(size / sizes.sum()), "length": 510 * size / sizes.max()}
        for size in sizes
    ]
    return _plot("sizes.svg", bars=bars)


def contrasts_plot(traits: list[Trait], *, standardised: bool) -> Plot:
    count = len(traits[0].contrasts)
    longest = max(_width(f"{trait.name}: {trait.level}{trait.mark}") for trait in traits)
    cell = min((WIDTH - round(min(longest + 20, max(WIDTH - 44 * count, 200), 380))) // count, 110)
    left = min(WIDTH - cell * count, 380, round(longest) + 80)
    largest = max(float(np.nanmax(np.abs(trait.contrasts))) for trait in traits)
    # Floors keep small differences pale, and the cap keeps one rare level from washing out the rest.
    end = min(math.ceil(2 * largest - 1e-9) / 2, 2.0) if standardised else 10 * math.ceil(largest / 10)
    end = max(end, 1.0 if standardised else 20)

    def square(contrast: float) -> dict[str, Any]:
        if math.isnan(contrast):
            return {"text": "n/a", "fill": "#ffffff", "dark": False}
        text = signed(contrast, standardised=standardised)
        return {"text": text, "fill": colour(contrast / end), "dark": abs(contrast) > 0.8 * end}

    rows = [
        {
            "label": _label(trait, left - 14),
            "whole": ": ".join(filter(None, [trait.name, trait.level])),
            "squares": [square(contrast) for contrast in trait.contrasts],
        }
        for trait in traits
    ]
    return _plot(
        "contrasts.svg",
        rows=rows,
        count=count,
        cell=cell,
        left=left,
        key=[colour(step) for step in np.linspace(-1, 1, 21)],
        ends=[
            beyond * (largest > end) + signed(value, standardised=standardised)
            for value, beyond in ((-end, "≤ "), (end, "≥ "))
        ],
        unit="standard deviations" if standardised else "% of the column's range",
    )


def fit_plot(fit: "pd.Series[float]", chosen: int) -> Plot:
    top = max(math.ceil(float(fit.max()) * 10 + 0.5) / 10, 0.2)
    step = 0.05 if top < 0.3 else 0.1 if top < 0.7 else 0.2
    last = int(max(fit.index))

    def across(k: int) -> float:
        return round(90 + 600 * (k - 1) / (last - 1), 1)

    def down(share: float) -> float:
        return round(200 - 185 * share / top, 1)

    return _plot(
        "fit.svg",
        points=[
            {"k": k, "x": across(k), "y": down(share), "text": f"{share:.0%}", "chosen": k == chosen}
            for k, share in zip(fit.index, fit, strict=True)
        ],
        ticks=[
            {"y": down(share), "text": f"{share:.0%}"} for share in np.arange(0, min(top, 1) + 1e-9, step)
        ],
    )


def percent(share: float) -> str:
    return "<1%" if share < 0.005 else f"{share:.0%}"


def signed(contrast: float, *, standardised: bool) -> str:
    text = f"{contrast:+.{int(standardised)}f}"
    return text.replace("-", "\N{MINUS SIGN}") if float(text) else text[1:]


def colour(position: float) -> str:
    """From blue at -1 to orange at 1."""
    end, reach = _HIGH if position > 0 else _LOW, min(abs(position), 1)
    return "#" + "".join(f"{round(a + (b - a) * reach):02x}" for a, b in zip(_MIDDLE, end, strict=True))


def _plot(template: str, **values: Any) -> Plot:
    return Plot(Markup(render(template, width=WIDTH, **values)))


def _label(trait: Trait, room: float) -> str:
    level = f": {shortened(trait.level, max(room * 0.45, room - _width(trait.name) - 20))}" * bool(
        trait.level
    )
    return shortened(trait.name, room - _width(level + trait.mark)) + level + trait.mark


def shortened(text: str, room: float) -> str:
    """Cut in the middle, since a questionnaire's labels often begin alike."""
    text = " ".join(text.split())
    if _width(text) <= room:
        return text
    cuts = (f"{text[: 2 * kept]}…{text[-kept:]}" for kept in range(min(len(text) // 3, 40), 0, -1))
    return next((cut for cut in cuts if _width(cut) <= room), "…")


def _width(text: str) -> float:
    """In pixels at size 12, erring on the wide side: an SVG cannot wrap or measure its text."""
    return sum(map(_letter_width, text))


def _letter_width(letter: str) -> float:
    if letter in _WIDE or not letter.isascii():
        return 12.2
    return 4.0 if letter in _NARROW else 9.0 if letter.isupper() else 6.8
