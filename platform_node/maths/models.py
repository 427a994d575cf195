"""Picks the model for a study. The one for items needs SciPy, which a node loads only if it has to."""

from kinhash_protocol.study import Study
from platform_node.maths.cells import Arrays, Cells, SparseCells
from platform_node.maths.model import Model
from platform_node.maths.private_sum import Budget, Rounds


def fit(study: Study, cells: Cells, budget: Budget, key: bytes) -> Rounds[Model]:
    if isinstance(cells, SparseCells):
        from platform_node.maths.items import model as items

        return (yield from items.fit(study, cells, budget, key))
    from platform_node.maths.columns import model as columns

    return (yield from columns.fit(study, cells, budget, key))


def from_arrays(study: Study, arrays: Arrays) -> Model:
    if study.items:
        from platform_node.maths.items.model import ItemModel

        return ItemModel.from_arrays(study, arrays)
    from platform_node.maths.columns.model import ColumnModel

    return ColumnModel.from_arrays(study, arrays)
