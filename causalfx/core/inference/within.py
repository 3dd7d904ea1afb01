"""The influence of rows on a regression that absorbs fixed effects."""

from dataclasses import dataclass, replace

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

SMALL_LEVERAGE = 0.1  # under which the second correction is not worth its cost


@dataclass(frozen=True)
class WithinInfluence(RegressionInfluence):
    """Within levels, a few clusters may hold all the variation in the treatment.

    So each is corrected by its own share of that, and the shares give the degrees of freedom.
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
        weights = self.bread @ matrix * weight
        variation = np.sum((self.focus @ matrix * weight) ** 2, axis=0, keepdims=True)
        restored = self.restored(matrix, weight, residual, clusters)
        return self.meat_of(weights, direct, variation, *restored, clusters)

    def restored(
        self, matrix: Array, weight: Array, residual: Array, clusters: Clusters
    ) -> tuple[Array, Array]:
        """The residuals at their true size, and the share by which their squares then overshoot.

        Effects within a cluster cost its sum nothing. A small level that crosses clusters passes
        part of a cluster's shock to the others, so that what is shared shrinks twice as much.
        """
        nested = np.array(self.panel.nested)
        of_sets = self.absorber.leverage(clusters.absorbed, weight)
        free = np.maximum(1 - of_sets[nested].max(0, initial=0), 0.01)
        crossing = np.minimum(of_sets[~nested].sum(0) / free, 0.99)
        leverage = weight * np.sum((self.root @ matrix) ** 2, axis=0) / free + crossing
        passed = crossing * (crossing > SMALL_LEVERAGE) * clusters.clustered
        return residual * inflation(leverage) * inflation(passed), passed

    @staticmethod
    def meat_of(
        weights: Array,
        direct: Array | float,
        variation: Array,
        residual: Array,
        overshoot: Array,
        clusters: Clusters,
    ) -> Meat:
        """`variation` has a row for all the estimates, or one for each."""
        if not clusters.clustered:
            return Meat.of(weights * residual + direct, clusters)
        meat = Meat.of(np.vstack([weights * residual + direct, variation]), clusters)
        excess = weights[:, overshoot > 0] * (residual * np.sqrt(overshoot))[overshoot > 0]
        return replace(meat, excess=excess @ excess.T if excess.size else None)

    def _by_cluster(self, sums: Array) -> tuple[Array, float]:
        influence, variation = np.hsplit(sums, [len(self.bread)])
        shares = variation / variation.sum(0)
        return influence * inflation(shares), max(min(map(effective_units, shares.T)) - 1, 1)
