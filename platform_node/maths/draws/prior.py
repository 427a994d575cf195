"""What the shared model says about each column, and how many of a site's own records that is worth.

The prior is a set of pseudo-records: every record to which the column applies counts a second time, with a
small weight and with the shared model's estimate as its value. That suits linear and logistic regressions
alike, and carries a column that the site lacks altogether.
"""

from dataclasses import dataclass

import numpy as np

from platform_node.maths.cells import Floats, Integers
from platform_node.maths.columns.model import ColumnModel
from platform_node.maths.draws.design import Design

# Hospitals differ, so however large the federation, it counts as no more than this many of a site's records.
_MOST_RECORDS = 200
_FADING = (
    600  # beside n values of the site's own, the prior is worth at most this over n, or less if it is blurred
)
_MOST_PREDICTORS = 80
_RECORDS_PER_PREDICTOR = 3


@dataclass(frozen=True)
class Prior:
    """For one column: its predictors among the design's terms, and the shared regression on them."""

    predictors: Integers  # the constant comes last
    coefficients: Floats  # the column's features by predictors
    variance: float  # of the residuals
    records: float


class SharedMoments:
    """The shared Gaussian on the scale of a design. Without a model, it has unrelated terms and no weight."""

    def __init__(self, design: Design, model: ColumnModel | None) -> None:
        self.design = design
        layout, size = design.layout, len(design.matrix)
        self.mean, self.covariance = np.zeros(size), np.eye(size)
        self.worth = np.zeros(len(layout.columns))  # in records; 0 where the model knows nothing
        self._usable = np.zeros(size, bool)
        self._fading = _FADING / (1 + (model.blur / 0.1) ** 2) if model else 0
        if model is None:
            return
        at, own = model.coordinates, slice(layout.width)
        ratio = at.units / design.units[own]
        self.mean[own] = at.standard(model.gaussian.mean[None])[0] * ratio
        self.mean[own] += (at.centres - design.centres[own]) / design.units[own]
        covariance = at.standard(at.standard(model.gaussian.covariance).T)
        # A category's features add up to 1, so their covariance needs a little more to have an inverse.
        self.covariance[own, own] = (covariance + 1e-6 * np.eye(layout.width)) * np.outer(ratio, ratio)
        error = 1 / _MOST_RECORDS + 1 / np.maximum(at.counts[at.starts[:-1]], 1) + (model.blur / 2) ** 2
        self.worth = at.known[layout.starts[:-1]] / error
        # Where a column does not apply the design holds its mean, which the Gaussian would take for a value.
        self._usable[own] = at.known & ~np.isin(layout.column_of, design.conditional)

    def prior(self, position: int, columns: list[int]) -> Prior:
        """The prior of a column that is drawn from these others."""
        design, span = self.design, self.design.layout.span(position)
        rows = np.flatnonzero(design.observed[position])
        records = max(min(self.worth[position], self._fading / (len(rows) + 1e-9)), 1)
        predictors = self._predictors(position, columns, len(rows), records)
        usable = self._usable[predictors]
        used = predictors[usable]
        slopes = np.linalg.solve(self.covariance[np.ix_(used, used)], self.covariance[used, span]).T
        coefficients = np.zeros((len(slopes), len(predictors)))
        coefficients[:, usable] = slopes
        coefficients[:, -1] = self.mean[span] - slopes @ self.mean[used]
        variance = float(np.trace(self.covariance[span, span] - slopes @ self.covariance[used, span]))
        if len(rows) and records > 1:
            # A site that is unlike the others shows it in its residuals, and then the prior gives way.
            residuals = design.matrix[span, rows] - coefficients @ design.matrix[np.ix_(predictors, rows)]
            shift = (residuals.mean(axis=1) ** 2).sum() / variance - 1 / len(rows)
            spread = abs(np.log(residuals.var(axis=1).sum() / variance + 1e-9)) - 3 / np.sqrt(len(rows))
            misfit = max(shift, 0) + max(spread, 0) ** 2 * (len(rows) > 3)
            records = max(1 / (1 / records + misfit), 0.1)
        return Prior(predictors, coefficients.astype(np.float32), variance, records)

    def _predictors(self, position: int, columns: list[int], seen: int, records: float) -> Integers:
        """Every term of these columns, or as many as the records can bear: outcomes and treatments first."""
        design, span = self.design, self.design.layout.span(position)
        terms = np.flatnonzero(np.isin(design.column_of[: design.drawn], columns))
        room = min(int((seen + records) / _RECORDS_PER_PREDICTOR), _MOST_PREDICTORS)
        if len(terms) > room:
            matrix, deviations = design.matrix, np.sqrt(np.diag(self.covariance))
            lengths = np.sqrt(np.einsum("ij,ij->i", matrix, matrix)) + 1e-9
            own = matrix[span] @ matrix.T / np.outer(lengths[span], lengths)
            shared = self.covariance[span] / np.outer(deviations[span], deviations)
            strength = np.abs(seen * own + self.worth[position] * shared).max(axis=0)[terms]
            baseline = [design.layout.columns[at].role == "baseline" for at in design.column_of[terms]]
            terms = np.sort(terms[np.lexsort([-strength, baseline])[:room]])
        # A recorded pregnancy tells the sex, so an empty one tells something too.
        dependants = {dependant for dependant, other, _ in design.conditions if other == position}
        recorded = [design.drawn + design.conditional.index(dependant) for dependant in sorted(dependants)]
        return np.array([*terms, *recorded, len(design.matrix) - 1])
