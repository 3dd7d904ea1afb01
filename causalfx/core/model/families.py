"""Families: the link from the linear predictor to the mean, and the values a mean can take.

Every link here is canonical, so its derivative is also the variance function.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.special import expit, kl_div, logit

from causalfx.data.rows import Array
from causalfx.errors import DataError


@dataclass(frozen=True)
class Family:
    """The Gaussian family, from which the others differ by their links."""

    name: ClassVar[str] = "gaussian"
    link_name: ClassVar[str] = "identity"
    linear: ClassVar[bool] = True

    low: float = -np.inf  # of the means that are reported
    high: float = np.inf
    dispersion: float | None = None  # None if it is estimated

    @classmethod
    def for_outcome(cls, smallest: float, largest: float) -> Family:
        """The family for an outcome with this range, or an error if it cannot describe it."""
        return cls(0.0 if smallest >= 0 else -np.inf)

    def mean(self, predictor: Array) -> Array:
        return predictor

    def link(self, mean: Array) -> Array:
        return mean

    def variance(self, mean: Array) -> Array:
        """The derivative of the mean by the linear predictor."""
        return np.ones_like(mean)

    def variance_slope(self, mean: Array) -> Array:
        """The derivative of `variance` by the mean."""
        return np.zeros_like(mean)

    def half_deviance(self, outcome: Array, mean: Array) -> Array:
        return (outcome - mean) ** 2 / 2

    def bounds(self, differences: int = 0) -> tuple[float, float]:
        """Of a mean, of a difference between two, or of a difference between two differences."""
        reach = (self.high - self.low) * 2.0 ** (differences - 1)
        return (-reach, reach) if differences else (self.low, self.high)

    def unlinked(self) -> Family:
        """The same bounds, for an estimator that works on the outcome's own scale."""
        return Family(self.low, self.high)


@dataclass(frozen=True)
class Binomial(Family):
    """For a 0/1 outcome or a share."""

    name, link_name, linear = "binomial", "logit", False

    low: float = 0.0
    high: float = 1.0

    @classmethod
    def for_outcome(cls, smallest: float, largest: float) -> Family:
        if smallest < 0 or largest > 1:
            raise DataError(
                f"family='binomial' needs an outcome from 0 to 1, and this runs from {smallest:g} "
                f"to {largest:g}. Divide a percentage by 100, or leave family= out."
            )
        return cls()

    def mean(self, predictor: Array) -> Array:
        return expit(np.clip(predictor, -20, 20))

    def link(self, mean: Array) -> Array:
        return logit(np.clip(mean, 1e-12, 1 - 1e-12))

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def variance_slope(self, mean: Array) -> Array:
        return 1 - 2 * mean

    def half_deviance(self, outcome: Array, mean: Array) -> Array:
        return kl_div(outcome, mean) + kl_div(1 - outcome, 1 - mean)


@dataclass(frozen=True)
class Poisson(Family):
    """For any outcome of zero or more, with an estimated dispersion.

    Above `knee` the mean goes on as a straight line, since an exponential extrapolates wildly.
    """

    name, link_name, linear = "poisson", "log", False

    knee: float = 1.0

    @classmethod
    def for_outcome(cls, smallest: float, largest: float) -> Poisson:
        if smallest < 0:
            raise DataError(
                f"family='poisson' needs an outcome of zero or more, and this reaches "
                f"{smallest:g}. Leave family= out."
            )
        return cls(0.0, 1.25 * largest, knee=largest)

    def exponential(self) -> Poisson:
        """The textbook's link, whose knee is out of reach."""
        return replace(self, knee=1e6 * self.knee)

    def mean(self, predictor: Array) -> Array:
        return self.knee * (np.exp(np.clip(predictor, -40, 0)) + np.maximum(predictor, 0))

    def link(self, mean: Array) -> Array:
        share = mean / self.knee
        return np.log(np.clip(share, 1e-17, 1)) + np.maximum(share - 1, 0)

    def variance(self, mean: Array) -> Array:
        return np.minimum(mean, self.knee)

    def variance_slope(self, mean: Array) -> Array:
        return 1.0 * (mean < self.knee)

    def half_deviance(self, outcome: Array, mean: Array) -> Array:
        return kl_div(outcome, mean)


BERNOULLI = Binomial(dispersion=1.0)
FAMILIES = {family.name: family for family in (Family, Binomial, Poisson)}
