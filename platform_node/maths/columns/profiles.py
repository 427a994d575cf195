"""The mean of each feature in each cluster cell, over those who have a value and to whom it applies."""

import math

import numpy as np

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.clusters import Profiles
from platform_node.maths.columns.embedding import Embedding
from platform_node.maths.columns.layout import blocks
from platform_node.maths.columns.scale import Scale
from platform_node.maths.private_sum import Budget, Rounds, Sum

_SUGGESTED = 0.015  # the squared error of what a cluster's centre suggests, in variances


def describe(
    embedding: Embedding, scale: Scale, cells: Floats, budget: Budget, share: float,
    members: Integers, sizes: Floats, centres: Floats,
) -> Rounds[Profiles]:  # fmt: skip
    layout = embedding.coordinates.layout
    columns, width = len(layout.columns), layout.width
    means = scale.means[:width]
    units = np.sqrt(np.add.reduceat(scale.deviations[:width] ** 2, layout.starts[:-1]))[layout.column_of]
    # Clipping biases rare levels and long tails, so it is only as tight as the noise makes worthwhile.
    noise = budget.noise(math.sqrt(columns), share)
    looseness = min(max(round(float(sizes.sum()) / (250 * noise), 1), 1.4), 50) if noise else 1000
    radius = max(looseness * math.sqrt(columns), 4)
    rates = np.clip(scale.counts[layout.starts[:-1]] / sizes.sum(), 0, 1)
    # The size of a count in the sum, beside that of a value. Only gaps make a count worth much.
    weights = np.where(rates > 0.8, 0.25, 0.75) * math.floor(looseness)
    sums = np.zeros((len(sizes), width + columns))
    for block in blocks(len(cells), width):
        counted = ~np.isnan(cells[block]) & layout.applicable(cells[block])
        standard = np.where(
            counted[:, layout.column_of], (layout.encode_dense(cells[block]) - means) / units, 0
        )
        standard *= radius / np.maximum(np.linalg.norm(standard, axis=1, keepdims=True), radius)
        places = members[block, None] * sums.shape[1] + np.arange(sums.shape[1])
        np.add.at(sums.reshape(-1), places.ravel(), np.hstack([standard, weights * counted]).ravel())
    # A record adds to one cell: its values clipped to `radius`, and a count for each column.
    sensitivity = math.sqrt(radius**2 + weights @ weights)
    total = yield Sum("cluster profiles", sums, sensitivity, share)
    noise = budget.noise(sensitivity, share)
    # A cell's size is known better than its counts, and stands in for them where a column has few gaps.
    even = np.outer(sizes, rates)
    rates[[bool(column.applies_if) for column in layout.columns]] = 0.5
    usual, room = np.outer(sizes, rates), np.outer(sizes**2, 0.3 * rates * (1 - rates)) + 1e-6
    recorded, blur = total[:, width:] / weights, noise / weights
    counts = usual + (recorded - usual) * room / (room + blur**2)
    # Where a count is lost in noise, its floor shrinks the mean towards the population's.
    counts = np.maximum(counts, noise + 0.01)[:, layout.column_of]
    # A profile leans on what its cell's centre suggests, as far as noise would last through merging a fifth
    # of the cells.
    trust = _SUGGESTED / (_SUGGESTED + (noise / counts) ** 2 / max(len(sizes) / 5, 1))
    suggested = np.clip(embedding.features_at(centres), layout.low, layout.high)
    measured = means + units * total[:, :width] / counts
    means = np.where(scale.known[:width], suggested + trust * (measured - suggested), np.nan)
    presence = np.array([recorded, np.broadcast_to(blur**2, recorded.shape), even])[..., layout.column_of]
    return Profiles(means, counts, layout.low, layout.high, layout.category, presence)
