"""The influence of rows on a regression that absorbs fixed effects."""

from dataclasses import dataclass

import numpy as np

from causalfx.core.inference.sandwich import (
    Meat,
    RegressionInfluence,
    effective_units,
    inflation,
)
from causalfx.core.model.absorption import Absorber
from causalfx.data.clusters import Clusters
from causalfx.data.rows import Array, Panel


@dataclass(frozen=True)
class WithinInfluence(RegressionInfluence):
    """Within levels, a few clusters may hold all the variation in the treatment.

    So each is corrected by its own share of that, and the shares give the degrees of freedom,
    after Bell and McCaffrey.
    """

    absorber: Absorber
    panel: Panel
    focus: Array  # from a row of the design to its variation in the treatment

    def meat(
        self,
        matrix: Array,
        weight: Array,
        residual: Array,
        direct: Array | float,
        clusters: Clusters,
    ) -> Meat:
        scores = weight * self.restored(matrix, weight, residual, clusters)
        variation = np.sum((self.focus @ matrix * weight) ** 2, axis=0, keepdims=True)
        return self.with_variation(self.bread @ matrix * scores + direct, variation, clusters)

    def restored(self, matrix: Array, weight: Array, residual: Array, clusters: Clusters) -> Array:
        """The residuals at their true size. Effects within a cluster cost its sum nothing."""
        nested = np.array(self.panel.nested)
        of_sets = self.absorber.leverage(clusters.absorbed, weight)
        leverage = weight * np.sum((self.root @ matrix) ** 2, axis=0) + of_sets[~nested].sum(0)
        free = np.maximum(1 - of_sets[nested].max(0, initial=0), 0.01)
        return residual * inflation(leverage / free)

    def with_variation(self, influence: Array, variation: Array, clusters: Clusters) -> Meat:
        """`variation` has a row for all the estimates, or one for each."""
        return Meat.of(
            np.vstack([influence, variation[: None if clusters.clustered else 0]]), clusters
        )

    def _by_cluster(self, sums: Array) -> tuple[Array, float]:
        influence, variation = np.hsplit(sums, [len(self.bread)])
        shares = variation / variation.sum(0)
        return influence * inflation(shares), max(min(map(effective_units, shares.T)) - 1, 1)
