"""What users should be told about a model that had too little to go on."""

import numpy as np
from numpy.typing import NDArray

from platform_node.maths.columns.coordinates import Coordinates
from platform_node.maths.columns.layout import Layout
from platform_node.maths.columns.scale import Scale

_TOO_BLURRED = 0.25


def notes_on(coordinates: Coordinates, scale: Scale, population: float, blur: float) -> list[str]:
    layout, notes = coordinates.layout, []
    if blur > _TOO_BLURRED:
        notes.append(
            "The study has too few records for its number of columns at this epsilon, so the shared model "
            "is shrunk: estimates rest mainly on each site's own records, and matches and clusters are "
            "rough. More records, fewer columns or a larger epsilon would help."
        )
    elif population < 30 + 3 * coordinates.width:
        notes.append("The study has few records for its columns, so estimates are shrunk towards the means.")
    if names := _names(layout, ~coordinates.known):
        notes.append(
            f"Next to no record has a value in {names}, so a site that has none gets no estimate there."
        )
    unsure = ~coordinates.measured | (scale.counts[: layout.width] < 2)
    if blur <= _TOO_BLURRED and (names := _names(layout, unsure & coordinates.known)):
        notes.append(
            f"Too few records have a value in {names} to learn much from, so estimates there rest on "
            "each site's own values, and are a guess at a site that has none."
        )
    if names := _names(layout, layout.is_number & ~unsure & (coordinates.high - coordinates.low > 1e6)):
        notes.append(
            f"The values of {names} vary very little beside the declared range. Unless they are constant, "
            "a narrower range would let the model measure them better."
        )
    return notes


def _names(layout: Layout, chosen: NDArray[np.bool_]) -> str:
    """The columns whose first feature is chosen."""
    names = [name for name, at in zip(layout.study.columns, layout.starts, strict=False) if chosen[at]]
    return ", ".join(names[:10]) + (f" and {len(names) - 10:,} more" if len(names) > 10 else "")
