"""What all charts share: scales, and the two forms in which a chart is written."""

import base64
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, TypeAlias

from jinja2 import Environment, PackageLoader, StrictUndefined

STYLESHEET = files(__package__).joinpath("static/charts.css").read_text("utf-8")
Writer: TypeAlias = Callable[[float], str]

_TEMPLATES = Environment(
    loader=PackageLoader("kinhash_server.charts"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["colours"] = ["#2b6aa3", "#b35806", "#1b7a55", "#7b4ea3"]


@dataclass(frozen=True)
class Chart:
    """A chart that is ready for a page. Its labels are escaped."""

    template: str
    title: str
    values: dict[str, Any]

    def __html__(self) -> str:
        return _TEMPLATES.get_template(self.template).render(self.values, title=self.title, as_file=False)

    @property
    def address(self) -> str:
        file = _TEMPLATES.get_template(self.template).render(self.values, title=self.title, as_file=True)
        return "data:image/svg+xml;base64," + base64.b64encode(file.strip().encode()).decode()


class Scale:
    """An axis that takes in zero and these values, in at most `steps` round steps."""

    def __init__(self, values: Iterable[float], steps: int, *, whole: bool = False) -> None:
        finite = [0.0, *filter(math.isfinite, values)]
        low, high = min(finite), max(finite) if any(finite) else 1
        power = 10.0 ** math.floor(math.log10((high - low) / steps))
        for factor in (1, 2, 5, 10, 20):
            step = max(factor * power, 1) if whole else factor * power
            first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
            if last - first <= steps:
                break
        self.marks = [place * step for place in range(first, max(last, first + 1) + 1)]

    def at(self, value: float) -> float:
        """How far along the axis a value lies, in percent."""
        return round(100 * (value - self.marks[0]) / (self.marks[-1] - self.marks[0]), 2)

    def ticks(self, write: Writer) -> list[tuple[float, str]]:
        return [(self.at(mark), write(mark)) for mark in self.marks]


def percent(share: float) -> str:
    """For an axis of shares."""
    return f"{100 * share:.3g}%"


def plain(value: float) -> str:
    return f"{value:,.10g}"
