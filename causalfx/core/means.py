"""Weighted means of scores within groups, and their joint covariance."""

from dataclasses import dataclass

import numpy as np

from causalfx.core.inference import Estimates, matrix_root
from causalfx.core.sandwich import Noise, UnitSums, effective_units
from causalfx.rows import Array

# An arm with no events has no sample variance, yet its risk may be 3 / n. As in Agresti and
# Coull's interval, each arm is allowed the variance of a few more events than it shows.
UNSEEN_EVENTS = 3


@dataclass(frozen=True)
class MeanSums:
    """One pass's sums for several ratios of the form sum(w * score) / sum(w * mass).

    Scores are summed about a rough `centre`, so that a large offset costs no precision.
    """

    centre: Array
    totals: Array  # of score, mass and doubt, for each ratio
    products: Array | UnitSums  # of score and mass: their squares, or their sums by cluster
    reach: Array  # of one event, and of its square, for each ratio and arm

    @staticmethod
    def of(
        centre: Array,
        score: Array,
        mass: Array,
        doubt: Array,
        reach: Array,
        weight: Array,
        clusters: Array | None,
    ) -> "MeanSums":
        """`score` and `doubt` have a line for each ratio, and `weight` may have too.

        `reach` has a matrix for each ratio, or one for all, with a line for each arm.
        """
        both = np.vstack(
            np.broadcast_arrays((score - centre[:, None] * mass) * weight, mass * weight)
        )
        totals = np.vstack([both.sum(1).reshape(2, -1), np.sum(doubt * weight**2, axis=1)])
        products = both @ both.T if clusters is None else UnitSums.of(clusters, both.T)
        pulls = reach * weight[..., None, :]
        return MeanSums(centre, totals, products, np.array([pulls.sum(2), (pulls**2).sum(2)]))

    def __add__(self, other: "MeanSums") -> "MeanSums":
        products = self.products + other.products  # type: ignore[operator]
        return MeanSums(self.centre, self.totals + other.totals, products, self.reach + other.reach)

    def solve(self) -> tuple[Array, Noise, Array]:
        """The means, their sampling covariance, and the degrees of freedom of each."""
        score, mass, doubt = self.totals
        shift, size = score / mass, len(mass)
        unseen = UNSEEN_EVENTS * np.sum((self.reach[1] / (self.reach[0] + 1e-300)) ** 2, axis=1)
        extra = np.diag((doubt + unseen) / mass**2)
        if isinstance(self.products, UnitSums):
            clusters, sums = self.products.merged()
            shares = sums[:, size:] / mass
            influence = (sums[:, :size] - shift * sums[:, size:]) / mass
            influence /= np.sqrt(np.maximum(1 - shares, 0.01))
            df = np.array([max(effective_units(column) - 1, 1) for column in shares.T])
            noise = Noise(influence.T @ influence + extra, df.min(), (clusters, influence))
            return self.centre + shift, noise, df
        count = np.maximum(mass**2 / np.diag(self.products)[size:], 2)
        centring = np.hstack([np.eye(size), -np.diag(shift)]) / mass[:, None]
        centring *= np.sqrt(count / (count - 1))[:, None]
        noise = Noise(centring @ self.products @ centring.T + extra, count.min() - 1)
        return self.centre + shift, noise, count - 1

    def estimates(self) -> Estimates:
        means, noise, df = self.solve()
        return Estimates(means, matrix_root(noise.covariance), df)
