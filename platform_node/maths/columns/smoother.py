"""Kernel ridge regression on a few centres: how a site learns what the Gaussians get wrong there.

It has a closed form, so each record's left-out error comes with the fit and no record need be held back.
Far from the site's records it falls to zero.
"""

from dataclasses import dataclass

import numpy as np

from platform_node.maths.cells import Floats

_PENALTIES = 10 ** np.arange(-2, 3, 0.25)
_CONVINCING = 5  # twice the logarithm of how much likelier the data must be with a fit than with none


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
        kept = strengths > 0.2 * _PENALTIES[0]
        self._strengths, self._basis = strengths[kept], whiten.T @ axes[:, kept]
        self._scores = nearness @ self._basis.astype(np.float32)
        self._squares = self._scores**2

    def fit(self, values: Floats) -> Fit:
        """For records by outputs, each with mean 0. The marginal likelihood chooses the penalty."""
        total = float(np.square(values).sum()) + 1e-300
        projected = (self._scores.T @ (values / np.sqrt(total)).astype(np.float32)).astype(np.float64)
        damped = self._strengths + _PENALTIES[:, None]
        left = np.maximum(1 - (np.square(projected).sum(axis=1) / damped).sum(axis=1), 1e-5)
        surprise = (len(values) - 1) * np.log(left) + np.log(damped / _PENALTIES[:, None]).sum(axis=1)
        best = surprise.argmin()
        inverse = (surprise[best] < -_CONVINCING) / damped[best]
        weights = inverse[:, None] * projected
        fitted = np.sqrt(total) * (self._scores @ weights.astype(np.float32))
        leverages = np.minimum(self._squares @ inverse.astype(np.float32), 0.9)
        weights = np.sqrt(total) * self._basis @ weights
        left_out = values - (values - fitted) / (1 - leverages[:, None])
        return Fit(weights, -self._mean @ weights, left_out, float(leverages.mean()))
