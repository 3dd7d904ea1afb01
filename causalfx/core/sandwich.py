"""Robust covariances from each row's influence, summed within clusters across chunks."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from causalfx.rows import Array, Rows


def sum_by(labels: Array, values: Array) -> tuple[Array, Array]:
    """The distinct labels, and the sum of the lines of `values` that bear each."""
    distinct, which = np.unique(labels, return_inverse=True)
    members = sparse.csc_array(
        (np.ones(len(which)), which, np.arange(len(which) + 1)), (len(distinct), len(which))
    )
    return distinct, members @ values


@dataclass(frozen=True)
class UnitSums:
    """Sums by sampling unit. Pieces are merged only when they have doubled, to stay linear."""

    pieces: tuple[tuple[Array, Array], ...]

    @staticmethod
    def of(units: Array, values: Array) -> "UnitSums":
        """`values` has a line for each row."""
        return UnitSums((sum_by(units, values),))

    def __add__(self, other: "UnitSums") -> "UnitSums":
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


@dataclass(frozen=True)
class Scores:
    """Each row's influence on a least squares fit, summed. Those of separate chunks add up.

    A fit follows its own rows, so their residuals are too small. A row's is scaled up by its
    leverage (HC2), and a cluster's mean residual by the leverage of the cluster's mean.
    """

    sums: Array | UnitSums
    size: int

    @staticmethod
    def of(
        clusters: Array | None,
        response: Array,
        whitened: Array,
        weight: Array,
        residual: Array,
        direct: Array,
    ) -> "Scores":
        """Every matrix has a column for each row.

        `response` is how the estimates move with a row's weighted outcome, the squares of
        `whitened` add up to its leverage per unit of weight, and `direct` is any other influence.
        """
        if clusters is None:
            leverage = weight * np.einsum("ij,ij->j", whitened, whitened)
            influence = response * (weight * residual * _inflation(leverage, 0.5)) + direct
            return Scores(influence @ influence.T, len(response))
        parts = np.vstack([np.ones(len(weight)), residual, response, whitened]) * weight
        both = np.vstack([response * (weight * residual) + direct, parts])
        return Scores(UnitSums.of(clusters, both.T), len(response))

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(self.sums + other.sums, self.size)  # type: ignore[operator]

    def noise(self, df: float) -> Noise:
        """`df` is for independent rows. Clusters have their own."""
        if not isinstance(self.sums, UnitSums):
            return Noise(self.sums, df)
        clusters, sums = self.sums.merged()
        edges = np.cumsum([self.size, 1, 1, self.size])
        influence, weight, residual, response, whitened = np.split(sums, edges, axis=1)
        leverage = np.sum(whitened**2, axis=1, keepdims=True) / weight
        influence = influence + response * residual / weight * (
            _inflation(leverage, CLUSTER_POWER) - 1
        )
        influence *= np.sqrt(len(clusters) / (len(clusters) - 1))
        df = max(effective_units(weight[:, 0]) - 2, 2)
        return Noise(influence.T @ influence, df, (clusters, influence))


CLUSTER_POWER = 0.5


def noise_of(influence: Array, rows: Rows, clustered: bool) -> Noise:
    """The covariance of sums of `influence`, which has a column for each row and no leverage."""
    clusters, none = rows.unit if clustered else None, np.zeros((1, len(rows)))
    scores = Scores.of(clusters, 0 * influence, none, rows.weight, none[0], influence)
    return scores.noise(effective_units(rows.weight) - 1)


def _inflation(leverage: Array, power: float) -> Array:
    return np.maximum(1 - leverage, 0.01) ** -power
