"""What the manifest says about each feature, as arrays."""

from collections.abc import Iterator

import numpy as np

from kinhash_protocol.study import Study
from platform_node.maths.cells import Floats, Integers
from platform_node.maths.features import Features, scores

WIDE = 13  # a category with more levels gets simpler treatment, as the full one would cost too much
_BLOCK_ENTRIES = 2**18
_NEVER_CERTAIN = 1e-3


def blocks(count: int, width: int) -> Iterator[slice]:
    """Runs of records that fit a processor's cache when each takes `width` numbers."""
    step = max(_BLOCK_ENTRIES // max(width, 1), 1)
    return (slice(start, start + step) for start in range(0, count, step))


def between(values: Floats, low: Floats | float, high: Floats | float) -> Floats:
    """`np.clip`, which is several times slower on a few values."""
    inside: Floats = np.minimum(np.maximum(values, low), high)
    return inside


class Layout(Features):
    """A study's features, with what the models need to know of each."""

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        types = np.array([column.type for column in self.columns])[self.column_of]
        self.is_number = types == "number"
        self.is_probability = np.isin(types, ["boolean", "category"])
        self.category = np.where(types == "category", self.column_of, -1)
        self.logs = self.starts[:-1][[column.scale == "log" for column in self.columns]]
        self.is_log = np.isin(np.arange(self.width), self.logs)
        # What is added before taking a logarithm, where the range starts at zero.
        self.offsets = np.where(self.low[self.logs] > 0, 0, np.minimum(1, self.high[self.logs] / 1000))
        self.widths = np.diff(self.starts)
        self._cell_range = np.where(self.is_number, [self.low, self.high], [[0.0], [np.inf]])[
            :, self.starts[:-1]
        ]
        self.is_binary = self.is_probability & (self.widths <= 2)[self.column_of]
        self.is_wide = self.widths > WIDE
        # The scales that an interval's ends must lie on: kind 0 is none, then whole numbers, then ordinals'.
        ordinals = {column.levels: column for column in self.columns if column.type == "ordinal"}
        self._steps = [None, *map(scores, ordinals.values())]
        kinds = {levels: kind for kind, levels in enumerate(ordinals, 2)}
        by_column = [
            kinds[each.levels] if each.type == "ordinal" else int(each.whole) for each in self.columns
        ]
        self._kinds = np.array(by_column)[self.column_of]
        margin = _NEVER_CERTAIN * self.is_probability / self.widths[self.column_of]
        self._least, self._most = self.low + margin, self.high - margin

    def within_range(self, cells: Floats) -> Floats:
        """Cells with each number that lies outside its declared range moved to the nearer end."""
        return between(cells, self._cell_range[0], self._cell_range[1])

    def logarithms(self, values: Floats) -> Floats:
        """Values of the log-scale columns, on that scale."""
        logarithms: Floats = np.log(np.clip(values, self.low[self.logs], self.high[self.logs]) + self.offsets)
        return logarithms

    def valid(self, values: Floats, features: Integers | slice = slice(None)) -> Floats:
        """Values of these features: numbers within range, and probabilities that are never certain."""
        return between(values, self._least[features], self._most[features])

    def interval(
        self, features: Integers, expected: Floats, low: Floats, high: Floats
    ) -> tuple[Floats, Floats]:
        """The ends of intervals for these features, within range and around their estimates.

        Ends move in to the levels or whole numbers between them, as the nearest would cover well over 90%.
        """
        low, high = between(np.array([low, high]), self.low[features], self.high[features])
        kinds = self._kinds[features]
        for kind in np.bincount(kinds)[1:].nonzero()[0].tolist():
            own = (kinds == kind + 1).nonzero()[0]
            if (steps := self._steps[kind]) is None:
                low[own], high[own] = np.ceil(low[own] - 1e-6), np.floor(high[own] + 1e-6)
            else:
                margin = 1e-6 * (steps[1:] - steps[:-1]).min()  # an end that was fitted to a level keeps it
                low[own] = steps[steps[:-1].searchsorted(low[own] - margin)]
                high[own] = steps[steps[1:].searchsorted(high[own] + margin)]
        return np.minimum(low, expected), np.maximum(high, expected)
