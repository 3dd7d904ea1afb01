"""Scales on which risks stay within [0, 1] and the means of counts stay positive."""

import numpy as np
from scipy.special import expit, logit

from causalfx.rows import Array


class Identity:
    """The outcome's own scale."""

    linear = True

    def mean(self, score: Array) -> Array:
        return score

    def score(self, mean: Array) -> Array:
        return mean

    def slope(self, mean: Array) -> Array:
        """The derivative of the mean by the score, which is also the variance function."""
        return np.ones_like(mean)

    def curvature(self, mean: Array) -> Array:
        """The derivative of `slope` by the mean."""
        return np.zeros_like(mean)


class Logit(Identity):
    """Log odds, for a 0/1 outcome."""

    linear = False

    def mean(self, score: Array) -> Array:
        return expit(np.clip(score, -30, 30))

    def score(self, mean: Array) -> Array:
        return logit(np.clip(mean, 1e-12, 1 - 1e-12))

    def slope(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def curvature(self, mean: Array) -> Array:
        return 1 - 2 * mean


class Log(Identity):
    """Logarithms, for a count."""

    linear = False

    def mean(self, score: Array) -> Array:
        return np.exp(np.clip(score, -30, 60))

    def score(self, mean: Array) -> Array:
        return np.log(np.maximum(mean, 1e-12))

    def slope(self, mean: Array) -> Array:
        return mean

    def curvature(self, mean: Array) -> Array:
        return np.ones_like(mean)


class Clipped(Identity):
    """The outcome's own scale, for estimators that have no link, cut to what is possible."""

    def __init__(self, kind: str) -> None:
        self.limits = {"binary": (0.0, 1.0), "count": (1e-12, np.inf)}.get(kind, (-np.inf, np.inf))

    def mean(self, score: Array) -> Array:
        return np.clip(score, *self.limits)


Link = Identity
LINKS: dict[str, Link] = {"continuous": Identity(), "binary": Logit(), "count": Log()}
