"""The mean of each feature in each cluster cell."""

import math

import numpy as np

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.clusters import Profiles
from platform_node.maths.columns.layout import Layout
from platform_node.maths.columns.scale import Scale
from platform_node.maths.private_sum import Budget, Rounds, Sum


def describe(
    layout: Layout, scale: Scale, cells: Floats, filled: Floats, budget: Budget, share: float,
    members: Integers, sizes: Floats, _centres: Floats,
) -> Rounds[Profiles]:  # fmt: skip
    means, deviations = scale.means[: layout.width], scale.deviations[: layout.width]
    radius = math.sqrt(layout.width) * (1.5 if budget.noise(1, 1) else 30)
    standard = (filled - means) / deviations
    standard *= radius / np.maximum(np.linalg.norm(standard, axis=1, keepdims=True), radius)
    sums = np.column_stack([np.bincount(members, column, len(sizes)) for column in standard.T])
    total = yield Sum("cluster profiles", sums, radius, share)
    counts = np.repeat(np.maximum(sizes, 1)[:, None], layout.width, axis=1)
    features = layout.features
    return Profiles(means + deviations * total / counts, counts, features.low, features.high, layout.category)
