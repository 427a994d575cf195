"""Kernel ridge regression on a few centres: how a site learns what the Gaussians get wrong there.

It has a closed form, so each record's left-out error comes with the fit and no record need be held back.
Far from the site's records it falls to zero.
"""

from dataclasses import dataclass

import numpy as np

from platform_node.maths.cells import Floats

_PENALTIES = 10 ** np.arange(-2, 3, 0.25)
_CONVINCING = 5  # twice the logarithm of how much likelier the data must be with a fit than with none
_SLIGHT = 0.02  # below this mean leverage, it stands in for each record's own


def kernel(inputs: Floats, centres: Floats) -> Floats:
    """Records by centres: 1 / (1 + half the squared distance), which is cheaper than a bell curve."""
    extended = np.empty((len(inputs), inputs.shape[1] + 2), np.float32)
    extended[:, :-2], extended[:, -2], extended[:, -1] = inputs, np.einsum("ij,ij->i", inputs, inputs), 1
    nearness = extended @ centres
    return np.reciprocal(nearness, out=nearness)


def centres_at(inputs: Floats) -> Floats:
    """These inputs as centres, in the form that makes `kernel` one product."""
    squares = np.einsum("ij,ij->i", inputs, inputs)
    return np.vstack([-inputs.T, np.full(len(inputs), 0.5), 1 + squares / 2]).astype(np.float32)


@dataclass(frozen=True)
class Fit:
    """An estimate is `kernel @ weights + constant`."""

    weights: Floats  # centres by outputs
    constant: Floats
    left_out: Floats  # records by outputs: each one's estimate from the others
    leverage: float  # the variance of a typical estimate, over that of an error


class Smoother:
    """Regressions on one set of inputs. The first `count` records are the centres."""

    def __init__(self, inputs: Floats, count: int) -> None:
        self.centres = centres_at(inputs[:count])
        nearness = kernel(inputs, self.centres)
        whiten = np.linalg.inv(np.linalg.cholesky(nearness[:count].astype(np.float64) + 1e-3 * np.eye(count)))
        self._mean = np.ones(len(inputs), np.float32) @ nearness / len(inputs)
        nearness -= self._mean
        strengths, axes = np.linalg.eigh(whiten @ (nearness.T @ nearness) @ whiten.T)
        self._nearness, self._strengths, self._basis = nearness, np.maximum(strengths, 0), whiten.T @ axes

    def fit(self, values: Floats) -> Fit | None:
        """For records by outputs, each with mean 0. None unless the inputs convincingly explain some of them.

        The marginal likelihood chooses the penalty.
        """
        length = float(np.linalg.norm(values)) + 1e-300
        projected = self._basis.T @ (self._nearness.T @ (values / length).astype(np.float32))
        damped = self._strengths + _PENALTIES[:, None]
        left = np.maximum(1 - (np.square(projected).sum(axis=1) / damped).sum(axis=1), 1e-5)
        surprise = (len(values) - 1) * np.log(left) + np.log(damped / _PENALTIES[:, None]).sum(axis=1)
        if surprise.min() > -_CONVINCING:
            return None
        damped = damped[surprise.argmin()]
        weights = self._basis @ (projected / damped[:, None])
        fitted = length * (self._nearness @ weights.astype(np.float32)).astype(np.float64)
        leverage = leverages = (self._strengths / damped).sum() / len(values)
        if leverage > _SLIGHT:
            scores = self._nearness @ (self._basis / np.sqrt(damped)).astype(np.float32)
            leverages = np.minimum(np.einsum("ij,ij->i", scores, scores), 0.9)[:, None]
        weights *= length
        return Fit(
            weights, -self._mean @ weights, values - (values - fitted) / (1 - leverages), float(leverage)
        )
