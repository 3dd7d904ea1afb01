"""Inverse propensity weights, which carry each arm's rows to the population of interest."""

from dataclasses import dataclass

import numpy as np

from causalfx.core.nuisance.study import Study
from causalfx.data.rows import Array, Rows

TRIM = 0.05  # an estimated propensity is kept above this fraction of its arm's share


@dataclass(frozen=True)
class Weighting:
    """`propensities` has the shape (arms, rows)."""

    population: str
    shares: Array  # of the arms
    least: Array  # of each arm's propensity

    @staticmethod
    def of(study: Study) -> Weighting:
        rows = study.sample.subsample
        shares = np.bincount(rows.arm, rows.weight, study.sample.schema.arms) / rows.weight.sum()
        return Weighting(
            study.population, shares, shares[:, None] * TRIM * (not study.known_propensity)
        )

    def trimmed(self, propensities: Array) -> Array:
        return np.maximum(propensities, self.least)

    def tilt(self, propensities: Array) -> Array:
        """How much rows with these propensities count in the population."""
        treated = propensities[-1]
        tilts = {
            "all": np.ones(len(treated)),
            "treated": treated,
            "overlap": treated * (1 - treated),
        }
        return tilts[self.population]

    def mass(self, propensities: Array, rows: Rows) -> Array:
        """Each row's own count, whose mean is the tilt even if the propensity is a little off."""
        treated = rows.dose[:, 0]
        masses = {
            "all": np.ones(len(rows)),
            "treated": treated,
            "overlap": (treated - propensities[-1]) ** 2,
        }
        return masses[self.population]

    def weights(self, propensities: Array) -> Array:
        """The weight that each row's residual would have in each arm."""
        if self.population == "overlap":
            return propensities[::-1]
        weights = self.tilt(propensities) / self.trimmed(propensities)
        if self.population == "treated":
            weights[-1] = 1
        return weights

    def hidden_variance(self, propensities: Array, count: int) -> Array:
        """The variance that trimming hides in each arm and row, as a multiple of the noise's."""
        untrimmed = self.tilt(propensities) ** 2 / np.maximum(propensities, 1 / count)
        hidden = untrimmed - propensities * self.weights(propensities) ** 2
        return np.where((hidden > 1e-9) & (propensities < self.least), hidden, 0)

    def mean_square(self, propensities: Array, weight: Array, arms: tuple[int, int]) -> float:
        """Of the weights that a difference between two arms puts on the outcomes."""
        squares = np.sum((propensities * self.weights(propensities) ** 2)[list(arms)], axis=0)
        tilt = np.average(self.tilt(propensities), weights=weight)
        return float(np.average(squares, weights=weight) / tilt**2)
