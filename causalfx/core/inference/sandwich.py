"""Robust covariances from each row's influence, summed within clusters across chunks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from causalfx.core.inference.estimates import shortfall
from causalfx.data.chunks import add
from causalfx.data.clusters import SIGNS, Clusters
from causalfx.data.rows import Array, Rows

type ClusterCorrection = Callable[[Array], tuple[Array, float]]


def sum_by(labels: Array, values: Array) -> tuple[Array, Array]:
    """The distinct labels, and the sum of the rows of `values` that bear each.

    A row may bear several labels.
    """
    distinct, which = np.unique(labels, return_inverse=True)
    starts = np.arange(len(labels) + 1) * np.prod(labels.shape[1:], dtype=int)
    entries = np.ones(which.size), which.ravel(), starts
    return distinct, sparse.csc_array(entries, (len(distinct), len(labels))) @ values


@dataclass(frozen=True)
class UnitSums:
    """Sums by sampling unit. Pieces are merged only when they have doubled, to stay linear."""

    pieces: tuple[tuple[Array, Array], ...]

    @staticmethod
    def of(units: Array, values: Array) -> UnitSums:
        return UnitSums((sum_by(units, values),))

    def __add__(self, other: UnitSums) -> UnitSums:
        both = UnitSums(self.pieces + other.pieces)
        sizes = [len(units) for units, _ in both.pieces]
        return UnitSums((both.merged(),)) if sum(sizes) >= 2 * max(sizes) else both

    def merged(self) -> tuple[Array, Array]:
        """The units, and their sums."""
        units, sums = zip(*self.pieces)
        return sum_by(np.concatenate(units), np.vstack(sums))


def effective_units(shares: Array) -> float:
    """How many equal units would be as informative as units with these shares (Kish)."""
    return float(shares.sum() ** 2 / (shares @ shares))


class Shared(NamedTuple):
    """The summed influence of clusters or strata. Its squares enter a covariance with `sign`."""

    sign: int
    labels: Array
    influence: Array

    def covariance(self, other: Shared) -> Array:
        _, i, j = np.intersect1d(self.labels, other.labels, True, return_indices=True)
        return self.sign * self.influence[i].T @ other.influence[j]


@dataclass(frozen=True)
class Noise:
    """The sampling covariance of some estimates."""

    covariance: Array
    df: float
    shared: tuple[Shared, ...] = ()  # through which estimates from other rows are related to these

    def mapped(self, jacobian: Array) -> Noise:
        """That of linear functions of the estimates."""
        shared = (each._replace(influence=each.influence @ jacobian.T) for each in self.shared)
        return Noise(jacobian @ self.covariance @ jacobian.T, self.df, tuple(shared))

    def at_least_one_way(self) -> Noise:
        """A two-way variance is a difference of noisy sums, and by chance falls below its parts."""
        if len(self.shared) < len(SIGNS):
            return self
        either = np.max([np.sum(way.influence**2, axis=0) for way in self.shared[:2]], axis=0)
        short = np.maximum(either - np.diag(self.covariance), 0)
        return replace(self, covariance=self.covariance + np.diag(short))


def _within_strata(influence: Array, units: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """A stratum's mean is no part of the error: the units' influence, the strata, and theirs."""
    stratum = units % len(sizes)
    scaled = influence * np.sqrt(sizes / (sizes - 1))[stratum, None]
    strata, totals = sum_by(stratum, scaled)
    return scaled, strata, totals / np.sqrt(sizes[strata, None])


def _less(covariance: Array, part: Array) -> Array:
    """A difference of covariances, which chance or rounding could make negative."""
    left = covariance - part
    return left + shortfall(left, 0 * left, covariance) + np.diag(1e-12 * np.diag(covariance))


@dataclass(frozen=True)
class Meat:
    """The rows' influence: its sums of products, or its sums by cluster. Those of chunks add up."""

    products: Array | None  # of independent rows
    sums: tuple[UnitSums, ...]  # by each way of clustering, or for independent rows by any strata
    strata: Array
    excess: Array | None = None  # of the estimates' covariance, which the sums are known to hold

    @staticmethod
    def of(influence: Array, clusters: Clusters) -> Meat:
        if clusters.clustered:
            sums = tuple(UnitSums.of(way, influence.T) for way in clusters.ways)
            return Meat(None, sums, clusters.strata)
        if not len(clusters.strata):
            return Meat(influence @ influence.T, (), clusters.strata)
        scaled, *by_stratum = _within_strata(influence.T, clusters.unit, clusters.strata)
        return Meat(scaled.T @ scaled, (UnitSums.of(*by_stratum),), clusters.strata)

    def __add__(self, other: Meat) -> Meat:
        products, sums = add(self.products, other.products), add(self.sums, other.sums)
        return Meat(products, sums, self.strata, add(self.excess, other.excess))

    def sandwich(self, bread: Array, df: float, by_cluster: ClusterCorrection) -> Noise:
        """The covariance of `bread` times the summed influence.

        `df` is for independent rows. For clusters, `by_cluster` turns their sums into their
        influence, corrected for their leverage, and gives the degrees of freedom.
        """
        merged = [sums.merged() for sums in self.sums]
        if self.products is not None:
            shared = [Shared(-1, strata, totals @ bread.T) for strata, totals in merged]
            covariance = bread @ self.products @ bread.T
        else:
            influences, dfs = zip(*(by_cluster(sums) for _, sums in merged))
            shared = list(map(Shared, SIGNS, (labels for labels, _ in merged), influences))
            covariance, df = np.zeros((len(bread), len(bread))), min(dfs)
            if len(self.strata):  # each stratum's own correction replaces that for one mean
                _, units, influence = shared[0]
                scaled, *by_stratum = _within_strata(
                    influence * np.sqrt(1 - 1 / len(units)), units, self.strata
                )
                shared = [Shared(1, units, scaled), Shared(-1, *by_stratum)]
        if len(self.strata):
            df = max(df * (1 - (len(self.strata) - 1) / (self.strata.sum() - 1)), 1)
        for sign, _, influence in shared:  # any that is taken away comes last
            part = influence.T @ influence
            covariance = covariance + part if sign > 0 else _less(covariance, part)
        if self.excess is not None:
            covariance = _less(covariance, self.excess)
        return Noise(covariance, df, tuple(shared))


def inflation(leverage: Array) -> Array:
    """A fit follows its own rows, so their residuals are too small by this factor."""
    return np.maximum(1 - leverage, 0.01) ** -0.5


@dataclass(frozen=True)
class RegressionInfluence:
    """The influence of rows on some linear functions of a least squares fit's coefficients.

    A row's residual is scaled up by its leverage (HC2), and a cluster's mean residual by the
    leverage of the cluster's mean.
    """

    bread: Array  # from a row's part in X'Wr to the estimates
    root: Array  # from a row of the design to numbers whose squares add up to its leverage

    def meat(
        self,
        matrix: Array,
        weight: Array,
        residual: Array,
        direct: Array | float,
        clusters: Clusters,
    ) -> Meat:
        """`direct` is any influence that does not pass through the coefficients."""
        if not clusters.clustered:
            whitened = self.root @ matrix
            leverage = weight * np.einsum("ij,ij->j", whitened, whitened)
            influence = self.bread @ matrix
            influence *= weight * residual * inflation(leverage)
            influence += direct
            return Meat.of(influence, clusters)
        weighted = matrix * weight
        own = self.bread @ weighted
        parts = [own * residual + direct, weight, weight * residual]
        return Meat.of(
            np.vstack(parts + ([own, self.root @ weighted] if len(self.root) else [])), clusters
        )

    def noise(self, meat: Meat, df: float) -> Noise:
        return meat.sandwich(np.eye(len(self.bread)), df, self._by_cluster)

    def _by_cluster(self, sums: Array) -> tuple[Array, float]:
        edges = np.cumsum([len(self.bread), 1, 1, len(self.bread)])
        influence, weight, residual, own, whitened = np.split(sums, edges, axis=1)
        if whitened.size:
            leverage = np.sum(whitened**2, axis=1, keepdims=True) / weight
            influence = influence + own * residual / weight * (inflation(leverage) - 1)
        return influence * np.sqrt(len(sums) / (len(sums) - 1)), max(
            effective_units(weight[:, 0]) - 2, 2
        )


def noise_of(influence: Array, rows: Rows, clusters: Clusters) -> Noise:
    """The covariance of sums of `influence`, which has no leverage to allow for."""
    plain = RegressionInfluence(np.zeros((len(influence), 0)), np.zeros((0, 0)))
    none = influence[:0]
    meat = plain.meat(none, rows.weight, rows.weight, influence, clusters)
    return plain.noise(meat, effective_units(rows.weight) - 1)
