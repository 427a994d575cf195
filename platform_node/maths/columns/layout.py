"""What the manifest says about each feature, as arrays."""

from collections.abc import Iterator

import numpy as np

from kinhash_protocol.study import Study
from platform_node.maths.cells import Floats
from platform_node.maths.features import Features, scores

_BLOCK_ENTRIES = 2**18
_NEVER_CERTAIN = 1e-3


def blocks(count: int, width: int) -> Iterator[slice]:
    """Runs of records that fit a processor's cache when each takes `width` numbers."""
    step = max(_BLOCK_ENTRIES // max(width, 1), 1)
    return (slice(start, start + step) for start in range(0, count, step))


class Layout(Features):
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
        self._cell_range = np.where(self.is_number, [self.low, self.high], [[0], [np.inf]])[
            :, self.starts[:-1]
        ]
        self._whole = self.starts[:-1][[column.whole for column in self.columns]]
        ordinals: dict[tuple[object, ...], list[int]] = {}
        for position in np.flatnonzero(types[self.starts[:-1]] == "ordinal"):
            ordinals.setdefault(self.columns[position].levels, []).append(position)
        self._ordinals = [(scores(self.columns[alike[0]]), self.starts[alike]) for alike in ordinals.values()]
        self._margin = _NEVER_CERTAIN * self.is_probability
        self._margin /= self.widths[self.column_of]

    def within_range(self, cells: Floats) -> Floats:
        """Cells with each number that lies outside its declared range moved to the nearer end."""
        inside: Floats = np.clip(cells, *self._cell_range)
        return inside

    def logarithms(self, values: Floats) -> Floats:
        """Values of the log-scale columns, on that scale."""
        logarithms: Floats = np.log(np.clip(values, self.low[self.logs], self.high[self.logs]) + self.offsets)
        return logarithms

    def valid(self, features: Floats) -> Floats:
        """Numbers within range, and probabilities that are never certain and add up to 1."""
        features = np.clip(features, self.low + self._margin, self.high - self._margin)
        if np.any(levels := self.category >= 0):
            totals = np.add.reduceat(features, self.starts[:-1], axis=1)
            features[:, levels] /= totals[:, self.column_of[levels]]
        return features

    def interval(self, expected: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """The ends of intervals, within range and around their estimates.

        Ends move in to the levels or whole numbers between them, as the nearest would cover well over 90%.
        """
        low, high = np.clip(low, self.low, self.high), np.clip(high, self.low, self.high)
        for steps, own in self._ordinals:
            margin = 1e-6 * (steps[1:] - steps[:-1]).min()  # an end that was fitted to a level keeps it
            low[:, own] = steps[np.searchsorted(steps[:-1], low[:, own] - margin)]
            high[:, own] = steps[np.searchsorted(steps[1:], high[:, own] + margin)]
        if len(own := self._whole):
            low[:, own], high[:, own] = np.ceil(low[:, own] - 1e-6), np.floor(high[:, own] + 1e-6)
        return np.minimum(low, expected), np.maximum(high, expected)
