"""What the manifest says about each feature, as arrays."""

import numpy as np

from kinhash_protocol.study import Study
from platform_node.maths.cells import Floats
from platform_node.maths.features import Features


class Layout:
    def __init__(self, study: Study) -> None:
        self.features = Features(study)
        self.columns = self.features.columns
        self.column_of = self.features.column_of
        self.width = self.features.width
        types = np.array([column.type for column in self.columns])[self.column_of]
        self.is_number = types == "number"
        self.is_probability = np.isin(types, ["boolean", "category"])
        self.category = np.where(types == "category", self.column_of, -1)
        self.logs = self.features.starts[:-1][[column.scale == "log" for column in self.columns]]
        # What is added before taking a logarithm, where the range starts at zero.
        low, high = self.features.low[self.logs], self.features.high[self.logs]
        self.offsets = np.where(low > 0, 0, np.minimum(1, high / 1000))

    def with_logs(self, features: Floats) -> Floats:
        """Features, followed by the logarithm of each log-scale column."""
        inside = np.clip(features[:, self.logs], self.features.low[self.logs], self.features.high[self.logs])
        return np.hstack([features, np.log(inside + self.offsets)])

    def valid(self, features: Floats, floor: float = 1e-4) -> Floats:
        """Numbers within range, and probabilities that are never certain and add up to 1."""
        margin = floor * self.is_probability
        features = np.clip(features, self.features.low + margin, self.features.high - margin)
        if np.any(levels := self.category >= 0):
            totals = np.add.reduceat(features, self.features.starts[:-1], axis=1)
            features[:, levels] /= totals[:, self.column_of[levels]]
        return features
