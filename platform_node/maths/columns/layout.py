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
        # What is added before taking a logarithm, where the range starts at zero.
        self.offsets = np.where(self.low[self.logs] > 0, 0, np.minimum(1, self.high[self.logs] / 1000))
        self._margin = _NEVER_CERTAIN * self.is_probability
        self._margin /= np.diff(self.starts)[self.column_of]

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

        An ordinal's ends move in to the levels between them. Nearest levels would cover far more than 90%.
        """
        low, high = np.clip(low, self.low, self.high), np.clip(high, self.low, self.high)
        kinds = (
            [(self.study.items, slice(None))]
            if self.study.items
            else zip(self.columns, self.starts, strict=False)
        )
        for column, own in kinds:
            if column.type == "ordinal":
                steps = scores(column)
                margin = 1e-6 * np.diff(steps).min()  # an end that was fitted to a level keeps it
                low[:, own] = steps[np.searchsorted(steps[:-1], low[:, own] - margin)]
                high[:, own] = steps[np.searchsorted(steps[1:], high[:, own] + margin)]
        return np.minimum(low, expected), np.maximum(high, expected)
