"""What the manifest says about each feature, as arrays."""

from collections.abc import Iterator

import numpy as np

from kinhash_protocol.study import Study
from platform_node.maths.cells import Floats, Integers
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

    def interval(self, columns: Integers, expected: Floats, low: Floats, high: Floats) -> Floats:
        """These columns' estimates and the ends of their intervals, as three rows. Other entries are NaN.

        An ordinal's ends move in to the levels between them. Nearest levels would cover far more than 90%.
        """
        answers = np.where(np.isin(self.column_of, columns), [expected, low, high], np.nan)
        answers[1:] = np.clip(answers[1:], self.low, self.high)
        kinds = (
            [(self.study.items, columns)] if self.study.items else [(self.columns[at], at) for at in columns]
        )
        for column, at in kinds:
            if column.type == "ordinal":
                steps, own = scores(column), self.starts[at]
                margin = 1e-6 * np.diff(steps).min()  # an end that was fitted to a level keeps it
                answers[1, own] = steps[np.searchsorted(steps, answers[1, own] - margin)]
                answers[2, own] = steps[np.searchsorted(steps, answers[2, own] + margin) - 1]
        answers[1:] = np.minimum(answers[1], answers[0]), np.maximum(answers[2], answers[0])
        return answers
