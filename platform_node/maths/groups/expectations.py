"""What groups need from either kind of model."""

import numpy as np

from platform_node.maths.cells import Floats
from platform_node.maths.columns.model import ColumnModel
from platform_node.maths.model import Model


def features_at(model: Model, places: Floats) -> Floats:
    """The features that the shared model expects at these places of the embedding."""
    if isinstance(model, ColumnModel):
        return model.embedding.features_at(places)
    return np.tile(model.means, (len(places), 1))


def coverage_of(model: Model) -> Floats:
    """Roughly what share of the records have each feature."""
    return np.full(len(model.means), 0.1)
