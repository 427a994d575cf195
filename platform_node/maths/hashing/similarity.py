"""What a result tells a clinician: how alike two patients are, and how far to trust the search."""

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol.study import Study
from platform_node.maths.cells import Cells, Floats, SparseCells
from platform_node.maths.features import Features
from platform_node.maths.hashing.estimates import Estimator
from platform_node.maths.hashing.tree import Tree


def similarity(tree: Tree, distances: Floats) -> Floats:
    """1 for the same values, and 0 for patients who differ as much as two picked at random, or more.

    So 0.75 means a quarter as far apart as two random patients, in any build and at any scale of weights.
    """
    similarities: Floats = np.rint(np.maximum(100 - distances * (100 / tree.typical_distance), 0)) / 100
    return similarities


def nobody_is_close(estimator: Estimator, distances: Floats) -> NDArray[np.bool_]:
    """For each patient, whether even the best match is poor. `distances` is patients by k, best first.

    Poor is a similarity of 0, or one under 0.5 that is also well below what 99% of the site's patients find.
    """
    typical = estimator.tree.typical_distance
    return distances[:, 0] > min(max(1.2 * estimator.unusual, typical / 2), typical)


def known_share(study: Study, cells: Cells) -> Floats:
    """For each record, the share of the matched columns, by weight, that have a value.

    A column that does not apply to the patient is not counted. In a study of items, it is the share of items.
    """
    if isinstance(cells, SparseCells):
        return np.diff(cells.starts) / cells.width
    known = ~np.isnan(cells)
    if study.items or known.all():
        shares: Floats = known.sum(axis=1) / known.shape[1]
        return shares
    weights = np.array([column.weight for column in study.columns.values()])
    conditional = any(column.applies_if for column in study.columns.values())
    counted = known | (Features(study).applicable(cells) if conditional else True)
    return np.asarray(known @ weights / np.maximum(counted @ weights, 1e-300))
