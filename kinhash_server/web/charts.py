"""Bar charts as plain data, for the `chart` macro. It draws them at any width, with no script."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Bar:
    """One bar. Its title is what a pointer or a screen reader shows."""

    label: str  # on the axis; most have none
    title: str
    value: float
    inner: float = 0  # drawn over the value, in a second colour


@dataclass(frozen=True)
class Chart:
    """Bars under an axis that ends at a round number."""

    bars: Sequence[Bar]
    top: float
    ticks: list[str]  # at 0, half and the top


def chart(bars: Sequence[Bar], write: Callable[[float], str], least: float) -> Chart:
    highest = max(least, *(bar.value for bar in bars))
    power = 10.0 ** math.floor(math.log10(highest))
    top = next(step * power for step in (1, 2, 4, 6, 8, 10) if step * power >= highest)
    return Chart(bars, top, ["0", write(top / 2), write(top)])
