"""The estimates for one patient's gaps, in words and as places on each column's scale."""

from dataclasses import dataclass

from kinhash_protocol.study import Column, Study
from platform_node.queries.patients import Label
from platform_node.queries.predict import Estimate
from platform_node.wording import words

_MOST_ITEMS = 20
_VAGUE = 80  # an interval over this percentage of a scale says next to nothing


@dataclass(frozen=True)
class Guess:
    """`places` has the low end, the estimate and the high end, in percent of the way between `ends`."""

    title: str
    value: str  # empty if it is too uncertain to show
    span: str
    neighbours: str
    places: list[float]
    ends: tuple[str, str]

    @property
    def vague(self) -> bool:
        return bool(self.places) and self.places[2] - self.places[0] >= _VAGUE


def guesses(study: Study, estimates: list[Estimate]) -> list[Guess]:
    """A patient lacks nearly all of a study's items, so only those with the best estimates are kept."""
    if items := study.items:
        sign = -1 if items.better == "higher" else 1
        known = [each for each in estimates if _middle(items, each) is not None]
        estimates = sorted(known, key=lambda each: sign * _place(items, _middle(items, each)))[:_MOST_ITEMS]
    return [_guess(words.title(study, each.column), study.variables[each.column], each) for each in estimates]


def _guess(title: str, column: Column, estimate: Estimate) -> Guess:
    middle, low, high = _middle(column, estimate), estimate.low, estimate.high
    if middle is None:
        return Guess(title, "", "", "", [], ("", ""))
    of, unit = "", f" {column.unit}".rstrip()
    if column.type in ("boolean", "category"):
        of = " yes" if column.type == "boolean" else f" {words.recorded(column, estimate.value)}"
        value, unit, ends = f"{_written(column, middle)} chance of{of}", "", ("0%", "100%")
    else:
        first, *_, last = column.range or column.levels
        value, ends = (
            _written(column, middle) + unit,
            (words.recorded(None, first), words.recorded(None, last)),
        )
    span, places, near = "", [], estimate.neighbour_mean
    if low is not None and high is not None:
        span = " to ".join(dict.fromkeys([_written(column, low), _written(column, high)])) + unit
        places = [_place(column, each) for each in (low, middle, high)]
    among = ""
    if near is not None:
        figure = words.mean(column, near) + (of or " on average")
        among = f"The {estimate.neighbours:,} or so nearest patients: {figure}."
    return Guess(title, value, span, among, places, ends)


def _middle(column: Column, estimate: Estimate) -> Label:
    return estimate.probability if column.type in ("boolean", "category") else estimate.value


def _written(column: Column, value: Label) -> str:
    if column.type == "ordinal" or not isinstance(value, int | float):
        return words.recorded(None, value)
    if column.type == "number":
        return f"{value:,.0f}" if column.whole else words.rounded(value)
    return words.share(value)


def _place(column: Column, value: Label) -> float:
    if column.type == "ordinal":
        return round(100 * column.levels.index(value) / (len(column.levels) - 1), 1)
    low, high = column.range or (0, 1)
    return round(min(max(100 * (float(value or 0) - low) / (high - low), 0), 100), 1)
