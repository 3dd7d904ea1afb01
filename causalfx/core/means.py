"""Weighted means of scores within groups, and their joint covariance."""

from dataclasses import dataclass

import numpy as np

from causalfx.core.inference import Estimates, matrix_root
from causalfx.core.sandwich import Noise, UnitSums, effective_units
from causalfx.rows import Array


@dataclass(frozen=True)
class MeanSums:
    """One pass's sums for several ratios of the form sum(w * score) / sum(w * mass).

    Scores are summed about a rough `centre`, so that a large offset costs no precision.
    """

    centre: Array
    totals: Array  # of score, mass and doubt, for each ratio
    products: Array | UnitSums  # of score and mass: their squares, or their sums by cluster

    @staticmethod
    def of(
        centre: Array,
        score: Array,
        mass: Array,
        doubt: Array,
        weight: Array,
        clusters: Array | None,
    ) -> "MeanSums":
        """`score`, `mass` and `doubt` have a line for each ratio. `weight` may have too."""
        both = np.vstack(
            np.broadcast_arrays((score - centre[:, None] * mass) * weight, mass * weight)
        )
        totals = np.vstack([both.sum(1).reshape(2, -1), np.sum(doubt * weight**2, axis=1)])
        products = both @ both.T if clusters is None else UnitSums.of(clusters, both.T)
        return MeanSums(centre, totals, products)

    def __add__(self, other: "MeanSums") -> "MeanSums":
        products = self.products + other.products  # type: ignore[operator]
        return MeanSums(self.centre, self.totals + other.totals, products)

    def solve(self) -> tuple[Array, Noise, Array]:
        """The means, their sampling covariance, and the degrees of freedom of each."""
        score, mass, doubt = self.totals
        shift, size = score / mass, len(mass)
        extra = np.diag(doubt / mass**2)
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
