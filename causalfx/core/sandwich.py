"""Robust covariances from each row's influence, summed within clusters across chunks."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from causalfx.rows import Array, Rows


def _membership(labels: Array) -> tuple[Array, sparse.csc_array]:
    distinct, which = np.unique(labels, return_inverse=True)
    entries = np.ones(len(which)), which, np.arange(len(which) + 1)
    return distinct, sparse.csc_array(entries, (len(distinct), len(which)))


def sum_by(labels: Array, values: Array) -> tuple[Array, Array]:
    """The distinct labels, and the sum of the lines of `values` that bear each."""
    distinct, members = _membership(labels)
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
        features: Array,
        response: Array,
        whiten: Array,
        weight: Array,
        residual: Array,
        direct: Array,
    ) -> "Scores":
        """`features` and `direct` have a column for each row.

        `response` maps a row's weighted features to its pull on the estimates, and `whiten` to
        numbers whose squares add up to its leverage. `direct` is any other influence, on the
        leading estimates.
        """
        if clusters is None:
            leverage = weight * np.sum((whiten @ features) ** 2, axis=0)
            influence = response @ features
            influence *= weight * residual * _inflation(leverage)
            influence[: len(direct)] += direct
            return Scores(influence @ influence.T, len(response))
        distinct, members = _membership(clusters)
        pulls, totals = members.multiply(weight * residual), members.multiply(weight)
        lines = np.ascontiguousarray(features.T)
        influence = pulls @ lines @ response.T
        influence[:, : len(direct)] += members @ direct.T
        sums = [influence, totals.sum(1)[:, None], pulls.sum(1)[:, None]]
        if len(whiten):
            sums.append(totals @ lines @ np.vstack([response, whiten]).T)
        return Scores(UnitSums(((distinct, np.hstack(sums)),)), len(response))

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(self.sums + other.sums, self.size)  # type: ignore[operator]

    def noise(self, df: float) -> Noise:
        """`df` is for independent rows. Clusters have their own."""
        if not isinstance(self.sums, UnitSums):
            return Noise(self.sums, df)
        clusters, sums = self.sums.merged()
        edges = np.cumsum([self.size, 1, 1, self.size])
        influence, weight, residual, response, whitened = np.split(sums, edges, axis=1)
        if whitened.size:
            total = weight + 1e-300  # a cluster of wild doses has no weight in the fit
            leverage = np.sum(whitened**2, axis=1, keepdims=True) / total
            influence += response * residual / total * (_inflation(leverage) - 1)
        influence *= np.sqrt(len(clusters) / (len(clusters) - 1))
        df = max(effective_units(weight[:, 0]) - 2, 2)
        return Noise(influence.T @ influence, df, (clusters, influence))


def noise_of(influence: Array, rows: Rows, clustered: bool) -> Noise:
    """The covariance of sums of `influence`, which has a column for each row and no leverage."""
    clusters, none = rows.unit if clustered else None, np.zeros((len(influence), 0))
    scores = Scores.of(clusters, influence[:0], none, none[:0], rows.weight, rows.weight, influence)
    return scores.noise(effective_units(rows.weight) - 1)


def _inflation(leverage: Array) -> Array:
    return np.maximum(1 - leverage, 0.01) ** -0.5
