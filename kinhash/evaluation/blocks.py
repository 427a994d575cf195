"""Which columns a record would lack together. Hidden one at a time, each would give the others away."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from kinhash.evaluation.population import Population
from kinhash_protocol.study import Study
from platform_node.maths.cells import Integers, dense
from platform_node.records.drafting.roles import sounds_like_outcome

_IMPLIED = 0.9  # of the records that lack one column, the share that must lack the other
_CORRELATION = 0.5  # between the two columns' gaps
_FEWEST_GAPS = 10


def outcomes_of(study: Study, named: list[int]) -> list[int]:
    """The columns that are unknown when a patient arrives, given the targets that the user has named."""
    if declared := [at for at, column in enumerate(study.columns.values()) if column.role == "outcome"]:
        return declared
    # Without roles, the signs are a name such as "died", and the weight of 0 that keeps one out of matching.
    return [
        at
        for at, (name, column) in enumerate(study.columns.items())
        if at in named
        or (column.role == "baseline" and (column.weight == 0 or sounds_like_outcome(name, column.label)))
    ]


def blocks_of(population: Population, outcomes: list[int]) -> Integers:
    """For each column, the first column of its block: the outcomes are one, and shared gaps make others."""
    if population.study.items:
        return np.arange(len(population.names))
    linked = _shared_gaps(population)
    linked[outcomes] = linked[:, outcomes] = False
    linked[np.ix_(outcomes, outcomes)] = True
    labels = connected_components(linked, directed=False)[1]
    firsts: Integers = np.unique(labels, return_index=True)[1][labels]
    return firsts


def _shared_gaps(population: Population) -> NDArray[np.bool_]:
    """Columns by columns: whether a record that lacks the first nearly always lacks the second too."""
    width = len(population.names)
    both, first, records = np.zeros((3, width, width))
    for span in population.spans.values():
        cells = dense(population.cells[span])
        # A column that the site never collected, or that does not apply, has no gap to learn from.
        asked = (population.layout.applicable(cells) & ~np.isnan(cells).all(axis=0)).astype(np.float32)
        gaps = asked * np.isnan(cells)
        both += gaps.T @ gaps
        first += gaps.T @ asked
        records += asked.T @ asked
    spread = np.sqrt(first * (records - first))
    correlation = (records * both - first * first.T) / (spread * spread.T + 1e-9)
    implies = (both >= np.maximum(_IMPLIED * first, _FEWEST_GAPS)) & (correlation >= _CORRELATION)
    np.fill_diagonal(implies, False)
    # Following every one-way link would join all the questions that children are not asked.
    closest = np.arange(width) == (correlation * implies).argmax(axis=1)[:, None]
    return np.asarray(implies & (implies.T | closest))
