"""Robust covariances from each row's influence, summed within clusters across chunks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from causalfx.data.rows import Array, Rows

type ClusterCorrection = Callable[[Array], tuple[Array, float]]


def sum_by(labels: Array, values: Array) -> tuple[Array, Array]:
    """The distinct labels, and the sum of the rows of `values` that bear each."""
    distinct, which = np.unique(labels, return_inverse=True)
    entries = np.ones(len(which)), which, np.arange(len(which) + 1)
    return distinct, sparse.csc_array(entries, (len(distinct), len(which))) @ values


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


@dataclass(frozen=True)
class Noise:
    """The sampling covariance of some estimates."""

    covariance: Array
    df: float
    by_cluster: tuple[Array, Array] | None = None  # the clusters, and their summed influence

    def mapped(self, jacobian: Array) -> Noise:
        """That of linear functions of the estimates."""
        by_cluster = self.by_cluster and (self.by_cluster[0], self.by_cluster[1] @ jacobian.T)
        return Noise(jacobian @ self.covariance @ jacobian.T, self.df, by_cluster)


@dataclass(frozen=True)
class Meat:
    """The rows' influence: its sums of products, or its sums by cluster. Those of chunks add up."""

    sums: Array | UnitSums

    @staticmethod
    def of(influence: Array, clusters: Array | None) -> Meat:
        return Meat(
            influence @ influence.T if clusters is None else UnitSums.of(clusters, influence.T)
        )

    def __add__(self, other: Meat) -> Meat:
        return Meat(self.sums + other.sums)  # type: ignore[operator]

    def sandwich(self, bread: Array, df: float, by_cluster: ClusterCorrection) -> Noise:
        """The covariance of `bread` times the summed influence.

        `df` is for independent rows. For clusters, `by_cluster` turns their sums into their
        influence, corrected for their leverage, and gives the degrees of freedom.
        """
        if not isinstance(self.sums, UnitSums):
            return Noise(bread @ self.sums @ bread.T, df)
        clusters, sums = self.sums.merged()
        influence, df = by_cluster(sums)
        return Noise(influence.T @ influence, df, (clusters, influence))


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
        clusters: Array | None,
    ) -> Meat:
        """`direct` is any influence that does not pass through the coefficients."""
        if clusters is None:
            leverage = weight * np.sum((self.root @ matrix) ** 2, axis=0)
            return Meat.of(
                self.bread @ matrix * (weight * residual * inflation(leverage)) + direct, None
            )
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


def noise_of(influence: Array, rows: Rows, clusters: Array | None) -> Noise:
    """The covariance of sums of `influence`, which has no leverage to allow for."""
    plain = RegressionInfluence(np.zeros((len(influence), 0)), np.zeros((0, 0)))
    none = influence[:0]
    meat = plain.meat(none, rows.weight, rows.weight, influence, clusters)
    return plain.noise(meat, effective_units(rows.weight) - 1)
